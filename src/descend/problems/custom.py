"""A user's own problems: what is declared of the objective, and the bounds that follow from that."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np

from descend.data.meter import Meter, spend
from descend.numerics.arguments import real, whole
from descend.numerics.rounding import EPSILON
from descend.objective import Evaluation
from descend.penalties.constraints import Constraint
from descend.penalties.custom_penalty import Penalty
from descend.problems.audit import RANDOM, Audit
from descend.problems.batches import BatchedOracle
from descend.problems.custom_objective import CustomObjective
from descend.problems.oracle import Oracle
from descend.problems.problem import CONSTANTS, Constants, Evidence, tangent
from descend.problems.region import Region

Gradient = Callable[..., Any] | bool | None
INEXACT = "the gradient comes from finite differences"


class CustomProblem(CustomObjective):
    """What the three kinds share. The keywords are those that `Function` describes."""

    tight_constants = True  # the user chose them
    _start: np.ndarray | None = None
    _region: Region | None = None
    _refutation = ""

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
        if not isinstance(convex, bool | np.bool_):
            raise TypeError(f"convex must be True or False, not {convex!r}")
        super().__init__(functions, constraint, l1, penalty)
        self.convex = bool(convex)
        self._constants = _declared(constants, one_term=isinstance(self, Function))

    def as_point(self, name: str, x: Any) -> np.ndarray:
        point = super().as_point(name, x)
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

    @property
    def constants(self) -> Constants:
        return self._constants

    @property
    def smooth(self) -> bool:
        """It is taken to be, unless it is declared in the terms of the theorems that allow kinks."""
        known = self.constants
        convex = self.convex or known.strong_convexity
        return not (convex and known.gradient_bound and not known.smoothness)

    @property
    def rounding(self) -> float:
        # A plane carries its slope's error far.
        slopes = self._oracle.vector_epsilon if self._region else 0.0
        return max(8 * EPSILON, 2 * self._oracle.epsilon, 2 * slopes)

    def initial_gap(self, x: np.ndarray) -> float | None:
        with Meter().running():
            at = self.evaluate(x)
        radius, smoothness = self._radius(x), self.constants.smoothness
        gaps = [at.objective - self.lower_bound(at)]
        if self.convex and not self._penalty:
            # The tangent plane falls by no more than this within the radius, and l1 to no less than 0.
            gaps.append(float(np.linalg.norm(at.gradient)) * radius + self.nonsmooth_value(x))
        if smoothness and not self.proximal:
            gaps.append(smoothness * radius * radius / 2)
        return min(filter(math.isfinite, gaps), default=None)

    def _radius(self, x: np.ndarray) -> float:
        size = self._oracle.terms.constraint.size(x.shape)
        return min(self.constants.radius or math.inf, size + float(np.linalg.norm(x)))

    def radius_from(self, x: np.ndarray) -> float | None:
        radius, modulus = self._radius(x), self.constants.strong_convexity
        if modulus and (gap := self.initial_gap(x)) is not None:
            radius = min(radius, math.sqrt(2 * gap / modulus))
        return radius if radius < math.inf else None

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
        return self._slopes(x, lambda oracle, y: oracle.vector("sample_gradient", y, rng))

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
