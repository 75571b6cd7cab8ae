"""Each error names its cause and its place."""

import numpy as np
import pytest
import scipy.sparse as sp

import descend

X, Y = np.arange(12.0).reshape(4, 3), np.array([0, 1, 0, 1.0])


def holding(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def corrupt(part, place, value, store=sp.csr_array):
    matrix = store(X + 1)
    getattr(matrix, part)[place] = value
    return matrix


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"X": holding(X, (2, 1), np.nan)}, "X holds NaN in row 2, column 1"),
        ({"X": holding(X, (2, 1), np.nan), "sample_weight": [1, 1, 0, 1]}, "X holds NaN in row 2"),
        ({"X": sp.csr_array(holding(X, (3, 2), -np.inf))}, "X holds infinity in row 3, column 2"),
        ({"X": holding(X, (1, 0), 1e200)}, "row 1, column 0, and the limit"),
        ({"X": X[:0], "y": []}, "X has no rows"),
        ({"X": X[:, :0]}, "X has no columns"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"X": [[1], [2, 3], [4], [5]]}, "rows of one length"),
        ({"X": np.full((4, 3), "text")}, "X must hold real numbers"),
        ({"X": np.ma.masked_equal(X, 4)}, "X has masked entries"),
        ({"X": sp.csr_array((4, 3_000_000_000))}, "columns, and the limit"),
        ({"X": corrupt("indices", 4, 3)}, "row 1 has the column index 3"),
        ({"X": corrupt("indices", 7, -1)}, "row 2 has the column index -1"),
        ({"X": corrupt("indices", 5, 4, sp.csc_array)}, "column 1 has the row index 4"),
        ({"X": corrupt("indptr", 2, 1)}, "indptr falls at row 1"),
        ({"X": corrupt("indptr", 4, 99)}, "indptr counts 99 entries"),
        ({"X": corrupt("col", 0, 3, sp.coo_array)}, "index"),
        ({"y": Y[:3]}, "X has 4 rows, but y has 3"),
        ({"y": X}, "y must have one entry for each row"),
        ({"y": holding(Y, 2, np.nan)}, "y holds NaN in row 2"),
        ({"y": holding(Y, 2, np.inf), "loss": "squared"}, "y holds infinity in row 2"),
        ({"y": ["a", None, "b", "a"]}, "missing label, None, in row 1"),
        ({"y": np.array(["a", 1, "a", 1], object)}, "cannot be sorted"),
        ({"y": ["a"] * 4}, "only one class, 'a'"),
        ({"y": -Y, "loss": "poisson"}, "y is -1 in row 1"),
        ({"y": 0 * Y, "loss": "poisson"}, "y is 0 in every row"),
        ({"sample_weight": [1, 1, -2, 1]}, "sample_weight must not be negative, but is -2 in row 2"),
        ({"sample_weight": [1, np.nan, 1, 1]}, "sample_weight holds NaN in row 1"),
        ({"sample_weight": [1, 1]}, "sample_weight has 2"),
        ({"sample_weight": 0 * Y}, "zero in every row"),
        ({"sample_weight": Y}, "zero in every row of the class 0"),
        ({"offset": holding(Y, 3, np.inf)}, "offset holds infinity in row 3"),
        ({"offset": Y, "loss": "multinomial"}, "offset needs a column for each class"),
        ({"l2": -1}, "l2 must not be negative"),
        ({"l1": np.nan}, "l1 must be a finite number"),
        ({"l2": "1"}, "l2 must be a number"),
        ({"intercept": "no"}, "intercept must be True or False"),
        ({"loss": "logit"}, "unknown loss 'logit': choose from logistic"),
        ({"loss": "huber:0"}, "delta must be positive"),
        ({"loss": "quantile:1"}, "tau must lie strictly between"),
        ({"constraint": (0, 1)}, "constraint must be a Box"),
        ({"constraint": descend.Box([0, 0])}, r"bounds have shape \(2,\)"),
    ],
)
def test_a_bad_problem(change, words):
    with pytest.raises((ValueError, TypeError), match=words):
        descend.LinearProblem(**{"X": X, "y": Y, "loss": "logistic"} | change)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: descend.Box([0, 2], 1), "above its upper bound at index 1"),
        (lambda _: descend.Box(np.nan), "lower bound holds NaN"),
        (lambda _: descend.Ball(0), "radius must be positive"),
        (lambda _: descend.Ball(1e200), "the limit is 1e\\+150"),
        (lambda problem: descend.certify(problem, [1, 2]), r"coef must have shape \(3,\)"),
        (lambda problem: descend.certify(problem, [1, np.nan, 2], 0), "coef holds NaN in entry 1"),
        (lambda problem: descend.minimize(problem, x0=[0, 0, 0]), "x0 must have shape"),
        (lambda problem: descend.minimize(problem, "sdca"), "SDCA needs l2.*use Newton"),
        (lambda problem: descend.path(problem), "both are 0"),
        (lambda problem: descend.path(problem.with_penalty(1, 0), [1, -1]), "entry 1 is -1"),
    ],
)
def test_a_bad_call(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(descend.LinearProblem(X, Y, "logistic"))
