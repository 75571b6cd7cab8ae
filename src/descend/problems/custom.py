"""A user's own objective."""

import contextlib
import copy
import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from descend.data import checks
from descend.data.meter import Meter, spend
from descend.numerics.arguments import real, whole
from descend.numerics.maths import is_tensor
from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation
from descend.penalties.constraints import SLACK, Box, Constraint, Simplex
from descend.penalties.custom_penalty import Penalty
from descend.penalties.elastic_net import ElasticNet
from descend.penalties.penalty import UNCONSTRAINED
from descend.problems.audit import RANDOM, Audit
from descend.problems.batches import BatchedOracle
from descend.problems.edges import Map, gradient_from_inside
from descend.problems.layout import Layout, is_structured, laid_out
from descend.problems.oracle import AutogradOracle, DifferenceOracle, JointOracle, Oracle
from descend.problems.problem import (
    CONSTANTS,
    DOMAIN_ERRORS,
    Constants,
    Evidence,
    NotFinite,
    OwnEvaluation,
    Problem,
    tangent,
)
from descend.problems.region import Region

Gradient = Callable[..., Any] | bool | None
# A user's prox gets this in place of a step of 0, by which it might divide. float32 can still hold it.
SHORTEST_STEP = 1e-30
INEXACT = "the gradient comes from finite differences"
RECENT = 3  # points whose value under a user's penalty is remembered
FEW_TERMS = 32  # of a sum, which show whether it is random


