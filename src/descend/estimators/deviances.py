"""Regressors that minimise a deviance: Poisson, Gamma and the Tweedie powers between them."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.metrics import d2_tweedie_score

from descend.estimators.inputs import Samples
from descend.estimators.regressors import LinearRegressor
from descend.estimators.solver import Solver
from descend.losses.deviances import Tweedie
from descend.losses.loss_term import LossTerm

NAMED_POWERS = {0: "squared", 1: "poisson", 2: "gamma"}


class DevianceRegressor(LinearRegressor):
    """A target's variance grows as its mean to the `_power`. Unless that is 0, the link is the logarithm."""

    _power: Any

    def _fit(self, samples: Samples, solver: Solver) -> None:
        self._fit_targets(solver, samples, self._loss(), self.alpha, 0.0)

    def _loss(self) -> str | LossTerm:
        return NAMED_POWERS[int(self._power)] if self._power in NAMED_POWERS else Tweedie(self._power)

    def predict(self, X: Any) -> Any:
        """The expected value for each row."""
        margins = self._margins(X)
        return np.exp(margins) if self._power else margins

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the deviance that the model explains."""
        return d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=self._power)


class PoissonRegressor(DevianceRegressor, linear_model.PoissonRegressor):
    """Poisson regression with a log link, with a certificate in `result_`.

    Minimises half the weighted mean deviance, plus alpha |w|^2 / 2.
    The parameters and other attributes are those of `sklearn.linear_model.PoissonRegressor`.
    """

    _power = 1


class GammaRegressor(DevianceRegressor, linear_model.GammaRegressor):
    """Gamma regression with a log link, with a certificate in `result_`.

    Minimises half the weighted mean deviance, plus alpha |w|^2 / 2.
    The parameters and other attributes are those of `sklearn.linear_model.GammaRegressor`.
    """

    _power = 2


class TweedieRegressor(DevianceRegressor, linear_model.TweedieRegressor):
    """Tweedie regression, with a certificate in `result_`.

    Minimises half the weighted mean deviance, plus alpha |w|^2 / 2. It takes power=0 with the identity link,
    and powers from 1 to 2 with the log link: with the others the objective is not convex.
    The parameters and other attributes are those of `sklearn.linear_model.TweedieRegressor`.
    """

    @property
    def _power(self) -> float:
        return self.power

    def _loss(self) -> str | LossTerm:
        if not (self.power == 0 or 1 <= self.power <= 2):
            raise ValueError(f"power={self.power!r} is not supported: use 0, or a power from 1 to 2")
        if self.link not in ("auto", link := "log" if self.power else "identity"):
            raise ValueError(f"link={self.link!r} is not supported with power={self.power!r}: use {link!r}")
        return super()._loss()
