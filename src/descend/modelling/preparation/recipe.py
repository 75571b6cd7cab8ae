"""What the table options mean for the columns of one file."""

import itertools
import math
from collections.abc import Iterable
from datetime import date

from descend.files.tables.source import Source
from descend.files.tables.spelling import FIRST_DAY, Spelling, read_duration
from descend.files.wording import listing
from descend.modelling.options import KEYS, Reading, Setup, flag
from descend.modelling.preparation.learning import Recipe
from descend.modelling.preparation.table import Roles
from descend.terms.loss_term import LossTerm
from descend.terms.losses import named_loss

COLUMN_LISTS = ("drop", "categorical", "text", "numeric", "log", "spline", "unpenalised")
MODIFIERS = {"unpenalised", "interact"}  # these leave a column's kind as it is
# For each option, the later ones that may name the same column.
COMPATIBLE = {
    "categorical": MODIFIERS,
    "text": {"unpenalised"},
    "numeric": MODIFIERS | {"log", "spline", "bins"},
    "log": MODIFIERS | {"spline"},
    "spline": MODIFIERS,
    "unpenalised": {"bins", "interact"},
    "bins": {"interact"},
}


def spelling_of(reading: Reading) -> Spelling:
    return Spelling(reading.decimal or "", reading.dates or "", tuple(reading.missing or ()))


def recipe_for(source: Source, setup: Setup) -> tuple[Recipe, dict[str, int]]:
    """The recipe, and the position of each column that it uses."""
    path = source.places.path
    if len(source.names) == 1:
        raise ValueError(f"{path} has one column; if that is wrong, give --separator")
    if setup.zero_based:
        raise ValueError(f"--zero-based is for LIBSVM files, and {path} is a table")
    given = {role: getattr(setup, role) for role in ("target", "weight", "offset", "exposure")}
    roles = {role: source.find(text, flag(role)) for role, text in given.items() if text is not None}
    bins = [_bins(source, text) for text in setup.bins or ()]
    pairs = _pairs(source, setup.interact or ())
    named = {role: [name] for role, name in roles.items()}
    named |= {option: source.find_all(getattr(setup, option) or (), flag(option)) for option in COLUMN_LISTS}
    named |= {"bins": [name for name, _ in bins], "interact": list(dict.fromkeys(itertools.chain(*pairs)))}
    uses = _uses(named)
    keys = {key: source.find(text, flag(key)) for key in KEYS if (text := getattr(setup, key)) is not None}
    free = [name for name in source.names if name not in uses and name not in keys.values()]
    if index := [name for name in free if name in source.index]:
        source.notices.append(f"left out, as pandas' index, unless an option names it: {listing(index)}")
    if "target" not in roles:
        free = [name for name in free if name not in index]
        if not free:
            raise ValueError(f"{path} has no column left to be the target")
        roles["target"] = free[-1]

    loss = named_loss(setup.loss or "poisson")
    # A binomial's exposure is its trials.
    repeats = ("weight", "exposure") if loss.link == "logit" else ("weight",)
    typed = {source.names[k] for k in source.categorical}
    recipe = Recipe(
        source.names,
        source.has_header,
        Roles(**roles),
        spelling_of(setup),
        frozenset(named["categorical"])
        | {name for name in typed - set(roles.values()) if set(uses.get(name, ())) <= MODIFIERS},
        dict(bins),
        frozenset(source.unnamed),
        categorical_target=roles["target"] in typed,
        match_case=setup.match_case,
        standardize=not setup.no_standardize,
        intercept=not setup.no_intercept,
        unpenalised=frozenset(named["unpenalised"] if setup.l2 != 0 or setup.l1 else source.names),
        rates=setup.exposure is not None and _fits_rates(loss),
        logged=frozenset(named["log"]),
        splines=frozenset(named["spline"]),
        texts=frozenset(named["text"]),
        interactions=pairs,
        keys=keys,
        numeric=frozenset(uses.keys() | keys.values()),
        default_penalty=not setup.gives_penalty,
        repeats=() if setup.gives_penalty else tuple(roles[role] for role in repeats if role in roles),
    )
    # A group only identifies rows, unless another option makes a feature of it. A time may carry a trend.
    groups = {name for key, name in keys.items() if key != "cv_time"}
    dropped = {*named["drop"], *index} | (groups - uses.keys() - {roles["target"]})
    return recipe, {name: k for k, name in enumerate(source.names) if name not in dropped}


def _uses(named: dict[str, list[str]]) -> dict[str, list[str]]:
    """The options that name each column."""
    uses: dict[str, list[str]] = {}
    for option, names in named.items():
        for name in names:
            for earlier in uses.setdefault(name, []):
                if option not in COMPATIBLE.get(earlier, ()):
                    advice = (
                        "; --loss multinomial makes classes of a target" if option == "categorical" else ""
                    )
                    raise ValueError(
                        f"the column {name!r} is given to both {flag(earlier)} and {flag(option)}{advice}"
                    )
            uses[name].append(option)
    return uses


def _pairs(source: Source, texts: Iterable[str]) -> list[tuple[str, str]]:
    """Each text is A:B, or several of these with commas between them. A name may hold either mark."""

    def exact(text: str) -> list[str] | None:
        halves = ([text[:k], text[k + 1 :]] for k, character in enumerate(text) if character == ":")
        return next((names for names in halves if None not in map(source.position, names)), None)

    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for text in (part for listed in texts for part in ([listed] if exact(listed) else listed.split(","))):
        names = [source.find(name, "--interact") for name in exact(text) or text.split(":")]
        if not len(names) == len(set(names)) == 2:
            raise ValueError(f"--interact needs two different columns, as in age:sex, not {text!r}")
        pairs.setdefault(frozenset(names), (names[0], names[1]))
    return list(pairs.values())


def _fits_rates(loss: LossTerm) -> bool:
    """For counts alone, an offset gives the same model, and keeps the loss on the scale of a row."""
    return loss.dispersed or loss.link != "log"


def _bins(source: Source, text: str) -> tuple[str, list[float]]:
    name, _, listed = text.rpartition("=")
    try:
        edges = [_edge(edge.strip()) for edge in listed.split(",")]
    except ValueError:
        edges = []
    if not (name and edges and all(a < b for a, b in itertools.pairwise([-math.inf, *edges, math.inf]))):
        raise ValueError(
            "--bins needs a column and rising numbers, dates or times, "
            f"as in age=21,26,31 or sold=2024-01-31, not {text!r}"
        )
    return source.find(name, "--bins"), edges


def _edge(text: str) -> float:
    if duration := read_duration(text, "hm"):
        return duration[0]
    try:
        return float(text)
    except ValueError:
        return float((date.fromisoformat(text) - FIRST_DAY).days)
