"""Losses of generalised linear models. Each is half the unit deviance, and so is 0 at a perfect fit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.arguments import real
from descend.numerics.maths import Values


def _refuse(wrong: np.ndarray, y: np.ndarray, rule: str) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise ValueError(f"{rule}, but y is {y[place]:g} in row {', column '.join(map(str, place))}")


def _log_gamma(x: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln

    return gammaln(x)


class LogLink(LossTerm):
    """The mean is exp(z)."""

    link = "log"
    score = "deviance"

    @property
    def _title(self) -> str:
        return self.name.replace("_", " ").title()

    def best_constant(self, totals: Any) -> Any:
        if np.any(totals <= 0):
            raise ValueError(
                f"y is 0 in every row that has weight, so the {self._title} intercept has no best value"
            )
        return np.log(totals)

    def check_targets(self, y: np.ndarray) -> None:
        _refuse(y < 0, y, f"the {self._title} loss takes no negative target")

    def predict(self, z: np.ndarray) -> np.ndarray:
        return np.exp(z)


class Poisson(LogLink):
    """exp(z) - y z + y ln y - y"""

    name = "poisson"

    def value(self, y: Values, z: Values) -> Values:
        return maths.divergence(y, maths.exp(z), z)

    def derivative(self, y: Values, z: Values) -> Values:
        return maths.exp(z) - y

    def curvature(self, y: Values, z: Values) -> Values:
        return maths.exp(z)

    def conjugate(self, y: Values, u: Values) -> Values:
        return maths.xlogx_rise(y, u) - u

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -y, math.inf

    def term_size(self, y: Values, u: Values) -> Values:
        return abs(u) * (2 + abs(maths.log(maths.maximum(y + abs(u), 1e-300))))

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        return weights * (maths.xlogx(y) - y - _log_gamma(y + 1))


@dataclass(frozen=True)
class NegativeBinomial(LogLink):
    """y ln(y / m) - (y + k) ln((y + k) / (m + k)), with the mean m = exp(z) and k = 1 / alpha.

    It models counts of variance m + alpha m^2. It is the binomial loss of y successes in y + k trials, at the
    log odds z + ln alpha. An alpha of NaN is yet to be estimated.
    """

    alpha: float = math.nan
    name = "negative_binomial"

    def __post_init__(self) -> None:
        if not (self.unknown or 1e-100 <= self.alpha <= 1e100):
            raise ValueError(
                f"the negative binomial's dispersion must be positive and finite, but is {self.alpha}: "
                'for 0 use the loss "poisson"'
            )

    @property
    def unknown(self) -> bool:
        return math.isnan(self.alpha)

    @property
    def spec(self) -> str:
        return self.name if self.unknown else super().spec

    def value(self, y: Values, z: Values) -> Values:
        k, odds = 0 * y + 1 / self.alpha, z + maths.log(self.alpha)
        tail = maths.exp(-abs(odds))
        larger, log_larger = (y + k) / (1 + tail), maths.log(y + k) - maths.log1p(tail)
        count, other = maths.where(odds > 0, y, k), maths.where(odds > 0, k, y)
        smaller = maths.divergence(other, larger * tail, log_larger - abs(odds))
        return maths.divergence(count, larger, log_larger) + smaller

    def derivative(self, y: Values, z: Values) -> Values:
        k, odds = 1 / self.alpha, z + maths.log(self.alpha)
        tail = maths.exp(-abs(odds))
        return maths.where(odds > 0, k - y * tail, k * tail - y) / (1 + tail)

    def curvature(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z + maths.log(self.alpha)))
        return (y + 1 / self.alpha) * tail / ((1 + tail) * (1 + tail))

    def conjugate(self, y: Values, u: Values) -> Values:
        return maths.xlogx_rise(y, u) + maths.xlogx_rise(0 * u + 1, -self.alpha * u) / self.alpha

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -y, 1 / self.alpha

    def term_size(self, y: Values, u: Values) -> Values:
        logs = abs(maths.log(maths.maximum(y + abs(u), 1e-300))) + abs(maths.log(self.alpha))
        return abs(u) * (2 + logs)

    def check_targets(self, y: np.ndarray) -> None:
        if self.unknown:
            raise ValueError(
                'only `descend.fit` estimates a dispersion: here give one, as in "negative_binomial:0.5"'
            )
        super().check_targets(y)

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        from scipy.special import betaln

        k = 1 / self.alpha
        ways = -betaln(y + 1, k) - np.log(y + k)
        return weights * (ways + maths.xlogx(y) - y * np.log(y + k) - k * np.log1p(y / k))


class Gamma(LogLink):
    """z + y exp(-z) - 1 - ln y"""

    name = "gamma"
    dispersed = True

    def value(self, y: Values, z: Values) -> Values:
        excess = z - maths.log_or_zero(y)
        return maths.maximum(maths.expm1(-excess) + excess, 0.0)

    def derivative(self, y: Values, z: Values) -> Values:
        return 1 - y * maths.exp(-z)

    def curvature(self, y: Values, z: Values) -> Values:
        return y * maths.exp(-z)

    def conjugate(self, y: Values, u: Values) -> Values:
        return maths.xlogx_rise(0 * u + 1, -u) + u * (1 + maths.log_or_zero(y))

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -math.inf, 1.0

    def term_size(self, y: Values, u: Values) -> Values:
        return abs(u) * (2 + abs(maths.log_or_zero(y)))

    def check_targets(self, y: np.ndarray) -> None:
        _refuse(y <= 0, y, "the Gamma loss takes only positive targets (Tweedie takes zeros too)")

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        shape = weights / dispersion
        return maths.xlogx(shape) - shape - _log_gamma(shape) - np.log(y)


@dataclass(frozen=True)
class Tweedie(LogLink):
    """y exp(-a z) / a + exp(b z) / b - y^b / (a b), with a = power - 1 and b = 2 - power.

    It models amounts that are often exactly 0. The power lies between Poisson's 1 and Gamma's 2.
    """

    power: float = 1.5
    name = "tweedie"
    dispersed = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", real("the Tweedie loss's power", self.power))
        if not 1 < self.power < 2:
            raise ValueError(
                f"the Tweedie loss's power must lie strictly between 1 and 2, but is {self.power}: "
                'for 0, 1 and 2 use the losses "squared", "poisson" and "gamma"'
            )

    def value(self, y: Values, z: Values) -> Values:
        a, b = self.power - 1, 2 - self.power
        log_y = maths.log_or_zero(y)
        excess = z - log_y
        relative = maths.expm1(-a * excess) / a + maths.expm1(b * excess) / b
        scale = maths.exp(b * maths.where(y > 0, log_y, z))
        return scale * maths.where(y > 0, maths.maximum(relative, 0.0), 1 / b)

    def derivative(self, y: Values, z: Values) -> Values:
        a, b = self.power - 1, 2 - self.power
        return maths.exp(b * z) - y * maths.exp(maths.where(y > 0, -a * z, 0.0))

    def curvature(self, y: Values, z: Values) -> Values:
        a, b = self.power - 1, 2 - self.power
        return b * maths.exp(b * z) + a * y * maths.exp(maths.where(y > 0, -a * z, 0.0))

    def conjugate(self, y: Values, u: Values) -> Values:
        """It is the least, over ways to write u as r - t, of the conjugates of the loss's two exponentials.

        Any split gives an upper bound, which is the safe side. The best has r = exp(b z) and t = y exp(-a z)
        for one z, which Newton's method finds. Here r, t and exp(z) are in units of the y that they go with.
        """
        a, b = self.power - 1, 2 - self.power
        log_y = maths.log_or_zero(y)
        unit = maths.exp(b * log_y)
        above, below = maths.maximum(u / unit, 0.0), maths.maximum(-u / unit, 0.0)
        r = t = 0 * u + 1
        z = 0 * u
        for _ in range(8):  # in logarithms the equation is nearly linear, so this is plenty
            z = z - maths.log((r + below) / (t + above)) / (b * r / (r + below) + a * t / (t + above))
            r, t = maths.exp(b * z), maths.exp(-a * z)
        smaller = maths.where(u > 0, t, r)
        r, t = smaller + above, smaller + below
        split = (maths.xlogx(t) - t + 1) / a + (maths.xlogx(r) - r + 1) / b
        return maths.where(y > 0, unit * split + u * log_y, (maths.xlogx(above) - above) / b)

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return maths.where(y > 0, 0 * y - math.inf, 0.0), math.inf

    def term_size(self, y: Values, u: Values) -> Values:
        a, b = self.power - 1, 2 - self.power
        return (y**b + abs(u)) / (a * b) + abs(u * maths.log_or_zero(y))

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        """The density of a Poisson sum of Gamma amounts is a series, which is Wright's Bessel function."""
        from scipy.special import log_wright_bessel

        a, b = self.power - 1, 2 - self.power
        logs, amounts = np.zeros(len(y)), y[y > 0]
        size = amounts**b * weights[y > 0] / dispersion
        series = log_wright_bessel(b / a, 0, (size / a) ** (b / a) * size / b)
        logs[y > 0] = series - size / (a * b) - np.log(amounts)
        return logs


