"""SVRG, on the mean P of n terms. Every term must be convex and L-smooth, and drawn with replacement.

An epoch takes the full gradient at a snapshot z, then T = `inner` steps along
v = grad_i(w) - grad_i(z) + grad P(z). The formulas write kappa for L/m and h for L * step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from descend.theory.arithmetic import at_most, below, decay, non_negative, positive, whole


class SVRGSettings(NamedTuple):
    """A step and an epoch length, their rate for each epoch, and the gradients that divide the bound by e."""

    step: float
    inner: int
    rate: float
    cost: float


def svrg_variance_bound(
    *, term_smoothness: float, suboptimality: float, snapshot_suboptimality: float
) -> float:
    """E|v|^2 <= 4L (P(w) - P* + P(z) - P*), without constraints: the noise vanishes at the optimum."""
    positive(term_smoothness=term_smoothness)
    non_negative(suboptimality=suboptimality, snapshot_suboptimality=snapshot_suboptimality)
    return 4 * term_smoothness * (suboptimality + snapshot_suboptimality)


def sampled_smoothness(*, term_smoothnesses: Sequence[float], probabilities: Sequence[float]) -> float:
    """The L of the bounds when term i is drawn with probability q_i and its difference divided by n q_i.

    It is max L_i / (n q_i): the largest L_i for uniform draws, and at best, for q_i ~ L_i, their mean.
    """
    terms = len(term_smoothnesses)
    if len(probabilities) != terms or not math.isclose(math.fsum(probabilities), 1, rel_tol=1e-6):
        raise ValueError(f"probabilities must be {terms} numbers, one for each term, that sum to 1")
    largest = 0.0
    for smoothness, probability in zip(term_smoothnesses, probabilities, strict=True):
        non_negative(term_smoothnesses=smoothness, probabilities=probability)
        if smoothness:
            positive(probabilities=probability)
            largest = max(largest, smoothness / (terms * probability))
    return largest


def _condition_number(term_smoothness: float, strong_convexity: float, proximal: bool = False) -> float:
    positive(term_smoothness=term_smoothness, strong_convexity=strong_convexity)
    if not proximal:  # a penalty in the prox may curve more than the terms do
        at_most(term_smoothness, "term_smoothness", strong_convexity=strong_convexity)
    return term_smoothness / strong_convexity


def svrg_rate(
    *, term_smoothness: float, strong_convexity: float, step: float, inner: int, proximal: bool = False
) -> float:
    """The factor rho < 1 by which an epoch shrinks the expected suboptimality of the snapshot.

    Problem: minimise P or, if `proximal`, P plus a convex penalty or constraint.
    Update: w+ = prox(w - step v). The next snapshot, where the next epoch starts, is a uniformly random one
        of w_0..w_(T-1) or their mean; if `proximal`, the mean of w_1..w_T. The last iterate is not covered.
    Assumptions: the objective is m-strongly convex, and the settings give rho < 1.
    Guarantee: rho = kappa / (h(1 - 2h)T) + 2h / (1 - 2h). If `proximal`,
        rho = kappa / (h(1 - 4h)T) + 4h(T + 1) / ((1 - 4h)T).
    Source: Johnson and Zhang (2013), NIPS 26. The proximal method is that of Xiao and Zhang (2014),
        arXiv:1403.4699. Its rate is the sum over an epoch of
        E|w+ - w*|^2 <= |w - w*|^2 - 2 step E(P(w+) - P*) + 8 h step (P(w) - P* + P(z) - P*).
    """
    kappa = _condition_number(term_smoothness, strong_convexity, proximal)
    whole(1, inner=inner)
    noise = 4 if proximal else 2
    below(1 / (2 * noise * term_smoothness), f"1/({2 * noise} term_smoothness)", step=step)
    h = step * term_smoothness
    start = kappa / h + (noise * h if proximal else 0)
    rate = (start / inner + noise * h) / (1 - noise * h)
    if rate >= 1:
        shortest = start / max(1 - 2 * noise * h, math.ulp(1))
        raise ValueError(f"inner must be above {shortest:.6g} for a rate below 1 at this step, not {inner}")
    return rate


def svrg_bound(
    *,
    term_smoothness: float,
    strong_convexity: float,
    initial_gap: float,
    step: float,
    inner: int,
    epochs: int,
    proximal: bool = False,
) -> float:
    """rho^s R, the bound on the snapshot's expected suboptimality after s epochs. See `svrg_rate`."""
    non_negative(initial_gap=initial_gap)
    whole(0, epochs=epochs)
    rate = svrg_rate(
        term_smoothness=term_smoothness,
        strong_convexity=strong_convexity,
        step=step,
        inner=inner,
        proximal=proximal,
    )
    return rate**epochs * initial_gap


