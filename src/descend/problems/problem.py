"""What `minimize` and the methods ask of any problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from descend.data import checks
from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation
from descend.penalties.elastic_net import ElasticNet


@dataclass(frozen=True)
class Certificate:
    """Proof, measured at the point itself, that its objective is at most `gap` above the optimum."""

    gap: float
    lower_bound: float


@dataclass(frozen=True, eq=False)
class OwnEvaluation(Evaluation):
    """Of a user's objective, where more is known."""

    inside: Evaluation | None = None  # on a bound with an infinite slope: where the gradient was taken
    projected: np.ndarray | None = None  # the projected gradient, if the step to here has shown it


def tangent(at: Evaluation) -> Evaluation:
    """The point with the true gradient that this one's comes from. Only that can bear a certificate."""
    return getattr(at, "inside", None) or at


class BlownUp(Exception):
    """The iterates have left all reason. The loop adds the step, and advice."""


class BadReturn(ValueError):
    """One of the user's functions returned something of the wrong kind or shape."""


class NotFinite(BadReturn):
    """A gradient or a projection is NaN or infinite. A method that can back off may catch it."""

    def __init__(self, message: str, x: Any = None) -> None:
        super().__init__(message)
        self.x = x  # where, if that is known


# What `math` and `numpy.linalg` raise outside a function's domain.
DOMAIN_ERRORS = (ArithmeticError, ValueError)

LEAST_SAMPLE = 32  # of a sum's terms

CONSTANTS = ("smoothness", "term_smoothness", "strong_convexity", "gradient_bound", "radius")


class Constants:
    """What the theorems need to know. Each errs on the safe side, and is None where it is unknown."""

    smoothness: float | None = None  # M: the Lipschitz constant of the gradient
    term_smoothness: float | None = None  # L: the largest among the terms
    strong_convexity: float | None = None  # m: positive, if known
    gradient_bound: float | None = None  # B: its square bounds that of a stochastic subgradient, on average
    radius: float | None = None  # r: from the start to a minimiser

    def __repr__(self) -> str:
        return f"Constants({', '.join(f'{name}={getattr(self, name)}' for name in CONSTANTS)})"


class Evidence:
    """What a run's points show about its problem. A linear problem's are known to show nothing."""

    def __init__(self, scale: float) -> None:
        self.scale = scale  # of the objective, against which divergence is judged
        self.findings: dict[str, str] = {}  # declarations that the points contradict

    def observe(self, at: Evaluation) -> None:
        """Take note of a point, at no cost in evaluations."""

    def probe(self, at: Evaluation) -> None:
        """Look around a point that a status is about to rest on."""

    def lower_bound(self, at: Evaluation) -> float:
        """A bound that takes several of the points."""
        return -math.inf

    def allowed_gap(self, at: Evaluation, tol: float) -> float:
        """A limit on a certified gap that this run's start cannot loosen, if the problem's own could be."""
        return math.inf

    def is_settled(self, at: Evaluation, norm: float, tol: float) -> bool:
        """The same, for the test of a run that has no certificate."""
        return True

    def is_settled_to_rounding(self, at: Evaluation, tol: float) -> bool:
        """Whether such a point would be settled, but for entries of x that have too few digits."""
        return False

    def only_noise_left(self, at: Evaluation) -> bool:
        """Whether the gradient at a point where progress has ended is no larger than its own rounding."""
        return False