class CustomProblem(Problem):
    """What the three kinds share. The keywords are those that `Function` describes.

    Methods see each point as one float64 array. `start` learns from x0 the form that the functions take.
    """

    tight_constants = True  # the user chose them

    def __init__(
        self,
        functions: dict[str, Any],
        *,
        convex: bool = False,
        constraint: Constraint | Callable[[Any], Any] | None = None,
        l1: Any = 0.0,
        penalty: Penalty | None = None,
        **constants: float | None,
    ) -> None:
        self._gradient = functions.pop("gradient", None)
        if not (callable(self._gradient) or isinstance(self._gradient, bool | None)):
            raise TypeError(f"gradient must be a function, True or None, not {self._gradient!r:.80}")
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r:.80}")
        if not isinstance(convex, bool | np.bool_):
            raise TypeError(f"convex must be True or False, not {convex!r}")
        self.convex = bool(convex)
        self._constants = _declared(constants, one_term=isinstance(self, Function))
        self._l1 = real("l1", l1) if isinstance(l1, numbers.Number | str | None) else l1
        self._penalty, self.constraint = penalty, constraint
        has_l1 = not isinstance(self._l1, float) or self._l1 > 0
        _check_nonsmooth_terms(has_l1, penalty, constraint)
        self.has_nonsmooth_value = bool(has_l1 or penalty)
        self.own_prox = bool(penalty) or callable(constraint)
        self._functions: dict[str, Any] = functions | {"gradient": self._gradient, "constraint": constraint}
        if penalty:
            self._functions |= {"the penalty's value": penalty.value, "the penalty's prox": penalty.prox}
        self._recent: tuple[tuple[np.ndarray, float], ...] = ()  # points, with the penalty's value
        self._start: np.ndarray | None = None
        self._region: Region | None = None
        self._original: CustomProblem | None = None  # the user's, if this is a run's copy
        self._refutation = ""

    def for_one_run(self) -> Self:
        own = copy.copy(self)
        own._original, own._recent = self._original or self, ()
        return own

    # The form of x.

    @cached_property
    def _oracle(self) -> Oracle:
        """Until a point shows the layout."""
        return self._oracle_for(Layout())

    def _oracle_for(self, layout: Layout) -> Oracle:
        terms = self._terms_for(layout)
        if callable(self._gradient) or not self.has_gradient:
            oracle = Oracle(self._functions, layout)
        elif self._gradient:
            oracle = JointOracle(self._functions, layout)
        elif layout.holds_tensors:
            oracle = AutogradOracle(self._functions, layout)
        else:
            box = Box(terms.constraint.lower, terms.constraint.upper)
            oracle = DifferenceOracle(self._functions, layout, box)
        oracle.terms = terms
        return oracle

    def _terms_for(self, layout: Layout) -> ElasticNet:
        l1 = layout.spread("l1", self._l1, 0.0)
        if not l1.size:
            raise ValueError("l1 is empty")
        if (wrong := ~(np.isfinite(l1) & (l1 >= 0))).any():
            raise ValueError(f"l1 must be finite and not negative, but holds {l1[wrong][0]:g}")
        given = self._functions["constraint"]
        constraint = given if isinstance(given, Constraint) else UNCONSTRAINED
        if constraint is not UNCONSTRAINED and isinstance(constraint, Box | Simplex):
            upper = layout.spread("the upper bound", constraint.upper, math.inf)
            if isinstance(constraint, Simplex):
                if constraint.axis is not None and not layout.is_one_array:
                    raise ValueError("Simplex(axis=) needs x0 to be one array")
                constraint = replace(constraint, upper=upper)
            else:
                constraint = Box(layout.spread("the lower bound", constraint.lower, -math.inf), upper)
        return ElasticNet(0.0, l1 if l1.size > 1 else l1.item(), constraint)

    def _read(self, name: str, x: Any) -> tuple[Oracle, np.ndarray]:
        """The oracle for a point that the user gave as `name`, and that point as an array."""
        layout, point = laid_out(name, x)
        if is_tensor(x) and (callable(self._gradient) or not self.has_gradient):
            layout = Layout() if self._takes_arrays(point) else layout
        return self._oracle_for(layout), point

    def _takes_arrays(self, x: np.ndarray) -> bool:
        """NumPy functions may be started from a lone tensor. Those written in torch refuse an array."""
        try:
            self._try_functions(Oracle(self._functions, Layout()), x)
        except (TypeError, AttributeError):
            return False
        return True

    def _try_functions(self, oracle: Oracle, x: np.ndarray) -> None:
        oracle.both(x, *self._arguments(None))

    def _seen(self, x: Any) -> tuple[Oracle, np.ndarray]:
        return self._read("x", x) if is_structured(x) else (self._oracle, np.asarray(x, dtype=float))

    def as_point(self, name: str, x: Any) -> np.ndarray:
        self._oracle, point = self._read(name, x)
        if self._original:  # after the run, it takes the flat points of the history
            self._original._oracle = self._oracle
        if not point.size:
            raise ValueError(f"{name} is empty")
        terms = self._oracle.terms
        if np.shape(terms.l1) not in ((), point.shape, point.shape[-1:]):
            raise ValueError(f"l1 has shape {terms.l1.shape}, but {name} has {point.shape}")
        terms.constraint.check_shape(point.shape)
        self.constraint = terms.constraint if terms.constrained else self.constraint
        self._locate(point, math.inf)
        return point

    def start(self, x0: Any) -> np.ndarray:
        if x0 is None:
            raise ValueError(f"this {type(self).__name__} needs x0, the point to start from")
        self._start = np.array(self.prox(self.as_point("x0", x0), 0.0))
        self._locate(self._start, self.constants.radius or math.inf)
        return self._start.copy()

    def _locate(self, x: np.ndarray, radius: float) -> None:
        """Note where a minimiser lies, if a certificate is to come from that."""
        size = self._oracle.terms.constraint.size(x.shape)
        usable = self.convex and self.has_gradient and self._oracle.exact
        self._region = None
        if self.constants.strong_convexity:  # it bounds the distance itself, and needs no trust in a radius
            radius = math.inf
        if usable and min(size, radius) < math.inf:
            self._region = Region(self, x, size < math.inf, radius if radius < size else math.inf)
        self.wide_bounds = bool(self._region)

    def as_given(self, x: np.ndarray) -> Any:
        return self._oracle.layout.given(x)

    # The objective.

    def _arguments(self, rows: Any) -> tuple[Any, ...]:
        """What `value` and `gradient` take after x."""
        return ()

    def value(self, x: Any, rows: Any = None) -> float:
        oracle, x = self._seen(x)
        return oracle.value(x, *self._arguments(rows)) + self._nonsmooth_value(oracle, x)

    def gradient(self, x: Any, rows: Any = None) -> Any:
        spend(1 if rows is None or not self.rows else np.size(rows) / self.rows)
        oracle, point = self._seen(x)
        gradient = self._slopes(oracle, point, lambda y: oracle.gradient(y, *self._arguments(rows)))
        return gradient if oracle is self._oracle else oracle.layout.given(gradient)

    def evaluate(self, x: np.ndarray) -> Evaluation:
        spend(1)
        oracle, rest = self._oracle, self._arguments(None)
        try:
            value, gradient = oracle.both(x, *rest)
        except DOMAIN_ERRORS as error:
            gradient, near, slopes = self._from_inside(oracle, x, lambda y: oracle.gradient(y, *rest), error)
            return OwnEvaluation(x, self.value(x), gradient, Evaluation(near, self.value(near), slopes))
        if gradient is None:
            return Evaluation(x, value, np.full(x.shape, math.nan))
        return Evaluation(x, value + self._nonsmooth_value(oracle, x), gradient)

    def _slopes(self, oracle: Oracle, x: np.ndarray, gradient: Map) -> np.ndarray:
        try:
            return gradient(x)
        except DOMAIN_ERRORS as error:
            return self._from_inside(oracle, x, gradient, error)[0]

    def _from_inside(
        self, oracle: Oracle, x: np.ndarray, gradient: Map, error: Exception
    ) -> tuple[np.ndarray, ...]:
        """For a gradient that failed with this error, which stands unless x is on a bound."""
        if self.constraint is None:
            raise error

        def clip(y: np.ndarray) -> np.ndarray:
            if self.own_prox:
                return oracle.vector("constraint", y)
            return np.clip(y, oracle.terms.constraint.lower, oracle.terms.constraint.upper)

        if (found := gradient_from_inside(gradient, x, clip, oracle.layout.epsilon)) is None:
            raise error
        return found

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self._oracle.random

    def is_random(self, x: np.ndarray, gradient: bool = False) -> bool:
        if self.has_gradient and not self.random:
            rows = self.rows and np.arange(0, self.rows, math.ceil(self.rows / FEW_TERMS))
            with contextlib.suppress(*DOMAIN_ERRORS):
                self._oracle.repeat(x, *self._arguments(rows), gradient=gradient)
        return self.random

    def nonsmooth_value(self, x: np.ndarray) -> float:
        return self._nonsmooth_value(self._oracle, x)

    def _nonsmooth_value(self, oracle: Oracle, x: np.ndarray) -> float:
        if not self._penalty:
            return oracle.terms.nonsmooth_value(x) if self.has_nonsmooth_value else 0.0
        for point, value in self._recent:
            if np.array_equal(point, x):
                return value
        value = oracle.number("the penalty's value", x)
        if self._original:  # outside a run, the user may change what the penalty depends on
            self._recent = ((x.copy(), value), *self._recent[: RECENT - 1])
        return value

    def without_penalty(self) -> Problem:
        if not self._penalty:
            return self
        bare = copy.copy(self)
        bare._penalty, bare.has_nonsmooth_value = None, False
        return bare

    def prox(self, x: Any, step: float) -> Any:
        """The prox of l1 or the penalty, on the constraint's set."""
        oracle, point = self._seen(x)
        if self._penalty:
            point = oracle.vector("the penalty's prox", point, max(step, SHORTEST_STEP))
        elif callable(self.constraint):
            point = oracle.vector("constraint", point)
        else:
            point = oracle.terms.prox(point, step)
        return point if oracle is self._oracle else oracle.layout.given(point)

    def contains(self, x: np.ndarray) -> bool:
        """Whether x is feasible, to rounding."""
        slack = max(SLACK, 2 * self._oracle.layout.epsilon) * np.linalg.norm(x)
        return bool(np.linalg.norm(self.prox(x, 0.0) - x) <= slack)

    # What is known of it.

    @property
    def constants(self) -> Constants:
        return self._constants

    @property
    def proximal(self) -> bool:
        return self.constraint is not None or self.has_nonsmooth_value

    @property
    def smooth(self) -> bool:
        """It is taken to be, unless it is declared in the terms of the theorems that allow kinks."""
        known = self.constants
        convex = self.convex or known.strong_convexity
        return not (convex and known.gradient_bound and not known.smoothness)

    @property
    def separable(self) -> bool:
        return not self._penalty and isinstance(self.constraint, Box | None)

    @property
    def rounding(self) -> float:
        # A plane carries its slope's error far.
        slopes = self._oracle.vector_epsilon if self._region else 0.0
        return max(8 * EPSILON, 2 * self._oracle.epsilon, 2 * slopes)

    @property
    def terms(self) -> ElasticNet | None:
        return None if self.own_prox else self._oracle.terms

    def initial_gap(self, x: np.ndarray) -> float | None:
        with Meter().running():
            at = self.evaluate(x)
        radius, smoothness = self._radius(x), self.constants.smoothness
        gaps = [at.objective - self.lower_bound(at)]
        if radius is not None and self.convex and not self._penalty:
            # The tangent plane falls by no more than this within the radius, and l1 to no less than 0.
            gaps.append(float(np.linalg.norm(at.gradient)) * radius + self.nonsmooth_value(x))
        if radius is not None and smoothness and not self.proximal:
            gaps.append(smoothness * radius * radius / 2)
        return min(filter(math.isfinite, gaps), default=None)

    def _radius(self, x: np.ndarray) -> float | None:
        size = self._oracle.terms.constraint.size(x.shape)
        radii = (self.constants.radius or math.inf, size + float(np.linalg.norm(x)))
        return min(filter(math.isfinite, radii), default=None)

    def radius_from(self, x: np.ndarray) -> float | None:
        radii, modulus = [self._radius(x)], self.constants.strong_convexity
        if modulus and (gap := self.initial_gap(x)) is not None:
            radii.append(math.sqrt(2 * gap / modulus))
        return min((radius for radius in radii if radius is not None), default=None)

    # How a run ends.

    @property
    def refutation(self) -> str:
        """Later runs on the problem inherit it, unless it is of the radius from this run's start."""
        return RANDOM if self.random else self._refutation or (self._original or self)._refutation

    @refutation.setter
    def refutation(self, finding: str) -> None:
        local = self._region and self._region.radius < math.inf
        (self if local else self._original or self)._refutation = finding

    def lower_bound(self, at: Evaluation, thorough: bool = False) -> float:
        """The least of the nonsmooth part plus the parabola that strong convexity puts under the rest."""
        modulus, at = self.constants.strong_convexity, tangent(at)
        if self.refutation or not self._oracle.exact or not np.isfinite(at.gradient).all():
            return -math.inf
        if not modulus:
            return self._region.lower_bound(at) if self._region else -math.inf
        move, here, there = -at.gradient / modulus, 0.0, 0.0
        if self.proximal:
            lowest = self.prox(at.x + move, 1 / modulus)
            move, here, there = lowest - at.x, self.nonsmooth_value(at.x), self.nonsmooth_value(lowest)
        drop = here - there - float(np.vdot(at.gradient + modulus / 2 * move, move))
        if not math.isfinite(drop):
            return -math.inf
        sizes = abs(at.objective) + abs(here) + abs(there)
        sizes += float(np.vdot(np.abs(at.gradient), np.abs(move) + self.proximal * np.abs(at.x)))
        return at.objective - max(drop, 0.0) - self.rounding * sizes

    def wanted_gap(self, at: Evaluation, lower_bound: float, tol: float) -> float:
        """A minimum that is proved not to be 0 has a relative accuracy, however small it is."""
        return tol * abs(at.objective) if lower_bound > 0 or at.objective < 0 else math.inf

    def is_stationary(self, at: Evaluation, norm: float, first_norm: float, tol: float) -> bool:
        """Steps through a user's prox may end sooner: see `Tolerance.has_converged`."""
        return norm <= (tol if getattr(at, "projected", None) is None else math.sqrt(tol)) * first_norm

    def audit(self, start: Evaluation) -> Evidence:
        audit = Audit(self, start, self._region, own_gradient=not self._oracle.derived)
        if not self._oracle.exact:
            audit.findings["inexact"] = INEXACT
        return audit

    def not_finite(self, objective: float) -> Exception:
        name = "value or the penalty's value" if self._penalty else "value"
        return NotFinite(f"{name} returned {checks.describe(objective)}")

    def why_no_certificate(self, at: Evaluation) -> str:
        return self._never_moved(at) + self._why_no_certificate()

    def _never_moved(self, at: Evaluation) -> str:
        """A slope of exactly 0 at the start is more often a symmetry than a minimum."""
        if self._start is None or self.convex or self.constants.strong_convexity:
            return ""
        unmoved = at.x == self._start
        stuck = unmoved.all() and self.gradient_norm(at) <= math.sqrt(EPSILON) * np.linalg.norm(at.gradient)
        count = at.x.size if stuck else np.count_nonzero(unmoved & (at.gradient == 0))
        if 2 * count < at.x.size:
            return ""
        who = "the run" if count == at.x.size else f"{count:,} variables with a slope of 0"
        return (
            f"{who} never left x0, which may be a saddle, as zeros are for a factorisation: try a random x0; "
        )

    def _why_no_certificate(self) -> str:
        if self.random:
            return f"there is no certificate, because {RANDOM}"
        if not self._oracle.exact:
            return f"there is no certificate, because {INEXACT}"
        if self.refutation and (self.constants.strong_convexity or self._region):
            return f"there is no certificate, because {self.refutation}"
        if self._region:
            return "the gap stays above tol: a smaller set or radius would narrow it"
        return (
            self.refutation
            or "a certificate needs strong_convexity, or convex with a bounded set or a radius"
        )


