"""The loss with a margin for each class."""

from typing import Any

import numpy as np

from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.maths import Values


def softmax(z: Values) -> Values:
    shares = maths.exp(z - maths.row_maximum(z))
    return shares / shares.sum(1)[:, None]


def _plus_own(y: Values, u: Values, amount: float) -> Values:
    """With this added to each row's entry for its true class."""
    u = u + 0.0
    u[maths.places(y)] += amount
    return u


class Multinomial(LossTerm):
    """logsumexp(z) - z[y], for margins of shape (rows, classes). The kernels have their own softmax."""

    name = "multinomial"
    link = "logit"
    classifies = True
    per_class = True
    attains_infimum = False
    curvature_bound = 0.5

    def value(self, y: Values, z: Values) -> Values:
        z, own = z - maths.row_maximum(z), maths.places(y)
        others = maths.exp(z)
        others[own] = 0.0  # summed apart from the true class, so that a well-fitted row keeps its digits
        return maths.log1p(others.sum(1) + maths.expm1(z[own])) - z[own]

    def derivative(self, y: Values, z: Values) -> Values:
        return self.into_domain(y, softmax(z))

    def curvature(self, y: Values, z: Values) -> Values:
        """The diagonal of each row's Hessian."""
        q = softmax(z)
        return q * (1 - q)

    def conjugate(self, y: Values, u: Values) -> Values:
        own = maths.places(y)
        shortfall = maths.minimum(-u[own], 1 - 2.0**-53)  # of the true class's probability
        others = maths.xlogx(u)
        others[own] = 0.0
        return others.sum(1) + (1 - shortfall) * maths.log1p(-shortfall)

    def term_size(self, y: Values, u: Values) -> Values:
        return abs(u).sum(1)

    def second_derivative(self, y: Values, z: Values, change: Values) -> Values:
        return self.move_within(softmax(z), change)

    def into_domain(self, y: Values, u: Values) -> Values:
        """The true class's entry is minus the others' sum. A probability less 1 would lose its digits."""
        own, inside = maths.places(y), maths.maximum(u, 0.0)
        inside[own] = 0.0
        total = inside.sum(1)
        inside[own] = -total
        inside /= maths.maximum(total, 1.0)[:, None]
        return inside

    def slack(self, y: Values, u: Values, usual: Any) -> Values:
        return maths.maximum(_plus_own(y, u, 1.0), 0.0)

    def mean_hessian(self, y: Values, u: Values, weights: Values) -> np.ndarray:
        """The weighted sum of the rows' Hessians, from their derivatives."""
        q = _plus_own(y, u, 1.0)
        weighted = weights[:, None] * q
        return np.diag(maths.to_numpy(weighted.sum(0))) - maths.to_numpy(weighted.T @ q)

    def move_within(self, slack: Values, change: Values) -> Values:
        return slack * (change - (slack * change).sum(1)[:, None])

    def gap_slopes(self, y: Values, z: Values, u: Values, slack: Values) -> Values:
        # A move sums to 0, so what all classes' slopes have in common does not count.
        return abs(maths.log(maths.maximum(slack, 1e-300)) - (z - maths.row_maximum(z))) + 1

    def balance_totals(self, y: Values, u: Values, weights: Values) -> tuple[Values, Values]:
        return weights @ _plus_own(y, u, 1.0), weights @ _plus_own(y, 0 * u, 1.0)

    def balanced(self, y: Values, u: Values, totals: tuple[Any, Any]) -> Values:
        """Each row passes a share of the classes that are predicted too often to those that fall short.

        Only the excess moves, so that a class of negligible weight costs a negligible gap.
        """
        predicted, observed = (total / total.sum() for total in totals)  # long sums of weights miss 1
        excess = np.maximum(predicted - observed, 0.0) / np.maximum(predicted, 1e-300)
        shortfall = np.maximum(observed - predicted, 0.0)
        taken = _plus_own(y, u, 1.0) * maths.like(u, excess)
        given = taken.sum(1)[:, None] * maths.like(u, shortfall / max(shortfall.sum(), 1e-300))
        return self.into_domain(y, u - taken + given)

    def best_constant(self, totals: Any) -> Any:
        return np.log(totals) - np.log(totals).mean()

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        return softmax(z)