class Problem:
    """An objective whose `gradient` covers one part of it, and whose `prox` the rest."""

    rows: int | None = None  # the number of terms, if it is a finite sum
    never_negative = False
    has_value = True
    has_gradient = True  # the true one, and not only samples
    has_nonsmooth_value = False  # `prox` does more than project
    tight_constants = False  # close enough to the truth for the steps of the theorems on kinks
    refutation = ""  # evidence against what its certificate would rest on
    random = False  # `is_random` has found it so
    constraint: Any = None  # a set, or a function that projects on one
    own_prox = False  # the user wrote `prox`, so it may be dear, or wrong
    wide_bounds = False  # its gap grows with the width of a set, and may stay open at a stationary point
    convex = False  # known to be so; for a finite sum, in every term

    @property
    def constants(self) -> Constants:
        raise NotImplementedError

    @property
    def proximal(self) -> bool:
        """Whether `prox` does anything."""
        raise NotImplementedError

    @property
    def smooth(self) -> bool:
        """False if the part that `gradient` covers is known to have kinks."""
        raise NotImplementedError

    @property
    def separable(self) -> bool:
        """Whether `prox` acts on each coordinate alone, and takes a step for each."""
        return False

    @property
    def rounding(self) -> float:
        """The error allowed for in one value of the objective, as a share of it."""
        return 8 * EPSILON

    @property
    def terms(self) -> ElasticNet | None:
        """An own objective's l1 and constraint, if they are built in."""
        return None

    def without_penalty(self) -> "Problem":
        """For trial points: a problem that leaves out a user's own penalty, whose value may be dear."""
        return self

    def gradient_bound_covers_steps(self) -> bool:
        """Whether `gradient_bound` is that of the whole objective, wherever projected steps can go."""
        return not self.has_nonsmooth_value

    @property
    def parts(self) -> Sequence["Problem"]:
        """The independent problems that it is the sum of, each with a row of x. Mostly there are none."""
        return ()

    def with_assumed_modulus(self) -> "Problem | None":
        """For estimates: a copy that claims a likely strong convexity, where none can be proved."""
        return None

    def initial_gap(self, x: np.ndarray) -> float | None:
        """R: at least the suboptimality of the start x. Like the constants, it is not counted as passes."""
        raise NotImplementedError

    def radius_from(self, x: np.ndarray) -> float | None:
        """r: at least the distance from the start x to a minimiser."""
        raise NotImplementedError

    def value(self, x: Any, rows: Any = None) -> float:
        raise NotImplementedError

    def gradient(self, x: Any, rows: Any = None) -> np.ndarray:
        raise NotImplementedError

    def prox(self, x: Any, step: float) -> np.ndarray:
        raise NotImplementedError

    def nonsmooth_value(self, x: np.ndarray) -> float:
        """The part of the objective that `prox` handles, at a feasible point."""
        return 0.0

    def evaluate(self, x: np.ndarray) -> Evaluation:
        """The objective and the gradient together, for one pass."""
        return Evaluation(x, self.value(x), self.gradient(x))

    def is_random(self, x: np.ndarray, gradient: bool = False) -> bool:
        """Whether the value at x, or with `gradient` that too, differs between calls. It costs no passes."""
        return False

    def for_one_run(self) -> Self:
        """The problem, with its own copy of whatever a run changes, so that threads can share it."""
        return self

    def limit_rows(self, most: int) -> None:
        """For the rest of this run, give a user's functions no more rows than this in one call."""

    def some_rows(self, share: float) -> np.ndarray | None:
        """A fixed sample of about this share of the terms. None stands for all, where they are few."""
        count = max(int(share * (self.rows or 0)), LEAST_SAMPLE)
        if not self.rows or count >= self.rows:
            return None
        return np.sort(np.random.default_rng(0).choice(self.rows, count, replace=False))

    def as_point(self, name: str, x: Any) -> np.ndarray:
        """A checked copy of a point that the user gave as `name`."""
        return checks.require_finite(name, checks.numbers(name, x), "entry").copy()

    def start(self, x0: Any) -> np.ndarray:
        """A checked, feasible copy of the user's x0."""
        return self.prox(self.as_point("x0", x0), 0.0)

    def as_given(self, x: np.ndarray) -> Any:
        """A point in the form in which the user gave x0."""
        return x

    def audit(self, start: Evaluation) -> Evidence:
        return Evidence(abs(start.objective) or 1.0)

    def not_finite(self, objective: float) -> Exception:
        """The error for an objective that is NaN or infinite."""
        return BlownUp(f"the loss's value reached {checks.describe(objective)}")

    def as_returned(self, at: Evaluation) -> Evaluation:
        """The evaluation of the point that `as_given` really gives, if that rounds it."""
        return at

    def model(self, x: np.ndarray) -> dict[str, Any]:
        """The fields of a result that only this kind of problem fills in."""
        return {}

    def projected_gradient(self, at: Evaluation) -> np.ndarray:
        """It is 0 exactly at stationary points."""
        if not self.proximal:
            return at.gradient
        if isinstance(at, OwnEvaluation) and at.projected is not None:
            return at.projected
        size = math.sqrt(np.vdot(at.x, at.x)) or 1.0
        # A penalty has a slope of its own, also where the gradient is 0.
        slope = math.sqrt(np.vdot(at.gradient, at.gradient)) + abs(self.nonsmooth_value(at.x)) / size
        if not slope < math.inf:
            return at.gradient
        # A short step, so that the prox acts only on what touches a kink or a boundary.
        step = 1e-4 * size / (slope or 1.0)
        moved = at.x - step * at.gradient
        end = self.prox(moved, step)
        held = (end == at.x) & (moved != at.x)  # for these, the sum below would be rounding and not 0
        return np.where(held, 0.0, at.gradient + (moved - end) / step)

    def gradient_norm(self, at: Evaluation) -> float:
        projected = self.projected_gradient(at)
        return math.sqrt(np.vdot(projected, projected))

    def lower_bound(self, at: Evaluation, thorough: bool = False) -> float:
        """A proved lower bound on the optimum, or -inf. `thorough` allows work of many passes."""
        return -math.inf

    def allowed_gap(self, at: Evaluation, first_objective: float, tol: float) -> float:
        """The largest gap that counts as certified."""
        return tol * max(abs(at.objective), first_objective - at.objective)

    def wanted_gap(self, at: Evaluation, lower_bound: float, tol: float) -> float:
        """A certified run goes on until its gap is this small too, if its budget and rounding allow."""
        return math.inf

    def is_stationary(self, at: Evaluation, norm: float, first_norm: float, tol: float) -> bool:
        """The test of a run that has no certificate. The norms are those of `gradient_norm`."""
        return norm <= tol * first_norm

    def says_nothing(self, lower_bound: float) -> bool:
        return lower_bound == -math.inf

    def why_no_certificate(self, at: Evaluation) -> str:
        return "no certificate exists for this problem"
