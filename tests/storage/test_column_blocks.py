"""The matrix of column blocks, and rows that hold only ones, against the same matrix in NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import targets

import descend
from descend.data import block_matrix
from descend.data.column_blocks import Bands, Codes, ColumnBlocks

ROWS = 240
CLOSE = {"rtol": 1e-11, "atol": 1e-11}
KINDS = {
    "numbers": lambda rng: rng.normal(size=(ROWS, 2)) + 3,
    "category": lambda rng: Codes(rng.integers(-2, 7, ROWS).astype(np.int8), 7),
    "full": lambda rng: Codes(rng.integers(3, size=ROWS).astype(np.uint16), 4),
    "table": lambda rng: Codes(rng.integers(-1, 9, ROWS), 9, rng.normal(size=(9, 3)).clip(0)),
    "long": lambda rng: Codes(rng.integers(-1, 50, ROWS), 50, rng.normal(size=(50, 4))),
    "bands": lambda rng: Bands(rng.integers(5, size=ROWS), rng.random((ROWS, 4)), np.tri(8, 5, -1) / 2),
    "sparse": lambda rng: sp.random_array((ROWS, 5), density=0.2, rng=rng, format="csr"),
}
MIXES = [
    "full category",
    "numbers",
    "long",
    "bands",
    "category numbers table long full bands bands",
    "sparse bands table numbers long category sparse",
]


@pytest.fixture(autouse=True)
def _some_tables_are_expanded(monkeypatch):
    monkeypatch.setattr(block_matrix, "MOST_TABULATED", 40)
    monkeypatch.setattr(block_matrix, "DENSE_PANEL", 0)


def written_out(block):
    if isinstance(block, Bands):
        return np.array(
            [own @ block.table[k : k + 4] for k, own in zip(block.first, block.values, strict=True)]
        )
    if not isinstance(block, Codes):
        return block.toarray() if sp.issparse(block) else block
    one_hot = 1.0 * (block.codes[:, None] == np.arange(block.levels))
    return one_hot if block.table is None else one_hot @ block.table


def case(mix, rng):
    if mix == "ones":
        X = 1.0 * (rng.random((ROWS, 30)) < 0.1)
        return sp.csr_array(X), X
    blocks = [KINDS[kind](rng) for kind in mix.split()]
    return ColumnBlocks(blocks), np.hstack([written_out(block) for block in blocks])


def stored(X):
    return descend.LinearProblem(X, np.zeros(X.shape[0]), "squared").data.matrix


def check_operations(matrix, X, rng):
    Z, weights = np.column_stack([X, np.ones(len(X))]), rng.random(len(X))
    assert_allclose(matrix.to_dense(), X, **CLOSE)
    assert_allclose(matrix.to_array().toarray(), X, **CLOSE)
    for outputs in [(), (3,), (11,)]:
        theta, u = rng.normal(size=(Z.shape[1], *outputs)), rng.normal(size=(len(X), *outputs))
        assert_allclose(matrix.times(theta), Z @ theta, **CLOSE)
        assert_allclose(matrix.transposed_times(u), Z.T @ u, **CLOSE)
    assert_allclose(matrix.moments(weights), [weights @ Z, weights @ Z**2], **CLOSE)
    centre, scale = rng.normal(size=(2, X.shape[1]))
    standard = (Z - np.append(centre, 0)) * np.append(scale, 1)
    assert_allclose(matrix.squared_distances(centre, scale), (standard[:, :-1] ** 2).sum(axis=1), **CLOSE)
    assert_allclose(
        np.triu(matrix.gram(weights, (centre, scale))), np.triu(standard.T * weights @ standard), **CLOSE
    )


@pytest.mark.parametrize("mix", [*MIXES, "ones"])
def test_every_operation_on_every_view_is_numpys(mix):
    rng = np.random.default_rng(0)
    given, X = case(mix, rng)
    matrix, rows, width = stored(given), rng.integers(ROWS, size=100), X.shape[1]
    check_operations(matrix, X, rng)
    check_operations(pickle.loads(pickle.dumps(matrix.take(rows))), X[rows], rng)
    for count in (1, width // 2, width):
        columns = rng.permutation(width)[:count]
        check_operations(matrix.take(slice(7, 200)).take_columns(columns), X[7:200, columns], rng)
    assert set(matrix.used_columns()) >= set(np.flatnonzero(X.any(axis=0)))


@pytest.mark.parametrize("mix", MIXES)
def test_blocks_predict_and_expand_without_a_problem(mix):
    rng = np.random.default_rng(1)
    (given, X), rows = case(mix, rng), rng.integers(ROWS, size=9)
    coef = rng.normal(size=(X.shape[1], 2))
    assert_allclose(given[rows] @ coef, X[rows] @ coef, **CLOSE)
    assert_allclose(given.tocsr().toarray(), X, **CLOSE)


@pytest.mark.parametrize(
    ("loss", "penalty", "method"),
    [
        ("logistic", {"l2": 0.01}, "auto"),
        ("poisson", {"l2": 0.0}, "auto"),
        ("multinomial", {"l2": 0.01}, "auto"),
        ("squared", {"l1": 0.02}, "auto"),
        ("hinge", {"l2": 0.1}, "sdca"),
        ("logistic", {"l2": 0.1}, "svrg"),
    ],
)
def test_a_fit_is_that_of_the_dense_matrix(loss, penalty, method):
    rng = np.random.default_rng(2)
    given, X = case("category numbers table bands", rng)
    y, extras = targets(loss, X / 3, rng), {"sample_weight": rng.integers(3, size=ROWS), **penalty}
    result = descend.minimize(descend.LinearProblem(given, y, loss, **extras), method)
    dense = descend.LinearProblem(X, y, loss, **extras)
    assert result.status == "certified"
    assert dense.value(result.x) == pytest.approx(descend.minimize(dense).objective, rel=2e-6)


def test_timestamps_in_a_table_or_a_dense_block_are_centred():
    rng = np.random.default_rng(3)
    category, days, seconds = (
        KINDS["category"](rng),
        rng.integers(9, size=ROWS),
        rng.integers(99, size=(ROWS, 1)),
    )
    y, table = rng.normal(size=ROWS) + days, np.arange(9.0)[:, None]
    near, far = (
        descend.LinearProblem(ColumnBlocks([Codes(days, 9, table + t), category, seconds + t]), y, "squared")
        for t in (0.0, 1e12)
    )
    assert_allclose(descend.minimize(far).x[:-1], descend.minimize(near).x[:-1], rtol=1e-7)


@pytest.mark.parametrize("as_csr", [False, True])
def test_categories_and_their_codes_follow_the_views(as_csr):
    rng = np.random.default_rng(4)
    blocks = [KINDS[kind](rng) for kind in ("numbers", "full", "numbers", "category")]
    matrix = stored(ColumnBlocks(blocks).tocsr() if as_csr else ColumnBlocks(blocks))
    assert matrix.categories() == (slice(8, 15), slice(2, 6))
    narrow = matrix.take(slice(50)).take_columns(np.array([0, 2, 3, 4, 9, 10]))
    assert narrow.categories() == (slice(1, 4), slice(4, 6))
    codes, values = narrow.codes(slice(4, 6))
    assert values is None
    assert_array_equal(codes, [{1: 0, 2: 1}.get(code, -1) for code in blocks[3].codes[:50]])


def test_a_scaled_category_has_values():
    codes, values = stored(sp.csr_array([[0, 2.0], [0, 0], [3, 0]])).codes(slice(0, 2))
    assert list(codes) == [1, -1, 0] and list(values) == [2, 0, 3]


def test_repeated_ones_are_added():
    X = sp.csr_array((np.ones(3), [1, 1, 0], [0, 2, 3]), (2, 2))
    assert list(stored(X).moments(np.ones(2))[1]) == [1, 4, 2]


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (Codes(np.array([0, 2]), 2), "column 1 of X has 2 levels, but the code 2 in row 1"),
        (Codes(np.array([0.0, 1.0]), 2), "integers"),
        (Codes(np.array([0, 1, 1]), 2), "has 3 rows"),
        (Codes(np.array([0, 1]), 2, np.ones((3, 1))), "its table has 3 rows"),
        (Codes(np.array([0, 1]), 2, np.array([[1], [np.nan]])), "NaN in row 1"),
        (Bands(np.array([0, 1]), np.ones((2, 2)), np.ones((2, 1))), "beyond its table"),
        (np.array([[1], [np.inf]]), "infinity in row 1, column 1"),
        (sp.csr_array([[np.nan], [1]]), "NaN in row 0, column 1"),
    ],
)
def test_a_bad_block_is_refused_with_its_place(block, message):
    with pytest.raises(ValueError, match=message):
        stored(ColumnBlocks([np.ones((2, 1)), block]))


def test_a_path_and_folds_are_those_of_the_dense_matrix():
    rng = np.random.default_rng(5)
    given, X = case("category numbers table sparse", rng)
    y, rows, strengths = targets("logistic", X / 3, rng), rng.permutation(ROWS)[:200], np.geomspace(30, 1, 5)
    blocks, dense = (descend.LinearProblem(own, y, "logistic", l1=1e-3).on_rows(rows) for own in (given, X))
    found, expected = ([fit.objective for fit in descend.path(own, strengths)] for own in (blocks, dense))
    assert found == pytest.approx(expected, rel=2e-6)
