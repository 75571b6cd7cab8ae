"""Of all the coefficients that give the same margins, the shortest."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, lsmr

from descend.linalg.costs import matrix_cost
from descend.linalg.matrix_hessian import MatrixHessian
from descend.numerics import maths
from descend.numerics.rounding import EPSILON
from descend.objective import LinearObjective


def least_norm(objective: LinearObjective, x: np.ndarray) -> np.ndarray:
    """For a quadratic loss and one output. It is x itself where the columns are independent."""
    data, w = objective.data, objective.coefficients(x)
    centre = data.means[:-1] * objective.intercept
    if matrix_cost(objective) < np.inf:
        null = _null_space(objective, x)
        if not null.size:
            return x
        shortest = w - null @ (null.T @ w)
    elif data.in_memory:
        shortest = _in_row_space(objective, w, centre)
    else:
        return x
    moved = objective.with_coefficients(x, shortest)
    moved[data.width :] += (w - shortest) @ centre
    return moved


def _null_space(objective: LinearObjective, x: np.ndarray) -> np.ndarray:
    """An orthonormal basis. Dependence is judged in standardised columns, so that units do not matter."""
    width = objective.data.width
    hessian = MatrixHessian(objective, objective.evaluate(x))
    matrix = hessian.loss_matrix()
    assert matrix is not None
    correlations = matrix[:width, :width] * np.outer(hessian.scale, hessian.scale)
    noise = 4 * EPSILON * np.abs(correlations).sum(axis=0).max(initial=1.0)
    _, null = scipy.linalg.eigh(correlations, subset_by_value=(-np.inf, noise))
    return np.linalg.qr(hessian.scale[:, None] * null)[0]


def _in_row_space(objective: LinearObjective, w: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """LSMR (Fong and Saunders, 2011) never leaves the span of the rows."""
    rows = objective.local_data.whole
    roots = np.sqrt(maths.to_numpy(rows.weights))

    def times(v: np.ndarray) -> np.ndarray:
        return roots * rows.matrix.times(np.append(v, -v @ centre))

    def transposed_times(u: np.ndarray) -> np.ndarray:
        product = rows.matrix.transposed_times(roots * u)
        return product[:-1] - product[-1] * centre

    operator = LinearOperator((len(rows), len(w)), times, transposed_times, dtype=float)
    return lsmr(operator, times(w), atol=1e-13, btol=1e-13, conlim=0, maxiter=1000)[0]