def _declared(given: dict[str, float | None], one_term: bool) -> Constants:
    constants = Constants()
    for name, value in given.items():
        if name not in CONSTANTS:
            known = ", ".join(("gradient", *CONSTANTS, "convex", "constraint", "l1", "penalty"))
            raise TypeError(f"unknown keyword {name!r}: choose from {known}")
        if value is not None:
            setattr(constants, name, real(name, value, positive=name != "strong_convexity") or None)
    # A mean is as smooth as its roughest term.
    constants.smoothness = constants.smoothness or constants.term_smoothness
    if one_term:
        constants.term_smoothness = constants.term_smoothness or constants.smoothness
    for name in ("smoothness", "term_smoothness"):
        if (constants.strong_convexity or 0.0) > (getattr(constants, name) or math.inf):
            raise ValueError(f"strong_convexity cannot exceed {name}, but is {constants.strong_convexity:g}")
    return constants


def _check_nonsmooth_terms(l1: bool, penalty: Any, constraint: Any) -> None:
    if isinstance(constraint, type) or not (
        isinstance(constraint, Constraint | None) or callable(constraint)
    ):
        wanted = "a set such as Ball(1) or Box(lower, upper), or a function"
        raise TypeError(f"constraint must be {wanted}, not {constraint!r:.80}")
    if not isinstance(penalty, Penalty | None):
        raise TypeError(f"penalty must be a Penalty(value, prox), not {penalty!r:.80}")
    if (penalty and (l1 or constraint is not None)) or (l1 and callable(constraint)):
        given = {"l1": l1, "penalty": penalty, "constraint": constraint is not None}
        raise ValueError(
            f"{' and '.join(name for name, term in given.items() if term)} cannot be combined, because the "
            "prox of a sum does not follow from its parts: write them as one Penalty"
        )


