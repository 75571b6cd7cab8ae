"""Independent answers for linear problems: the objective in plain NumPy, and its optimum from CVXPY."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy

import descend

LOSSES = [
    "logistic",
    "multinomial",
    "squared",
    "poisson",
    "hinge",
    "squared_hinge",
    "huber:0.7",
    "quantile:0.3",
]
DEVIANCES = ["binomial", "gamma", "tweedie:1.4", "negative_binomial:0.6"]
ALL_LOSSES = LOSSES + DEVIANCES
# The seeds of `random_case` that draw a smooth loss.
SMOOTH_SEEDS = [
    seed for seed in range(32) if not LOSSES[seed % len(LOSSES)].startswith(("hinge", "quantile"))
]


def row_losses(loss, y, z):
    name, _, parameter = loss.partition(":")
    if name == "multinomial":
        return logsumexp(z, axis=1) - z[np.arange(len(y)), y]
    p, r = float(parameter or 0), z - y
    return {
        "logistic": lambda: np.logaddexp(0, -y * z),
        "squared": lambda: r**2 / 2,
        "poisson": lambda: np.exp(z) - y * z + xlogy(y, y) - y,
        "hinge": lambda: np.maximum(0, 1 - y * z),
        "squared_hinge": lambda: np.maximum(0, 1 - y * z) ** 2,
        "huber": lambda: np.where(abs(r) <= p, r**2 / 2, p * (abs(r) - p / 2)),
        "quantile": lambda: np.maximum(-p * r, (1 - p) * r),
        "binomial": lambda: np.logaddexp(0, z) - y * z + xlogy(y, y) + xlogy(1 - y, 1 - y),
        "negative_binomial": lambda: (
            xlogy(y, y) - y * z + (y + 1 / p) * (np.logaddexp(0, z + np.log(p)) - np.log1p(p * y))
        ),
        "gamma": lambda: z + y * np.exp(-z) - 1 - np.log(y),
        "tweedie": lambda: (
            y * np.exp((1 - p) * z) / (p - 1)
            + np.exp((2 - p) * z) / (2 - p)
            - y ** (2 - p) / (p - 1) / (2 - p)
        ),
    }[name]()


def targets(loss, X, rng, classes=3):
    """Noisy targets that depend on every column, whatever its scale."""
    X = X.toarray() if sp.issparse(X) else X
    standard = (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0), 1)
    z = standard @ rng.normal(size=(X.shape[1], classes)) / np.sqrt(X.shape[1])
    if loss == "multinomial":
        return np.argmax(z + rng.gumbel(size=z.shape), axis=1)
    if loss.startswith(("poisson", "negative_binomial")):
        return rng.poisson(np.exp(z[:, 0].clip(-3, 3))).astype(float)
    if loss == "binomial":
        return rng.binomial(5, 1 / (1 + np.exp(-z[:, 0]))) / 5
    if loss.startswith(("gamma", "tweedie")):
        amounts = rng.gamma(2, np.exp(z[:, 0].clip(-3, 3)))
        return amounts if loss == "gamma" else amounts * (rng.random(len(z)) < 0.6)
    noisy = z[:, 0] + rng.normal(size=len(z))
    return np.sign(noisy) if loss in ("logistic", "hinge", "squared_hinge") else noisy + 3


@dataclass
class Case:
    X: Any
    y: np.ndarray
    loss: str
    l2: Any = 0.0
    l1: Any = 0.0
    intercept: bool = True
    sample_weight: Any = None
    offset: Any = None
    constraint: Any = None
    groups: Any = None

    def problem(self):
        return descend.LinearProblem(**vars(self))

    def _groups(self):
        """Each group's columns, and the weight of its norm."""
        l1 = np.broadcast_to(self.l1, self.X.shape[1])
        members = [np.flatnonzero(np.asarray(self.groups) == label) for label in np.unique(self.groups)]
        return [(columns, l1[columns[0]] * np.sqrt(len(columns))) for columns in members]

    def _outputs(self):
        """For several targets or labels, each one's y as `row_losses` takes it."""
        signed = self.loss in ("logistic", "hinge", "squared_hinge")
        return list(2.0 * self.y.T - 1 if signed else self.y.T)

    def objective(self, coef, intercept=0.0):
        z = self.X @ coef.T + intercept + (0 if self.offset is None else self.offset)
        weights = np.ones(len(z)) if self.sample_weight is None else self.sample_weight
        y = np.column_stack(self._outputs()) if self.y.ndim == 2 else self.y
        losses = row_losses(self.loss, y[weights > 0], z[weights > 0])
        mean = np.average(losses, axis=0, weights=weights[weights > 0]).sum()
        if self.groups is None:
            norm = (self.l1 * np.abs(coef)).sum()
        else:
            norm = sum(weight * np.linalg.norm(coef[..., columns]) for columns, weight in self._groups())
        return mean + norm + (self.l2 / 2 * coef**2).sum()

    def reference(self):
        """Clarabel's coefficients, made exactly feasible, and its intercept."""
        import cvxpy as cp

        X = (self.X.toarray() if sp.issparse(self.X) else self.X).astype(float)
        scale = np.where(X.any(axis=0), np.abs(X).max(axis=0), 1).clip(1)
        classes = self.y.max() + 1 if self.loss == "multinomial" else self.y[0].size
        scaled, b = cp.Variable((classes, X.shape[1])), cp.Variable((1, classes))
        w = cp.multiply(scaled, 1 / scale[None])
        z = (X / scale) @ scaled.T + np.ones((len(X), 1)) @ b
        z = z if self.offset is None else z + self.offset.reshape(len(X), -1)
        weights = np.ones(len(X)) if self.sample_weight is None else self.sample_weight
        if self.y.ndim == 2:
            rows = sum(self._modelled(cp, y, z[:, k : k + 1]) for k, y in enumerate(self._outputs()))
        else:
            rows = self._modelled(cp, self.y, z)
        l1, l2 = (np.broadcast_to(weight, w.shape) for weight in (self.l1, self.l2))
        total = weights / weights.sum() @ rows + cp.sum_squares(cp.multiply(np.sqrt(l2 / 2), w))
        if self.groups is None:
            total += cp.sum(cp.multiply(l1, cp.abs(w)))
        else:
            total += sum(weight * cp.norm(w[:, columns], "fro") for columns, weight in self._groups())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            limits = conditions(self.constraint, w) + ([] if self.intercept else [b == 0])
            cp.Problem(cp.Minimize(total), limits).solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        coef = w.value if classes > 1 else w.value[0]
        coef = self.constraint.project(coef) if self.constraint else coef
        return coef, (b.value[0] if classes > 1 else b.value[0, 0]) * self.intercept

    def optimum(self):
        """The objective at a feasible point: never below the true optimum, and very close to it."""
        return self.objective(*self.reference())

    def _modelled(self, cp, y, z):
        name, _, parameter = self.loss.partition(":")
        if name == "multinomial":
            return cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(np.eye(z.shape[1])[y], z), axis=1)
        p, z = float(parameter or 0), z[:, 0]
        return {
            "logistic": lambda: cp.logistic(-cp.multiply(y, z)),
            "squared": lambda: cp.square(z - y) / 2,
            "poisson": lambda: cp.exp(z) - cp.multiply(y, z),
            "hinge": lambda: cp.pos(1 - cp.multiply(y, z)),
            "squared_hinge": lambda: cp.square(cp.pos(1 - cp.multiply(y, z))),
            "huber": lambda: cp.huber(z - y, p) / 2,
            "quantile": lambda: cp.maximum(p * (y - z), (1 - p) * (z - y)),
            "binomial": lambda: cp.logistic(z) - cp.multiply(y, z),
            "negative_binomial": lambda: (
                cp.multiply(y + 1 / p, cp.logistic(z + np.log(p))) - cp.multiply(y, z)
            ),
            "gamma": lambda: z + cp.multiply(y, cp.exp(-z)),
            "tweedie": lambda: cp.multiply(y, cp.exp((1 - p) * z)) / (p - 1) + cp.exp((2 - p) * z) / (2 - p),
        }[name]()