def svrg_settings(
    *,
    term_smoothness: float,
    strong_convexity: float,
    terms: int,
    rate: float | None = None,
    gradients_per_step: float = 2,
    proximal: bool = False,
) -> SVRGSettings:
    """The shortest epoch that attains `rate`, and its step. By default, at the rate that costs least.

    Without a prox that is h = rho / (4(1 + rho)) and T = 8 kappa (1 + rho) / rho^2. Dividing the bound by e
    costs (n + cT) / ln(1/rho) gradients of terms, where c = `gradients_per_step` is 2, or 1 if the
    snapshot's derivatives are kept.
    """
    kappa = _condition_number(term_smoothness, strong_convexity, proximal)
    whole(1, terms=terms)
    positive(gradients_per_step=gradients_per_step)

    def attaining(rho: float) -> SVRGSettings:
        # Solve `svrg_rate` for T, and set its derivative in h to zero.
        if proximal:
            slope = 4 * (1 + rho)
            h = rho / (slope + math.sqrt(slope**2 + 4 * rho**2 / kappa))
            inner = math.ceil((kappa / h + 4 * h) / (rho - slope * h))
        else:
            h = rho / (4 * (1 + rho))
            inner = math.ceil(8 * kappa * (1 + rho) / rho**2)
        cost = (terms + gradients_per_step * inner) / -math.log(rho)
        return SVRGSettings(h / term_smoothness, inner, rho, cost)

    if rate is not None:
        below(1, "the rate of no progress", rate=rate)
        return attaining(rate)
    # The cost is flat near its minimum, so rates half a percent apart, from 0.7 down to 1e-5, are enough.
    return min((attaining(0.7 * 0.995**k) for k in range(2200)), key=lambda settings: settings.cost)


def loopless_step(*, term_smoothness: float) -> float:
    """The longest step, 1/(6L), that `loopless_bound` covers."""
    positive(term_smoothness=term_smoothness)
    return 1 / (6 * term_smoothness)


def _loopless_share(
    term_smoothness: float, strong_convexity: float, probability: float, step: float
) -> float:
    _condition_number(term_smoothness, strong_convexity)
    at_most(1, "certainty", probability=probability)
    at_most(loopless_step(term_smoothness=term_smoothness), "1/(6 term_smoothness)", step=step)
    return min(step * strong_convexity, probability / 2)


def loopless_rate(
    *, term_smoothness: float, strong_convexity: float, probability: float, step: float | None = None
) -> float:
    """max(1 - am, 1 - p/2), the factor by which a step shrinks the Lyapunov function of `loopless_bound`."""
    step = loopless_step(term_smoothness=term_smoothness) if step is None else step
    return 1 - _loopless_share(term_smoothness, strong_convexity, probability, step)


def loopless_bound(
    *,
    term_smoothness: float,
    strong_convexity: float,
    initial_gap: float,
    probability: float,
    steps: int,
    step: float | None = None,
    smoothness: float | None = None,
) -> float:
    """The linear rate of the last iterate's expected suboptimality under loopless SVRG.

    Problem: minimise P, without constraints.
    Update: w+ = w - a v, and with `probability` p (usually 1/n) the snapshot becomes w. It starts at w_0.
    Assumptions: P is m-strongly convex and M-smooth (M defaults to L), and 0 < a <= 1/(6L).
    Guarantee: M (1/m + 4 a^2 L / p) max(1 - am, 1 - p/2)^K R.
    Source: the method is that of Kovalev, Horvath and Richtarik (2019), arXiv:1901.08689. Write
        d = |w - w*|^2, D = mean |grad_i(z) - grad_i(w*)|^2 and e = P(w) - P*. In expectation a step gives
        d+ <= (1 - am) d - 2a (1 - 2aL) e + 2 a^2 D and D+ <= (1 - p) D + 2pLe, so V = d + 4 a^2 D / p
        shrinks by that maximum. V starts at no more than 2R/m + 8 a^2 L R / p, and e <= M V / 2.
    """
    step = loopless_step(term_smoothness=term_smoothness) if step is None else step
    share = _loopless_share(term_smoothness, strong_convexity, probability, step)
    smoothness = term_smoothness if smoothness is None else smoothness
    positive(smoothness=smoothness)
    at_most(smoothness, "smoothness", strong_convexity=strong_convexity)
    non_negative(initial_gap=initial_gap)
    whole(0, steps=steps)
    start = smoothness * (1 / strong_convexity + 4 * step * step * term_smoothness / probability)
    return start * decay(share, steps) * initial_gap