class Function(CustomProblem):
    """Minimise `value(x)`. Each gradient is one pass.

    gradient: a function, which may give a subgradient; or True, if `value` returns the gradient too.
        Without one it comes from autograd where x0 holds torch tensors, and else from finite differences.

    Keywords, all optional:
    smoothness, term_smoothness, strong_convexity, gradient_bound, radius: as in `descend.theory`.
        They describe `value`. The radius is measured from x0. With strong_convexity, results are certified.
    convex: True if `value` is convex. On a bounded set, or with a radius, results are then certified too.
    constraint: a Box, Ball, L1Ball or Simplex, or a function that projects on a convex set.
    l1: the weight of |x| in a sum that is added to the objective: a number, or one for each variable,
        flat or in the structure of x0.
    penalty: any other convex term, as a `Penalty`.
    """

    def __init__(self, value: Callable[..., Any], gradient: Gradient = None, **keywords: Any) -> None:
        super().__init__({"value": value, "gradient": gradient}, **keywords)


class FiniteSum(CustomProblem):
    """Minimise the mean of n terms. `value(x, rows)` and `gradient(x, rows)` are means over an index array.

    `gradient` and the keywords are as in `Function`. Here `convex=True` says that every term is convex.
    """

    def __init__(
        self, value: Callable[..., Any], gradient: Gradient = None, n: int | None = None, **keywords: Any
    ) -> None:
        if n is None:
            raise TypeError(
                "FiniteSum needs n, the number of terms: give it as n=... if there is no gradient"
            )
        super().__init__({"value": value, "gradient": gradient}, **keywords)
        self.rows: int = whole("n", n)

    def _arguments(self, rows: Any) -> tuple[Any, ...]:
        return (np.arange(self.rows) if rows is None else np.atleast_1d(rows),)

    def limit_rows(self, most: int) -> None:
        if self._original:  # the limit is this run's alone
            self._oracle = cast(Oracle, BatchedOracle(self._oracle, most))


