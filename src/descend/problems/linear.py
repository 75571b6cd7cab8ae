"""A loss of linear margins, with penalties and a constraint."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from descend.certificate.correction import best_lower_bound
from descend.certificate.diagnosis import diagnosis
from descend.data import checks, targets
from descend.data.loading import load
from descend.kernels.threads import using_threads
from descend.losses.loss_term import LossTerm
from descend.losses.named import named_loss
from descend.objective import (
    UNKNOWN,
    Evaluation,
    LinearEvaluation,
    LinearObjective,
    LinearValue,
    added,
    every,
    objectives_of,
)
from descend.penalties.choice import checked_penalty
from descend.penalties.constraints import Constraint
from descend.penalties.custom_penalty import Penalty
from descend.penalties.penalty import PenaltyTerm
from descend.presolve import Reduction, reduction
from descend.problems import minibatch, tolerance
from descend.problems.linear_constants import LinearConstants
from descend.problems.own_penalty import given_penalty
from descend.problems.problem import Problem

# Margins in a batch: its rows times its problems. Each array of them takes 64 MB.
LARGEST_BATCH = 8_000_000


class LinearProblem(LinearObjective, Problem):
    """Minimise the weighted mean of loss(y, X w + b + offset), plus l1 |w|_1 + l2 |w|^2 / 2.

    X is dense or SciPy sparse, in float32 or float64. C-ordered and CSR input is neither copied nor changed,
    and must not change while the problem is in use. The intercept b is never penalised or constrained.

    y: with two dimensions, several targets or, for a binary loss, several labels as 0 and 1.
    l2, l1: numbers, or a weight for each column. 0 in both leaves a column free.
    groups: a label for each column. l1 then acts on each group's Euclidean norm, times the root of its
        number of columns. With several outputs, a group holds its columns' coefficients for all of them.
    penalty: any other convex term, as a `Penalty` of the coefficients, in the shape of `result.coef`. It
        takes the place of l1, groups and the constraint. A certificate then needs l2, as one number.

    A point x holds the coefficients with the intercept last, in one row an output where there are several.
    """

    convex = True
    column_name: Callable[[int], str] | None = None  # for messages, where columns have names
    _rounded_intercept: Any = 0.0  # the size of the intercept that is returned, if presolving has rounded it

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: str | LossTerm,
        *,
        l2: Any = 0.0,
        l1: Any = 0.0,
        intercept: bool = True,
        sample_weight: Any = None,
        offset: Any = None,
        constraint: Constraint | None = None,
        groups: Any = None,
        penalty: Penalty | PenaltyTerm | None = None,
    ) -> None:
        if not isinstance(intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, not {intercept!r}")
        if not isinstance(constraint, Constraint | None):
            raise TypeError(f"constraint must be a Box, Ball, L1Ball or Simplex, not {constraint!r}")
        self.loss, self.intercept = named_loss(loss), bool(intercept)
        if groups is not None and not self.loss.smooth:
            raise ValueError(f"groups need a smooth loss, and the {self.loss.name} loss has a kink")
        if groups is not None and penalty is not None:
            raise ValueError("penalty cannot be combined with groups: write them as one Penalty")
        with using_threads():
            loaded = load(X, y, self.loss, sample_weight, offset, constraint)
        self.data, self.classes, self._totals, self._mean_offset = loaded
        self.rows: int = self.data.rows
        self._structure, self._given_penalty = (groups, constraint), penalty
        self._penalise(l2, l1)
        self.never_negative = self.infimum == 0
        if constraint is not None:
            constraint.check_shape((*self.data.outputs[: self.loss.per_class], self.data.width))
        if self.intercept:
            self.loss.best_constant(self._totals)  # refuses targets that leave it no best value

    def _penalise(self, l2: Any, l1: Any) -> None:
        self.penalty = checked_penalty(l2, l1, *self._structure, self.data.width)
        if self._given_penalty is not None:
            self.penalty = given_penalty(self._given_penalty, self.penalty)
        if not self.data.outputs or self.loss.per_class:
            return
        if self.penalty.couples_outputs:
            self.data = self.data.on_outputs(slice(None))
        else:
            self.penalty = self.penalty.on_members(slice(None))

    def __repr__(self) -> str:
        shape = f"{self.rows} rows, {self.data.width} columns"
        return f"LinearProblem({shape}, loss={self.loss.spec!r}, {self.penalty!r})"

    @property
    def l2(self) -> Any:
        return self.penalty.weights["l2"]

    @property
    def l1(self) -> Any:
        return self.penalty.weights["l1"]

    @cached_property
    def constants(self) -> LinearConstants:
        return LinearConstants(self)

    @property
    def proximal(self) -> bool:
        return not self.penalty.smooth

    @property
    def smooth(self) -> bool:
        return self.loss.smooth

    @property
    def has_nonsmooth_value(self) -> bool:  # type: ignore[override]
        return self.penalty.sparsifies

    def gradient_bound_covers_steps(self) -> bool:
        unbounded = self.penalty.constraint.size((self.data.width,)) == math.inf
        return not (self.has_nonsmooth_value or (self.penalty.most_curvature and unbounded))

    def initial_gap(self, x: np.ndarray) -> float | None:
        return self.constants.initial_gap(x)

    def radius_from(self, x: np.ndarray) -> float | None:
        return self.constants.radius_from(x)

    # Related problems on the same rows.

    def changed(self, **attributes: Any) -> Self:
        """A problem that shares this one's rows, but nothing computed on demand."""
        other = copy.copy(self)
        for name in ("constants", "parts", "_reduced", "_slope_without_model"):
            vars(other).pop(name, None)
        vars(other).update(attributes)
        return other

    def with_assumed_modulus(self) -> Self | None:
        """As if l2 curved the intercept's direction too."""
        if self.constants.strong_convexity or not self.penalty.least_curvature:
            return None
        constants = copy.copy(self.constants)
        constants.strong_convexity = self.penalty.least_curvature
        return self.changed(constants=constants)

    def with_penalty(self, l2: Any, l1: Any) -> Self:
        other = self.changed()
        other._penalise(l2, l1)
        return other

    def scaled(self, strength: float) -> Self:
        return self.changed(penalty=self.penalty.scaled(strength))

    def at_strengths(self, strengths: np.ndarray) -> Self:
        """For a problem with one output, the batch with its penalty times each of these."""
        count = len(strengths)
        return self.changed(
            data=self.data.repeated(count),
            penalty=self.penalty.scaled(strengths),
            _totals=np.multiply.outer(self._totals, np.ones(count)),
            _mean_offset=np.full(count, self._mean_offset),
            _reduced=None,  # presolve first, if at all
        )

    def on_columns(self, columns: np.ndarray) -> Self:
        """The problem with all other coefficients held at 0. It copies these columns."""
        return self.changed(data=self.data.take_columns(columns), penalty=self.penalty.on_columns(columns))

    def on_rows(self, rows: np.ndarray) -> Self:
        """The problem as if these were all its rows."""
        data, _, totals, mean_offset = targets.on_rows(self.local_data.on_rows(rows), self.classes, self.loss)
        if self.intercept:
            self.loss.best_constant(totals)
        return self.changed(data=data, rows=len(rows), _totals=totals, _mean_offset=mean_offset)

    def members(self, which: int | slice) -> Self:
        """Some problems of a batch or, for a number, that one alone."""
        return self.changed(
            data=self.data.on_outputs(which),
            penalty=self.penalty.on_members(which),
            _totals=self._totals[..., which],
            _mean_offset=self._mean_offset[which],
        )

    def batches(self, most: float = math.inf) -> list[int | slice]:
        """A batch's members, in runs of at most so many that can be evaluated together."""
        count = self.data.outputs[0]
        together = self.loss.compiled and not self.penalty.constraint.coupling
        size = min(most, LARGEST_BATCH / max(self.rows, self.data.width)) if together else 1
        if size < 2:
            return list(range(count))
        runs = np.array_split(np.arange(count), math.ceil(count / int(min(size, count))))
        return [slice(int(run[0]), int(run[-1]) + 1) if len(run) > 1 else int(run[0]) for run in runs]

    @cached_property
    def parts(self) -> list[Self]:
        """Each problem of a batch. Otherwise none."""
        return [self.members(k) for k in range(self.data.outputs[0])] if self.batch else []

    def _pieces(self, x: np.ndarray) -> Iterator[tuple[Self, np.ndarray]]:
        if not self.batch:
            yield self, x
            return
        for which in self.batches():
            yield self.members(which), x[which]

    @property
    def presolved(self) -> "LinearProblem":
        """An equivalent problem that is kinder to rounding and to memory, which is mostly this one."""
        return self._reduced or self

    @cached_property
    def _reduced(self) -> "LinearProblem | None":
        """Never the problem itself: that cycle would keep the rows in memory until a garbage collection."""
        found = reduction(self)
        return None if found is None else _Presolved(self, found)

    def from_given(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `as_given`."""
        return x

    # Points.

    def checked(self, x: Any, name: str = "x") -> np.ndarray:
        x = checks.numbers(name, x)
        if x.shape != self.shape:
            layout = "the coefficients, then the intercept" if self.intercept else "the coefficients"
            raise ValueError(f"{name} must have shape {self.shape} ({layout}), but has shape {x.shape}")
        return x

    def start(self, x0: Any) -> np.ndarray:
        if x0 is None:
            return self.prox(np.zeros(self.shape), 0.0) if self.penalty.constrained else np.zeros(self.shape)
        return super().start(self.checked(x0, "x0"))

    def best_intercept(self) -> Any:
        """About the best at w = 0, before offsets."""
        return self.loss.best_constant(self._totals)

    def constant_fit(self) -> np.ndarray:
        """The point with w = 0 and about the best intercept."""
        x = np.zeros(self.shape)
        if self.intercept:
            x[..., -1] = self.best_intercept() - self._mean_offset
        return x

    def first_guess(self, x: np.ndarray) -> np.ndarray | None:
        """In place of the default start, a feasible point with the least to say. None for any other x."""
        if not x.any():
            return self.constant_fit()
        if not (self.penalty.constrained and np.array_equal(x, self.start(None))):
            return None
        guess = self.constant_fit()
        sizes = np.broadcast_to(self.data.squares[:-1], self.coefficients(x).shape)
        w = self.penalty.constraint.smallest(sizes) if self.penalty.is_norm else self.coefficients(x)
        self.coefficients(guess)[...] = w
        guess[..., self.data.width :] -= (w @ self.data.means[:-1])[..., None]
        return guess

    def model(self, x: np.ndarray) -> dict[str, Any]:
        intercept = x[..., -1].copy() if self.intercept else np.zeros(x.shape[:-1])
        return {
            "coef": self.coefficients(x).copy(),
            "intercept": intercept if intercept.ndim else float(intercept),
            "classes": self.classes,
        }

    def value(self, x: Any, rows: Any = None) -> float:
        """The objective, penalties included; infinite outside the constraint.

        With `rows`, an index array, the loss is the mean over those rows, each scaled by its weight over
        the mean weight. Rows drawn uniformly then give the objective in expectation.
        """
        return sum(added(part.values(own, rows)) for part, own in self._pieces(self.checked(x)))

    def member_values(self, x: np.ndarray) -> np.ndarray:
        """`value` for each problem of a batch."""
        return np.hstack([part.values(own) for part, own in self._pieces(x)])

    def values(self, x: np.ndarray, rows: Any = None) -> Any:
        """For problems that can be evaluated together."""
        if self.penalty.constrained and not self.penalty.constraint.contains(self.coefficients(x)):
            return math.inf + np.zeros(x.shape[: self.batch])
        if rows is None and (centred := self.presolved).data.width == self.data.width:
            objective, x = centred._on(None), centred.from_given(x)
        else:
            objective = self._on(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            return objective.objectives(objective.point(x), x)

    def gradient(self, x: Any, rows: Any = None) -> np.ndarray:
        """The (sub)gradient of the loss and of l2, over `rows` as in `value`. `prox` handles the rest."""
        x, rows = self.checked(x), None if rows is None else minibatch.checked_rows(rows, self.rows)
        if rows is not None and len(rows) <= minibatch.FEW_ROWS and (data := self.data.in_memory):
            return minibatch.few_rows_gradient(self, data, x, rows)
        gradients = [part._on(rows).evaluate(own).gradient for part, own in self._pieces(x)]
        return np.vstack(gradients) if self.batch else gradients[0]

    def _on(self, rows: Any) -> LinearObjective:
        if rows is None:
            return self
        rows = minibatch.checked_rows(rows, self.rows)
        return LinearObjective(self.data.take(rows), self.loss, self.penalty, self.intercept)

    def prox(self, x: Any, step: float) -> np.ndarray:
        """The prox of l1 and the constraint: soft thresholding, then projection."""
        x, penalty = self.checked(x), self.penalty
        if penalty.smooth or not (step or penalty.constrained):
            return x
        w = self.coefficients(x)
        if self.batch and penalty.constraint.coupling:
            return self.with_coefficients(
                x, [penalty.on_members(k).prox(row, step) for k, row in enumerate(w)]
            )
        return self.with_coefficients(x, penalty.prox(w, step))

    def nonsmooth_value(self, x: np.ndarray) -> float:
        return added(self.penalty.nonsmooth_value(self.coefficients(x)))

    # Certificates and statuses. Bounds and gaps come for each problem of a batch.

    @property
    def refutation(self) -> str:  # type: ignore[override]
        return self.penalty.why_no_conjugate

    def _evaluated(self, at: Evaluation) -> LinearEvaluation:
        return at if isinstance(at, LinearEvaluation) else self.evaluate(at.x)

    def lower_bound(self, at: Evaluation, thorough: bool = False) -> Any:
        if self.refutation:
            return -math.inf
        presolved = self.presolved
        if presolved is self:
            return best_lower_bound(self, self._evaluated(at), thorough)
        there = presolved.evaluate(presolved.from_given(at.x))
        # What rounding has taken off the objective here must not come off the gap.
        lost = np.maximum(there.objectives - objectives_of(at), 0.0)
        return best_lower_bound(presolved, there, thorough) - lost

    def zero_level(self, at: LinearValue) -> Any:
        """An objective below this is zero to rounding."""
        return tolerance.zero_level(self, at, self._totals, self._rounded_intercept)

    def allowed_gap(self, at: Evaluation, first_objective: float, tol: float) -> Any:
        assert isinstance(at, LinearValue)
        is_zero = (at.objectives <= self.zero_level(at)) & (tol > 0)
        return np.where(is_zero, at.objectives, tol * abs(at.objectives))

    def wanted_gap(self, at: Evaluation, lower_bound: Any, tol: float, of_zero: float = 1.0) -> Any:
        """The gap at which any method may stop. It is infinite below `of_zero` times the `zero_level`."""
        assert isinstance(at, LinearValue)
        gaps, wanted = at.objectives - lower_bound, tol * abs(at.objectives)
        if np.any(gaps <= wanted):
            wanted = np.minimum(wanted, tolerance.gain_gaps(self, at, lower_bound, tol))
        if not of_zero or every(gaps <= wanted):
            return wanted
        return np.where(at.objectives <= of_zero * self.zero_level(at), math.inf, wanted)

    def is_stationary(self, at: Evaluation, norm: float, first_norm: float, tol: float) -> bool:
        """In each column's own units, and beside the slopes without a model, so that no start loosens it."""
        if at.gradient is UNKNOWN:
            at = self.evaluate(at.x)
        sizes = np.sqrt(np.maximum(self.data.squares[: self.shape[-1]], 1e-300))
        slopes = np.abs(self.projected_gradient(at)) / sizes
        return bool(slopes.max() <= tol * self._slope_without_model)

    @cached_property
    def _slope_without_model(self) -> float:
        return tolerance.typical_slope(self, self.constant_fit())

    def says_nothing(self, lower_bound: float) -> bool:
        return lower_bound <= (self.infimum if self.has_recession_direction else -math.inf)

    def why_no_certificate(self, at: Evaluation) -> str:
        if not self.loss.has_conjugate:
            return "a certificate needs the loss's conjugate"
        if self.refutation:
            return self.refutation
        if not self.has_recession_direction:
            return "the point is too far from the optimum to give a bound"
        presolved = self.presolved
        there = self._evaluated(at) if presolved is self else presolved.evaluate(presolved.from_given(at.x))
        return diagnosis(presolved, there, presolved.column_name, self.best_intercept())


class _Presolved(LinearProblem):
    """A problem in the coordinates of a `Reduction`."""

    def __init__(self, original: LinearProblem, reduction: Reduction) -> None:
        vars(self).update(vars(original.changed()))
        self.reduction = reduction
        self.data, self.penalty = reduction.data, reduction.penalty
        self._totals = original._totals - reduction.target_centre
        self.column_name = reduction.renamed(original.column_name)

    @property
    def presolved(self) -> LinearProblem:
        return self

    def as_given(self, x: np.ndarray) -> np.ndarray:
        return self.reduction.restored(x)

    def from_given(self, x: np.ndarray) -> np.ndarray:
        return self.reduction.reduced(x)

    def values(self, x: np.ndarray, rows: Any = None) -> Any:
        return self.objectives(self.point(x), x)

    def as_returned(self, at: Evaluation) -> Evaluation:
        x = self.from_given(self.as_given(at.x))
        if np.array_equal(x, at.x):
            return at
        rounded = self.evaluate(x)
        self._rounded_intercept = np.abs(self.as_given(x)[..., -1])
        return rounded
