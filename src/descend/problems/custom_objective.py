"""A user's functions as an objective: its value, gradient and prox, at points in any form."""

import contextlib
import copy
import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from descend.data import checks
from descend.data.meter import spend
from descend.numerics.arguments import real
from descend.numerics.maths import is_tensor
from descend.objective import Evaluation
from descend.penalties.constraints import SLACK, Box, Constraint, Simplex
from descend.penalties.custom_penalty import Penalty
from descend.penalties.elastic_net import ElasticNet
from descend.penalties.penalty import UNCONSTRAINED
from descend.problems.layout import Layout, is_structured, laid_out
from descend.problems.oracle import AutogradOracle, DifferenceOracle, JointOracle, Oracle
from descend.problems.own_penalty import SHORTEST_STEP
from descend.problems.problem import DOMAIN_ERRORS, NotFinite, OwnEvaluation, Problem

Slopes = Callable[[Oracle, np.ndarray], np.ndarray]  # asks an oracle for a gradient at a point
RECENT = 3  # points whose value under a user's penalty is remembered
FEW_TERMS = 32  # of a sum, which show whether it is random
INSIDE = 1e-12  # of the largest entry: a minimiser that is closer to a bound counts as on it


class CustomObjective(Problem):
    """Methods see each point as one float64 array. `as_point` learns the form that the functions take."""

    _recent: tuple[tuple[np.ndarray, float], ...] = ()  # points, with the penalty's value
    _original: Self | None = None  # the user's, if this is a run's copy

    def __init__(self, functions: dict[str, Any], constraint: Any, l1: Any, penalty: Penalty | None) -> None:
        self._gradient = functions.pop("gradient", None)
        if not (callable(self._gradient) or isinstance(self._gradient, bool | None)):
            raise TypeError(f"gradient must be a function, True or None, not {self._gradient!r:.80}")
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r:.80}")
        self._l1 = real("l1", l1) if isinstance(l1, numbers.Number | str | None) else l1
        self._penalty, self.constraint = penalty, constraint
        has_l1 = not isinstance(self._l1, float) or self._l1 > 0
        _check_nonsmooth_terms(has_l1, penalty, constraint)
        self.has_nonsmooth_value = bool(has_l1 or penalty)
        self.own_prox = bool(penalty) or callable(constraint)
        self._functions: dict[str, Any] = functions | {"gradient": self._gradient, "constraint": constraint}
        if penalty:
            self._functions |= {"the penalty's value": penalty.value, "the penalty's prox": penalty.prox}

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
        kind: type[Oracle] = AutogradOracle if layout.holds_tensors else DifferenceOracle
        if callable(self._gradient) or not self.has_gradient:
            kind = Oracle
        elif self._gradient:
            kind = JointOracle
        return kind(self._functions, layout, self._terms_for(layout))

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
            self._try_functions(self._oracle_for(Layout()), x)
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
        return point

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
        return self._slopes(x, lambda oracle, y: oracle.gradient(y, *self._arguments(rows)))

    def evaluate(self, x: np.ndarray) -> Evaluation:
        spend(1)
        oracle, rest = self._oracle, self._arguments(None)
        try:
            value, gradient = oracle.both(x, *rest)
        except DOMAIN_ERRORS as error:
            gradient, near, slopes = self._from_inside(oracle, x, lambda o, y: o.gradient(y, *rest), error)
            return OwnEvaluation(x, self.value(x), gradient, Evaluation(near, self.value(near), slopes))
        if gradient is None:
            return Evaluation(x, value, np.full(x.shape, math.nan))
        return Evaluation(x, value + self._nonsmooth_value(oracle, x), gradient)

    def _slopes(self, x: Any, ask: Slopes) -> Any:
        """In the form of x."""
        oracle, point = self._seen(x)
        try:
            slopes = ask(oracle, point)
        except DOMAIN_ERRORS as error:
            slopes = self._from_inside(oracle, point, ask, error)[0]
        return slopes if oracle is self._oracle else oracle.layout.given(slopes)

    def _from_inside(self, oracle: Oracle, x: np.ndarray, ask: Slopes, error: Exception) -> tuple[Any, ...]:
        """A gradient for steps from x; and the point just inside x's bounds that gave it, with its own.

        It is for a bound where the slope is infinite, as a root's is at 0. Anywhere else the error stands.
        """
        if self.constraint is None:
            raise error
        shift = np.maximum(INSIDE * (np.abs(x).max() or 1.0), 2 * oracle.layout.epsilon * np.abs(x))
        inward = (self._clip(oracle, x + shift) != x).astype(float) - (self._clip(oracle, x - shift) != x)
        if inward.any():
            with contextlib.suppress(*DOMAIN_ERRORS):
                slopes = ask(oracle, inside := x + inward * shift)
                # A huge slope that presses on its bound would drown the others in rounding. On a simplex it
                # must still exceed them, to keep its entry there.
                pressing = slopes * inward > 0
                most = 2 * np.abs(slopes[~pressing]).max(initial=0.0) or 1.0
                return np.where(pressing, np.clip(slopes, -most, most), slopes), inside, slopes
        raise error

    def _clip(self, oracle: Oracle, x: np.ndarray) -> np.ndarray:
        bounds = oracle.terms.constraint
        return oracle.vector("constraint", x) if self.own_prox else np.clip(x, bounds.lower, bounds.upper)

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

    @property
    def proximal(self) -> bool:
        return self.constraint is not None or self.has_nonsmooth_value

    @property
    def separable(self) -> bool:
        return not self._penalty and isinstance(self.constraint, Box | None)

    @property
    def terms(self) -> ElasticNet | None:
        return None if self.own_prox else self._oracle.terms

    def not_finite(self, objective: float) -> Exception:
        name = "value or the penalty's value" if self._penalty else "value"
        return NotFinite(f"{name} returned {checks.describe(objective)}")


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
