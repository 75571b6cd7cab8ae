"""Separation by several columns together, in the message of a fit and in a table's default model."""

import numpy as np
import pandas as pd
import pytest

import descend
from descend.certificate import separation


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_columns_that_separate_only_together_are_named(loss, repeated):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (300, 4)).astype(float)
    X[:, 2] = X[:, 1] + (np.arange(300) < 30)
    y = rng.integers(3 if loss == "multinomial" else 2, size=300) * (np.arange(300) >= 30)
    X = np.column_stack([X, X[:, 3]]) if repeated else X
    message = descend.minimize(descend.LinearProblem(X, y, loss, l2=0)).message
    assert any(f"a combination of columns {pair} " in message for pair in ("1 and 2", "2 and 1"))


@pytest.mark.parametrize("fault", [None, "separate the outcomes", "repeats of earlier"])
def test_some_of_the_rows_settle_only_what_holds_for_all(monkeypatch, fault):
    monkeypatch.setattr(separation, "SAMPLED_ROWS", 50)
    rng = np.random.default_rng(0)
    x = 3 * rng.normal(size=500)
    y = rng.random(500) < 1 / (1 + np.exp(-x))
    odd = np.isin(np.arange(500), np.flatnonzero(abs(x) < 1)[:40]) & (np.arange(500) % 10 > 0)
    other = {None: x + odd, "separate the outcomes": x + odd * y, "repeats of earlier": 2 * x}[fault]
    notes = "\n".join(descend.fit(pd.DataFrame({"x": x, "other": other, "y": y})).notes)
    assert fault in notes if fault else "shrunk" not in notes
