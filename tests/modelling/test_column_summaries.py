"""A column's summary, with weights and over parts."""

import functools
import operator

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from descend.files.tables.frames import frame_source
from descend.files.tables.spelling import Locale
from descend.files.tables.table import read_columns
from descend.modelling.design.summary import summarise


def column_of(cells):
    return read_columns(frame_source({"x": cells}), {"x": 0}, (), Locale(), Locale(), {}).columns["x"]


def in_parts(cells, weights, cuts):
    parts = np.split(np.arange(len(weights)), cuts)
    own = (summarise(column_of(cells[rows]), True, weights[rows]) for rows in parts)
    return functools.reduce(operator.add, own)


@pytest.mark.parametrize("cuts", [[], [5, 120]])
@pytest.mark.parametrize("as_text", [False, True])
def test_weights_count_as_repeated_rows_but_leave_the_counts(cuts, as_text):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(400) < 0.1, np.nan, rng.exponential(size=400))
    weights = rng.integers(1, 4, 400) * np.where(values > 1, 9, 1) * (np.arange(400) >= 5)
    summary = in_parts(values.astype(str) if as_text else values, weights.astype(float), cuts)
    repeated = np.repeat(values, weights)
    assert (summary.mean, summary.deviation) == pytest.approx((np.nanmean(repeated), np.nanstd(repeated)))
    assert summary.distribution.quantiles([0.5]) == pytest.approx(np.nanmedian(repeated), rel=0.03)
    assert (summary.rows, summary.missing, summary.mass) == (400, np.isnan(values).sum(), len(repeated))
    assert summary.mass - summary.number_mass == np.isnan(repeated).sum()


def test_categories_have_rows_and_weights():
    cells = np.array(["a", "b", None, "A", "a", "c"])
    summary = in_parts(cells, np.array([1, 20, 4, 0.5, 1, 0]), [3])
    found = summary.categories(False)
    assert (found.texts, list(found.rows), list(found.masses)) == (["a", "b", "c"], [3, 1, 1], [2.5, 20, 0])
    assert summary.mass == 26.5
    plain = summarise(column_of(cells)).spellings
    assert (plain.texts, list(plain.masses)) == (["A", "a", "b", "c"], [1, 2, 1, 1])


SIZES, CELLS = ["XS", "S", "M", "L"], ["L", "M", None, "S"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (pd.Categorical(CELLS, SIZES, ordered=True), "S"),
        (pl.Series(CELLS, dtype=pl.Enum(SIZES)), "S"),
        (pa.DictionaryArray.from_arrays([3, 2, None, 1], SIZES, ordered=True), "S"),
        (pd.Categorical([1.0, 2.0, 3.0, 1.0], [4.0, 3.0, 2.0, 1.0], ordered=True), "3"),
        (pd.cut(pd.Series([30, 25, 15, 12]), [0, 5, 20, 40]), "(5, 20]"),
        (pd.Categorical(CELLS, SIZES), None),
        (pl.Series(CELLS, dtype=pl.Categorical), None),
        (CELLS, None),
    ],
)
def test_the_first_level_of_an_ordered_category_is_the_first_that_occurs(cells, first):
    assert summarise(column_of(cells)).first_level == first
    assert (summarise(column_of(cells[:2])) + summarise(column_of(cells[2:]))).first_level == first


def test_parts_may_declare_only_their_own_levels():
    large, small = (summarise(column_of(pd.Categorical(own, own, True))) for own in (SIZES[2:], SIZES[1:3]))
    assert (large + small).first_level == (small + large).first_level == "S"
