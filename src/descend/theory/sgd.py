"""Projected stochastic subgradient descent.

The bounds hold in expectation and speak of the K points x_1 (the start) to x_K at which the K steps took
their gradients: of an average of them, or the best of them. They do not cover the last iterate.
"""

import math
from typing import Literal

from descend.theory.arithmetic import at_most, non_negative, positive, ratio, whole


def sgd_convex_step(*, gradient_bound: float, radius: float, steps: int) -> float:
    """The constant step r / (B sqrt K), which minimises `sgd_convex_bound` for a run of K steps."""
    positive(gradient_bound=gradient_bound, radius=radius)
    whole(1, steps=steps)
    return radius / (gradient_bound * math.sqrt(steps))


def sgd_convex_bound(*, gradient_bound: float, radius: float, steps: int, step: float | None = None) -> float:
    """The 1/sqrt(K) bound on the suboptimality of the uniform average, and of the best point.

    Problem: minimise f over a convex set.
    Update: x+ = project(x - a g), with a constant a, by default `sgd_convex_step`.
    Assumptions: f is convex, and g is an unbiased subgradient with E|g|^2 <= B^2 on the set.
    Guarantee: r^2 / (2aK) + a B^2 / 2, which is Br / sqrt(K) at the default step. It is tight.
    Source: the sum over the steps of |x+ - x*|^2 <= |x - x*|^2 - 2a g.(x - x*) + a^2 |g|^2.
    """
    non_negative(gradient_bound=gradient_bound, radius=radius)
    whole(0, steps=steps)
    if step is None:
        return ratio(gradient_bound * radius, math.sqrt(steps))
    positive(step=step)
    return ratio(radius * radius, 2 * step * steps) + step * gradient_bound * gradient_bound / 2


def sgd_strongly_convex_step(
    *,
    strong_convexity: float,
    index: int,
    schedule: Literal["1/mk", "2/m(k+1)"] = "2/m(k+1)",
    term_smoothness: float | None = None,
) -> float:
    """The length of step number k = `index`, counted from 1.

    Without a projection the first steps blow up. `term_smoothness` caps them at 1/(2L), and
    `sgd_strongly_convex_bound` then no longer applies.
    """
    positive(strong_convexity=strong_convexity)
    whole(1, index=index)
    divisors = {"1/mk": index, "2/m(k+1)": (index + 1) / 2}
    if schedule not in divisors:
        raise ValueError(f"schedule must be one of {list(divisors)}, not {schedule!r}")
    step = 1 / (strong_convexity * divisors[schedule])
    if term_smoothness is None:
        return step
    positive(term_smoothness=term_smoothness)
    return min(step, 1 / (2 * term_smoothness))


def sgd_strongly_convex_bound(
    *, gradient_bound: float, strong_convexity: float, steps: int, weighted: bool = True
) -> float:
    """The 1/K bound on the suboptimality of an average, and of the best point.

    Problem: minimise f over a convex set.
    Update: x+ = project(x - a_k g), with a_k = 1/(mk) or 2/(m(k + 1)).
    Assumptions: f is m-strongly convex, and g is an unbiased subgradient with E|g|^2 <= B^2 on the set.
        Only on a bounded set can both hold.
    Guarantee: 2 B^2 / (m (K + 1)) for the average with weights k. With `weighted=False`,
        B^2 (1 + ln K) / (2mK) for the uniform average under a_k = 1/(mk) alone.
        The often quoted B^2 / (mK) is false.
    Source: with d_k = E|x_k - x*|^2, a step gives 2 E(f(x_k) - f*) <= a B^2 + (1/a - m) d_k - d_(k+1) / a.
        Sum it with the average's weights. The distances cancel, except with weights k under a_k = 1/(mk),
        where d_(k+1) <= B^2 / (m^2 k) bounds what is left. That follows by induction from
        d_(k+1) <= (1 - 2/k) d_k + (B/mk)^2. The weighted average is that of Lacoste-Julien, Schmidt and
        Bach (2012), arXiv:1212.2002.
    """
    non_negative(gradient_bound=gradient_bound)
    positive(strong_convexity=strong_convexity)
    whole(0, steps=steps)
    if steps == 0:
        return math.inf
    rate = 2 / (steps + 1) if weighted else (1 + math.log(steps)) / (2 * steps)
    return gradient_bound * gradient_bound / strong_convexity * rate


def sgd_nonconvex_step(*, smoothness: float, initial_gap: float, variance: float, steps: int) -> float:
    """The constant step min(1/M, sqrt(2R / (M s^2 K))), which minimises `sgd_nonconvex_bound`."""
    positive(smoothness=smoothness, initial_gap=initial_gap)
    non_negative(variance=variance)
    whole(1, steps=steps)
    return min(1 / smoothness, math.sqrt(ratio(2 * initial_gap, smoothness * variance * steps)))


def sgd_nonconvex_bound(
    *, smoothness: float, initial_gap: float, variance: float, steps: int, step: float | None = None
) -> float:
    """A bound on the mean *squared gradient norm*, and so on the smallest.

    Problem: minimise f, without constraints.
    Update: x+ = x - a g, with a constant a, by default `sgd_nonconvex_step`.
    Assumptions: f is M-smooth and bounded below, g is unbiased with E|g - grad f|^2 <= s^2 = `variance`,
        and 0 < a <= 1/M.
    Guarantee: the mean over k of E|grad f(x_k)|^2 is at most 2R / (aK) + a M s^2.
    Source: the sum over the steps of E f(x+) <= f(x) - (a/2) |grad f(x)|^2 + a^2 M s^2 / 2.
    """
    positive(smoothness=smoothness)
    non_negative(initial_gap=initial_gap, variance=variance)
    whole(0, steps=steps)
    if step is None:
        step = sgd_nonconvex_step(
            smoothness=smoothness, initial_gap=initial_gap, variance=variance, steps=max(steps, 1)
        )
    at_most(1 / smoothness, "1/smoothness", step=step)
    return ratio(2 * initial_gap, step * steps) + step * smoothness * variance


def sgd_decaying_step(*, first_step: float, index: int, power: float = 1.0) -> float:
    """The step c / k^p for k = `index`, counted from 1, and 1/2 < p <= 1.

    For just those p the steps have an infinite sum and their squares a finite one. The gradient of a smooth
    f that is bounded below then tends to 0 almost surely, if the noise has bounded variance.
    """
    positive(first_step=first_step)
    whole(1, index=index)
    if not 0.5 < power <= 1:
        raise ValueError(f"power must be above 1/2 and at most 1, not {power}")
    return first_step / index**power
