"""The settings that SVRG's theorems ask for, and the theorem that covers a run."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from descend import theory
from descend.methods.protocol import Promise
from descend.methods.stochastic.inner_loop import InnerLoop
from descend.methods.stochastic.oracle import StochasticOracle
from descend.methods.theorems import linear_rate

if TYPE_CHECKING:
    from descend.methods.svrg.method import SVRG

PLAIN_SCALE = 0.1  # the step times L in Johnson and Zhang's example, for a problem without a modulus


def sampled_smoothness(settings: "SVRG", oracle: StochasticOracle) -> float | None:
    """L: the largest of the terms' constants or, if they are drawn in proportion to these, their mean."""
    if settings.sampling == "importance" and (rows := oracle.in_memory):
        return rows.weighted_smoothness(rows.sizes())
    return oracle.problem.constants.term_smoothness


def by_theory(settings: "SVRG", loop: InnerLoop, inner: int | None) -> "SVRG":
    """With the theorem's step and, unless the user has set `inner`, its epoch."""
    oracle = loop.oracle
    smoothness, proximal = sampled_smoothness(settings, oracle), oracle.problem.proximal
    if not smoothness:
        raise ValueError('step="theory" needs term_smoothness, which is unknown here: use step="auto"')
    if settings.momentum:
        return replace(settings, step=theory.katyusha_step(term_smoothness=smoothness))
    if settings.snapshot == "loopless":
        return replace(settings, step=theory.loopless_step(term_smoothness=smoothness))
    if not (modulus := oracle.likely_modulus):
        return replace(settings, step=PLAIN_SCALE / smoothness)
    if inner:
        scale = _best_scale(smoothness / modulus, inner, proximal)
        return replace(settings, step=scale / smoothness)
    best = theory.svrg_settings(
        term_smoothness=smoothness,
        strong_convexity=min(modulus, smoothness),
        terms=oracle.terms,
        gradients_per_step=loop.batch_size * loop.gradients_per_term,
        proximal=proximal,
    )
    return replace(settings, step=best.step, inner=best.inner)


def _best_scale(kappa: float, inner: int, proximal: bool) -> float:
    """The h at which `theory.svrg_rate` is least, with T + 1 taken as T. It is a root of its derivative."""
    noise, start = 4 if proximal else 2, kappa / inner
    best = np.sqrt(start * start + start / noise) - start
    return min(float(best), 0.499 / noise)  # the theorem needs h below 1 / (2 noise)


def promise(settings: "SVRG", loop: InnerLoop, x: np.ndarray) -> Promise | str:
    oracle, problem = loop.oracle, loop.oracle.problem
    if settings.step == "auto":
        return 'the theorems need a fixed step, such as step="theory"'
    if settings.precondition:
        return "the theorems do not cover preconditioning"
    if settings.sampling == "shuffle":
        return "the theorems need rows drawn with replacement, not shuffled"
    if settings.snapshot == "last":
        others = '"loopless"' if settings.momentum else '"random", "average" or "loopless"'
        return f'the theorems do not cover snapshot="last": use {others}'
    if settings.snapshot == "loopless" and problem.proximal and not settings.momentum:
        return "the loopless theorem does not cover l1 or a constraint"
    assert settings.inner
    smoothness, passes = sampled_smoothness(settings, oracle), loop.passes_per_step + 1 / settings.inner
    given: Any = {"term_smoothness": smoothness, "step": settings.step}
    if settings.snapshot != "loopless":
        given |= {"inner": settings.inner, "proximal": problem.proximal}
        statement = "after s epochs the expected suboptimality is at most {rate:.3g}^s R"
        return linear_rate(oracle, x, theory.svrg_rate, _bound_by_steps, passes, statement, **given)
    given["probability"] = 1 / settings.inner
    if settings.momentum:
        return linear_rate(oracle, x, theory.katyusha_rate, theory.katyusha_bound, passes, **given)
    whole = smoothness and min(problem.constants.smoothness or smoothness, smoothness)
    bound = functools.partial(theory.loopless_bound, smoothness=whole)
    return linear_rate(oracle, x, theory.loopless_rate, bound, passes, **given)


def _bound_by_steps(steps: int, inner: int, **given: Any) -> float:
    return theory.svrg_bound(epochs=steps // inner, inner=inner, **given)
