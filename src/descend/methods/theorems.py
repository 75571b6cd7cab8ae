"""Turns a bound of `descend.theory` into a run's promise, or else names the assumption that fails."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from descend.methods.protocol import Promise
from descend.methods.stochastic.oracle import StochasticOracle

# What each keyword of a bound assumes.
ASSUMED = {
    "smoothness": "f is M-smooth, M = {:.4g}",
    "term_smoothness": "every term is convex and L-smooth, L = {:.4g}",
    "strong_convexity": "f is m-strongly convex, m = {:.4g}",
    "gradient_bound": "the (sub)gradients are unbiased, with a mean square of at most B^2, B = {:.4g}",
    "radius": "|x0 - x*| <= r = {:.4g}",
    "initial_gap": "f(x0) - f* <= R = {:.4g}",
    "step": "the step is a = {:.4g}",
}
EXPLAINED = {
    "radius": "radius, a bound on the distance to a minimiser,",
    "initial_gap": "suboptimality of the start",
}
PER_STEP = "the bound on the expected suboptimality shrinks by a share of {share:.3g} a step"


def theorem(
    bound: Callable[..., float], statement: str, *assumptions: str, of_gradient: bool = False, **given: Any
) -> Promise | str:
    """`bound` takes `steps` and the keywords `given`, of which those that are None are unknown."""
    for name, value in given.items():
        if value is None:
            return f"the {EXPLAINED.get(name, name)} is unknown"
    try:
        bound(steps=1, **given)
    except ValueError as outside:
        return f"the settings are outside the theorem's range: {outside}"
    assumptions += tuple(words.format(given[name]) for name, words in ASSUMED.items() if name in given)
    return Promise(statement, assumptions, lambda steps: bound(steps=steps, **given), of_gradient=of_gradient)


def linear_rate(
    oracle: StochasticOracle,
    x: np.ndarray,
    rate: Callable[..., float],
    bound: Callable[..., float],
    passes_per_step: float,
    statement: str = PER_STEP,
    **given: Any,
) -> Promise | str:
    """Of a method that reduces its variance. `rate` takes the keywords `given`, and `strong_convexity`."""
    problem = oracle.problem
    if not problem.convex:
        return "the theorem needs every term to be convex"
    if not given["term_smoothness"]:
        return "the theorem needs term_smoothness"
    if missing := oracle.missing_modulus():
        return f"the theorem needs {missing}"
    given["strong_convexity"] = problem.constants.strong_convexity
    promise = theorem(bound, "", "rows are drawn independently", initial_gap=problem.initial_gap(x), **given)
    if isinstance(promise, str):
        return promise
    factor = rate(**given)
    statement = statement.format(rate=factor, share=1 - factor)
    return replace(promise, statement=statement, passes_per_step=passes_per_step)