def conditions(limit, w):
    """A constraint on the CVXPY expression w."""
    import cvxpy as cp

    if isinstance(limit, descend.Box):
        ends = [(sign, np.broadcast_to(end, w.shape)) for sign, end in ((1, limit.lower), (-1, limit.upper))]
        finite = [(sign, end, np.isfinite(end)) for sign, end in ends]
        return [sign * (w[mask] - end[mask]) >= 0 for sign, end, mask in finite if mask.any()]
    if isinstance(limit, descend.Ball):
        return [cp.norm(w, "fro") <= limit.radius]
    if isinstance(limit, descend.L1Ball):
        return [cp.sum(cp.abs(w)) <= limit.radius]
    return [w >= 0, cp.sum(w) == 1] if limit else []


CONSTRAINTS = [
    None,
    None,
    descend.Box(-0.2, 0.3),
    descend.Box(0, np.inf),
    descend.Ball(0.5),
    descend.L1Ball(0.8),
    descend.Simplex(),
]


def random_case(seed, rows=120, columns=6, wild=None):
    """A problem drawn from all losses, penalties, constraints, weights, storages and column scales."""
    rng = np.random.default_rng(seed)
    loss, sparse = LOSSES[seed % len(LOSSES)], rng.random() < 0.5
    X = (
        rng.normal(size=(rows, columns))
        + rng.normal(size=(rows, 1)) * rng.random()
        + rng.normal(size=columns)
    )
    X *= rng.random(X.shape) < 0.5 if sparse else 1
    if rng.random() < 0.5 if wild is None else wild:
        X *= 10.0 ** np.append(0, rng.uniform(-3, 4, columns - 1))
    y = targets(loss, X, rng)
    X = X.astype(rng.choice([np.float64, np.float32], p=[0.8, 0.2]))
    l2, l1 = 10.0 ** rng.uniform(-6, -1, 2) * (rng.random(2) < 0.55)
    weights = rng.exponential(size=rows) ** 2 * (rng.random(rows) < 0.9) if rng.random() < 0.5 else None
    offset = rng.normal(size=(rows, 3) if loss == "multinomial" else rows) / 2 if rng.random() < 0.3 else None
    constraint = CONSTRAINTS[rng.integers(len(CONSTRAINTS))]
    return Case(
        sp.csr_array(X) if sparse else X,
        y,
        loss,
        l2,
        l1,
        bool(rng.random() < 0.7),
        weights,
        offset,
        constraint,
    )
