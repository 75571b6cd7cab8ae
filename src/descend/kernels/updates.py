"""Four ways to update the coefficients in a stochastic step, which all give the same iterates.

`Eager` touches every column. The others touch only those in which the drawn rows have entries.
"""

from typing import Any, NamedTuple

import numpy as np

from descend.kernels.catch_up import (
    SCALE,
    SCALES,
    TRAVEL,
    TRAVELS,
    Rule,
    caught_up,
    caught_up_directly,
    drifted,
    shrunk,
)
from descend.kernels.jit import by_type, helper
from descend.kernels.pairs import pair
from descend.kernels.projection import project
from descend.kernels.rows import (
    Rows,
    entry,
    for_column,
    paired_dots,
    prefetch_row,
    row_add,
    row_add_prefetching,
    row_adds,
    row_dot,
    row_dots,
    span,
)
from descend.penalties.penalty import Coordinates

LOOK_AHEAD = 3  # rows
OPEN = -1  # in place of a column's step, between its drift and its prox


class Steps(NamedTuple):
    """A run of steps. Its arrays have a row for each column, and last the intercept's. Empty means none."""

    theta: np.ndarray
    drift: np.ndarray  # the loss's mean gradient, which SVRG and SAGA add to each step
    total: np.ndarray  # gains each point at which a gradient is taken, times its weight
    lengths: np.ndarray
    averaging: np.ndarray  # those weights
    intercept_rate: float
    penalty: Coordinates  # of numbers, or of flat arrays with an entry for each coefficient


class Scaled(NamedTuple):
    """For one l2 and no prox. theta holds v, and w = scale (v - travel drift)."""

    line: np.ndarray


class Paired(NamedTuple):
    """`Scaled` for sparse rows, one output and a drift. A column's v and drift then share a cache line."""

    line: np.ndarray
    pairs: np.ndarray  # room for both, side by side


class Lazy(NamedTuple):
    """Each column is brought up to date when a row needs it. Columns of one level share a rate and an l2."""

    lines: np.ndarray  # a timeline for each level
    rates: np.ndarray  # for each level, the factor on its steps
    levels: np.ndarray  # for each column
    seen: np.ndarray  # the step that each column has reached


class Eager(NamedTuple):
    """Every coefficient moves at every step, as a ball or a simplex demands."""

    rates: np.ndarray  # for each coefficient
    coupling: Any


@by_type
def class_count(theta: Any) -> Any:
    return (lambda theta: np.uint64(1)) if theta.ndim == 1 else lambda theta: np.uint64(theta.shape[1])


@by_type
def dots(rows: Any, i: Any, w: Any, z: Any) -> Any:
    """z += row @ w"""

    def single(rows: Rows, i: int, w: np.ndarray, z: np.ndarray) -> None:
        z[0] += row_dot(rows, i, w)

    return single if w.ndim == 1 else lambda rows, i, w, z: row_dots(rows, i, w, z)


@by_type
def add(rows: Any, i: Any, factor: Any, u: Any, w: Any, scratch: Any, fetch: Any) -> Any:
    """w += factor * outer(row, u). With `fetch`, a later row is fetched meanwhile."""

    def single(rows: Rows, i: int, factor: float, u: Any, w: Any, scratch: Any, fetch: bool) -> None:
        if fetch:
            row_add_prefetching(rows, i, factor * u[0], w, min(i + LOOK_AHEAD, len(rows.starts) - 1))
        else:
            row_add(rows, i, factor * u[0], w)

    def per_class(rows: Rows, i: int, factor: float, u: Any, w: Any, scratch: Any, fetch: bool) -> None:
        prefetch_row(rows, min(i + LOOK_AHEAD, len(rows.starts) - 1))
        for c in range(len(u)):
            scratch[c] = factor * u[c]
        row_adds(rows, i, scratch, w)

    return single if w.ndim == 1 else per_class


@helper
def rule_of(steps: Steps, k: Any) -> Rule:
    l1, l2, lower, upper = steps.penalty
    drift = steps.drift.flat[k] if len(steps.drift) else 0.0
    return Rule(drift, for_column(l2, k), for_column(l1, k), for_column(lower, k), for_column(upper, k))