class Expectation(CustomProblem):
    """Minimise a function known through `sample_gradient(x, rng)`, a noisy unbiased subgradient.

    Without `value(x)`, the objective is NaN. A pass is 100 samples. The keywords are those of `Function`.
    """

    samples_per_pass = 100
    has_gradient = False

    def __init__(
        self, sample_gradient: Callable[..., Any], value: Callable[..., Any] | None = None, **keywords: Any
    ) -> None:
        self.has_value = value is not None
        functions = {"sample_gradient": sample_gradient} | ({} if value is None else {"value": value})
        super().__init__(functions, **keywords)

    def _try_functions(self, oracle: Oracle, x: np.ndarray) -> None:
        oracle.vector("sample_gradient", x, np.random.default_rng(0))

    def value(self, x: Any, rows: Any = None) -> float:
        return super().value(x) if self.has_value else math.nan

    def sample_gradient(self, x: Any, rng: np.random.Generator) -> Any:
        spend(1 / self.samples_per_pass)
        oracle, point = self._seen(x)
        sample = self._slopes(oracle, point, lambda y: oracle.vector("sample_gradient", y, rng))
        return sample if oracle is self._oracle else oracle.layout.given(sample)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def gradient(self, x: Any, rows: Any = None) -> Any:
        """One sample. Methods call `sample_gradient` with the run's generator instead."""
        return self.sample_gradient(x, self._rng)

    def evaluate(self, x: np.ndarray) -> Evaluation:
        """The true gradient is unknown, and so NaN."""
        return Evaluation(x, self.value(x), np.full(x.shape, math.nan))

    def why_no_certificate(self, at: Evaluation) -> str:
        return "noisy gradients allow no certificate"
