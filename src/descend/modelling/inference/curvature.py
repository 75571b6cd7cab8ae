"""The rows' slopes and curvatures, as standard errors take them.

In quantile and Huber regression few rows have a curvature of their own. There it is the loss's central
difference over a window of residuals: the kernel estimate of Powell (1991), with the bandwidth of Hall and
Sheather (1988).
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from descend.data.block import Block, Point
from descend.kernels.each_row import each_row
from descend.losses.deviances import Poisson
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.problems.linear import LinearProblem
from descend.solve.noise import Windowed

SAMPLED_ROWS = 100_000
# With fewer rows beyond a quantile, its estimate is far from normal.
FEWEST_IN_TAIL = 10
# A window below this share of the mean residual holds only ties, which have no density.
TIED = 1e-3


class Window(NamedTuple):
    width: float  # to each side; 0 where the loss's own curvature is wider
    mean: float  # of the rows' curvatures


@dataclass(frozen=True)
class _Expected(LossTerm):
    """Stands in for a loss where only its curvature is read, as by a Hessian."""

    loss: LossTerm
    window: Window | None
    compiled = False

    def curvature(self, y: Values, z: Values) -> Values:
        return self.window.mean + 0 * z if self.window else self.loss.curvature(maths.exp(z), z)


def observed(loss: LossTerm, window: Window | None) -> LossTerm:
    """Its curvature is over the window, or the loss's own where that has no width."""
    return Windowed(loss, window.width) if window and window.width else loss


def expected(loss: LossTerm, window: Window | None) -> LossTerm:
    """Its curvature is Fisher's information: that where the target is what the model expects."""
    is_canonical = loss.link != "log" or isinstance(loss, Poisson)
    return loss if is_canonical and window is None else _Expected(loss, window)


def row_slopes(block: Block, loss: LossTerm, point: Point) -> np.ndarray:
    def compute() -> np.ndarray:
        return maths.to_numpy(each_row(loss, "derivative", block.y, block.margins(point)))

    return point.cache.recall((block.key, "slopes"), compute)


def window_of(problem: LinearProblem, point: Point) -> Window | str:
    """For a loss with no likelihood. A text says why there is none."""
    loss, tau = problem.loss, getattr(problem.loss, "tau", 0.5)
    stride = 1 + problem.rows // SAMPLED_ROWS
    y, z = np.hstack(problem.data.total(_sampled, point, stride, passes=0))
    share = min(2 * _bandwidth(problem.rows, tau), 1.0)
    window = Window(0.0, 0.0)
    if loss.of_residual and loss.curvature(y, z).mean() < share:
        # The fit passes through a row for each parameter, which says nothing of the density.
        others = np.argsort(np.abs(z - y))[problem.shape[-1] // stride :]
        y, z = y[others], z[others]
        if len(y) * min(tau, 1 - tau) < FEWEST_IN_TAIL:
            return "too few rows lie to each side of the fit"
        window = Window(float(np.quantile(np.abs(z - y), share)), 0.0)
        if window.width <= TIED * np.abs(z - y).mean():
            return "many rows lie exactly on the fit, so the residuals have no density"
    return window._replace(mean=float(observed(loss, window).curvature(y, z).mean()))


def _bandwidth(rows: int, tau: float) -> float:
    """As a share of the rows to each side, for 95% intervals."""
    normal = NormalDist()
    quantile = normal.inv_cdf(tau)
    shape = 1.5 * normal.pdf(quantile) ** 2 / (2 * quantile**2 + 1)
    return (normal.inv_cdf(0.975) ** 2 * shape / rows) ** (1 / 3)


def _sampled(block: Block, point: Point, stride: int) -> list[np.ndarray]:
    """Some rows' targets, and their margins."""
    counted = block.weights > 0
    return [np.array([maths.to_numpy(own[counted][::stride]) for own in (block.y, block.margins(point))])]