@helper
def _catch_up(updates: Lazy, steps: Steps, j: Any, now: int) -> None:
    since, level, classes = int(updates.seen[j]), updates.levels[j], class_count(steps.theta)
    updates.seen[j], line = now, updates.lines[level]
    for c in range(classes):
        k = j * classes + c
        rule, before = rule_of(steps, k), steps.theta.flat[k]
        w, right = caught_up_directly(rule, before, since, now, line)
        if len(steps.averaging) or not right:
            w, total = caught_up(rule, before, since, now, line, steps.lengths, updates.rates[level])
            steps.total.flat[k] += total
        steps.theta.flat[k] = w


@by_type
def margins(updates: Any, steps: Any, t: Any, rows: Any, i: Any, z: Any) -> Any:
    """z, which starts at 0, becomes row i times the coefficients of step t."""

    def scaled(updates: Scaled, steps: Steps, t: int, rows: Rows, i: int, z: np.ndarray) -> None:
        if len(steps.drift):
            dots(rows, i, steps.drift, z)
            for c in range(class_count(steps.theta)):
                z[c] *= -updates.line[t, TRAVEL]
        dots(rows, i, steps.theta, z)
        for c in range(class_count(steps.theta)):
            z[c] *= updates.line[t, SCALE]

    def paired(updates: Paired, steps: Steps, t: int, rows: Rows, i: int, z: np.ndarray) -> None:
        v, drift = paired_dots(rows, i, updates.pairs)
        z[0] = updates.line[t, SCALE] * (v - updates.line[t, TRAVEL] * drift)

    def lazy(updates: Lazy, steps: Steps, t: int, rows: Rows, i: int, z: np.ndarray) -> None:
        start, length = span(rows, i)
        for k in range(length):
            _catch_up(updates, steps, np.uint64(entry(rows, start, k)[0]), t)
        dots(rows, i, steps.theta, z)

    def eager(updates: Eager, steps: Steps, t: int, rows: Rows, i: int, z: np.ndarray) -> None:
        dots(rows, i, steps.theta, z)

    return {Scaled: scaled, Paired: paired, Lazy: lazy, Eager: eager}[updates.instance_class]


@helper
def _drift(steps: Steps, k: Any, t: int, rate: float) -> None:
    if len(steps.averaging):
        steps.total.flat[k] += steps.averaging[t] * steps.theta.flat[k]
    steps.theta.flat[k] = drifted(rule_of(steps, k), steps.theta.flat[k], rate * steps.lengths[t])


@helper
def before_projection(updates: Eager, rule: Rule, w: float, step: float) -> float:
    """The prox of l1 and the bounds. On a simplex, l1 is linear and the projection keeps the bound."""
    if updates.coupling.linear:
        return w - step * rule.l1
    return shrunk(rule, w, step)


