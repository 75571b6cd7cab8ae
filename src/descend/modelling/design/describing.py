"""The choices behind a design, in a few lines however wide the table is."""

import collections
from collections.abc import Mapping

from descend.files.flags import flag
from descend.files.tables.spelling import DATE, DURATION, category_key, value_text
from descend.files.wording import listing
from descend.modelling.design.categories import Categories
from descend.modelling.design.learning import Choices
from descend.modelling.design.numeric import Numeric
from descend.modelling.design.recipe import Recipe
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import BASELINE

MOST_NAMES = 10
LEFT_OUT = "left out, "


def describe_choices(choices: Choices, summaries: Mapping[str, Summary], recipe: Recipe) -> list[str]:
    design, specs = choices.design, {term.column: term for term in recipe.terms}
    encoders, target = design.encoders, design.roles.target
    numeric = [e.column for e in encoders if type(e) is Numeric and e.unit not in (DATE, DURATION)]
    logged = [e.column for e in encoders if specs[e.column].logged]
    measured = [target, *(e.column for e in encoders if not e.reads_text)]
    categories = [e for e in encoders if isinstance(e, Categories)]
    merged = [e.column for e in categories if not e.match_case]
    merged += [target] if design.labels and not design.labels_match_case else []
    missing = {e.column: summaries[e.column].missing for e in encoders if not e.reads_text}
    missing |= {
        e.column: summaries[e.column].rows - summaries[e.column].spellings.total() for e in categories
    }

    def ranges(unit: str) -> list[str]:
        own = {
            name: summaries[name] for name in measured if summaries[name].unit == unit and name not in logged
        }
        return [
            f"{name} ({value_text(s.smallest, unit)} to {value_text(s.largest, unit)})"
            for name, s in own.items()
            if s.numbers and not (name == target and design.labels)
        ]

    kinds = collections.defaultdict(list)
    for encoder in encoders:
        if encoder.heading:
            kinds[encoder.heading].append(f"{encoder.column} ({encoder.describe()})")
    groups = {
        "numeric, standardised" if any(term.standardize for term in recipe.terms) else "numeric": numeric,
        "dates, as days since 1970": ranges(DATE),
        "durations and times of day, as seconds": ranges(DURATION),
        **kinds,
        "numbers beside words, so taken as categories": [
            f"{e.column} ({min(own.word_spellings)})"
            for e in categories
            if 0 < (own := summaries[e.column]).words < own.numbers and not specs[e.column].kind
        ],
        f"merged, as they differ in letter case alone ({flag('match_case', True)} keeps them apart)": [
            f"{name} ({twins})" for name in merged if (twins := _case_twins(summaries[name]))
        ],
        "as logarithms": logged,
        "interactions": [":".join(pair) for pair in design.interactions],
        "baselines": [e.feature_name(BASELINE) for e in categories if e.baseline is not None],
        "missing cells, filled in and flagged": [f"{name} ({n:,})" for name, n in missing.items() if n],
    }
    notes = [f"{kind}: {listing(names, MOST_NAMES)}" for kind, names in groups.items() if names]
    suspects = [name for name in numeric if _may_be_an_identifier(summaries[name]) and not specs[name].named]
    if 0 < len(suspects) <= MOST_NAMES:  # more of them are measurements on few rows
        notes.append(
            f"nearly every value of {listing(suspects)} is a different whole number; "
            f"if it is an identifier, give {flag('drop', suspects[0])}"
        )
    return notes + [f"{LEFT_OUT}{why}: {listing(names)}" for why, names in choices.left_out.items()]


def _may_be_an_identifier(summary: Summary) -> bool:
    return summary.distinct_whole and not summary.overlapping and summary.numbers > 4


def _case_twins(summary: Summary) -> str:
    """The first few texts that became one category."""
    if len(summary.categories(match_case=False)) == len(summary.spellings):
        return ""
    twins = collections.defaultdict(list)
    for text in summary.categories(match_case=True):
        twins[category_key(text)].append(text[:40])
    return listing([" = ".join(texts[:4]) for texts in twins.values() if len(texts) > 1], 2)
