"""Choose the strength of a penalty by its loss on held-out folds."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from descend.data.block import Block
from descend.kernels.threads import parallel_map, using_threads
from descend.numerics import maths
from descend.numerics.arguments import whole
from descend.problems.linear import LinearProblem
from descend.solve.minimize import minimize
from descend.solve.path import MOST_POINTS, Path, checked_strengths, path, require_penalised, strongest
from descend.solve.result import Result, Status, no_result_on_interrupt

Fold = tuple[np.ndarray, np.ndarray]  # the rows to fit on, and those to hold out
RULES = ("min", "1se")
# Stored entries. In this range a fold for each thread is faster than all threads on each fold: below it
# Python holds its lock nearly all the time, and above it one fit keeps the threads busy.
PARALLEL_FOLDS = range(50_000, 2_000_000)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The loss, without the penalty, on rows that the fits have not seen."""

    strengths: np.ndarray  # multiples of the problem's l1 and l2
    losses: np.ndarray  # a row for each fold, and a column for each strength
    mean: np.ndarray  # over the folds, each counted by the weight of its held-out rows
    std_error: np.ndarray  # of that mean
    strength: float  # the one chosen
    paths: list[Path]  # each fold's fits

    @property
    def loss(self) -> float:
        """The mean at the chosen strength."""
        return float(self.mean[np.argmax(self.strengths == self.strength)])

    @property
    def uncertified(self) -> int:
        """How many of the folds' fits fell short."""
        return sum(result.status is not Status.CERTIFIED for fits in self.paths for result in fits)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(HeldOut):
    """`losses` has a row for each fold and a column for each of `strengths`, and `mean` and `std_error` sum
    up its columns. `result` is the fit to all rows at the chosen `strength`."""

    result: Result

    def __repr__(self) -> str:
        return f"strength {self.strength:.4g}, with a held-out loss of {self.loss:.6g}\n{self.result}"


def cross_validate(
    problem: LinearProblem, strengths: Any = 30, folds: Any = 5, rule: str = "min", **options: Any
) -> CrossValidation:
    """Choose the multiple of the problem's l1 and l2 that predicts held-out rows best, and fit with it.

    strengths: a list, or how many to try. These run from one that leaves almost no model, down to a
        thousandth of that (for l2 alone, a millionth), or to the problem's own if that is weaker.
    folds: a count, or (train, test) pairs of row numbers. Counted folds share each class evenly.
    rule: "min" takes the least mean loss, and "1se" the strongest within one standard error of that.

    The options are those of `minimize`.
    """
    found = held_out(problem, strengths, folds, rule, **options)
    start = np.mean([fits[int(np.argmax(found.strengths == found.strength))].x for fits in found.paths], 0)
    with no_result_on_interrupt():
        result = minimize(problem.scaled(found.strength), **options | {"x0": start})
    return CrossValidation(**vars(found), result=result)


def held_out(
    problem: LinearProblem,
    strengths: Any,
    folds: Any,
    rule: str = "min",
    on_fold: Callable[[int], None] = lambda fold: None,
    **options: Any,
) -> HeldOut:
    """`cross_validate` without the last fit."""
    require_penalised(problem)
    if rule not in RULES:
        raise ValueError(f"rule must be 'min' or '1se', not {rule!r}")
    folds = _checked_folds(problem, folds, options.get("seed", 0))
    strengths = _grid(problem, strengths)
    shares = [float(problem.local_data.whole.take(test).weights.sum()) for _, test in folds]
    if not all(shares):
        raise ValueError(f"sample_weight is zero in every row that fold {shares.index(0)} holds out")
    paths = fold_paths(problem, folds, lambda train: (problem.on_rows(train), strengths), options, on_fold)
    losses = np.array([_mean_losses(problem, folds[k][1], fits) for k, fits in enumerate(paths)])
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.average(losses, axis=0, weights=shares)
        variance = np.average((losses - mean) ** 2, axis=0, weights=shares)
    mean[np.isnan(mean)] = np.inf
    if np.isinf(mean).all():
        raise ValueError(_why_all_infinite(problem, folds, paths, losses))
    std_error = np.sqrt(variance / max(len(folds) - 1, 1))
    best = int(mean.argmin())
    allowed = mean[best] + (std_error[best] if rule == "1se" and np.isfinite(std_error[best]) else 0.0)
    chosen = float(strengths[mean <= allowed].max())
    return HeldOut(strengths, losses, mean, std_error, chosen, paths)


def _why_all_infinite(
    problem: LinearProblem, folds: list[Fold], paths: list[Path], losses: np.ndarray
) -> str:
    """Names the row that is to blame at the strongest penalty, found by bisection."""
    strongest_tried = int(np.argmax(paths[0].strengths))
    fold = int(np.argmin(np.isfinite(losses[:, strongest_tried])))
    rows, x = folds[fold][1], paths[fold][strongest_tried].x
    with np.errstate(all="ignore"):
        while len(rows) > 1:
            first, second = np.array_split(rows, 2)
            rows = second if np.isfinite(problem.value(x, first)) else first
    return (
        f"the held-out loss is infinite at every strength, so none can be chosen: the prediction for row "
        f"{rows[0]}, which fold {fold} holds out, overflows. Look for an extreme value in that row"
    )


