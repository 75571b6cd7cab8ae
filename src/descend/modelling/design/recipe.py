"""The one specification of a table's model: the options, as a list of terms on one file's columns."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from descend.files.flags import flag, option_name
from descend.files.tables.source import Source
from descend.files.tables.spelling import Locale
from descend.files.wording import listing
from descend.losses.named import named_loss
from descend.modelling.design.table import ENCODERS, Roles
from descend.modelling.design.term import Sign, TermSpec
from descend.modelling.options import KEYS, SECOND_CLUSTER, Reading, Setup

ROLES = ("target", "weight", "offset", "exposure")
# With `interact`, the options that leave a column's kind open. The second kind have a value for each column.
MODIFIERS, SETTINGS = ("numeric", "log", "unpenalised"), ("reference", "monotone")
SIGNS: dict[str, Sign] = {"increasing": 1, "decreasing": -1}


@dataclass(frozen=True)
class Recipe:
    """What the user asked for and the file declares, with every column by its name."""

    columns: list[str]
    has_header: bool
    unnamed: frozenset[str]
    locale: Locale
    roles: Roles
    keys: Mapping[str, str]  # the column of each of `KEYS` that is given
    terms: list[TermSpec]
    interactions: list[tuple[str, str]]
    categorical_target: bool
    match_case: bool
    intercept: bool
    rates: bool  # see `TableDesign`
    default_penalty: bool
    repeats: tuple[str, ...]  # the columns whose product says how many rows each stands for

    @property
    def used(self) -> list[str]:
        """The columns to read."""
        used = {*self.roles.names, *(term.column for term in self.terms)}
        return [name for name in self.columns if name in used]

    @property
    def texts(self) -> set[str]:
        return {term.column for term in self.terms if term.kind and term.kind.reads_text}

    @property
    def logged(self) -> list[str]:
        return [term.column for term in self.terms if term.logged]

    @property
    def free(self) -> set[str]:
        """Of any penalty, by the user's choice."""
        return {term.column for term in self.terms if term.unpenalised}


def locale_of(reading: Reading) -> Locale:
    return Locale(reading.decimal or "", reading.dates or "", tuple(reading.missing or ()))


def recipe_for(source: Source, setup: Setup) -> Recipe:
    path = source.places.path
    if len(source.names) == 1:
        raise ValueError(f"{path} has one column; if that is wrong, give {flag('separator')}")
    if setup.zero_based:
        raise ValueError(f"{flag('zero_based', True)} is for LIBSVM files, and {path} is a table")
    roles, keys = _columns(source, setup, ROLES), _keys(source, setup)
    pairs = _pairs(source, setup.interact or ())
    uses = _uses(source, setup, roles, pairs)
    unused = [name for name in source.names if name not in uses and name not in keys.values()]
    if index := [name for name in unused if name in source.index]:
        source.notices.append(f"left out, as pandas' index, unless an option names it: {listing(index)}")
    if "target" not in roles:
        if not (candidates := [name for name in unused if name not in index]):
            raise ValueError(f"{path} has no column left to be the target")
        roles["target"] = candidates[-1]

    # A group only identifies rows, unless another option makes a feature of it. A time may carry a trend.
    groups = {name for key, name in keys.items() if key != "cv_time" and name not in uses}
    others = {*roles.values(), *groups, *index, *(name for name, own in uses.items() if "drop" in own)}
    declared = {name for name, cells in zip(source.names, source.cells, strict=True) if cells.categorical}
    terms = [
        _term(name, uses.get(name, {}), name in declared, name in keys.values(), setup)
        for name in source.names
        if name not in others
    ]
    loss = named_loss(setup.loss or "poisson")
    # A binomial's exposure is its trials.
    repeats = ("weight", "exposure") if loss.link == "logit" else ("weight",)
    return Recipe(
        source.names,
        source.has_header,
        frozenset(source.unnamed),
        locale_of(setup),
        Roles(**roles),
        keys,
        terms,
        pairs,
        categorical_target=roles["target"] in declared,
        match_case=setup.match_case,
        intercept=not setup.no_intercept,
        # For counts alone, an offset gives the same model, and keeps the loss on the scale of a row.
        rates=setup.exposure is not None and (loss.dispersed or loss.link != "log"),
        default_penalty=not setup.gives_penalty,
        repeats=() if setup.gives_penalty else tuple(roles[role] for role in repeats if role in roles),
    )


def _term(name: str, uses: Mapping[str, Any], declared: bool, is_key: bool, setup: Setup) -> TermSpec:
    option = next((own for own in uses if own in ENCODERS), None)
    if declared and uses.keys() <= set(ENCODERS["categorical"].modifiers):
        option = "categorical"
    kind = ENCODERS[option] if option else None
    return TermSpec(
        name,
        kind,
        kind.checked_values(uses.get(option or "", ())) if kind else (),
        named=bool(uses) or is_key,
        logged="log" in uses,
        match_case=setup.match_case or option == "absorb",  # identifiers, whose levels nobody looks through
        standardize=not setup.no_standardize,
        intercept=not setup.no_intercept,
        unpenalised="unpenalised" in uses or (setup.l2 == 0 and not setup.l1),
        smooth=setup.smooth and not kind and "numeric" not in uses,
        sign=_sign(name, uses, setup),
        reference=uses.get("reference", [None])[0],
    )