class Binomial(LossTerm):
    """ln(1 + exp(z)) - y z + y ln y + (1 - y) ln(1 - y), for a proportion y. Weights are the trials."""

    name = "binomial"
    link = "logit"
    score = "deviance"
    curvature_bound = 0.25

    def value(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z))
        log_likelier = -maths.log1p(tail)
        share, other = maths.where(z > 0, y, 1 - y), maths.where(z > 0, 1 - y, y)
        unlikelier = maths.divergence(other, tail / (1 + tail), log_likelier - abs(z))
        return maths.divergence(share, 1 / (1 + tail), log_likelier) + unlikelier

    def derivative(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z))
        return maths.where(z > 0, (1 - y) - y * tail, (1 - y) * tail - y) / (1 + tail)

    def curvature(self, y: Values, z: Values) -> Values:
        tail = maths.exp(-abs(z))
        return tail / ((1 + tail) * (1 + tail))

    def conjugate(self, y: Values, u: Values) -> Values:
        return maths.xlogx_rise(y, u) + maths.xlogx_rise(1 - y, -u)

    def dual_bounds(self, y: Values) -> tuple[Values, Values]:
        return -y, 1 - y

    def term_size(self, y: Values, u: Values) -> Values:
        return abs(u) * (2 + abs(maths.log(maths.maximum(y * (1 - y) + abs(u), 1e-300))))

    def best_constant(self, totals: Any) -> Any:
        if np.any((totals <= 0) | (totals >= 1 - 1e-15)):
            raise ValueError(
                "y is 0 in every row that has weight, or 1 in every one, "
                "so the binomial intercept has no best value"
            )
        return np.log(totals / (1 - totals))

    def check_targets(self, y: np.ndarray) -> None:
        _refuse((y < 0) | (y > 1), y, "the binomial loss takes proportions from 0 to 1")

    def predict(self, z: np.ndarray) -> np.ndarray:
        return self.derivative(0.0, z)

    def saturated(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> np.ndarray:
        ways = _log_gamma(weights + 1) - _log_gamma(weights * y + 1) - _log_gamma(weights * (1 - y) + 1)
        return ways + weights * (maths.xlogx(y) + maths.xlogx(1 - y))