def fold_paths(
    all_rows: LinearProblem,
    folds: list[Fold],
    training: Callable[[np.ndarray], tuple[LinearProblem, np.ndarray]],
    options: dict[str, Any],
    on_fold: Callable[[int], None] = lambda fold: None,
) -> list[Path]:
    """The loop of every cross-validation. `training` gives the problem on some rows, and its strengths."""

    def fold_path(k: int) -> Path:
        on_fold(k)
        try:
            problem, strengths = training(folds[k][0])
        except ValueError as error:
            raise ValueError(f"in the rows that fold {k} trains on, {error}") from None
        return path(problem, strengths, **options)

    watched = options.get("progress") or options.get("callback")
    if watched or all_rows.data.entries not in PARALLEL_FOLDS or not all_rows.data.in_memory:
        return [fold_path(k) for k in range(len(folds))]
    threads, options = options.get("threads"), options | {"threads": 1}
    with using_threads(None if threads is None else whole("threads", threads)):
        return list(parallel_map(fold_path, range(len(folds))))


def _grid(problem: LinearProblem, strengths: Any) -> np.ndarray:
    if not isinstance(strengths, numbers.Integral):
        return checked_strengths(problem, strengths)
    top = max(strongest(problem), np.finfo(float).eps)
    bottom = min(1.0, top / 1e3) if problem.penalty.sparsifies else min(0.01, top / 1e6)
    return np.geomspace(top, bottom, whole("strengths", strengths, most=MOST_POINTS))


def _mean_losses(problem: LinearProblem, rows: np.ndarray, fits: Path) -> np.ndarray:
    unseen = problem.changed(data=problem.local_data.on_rows(rows), rows=len(rows))
    points = np.array([result.x for result in fits])
    with np.errstate(over="ignore", invalid="ignore"):
        if problem.data.outputs:
            return np.array([np.sum(_loss(unseen, x)) for x in points])
        batch = unseen.at_strengths(fits.strengths)  # one pass serves many of them
        return np.hstack([_loss(batch.members(some), points[some]) for some in batch.batches()])


def _loss(problem: LinearProblem, x: np.ndarray) -> Any:
    return problem.data.total(Block.value, problem.loss, problem.point(x), passes=0)


def _checked_folds(problem: LinearProblem, folds: Any, seed: int | None) -> list[Fold]:
    """From a count, or from the user's (train, test) pairs."""
    if isinstance(folds, numbers.Integral):
        rows = problem.local_data.whole
        y, weights = maths.to_numpy(rows.y), maths.to_numpy(rows.weights)
        if y.ndim == 2:
            y = y.sum(axis=1) if problem.classes is None else y.argmax(axis=1)
        fold_of = assign_folds(y, weights, problem.classes is not None, int(folds), seed)
        return [
            (np.flatnonzero((fold_of != k) & (fold_of >= 0)), np.flatnonzero(fold_of == k))
            for k in range(int(folds))
        ]
    try:
        pairs = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    except (TypeError, ValueError):
        raise TypeError(
            f"folds must be a count, or (train, test) pairs of row numbers, not {folds!r:.80}"
        ) from None
    if not pairs:
        raise ValueError("folds is empty: a generator can be used only once")
    return [
        (_row_numbers(train, problem.rows, k), _row_numbers(test, problem.rows, k))
        for k, (train, test) in enumerate(pairs)
    ]


def _row_numbers(rows: np.ndarray, count: int, fold: int) -> np.ndarray:
    if rows.dtype == bool and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not len(rows):
        raise ValueError(f"fold {fold} needs one or more row numbers on each side, but has {rows!r:.60}")
    if rows.min() < -count or rows.max() >= count:
        raise ValueError(f"fold {fold} names rows {rows.min()} to {rows.max()}, but there are {count:,}")
    return rows


def assign_folds(
    y: np.ndarray, weights: np.ndarray, classifies: bool, folds: int, seed: int | None
) -> np.ndarray:
    """Each row's fold, or -1 for a row without weight. Every fold gets its share of each class.

    Rows are dealt in the order of their targets, with ties shuffled, which spreads rare counts as well.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(weights))
    if not 2 <= folds <= len(rows):
        raise ValueError(f"the folds must number from 2 up to the {len(rows):,} rows, not {folds}")
    if classifies and np.unique(y[rows], return_counts=True)[1].min() < 2:
        raise ValueError("cross-validation needs two rows of every class, and one class has a single row")
    fold_of = np.full(len(y), -1)
    fold_of[rows[np.argsort(y[rows], kind="stable")]] = np.arange(len(rows)) % folds
    return fold_of