def _sign(name: str, uses: Mapping[str, Any], setup: Setup) -> Sign:
    if "monotone" not in uses:
        return 0
    (direction,) = uses["monotone"]
    if direction not in SIGNS:
        raise ValueError(
            f"{option_name('monotone')}: {name!r} must be increasing or decreasing, not {direction!r}"
        )
    if "interact" in uses:
        raise ValueError(
            f"{option_name('monotone')}: {name!r} is in an interaction, which could reverse its effect"
        )
    if setup.group_levels:
        raise ValueError(f"{flag('monotone')} cannot be combined with {flag('group_levels', True)}")
    return SIGNS[direction]


def _columns(source: Source, setup: Setup, options: Iterable[str]) -> dict[str, str]:
    given = {option: getattr(setup, option) for option in options}
    return {option: source.find(text, option) for option, text in given.items() if text is not None}


def _keys(source: Source, setup: Setup) -> dict[str, str]:
    clusters = source.find_all(setup.cluster or (), "cluster")
    if len(clusters) > 2:
        raise ValueError(f"{flag('cluster')} takes one or two columns, not {listing(clusters)}")
    keys = dict(zip(("cluster", SECOND_CLUSTER), clusters, strict=False))
    return keys | _columns(source, setup, (option for option in KEYS if option != "cluster"))


def _uses(
    source: Source, setup: Setup, roles: Mapping[str, str], pairs: list[tuple[str, str]]
) -> dict[str, dict[str, tuple[Any, ...]]]:
    """The options that name each column, with the values that they give it."""
    uses: dict[str, dict[str, tuple[Any, ...]]] = {}

    def add(option: str, names: Iterable[str], values: tuple[Any, ...] = ()) -> None:
        for name in names:
            for earlier in uses.setdefault(name, {}):
                allowed = ENCODERS[earlier].modifiers if earlier in ENCODERS else ()
                is_open = earlier in MODIFIERS + SETTINGS and earlier != option
                if not (is_open or option in allowed or (option == earlier and not values)):
                    raise ValueError(_conflict(name, earlier, option))
            uses[name][option] = values

    for role, name in roles.items():
        add(role, [name])
    add("drop", source.find_all(setup.drop or (), "drop"))
    for kind, text, values in setup.terms:
        add(kind, source.find_all([text], kind), values)
    for option in MODIFIERS:
        add(option, source.find_all(getattr(setup, option) or (), option))
    for option in SETTINGS:
        for given in getattr(setup, option) or ():
            text, value = _setting(source, option, given) if isinstance(given, str) else given
            add(option, [source.find(text, option)], (value,))
    add("interact", itertools.chain(*pairs))
    return uses


def _setting(source: Source, option: str, text: str) -> tuple[str, str]:
    """COL=VALUE. Either may hold the mark too, as in income=<=50K."""
    halves = [(text[:k], text[k + 1 :]) for k, character in enumerate(text) if character == "="]
    if not halves:
        example = "age=increasing" if option == "monotone" else "region=north"
        raise ValueError(f"{flag(option)} needs a column and a value, as in {example}, not {text!r}")
    return next((own for own in halves if source.position(own[0]) is not None), halves[0])


def _conflict(name: str, earlier: str, option: str) -> str:
    if earlier == option:
        return f"the column {name!r} is given twice to {flag(option)}"
    text = f"the column {name!r} is given to both {flag(earlier)} and {flag(option)}"
    if (earlier, option) == ("target", "categorical"):
        return f"{text}; {flag('loss', 'multinomial')} makes classes of a target"
    return text


def _pairs(source: Source, given: Iterable[str | tuple[str, ...]]) -> list[tuple[str, str]]:
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for texts in (pair for own in given for pair in (_split(source, own) if isinstance(own, str) else [own])):
        names = [source.find(text, "interact") for text in texts]
        if not len(names) == len(set(names)) == 2:
            raise ValueError(
                f"{flag('interact')} needs two different columns, as in age:sex, not {':'.join(texts)!r}"
            )
        pairs.setdefault(frozenset(names), (names[0], names[1]))
    return list(pairs.values())


def _split(source: Source, listed: str) -> list[tuple[str, ...]]:
    """A:B, or several of these with commas between them. A name may hold either mark."""

    def exact(text: str) -> tuple[str, ...] | None:
        halves = ((text[:k], text[k + 1 :]) for k, character in enumerate(text) if character == ":")
        return next((names for names in halves if None not in map(source.position, names)), None)

    return [
        exact(text) or tuple(text.split(":")) for text in ([listed] if exact(listed) else listed.split(","))
    ]
