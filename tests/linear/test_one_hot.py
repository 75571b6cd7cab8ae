"""How one-hot rows are solved."""

import numpy as np
import pytest

import descend
from descend.data.column_blocks import Codes, ColumnBlocks
from descend.methods import auto


def one_hot(rows, levels, l2):
    """Each field's first level is its commonest, and has a large effect."""
    rng = np.random.default_rng(0)
    codes = [rng.integers(count, size=rows) * (rng.random(rows) < 0.5) for count in levels]
    X = ColumnBlocks([Codes(own, count) for own, count in zip(codes, levels, strict=True)]).tocsr()
    z = sum(own == 0 for own in codes) - len(levels) / 2
    return descend.LinearProblem(X, rng.logistic(size=rows) < z, "logistic", l2=l2 / rows)


@pytest.mark.parametrize(
    ("levels", "l2", "method"),
    [([3000, 1100, 5], 1, "sdca"), ([3000, 1100, 5], 0.05, "newton"), ([3000, 50, 5], 1, "newton")],
)
def test_sdca_is_chosen_only_under_strong_l2_beside_a_large_complement(levels, l2, method):
    assert auto.choose(one_hot(60_000, levels, l2))[0].name == method


def test_sdca_soon_moves_the_intercept_against_a_categorys_levels():
    problem = one_hot(3000, [4] * 10, 1)
    result, exact = descend.minimize(problem, "sdca"), descend.minimize(problem, "newton", tol=1e-10)
    assert result.status == "certified" and result.passes < 40
    assert result.objective == pytest.approx(exact.objective, rel=1e-6)
