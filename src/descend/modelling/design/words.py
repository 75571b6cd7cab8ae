"""The words of free text, through scikit-learn's vectoriser."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from descend.files.flags import option_name
from descend.files.tables.spelling import is_blank
from descend.files.tables.table import Table
from descend.files.wording import counted
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import Encoder, TermSpec

LONGEST_WORD = 100
# It cuts a word at every vowel sign or other combining mark.
OLD_WORD = re.compile(r"\b\w{2,100}\b")
# Kana and ideographs, which are written without spaces, and of which one may be a word.
UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+")
# A word of one row could only learn that row's target.
FEWEST_ROWS = 2
MOST_WORDS = 100_000


class Words(Encoder, frozen=True, tag="words"):
    """An indicator for each word, in any letter case. Words that training did not keep add nothing."""

    words: list[str]
    any_script: bool = False  # models of format 2 keep `OLD_WORD`
    heading: ClassVar[str] = "text"
    reads_text: ClassVar[bool] = True
    grouped: ClassVar[bool] = False
    sums_to_one: ClassVar[bool] = False
    modifiers: ClassVar[tuple[str, ...]] = ("unpenalised",)

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        return "text"

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self:
        """With the words of the most rows."""
        name, texts, vectoriser = spec.column, summary.spellings, _vectoriser(None, any_script=True)
        if any(map(vectoriser.build_analyzer(), texts)):
            rows = texts.rows @ vectoriser.fit_transform(texts)
            commonest = np.argsort(-rows, kind="stable")[:MOST_WORDS]
            if len(kept := np.sort(commonest[rows[commonest] >= FEWEST_ROWS])):
                return cls(name, vectoriser.get_feature_names_out()[kept].tolist(), any_script=True)
        raise ValueError(f"{option_name('text')}: no word of {name!r} is in {FEWEST_ROWS} rows or more")

    def describe(self) -> str:
        return counted(self.features, "word")

    def is_valid(self) -> bool:
        return len(set(self.words)) == len(self.words)

    @property
    def features(self) -> int:
        return len(self.words)

    def feature_name(self, feature: int) -> str:
        return f"{self.column} has {self.words[feature]}"

    def encode(self, table: Table, notices: list[str]) -> Iterator[csr_array]:
        column = table.columns[self.column]
        yield csr_array(_vectoriser(self.words, self.any_script).transform(column.texts))[column.codes]


def words_of(text: str) -> list[str]:
    """Unspaced text also gives each pair of neighbouring characters, as search engines index it."""
    if is_blank(text):
        return []
    if text.isascii():  # the same words, without the wait for `_word`
        return OLD_WORD.findall(text.lower())
    words = _word().findall(text.lower())
    pairs = ["".join(pair) for run in UNSPACED.findall(text) for pair in itertools.pairwise(run)]
    return [word for word in words if 1 < len(word) <= LONGEST_WORD or _is_a_syllable(word)] + pairs


def _is_a_syllable(word: str) -> bool:
    """One character that is a whole word, in Chinese, Japanese or Korean."""
    return len(word) == 1 and unicodedata.east_asian_width(word) == "W"


@functools.cache
def _word() -> re.Pattern[str]:
    """Python's \\w lacks the combining marks. Beyond Unicode's first two planes, they only select glyphs."""
    marks = "".join(c for c in map(chr, range(2**17)) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"\w[\w{marks}]*")


def _vectoriser(words: list[str] | None, any_script: bool) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    analyser = words_of if any_script else lambda text: OLD_WORD.findall(text.lower())
    return CountVectorizer(analyzer=analyser, binary=True, vocabulary=words, dtype=np.float64)
