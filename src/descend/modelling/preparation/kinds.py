"""What a column holds, judged by its summary: numbers, codes, categories or identifiers."""

import re

from descend.files.tables.spelling import DASHES, PADDED_CODE, any_reading, category_key, is_value
from descend.modelling.preparation.summary import Summary

# Among numbers, words are strays if they are rare. If they are of few kinds, they may be less rare.
RARE_SHARE, LESS_RARE_SHARE, FEW_KINDS = 0.1, 0.25, 10
FAILED_NUMBER = re.compile(r"[+-]?inf(inity)?|#[\w/]+[!?]", re.IGNORECASE)
# The open end of a scale.
BOUND = re.compile(r"[<>≤≥]=? ?\d.*|\d+ ?(\+.*|(or )?(more|less|fewer))", re.IGNORECASE)
# So few different texts are categories, unless no two rows share one.
FEW_CATEGORIES = 20


def is_numeric(summary: Summary) -> bool:
    """Even if it has stray words, which applying the preparation then reports."""
    words, few = summary.word_spellings, len(summary.spellings) <= FEW_CATEGORIES
    cells = summary.numbers + summary.words
    if all(FAILED_NUMBER.fullmatch(word) for word in words):
        return True
    if few and all(BOUND.fullmatch(word) for word in words):
        return False
    if len(words) <= FEW_KINDS and (
        summary.words <= LESS_RARE_SHARE * cells or len(summary.spellings.keys() - DASHES) > 3 * len(words)
    ):
        return True
    # 2,5 beside 1.5 is a number too. So is 400 g beside 2 kg, unless there are few enough to be categories.
    allowed, units = RARE_SHARE * cells, set()
    for word in words:
        if (found := any_reading(word)) and not (few and found[1].isalpha()):
            units.add(found[1])
        else:
            allowed -= summary.spellings[word]
        if allowed < 0 or len(units) > FEW_KINDS:  # 12 Broadway is no measure
            return False
    return True


def is_quantity(summary: Summary) -> bool:
    """A numeric feature, and not codes: those have leading zeros, or are few and include words that recur."""
    spellings, words = summary.spellings, summary.word_spellings
    if any(map(PADDED_CODE.fullmatch, spellings)) and not re.search(
        "[.,]", "".join(spellings.keys() - DASHES)
    ):
        return False
    if words and len(spellings) <= min(FEW_CATEGORIES, spellings.total() / 2):
        are_levels = (spellings[w] > 1 and not (is_value(w) or FAILED_NUMBER.fullmatch(w)) for w in words)
        if all(are_levels):
            return False
    return is_numeric(summary)


def is_identifier(summary: Summary) -> bool:
    cells, categories = summary.spellings.total(), len(set(map(category_key, summary.spellings)))
    return 2 * categories > cells and (categories > FEW_CATEGORIES or categories == cells > 4)


def matches_case(summary: Summary) -> bool:
    """Where letter case is all that tells the texts apart, as in the genotypes AA, Aa and aa."""
    return len(summary.categories(False)) == 1 < len(summary.categories(True))
