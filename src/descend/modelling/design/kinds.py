"""What a column holds, judged by its summary: numbers, codes, categories or identifiers."""

import collections
import re

from descend.files.tables.spelling import (
    PADDED_CODE,
    any_reading,
    category_keys,
    is_blank,
    is_value,
    may_be_values,
    read_number,
)
from descend.modelling.design.summary import Summary

# Among numbers, words are strays if they are rare. If they are of few kinds, they may be less rare.
RARE_SHARE, LESS_RARE_SHARE, FEW_KINDS = 0.1, 0.25, 10
FAILED_NUMBER = re.compile(r"[+-]?inf(inity)?|#[\w/]+[!?]", re.IGNORECASE)
# The open end of a scale.
BOUND = re.compile(r"[<>≤≥]=? ?\d.*|\d+ ?(\+.*|(or )?(more|less|fewer))", re.IGNORECASE)
# So few different texts are categories, unless no two rows share one.
FEW_CATEGORIES = 20
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
# Pairs of alleles, as in Aa, A/a and AaBB. A capital marks the dominant one.
GENOTYPE = re.compile(r"(([a-z])[/|]?\2[ ;]?)+", re.IGNORECASE)


def is_empty(summary: Summary) -> bool:
    """No cell has a number or a word, and none differs from another, as * and *** would."""
    kinds = len(summary.spellings) + (summary.spellings.total() < summary.rows)
    return summary.missing == summary.rows and kinds < 2


def is_numeric(summary: Summary) -> bool:
    """Even if it has stray words, which applying the design then reports."""
    words, few = summary.word_spellings, len(summary.spellings) <= FEW_CATEGORIES
    cells = summary.numbers + summary.words
    if summary.declared:  # as numbers, the levels 007, 5% or 1.10 beside 1.1 would lose their names
        texts = summary.spellings
        return all(map(PLAIN_NUMBER.fullmatch, texts)) and len(set(map(float, texts))) == len(texts)
    if not cells:
        return is_empty(summary)
    if all(FAILED_NUMBER.fullmatch(word) for word in words):
        return True
    if few and all(BOUND.fullmatch(word) for word in words):
        return False
    if len(words) <= FEW_KINDS and (
        summary.words <= LESS_RARE_SHARE * cells or len(_filled(summary)) > 3 * len(words)
    ):
        return True
    # 2,5 beside 1.5 is a number too. So is 400 g beside 2 kg, unless there are few enough to be categories.
    candidates = words.where(may_be_values(words.texts))
    allowed, units = RARE_SHARE * cells - (words.total() - candidates.total()), set()
    for word, rows in zip(candidates, candidates.rows, strict=True):
        if (found := any_reading(word)) and not (few and found[1].isalpha()):
            units.add(found[1])
        else:
            allowed -= rows
        if allowed < 0 or len(units) > FEW_KINDS:  # 12 Broadway is no measure
            return False
    return allowed >= 0


def is_quantity(summary: Summary) -> bool:
    """A numeric feature, and not codes: those have leading zeros, or are few and include words that recur."""
    spellings, words = summary.spellings, summary.word_spellings
    if any(map(PADDED_CODE.fullmatch, spellings)) and not re.search("[.,]", "".join(_filled(summary))):
        return False
    if words and len(spellings) <= min(FEW_CATEGORIES, spellings.total() / 2):
        are_levels = not any(is_value(word) or FAILED_NUMBER.fullmatch(word) for word in words)
        if are_levels and words.rows.min() > 1:
            return False
    return is_numeric(summary)


def _filled(summary: Summary) -> list[str]:
    return [text for text in summary.spellings if not is_blank(text)]


def is_identifier(summary: Summary) -> bool:
    if summary.declared:
        return False
    cells, categories = summary.spellings.total(), len(set(category_keys(summary.spellings.texts)))
    return 2 * categories > cells and (categories > FEW_CATEGORIES or categories == cells > 4)


def matches_case(summary: Summary) -> bool:
    """For declared levels, for genotypes, for mW beside MW, and where nothing else tells the texts apart."""
    if summary.declared:
        return True
    keys, exact = (category_keys(summary.spellings.texts, match_case) for match_case in (False, True))
    if keys == exact or len(set(keys)) == len(keys):
        return False
    groups = collections.defaultdict(set)
    for key, text in zip(keys, exact, strict=True):
        groups[key].add(text)
    return any(
        len(groups) == 1
        or GENOTYPE.fullmatch(key)
        or len({read_number(text, ".") for text in twins} - {None}) > 1
        for key, twins in groups.items()
        if len(twins) > 1
    )