@by_type
def move(updates: Any, steps: Any, t: Any, rows: Any, batch: Any, u: Any, share: Any, scratch: Any) -> Any:
    """Take step t along the rows in the range `batch`. The drift will then gain `share` of its gradient."""

    def scaled(
        updates: Scaled, steps: Steps, t: int, rows: Rows, batch: Any, u: Any, share: float, scratch: Any
    ) -> None:
        factor = share * updates.line[t + 1, TRAVEL] - steps.lengths[t] / updates.line[t + 1, SCALE]
        for i in range(*batch):
            add(rows, i, factor, u[i], steps.theta, scratch, True)
            if len(steps.averaging):
                add(rows, i, factor * updates.line[t + 1, SCALES], u[i], steps.total, scratch, False)

    def paired(
        updates: Paired, steps: Steps, t: int, rows: Rows, batch: Any, u: Any, share: float, scratch: Any
    ) -> None:
        line, pairs = updates.line, updates.pairs
        factor = share * line[t + 1, TRAVEL] - steps.lengths[t] / line[t + 1, SCALE]
        for i in range(*batch):
            factors = pair(factor * u[i, 0], share * u[i, 0])
            row_add_prefetching(rows, i, factors, pairs, min(i + LOOK_AHEAD, len(rows.starts) - 1))
            if len(steps.averaging):
                add(rows, i, factor * line[t + 1, SCALES], u[i], steps.total, scratch, False)

    def lazy(
        updates: Lazy, steps: Steps, t: int, rows: Rows, batch: Any, u: Any, share: float, scratch: Any
    ) -> None:
        classes = class_count(steps.theta)
        for i in range(*batch):
            prefetch_row(rows, min(i + LOOK_AHEAD, len(u) - 1))
            start, length = span(rows, i)
            for position in range(length):
                j, x = entry(rows, start, position)
                rate, first = updates.rates[updates.levels[j]], updates.seen[j] != OPEN
                updates.seen[j] = OPEN
                for c in range(classes):
                    if first:
                        _drift(steps, j * classes + c, t, rate)
                    steps.theta.flat[j * classes + c] -= rate * steps.lengths[t] * u[i, c] * x
        for i in range(*batch):
            start, length = span(rows, i)
            for position in range(length):
                j = entry(rows, start, position)[0]
                if updates.seen[j] == OPEN:
                    updates.seen[j], step = t + 1, updates.rates[updates.levels[j]] * steps.lengths[t]
                    for c in range(classes):
                        k = j * classes + c
                        steps.theta.flat[k] = shrunk(rule_of(steps, k), steps.theta.flat[k], step)

    def eager(
        updates: Eager, steps: Steps, t: int, rows: Rows, batch: Any, u: Any, share: float, scratch: Any
    ) -> None:
        rates, classes, step = updates.rates, class_count(steps.theta), steps.lengths[t]
        size = np.uint64(len(rates))
        for k in range(size):
            _drift(steps, k, t, rates[k])
        for i in range(*batch):
            prefetch_row(rows, min(i + LOOK_AHEAD, len(u) - 1))
            start, length = span(rows, i)
            for c in range(classes):
                scratch[c] = step * u[i, c]
            for position in range(length):
                j, x = entry(rows, start, position)
                for c in range(classes):
                    steps.theta.flat[j * classes + c] -= rates[j * classes] * scratch[c] * x
        for k in range(size):
            steps.theta.flat[k] = before_projection(
                updates, rule_of(steps, k), steps.theta.flat[k], rates[k] * step
            )
        project(updates.coupling, steps.theta, size)

    return {Scaled: scaled, Paired: paired, Lazy: lazy, Eager: eager}[updates.instance_class]


@by_type
def renew_drift(updates: Any, steps: Any, rows: Any, i: Any, u: Any, share: Any, scratch: Any) -> Any:
    """After `move` along row i, add that share of its gradient to the drift. `Paired` has done so."""
    if updates.instance_class is Paired:
        return lambda updates, steps, rows, i, u, share, scratch: None
    return lambda updates, steps, rows, i, u, share, scratch: add(
        rows, i, share, u[i], steps.drift, scratch, False
    )


@by_type
def settle(updates: Any, steps: Any, end: Any) -> Any:
    """Before the steps or at their `end`: do what has been put off."""

    def scaled(updates: Scaled, steps: Steps, end: bool) -> None:
        line = updates.line
        for k in range(np.uint64(len(steps.theta) - 1) * class_count(steps.theta)):
            v, drift = steps.theta.flat[k], rule_of(steps, k).drift
            if end:
                steps.theta.flat[k] = line[-1, SCALE] * (v - line[-1, TRAVEL] * drift)
            elif len(steps.averaging):
                steps.total.flat[k] += line[0, SCALES] * v - line[0, TRAVELS] * drift

    def paired(updates: Paired, steps: Steps, end: bool) -> None:
        line, pairs = updates.line, updates.pairs
        for j in range(np.uint64(len(pairs))):
            if end:
                steps.theta[j] = line[-1, SCALE] * (pairs[j, 0] - line[-1, TRAVEL] * pairs[j, 1])
                steps.drift[j] = pairs[j, 1]
                continue
            pairs[j, 0], pairs[j, 1] = steps.theta[j], steps.drift[j]
            if len(steps.averaging):
                steps.total[j] += line[0, SCALES] * pairs[j, 0] - line[0, TRAVELS] * pairs[j, 1]

    def lazy(updates: Lazy, steps: Steps, end: bool) -> None:
        for j in range(np.uint64(len(updates.seen))):
            if end:
                _catch_up(updates, steps, j, len(steps.lengths))
            updates.seen[j] = 0

    return {Scaled: scaled, Paired: paired, Lazy: lazy, Eager: lambda updates, steps, end: None}[
        updates.instance_class
    ]
