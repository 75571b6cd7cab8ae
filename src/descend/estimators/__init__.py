"""scikit-learn's linear models, fitted by descend.

Each class inherits its namesake, and with it the parameters and their defaults, and replaces the fit.
"""

from descend.estimators.classifiers import LinearSVC, LogisticRegression
from descend.estimators.deviances import GammaRegressor, PoissonRegressor, TweedieRegressor
from descend.estimators.logistic_cv import LogisticRegressionCV
from descend.estimators.regressors import (
    ElasticNet,
    Lasso,
    LinearRegression,
    MultiTaskElasticNet,
    MultiTaskLasso,
    QuantileRegressor,
    Ridge,
)
from descend.estimators.regressors_cv import ElasticNetCV, LassoCV, RidgeCV
from descend.estimators.streams import SGDClassifier, SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiTaskElasticNet",
    "MultiTaskLasso",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "SGDClassifier",
    "SGDRegressor",
    "TweedieRegressor",
]
