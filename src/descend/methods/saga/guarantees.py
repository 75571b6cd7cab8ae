"""How SAGA draws its terms, and the theorem that then covers a run."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from descend import theory
from descend.methods.protocol import Promise
from descend.methods.stochastic.inner_loop import InnerLoop
from descend.numerics.rounding import sum_error

# The theorem's step takes some passes for each unit of the condition number over the number of rows. Beyond
# this many, an adaptive step is worth the full gradient that it costs each epoch.
MOST_CONDITION_PER_ROW = 10


class Sampling(NamedTuple):
    """What the theorem needs to know of the draws."""

    smoothness: float | None  # L
    least_chance: float  # of an entry of the table
    batch_size: float  # the terms in a step, on average


def uniform_sampling(loop: InnerLoop) -> Sampling:
    terms = loop.oracle.terms
    entries = math.ceil(terms / loop.batch_size)
    return Sampling(loop.oracle.problem.constants.term_smoothness, terms // entries / terms, terms / entries)


def importance_sampling(loop: InnerLoop) -> Sampling:
    """Weighs the draws by the rows' smoothness. L is None where the theorem's step would be slow."""
    rows, rates, unknown = loop.oracle.in_memory, loop.metric.rates, Sampling(None, 0.0, loop.batch_size)
    if loop.oracle.problem.tight_constants:
        return uniform_sampling(loop)
    if not rows or loop.batch_size > 1 or not (curvature := rows.problem.loss.curvature_bound):
        return unknown
    # No row is drawn much less than uniformly, since its entry in the table would then grow stale.
    scores = np.maximum(sizes := rows.sizes(rates), sizes.mean())
    total = float(scores.sum()) * (1 + sum_error(rows.terms))
    smoothness = curvature * total + rows.problem.penalty.most_curvature
    modulus = rows.likely_modulus * (1.0 if rates is None else float(rates[:-1].min()))
    if not (total and smoothness <= MOST_CONDITION_PER_ROW * rows.terms * modulus):
        return unknown
    loop.draws.weigh(scores)
    return Sampling(smoothness, float(scores.min()) / total, 1)


def promise(loop: InnerLoop, x: np.ndarray, step: float, sampling: Sampling) -> Promise | str:
    oracle, problem = loop.oracle, loop.oracle.problem
    if not problem.convex:
        return "the theorem needs every term to be convex"
    if not sampling.smoothness:
        return "the theorem needs term_smoothness"
    if missing := oracle.missing_modulus():
        return f"the theorem needs {missing}"
    if loop.metric.rates is not None:
        return 'the theorem does not cover scaled columns: use step="theory"'
    if (gap := problem.initial_gap(x)) is None:
        return "the theorem needs a bound on the start's suboptimality"
    modulus = problem.constants.strong_convexity
    given: Any = {"term_smoothness": sampling.smoothness, "strong_convexity": modulus}
    given |= {"probability": sampling.least_chance, "step": step}
    try:
        rate = theory.saga_rate(**given)
    except ValueError as outside:
        return f"the step is outside the theorem's range: {outside}"
    assumptions = (
        f"every term is convex and L-smooth, with L = {sampling.smoothness:.4g}",
        f"the objective is m-strongly convex, with m = {modulus:.4g}",
        f"the start is at most R = {gap:.4g} above the optimum",
        "rows are drawn independently",
    )
    statement = f"the bound on the expected suboptimality shrinks by a share of {1 - rate:.3g} a step"
    bound = functools.partial(theory.saga_bound, initial_gap=gap, **given)
    return Promise(
        statement, assumptions, lambda steps: bound(steps=steps), sampling.batch_size / oracle.terms
    )
