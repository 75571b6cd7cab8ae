"""The settings that SVRG's theorems ask for, and the theorem that covers a run."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from descend import theory
from descend.methods.protocol import Promise
from descend.methods.stochastic.oracle import StochasticOracle
from descend.methods.svrg.settings import Settings
from descend.numerics.rounding import sum_error

PLAIN_SCALE = 0.1  # the step times L in Johnson and Zhang's example, for a problem without a modulus


def sampled_smoothness(settings: Settings, oracle: StochasticOracle) -> float | None:
    """L: the largest of the terms' constants or, if they are drawn in proportion to these, their mean."""
    rows = oracle.in_memory
    if settings.sampling != "importance" or not rows or rows.problem.loss.curvature_bound is None:
        return oracle.problem.constants.term_smoothness
    mean = rows.problem.loss.curvature_bound * float(rows.sizes().sum())
    return mean * (1 + sum_error(rows.terms)) + rows.problem.penalty.most_curvature


def by_theory(settings: Settings, oracle: StochasticOracle, keeps_inner: bool) -> Settings:
    """With the theorem's step and, unless the user has set it, its epoch."""
    smoothness, proximal = sampled_smoothness(settings, oracle), oracle.problem.proximal
    if not smoothness:
        raise ValueError('step="theory" needs term_smoothness, which is unknown here: use step="auto"')
    if settings.momentum:
        return replace(settings, step=theory.katyusha_step(term_smoothness=smoothness))
    if settings.snapshot == "loopless":
        return replace(settings, step=theory.loopless_step(term_smoothness=smoothness))
    if not (modulus := oracle.likely_modulus):
        return replace(settings, step=PLAIN_SCALE / smoothness)
    if keeps_inner:
        return replace(
            settings, step=_best_scale(smoothness / modulus, settings.inner, proximal) / smoothness
        )
    best = theory.svrg_settings(
        term_smoothness=smoothness,
        strong_convexity=min(modulus, smoothness),
        terms=oracle.terms,
        gradients_per_step=settings.gradients_per_step(oracle),
        proximal=proximal,
    )
    return replace(settings, step=best.step, inner=best.inner)


def _best_scale(kappa: float, inner: int, proximal: bool) -> float:
    """The h at which `theory.svrg_rate` is least, with T + 1 taken as T. It is a root of its derivative."""
    noise, start = 4 if proximal else 2, kappa / inner
    best = np.sqrt(start * start + start / noise) - start
    return min(float(best), 0.499 / noise)  # the theorem needs h below 1 / (2 noise)


def _failed_assumption(settings: Settings, oracle: StochasticOracle) -> str:
    if settings.step == "auto":
        return 'the theorems need a fixed step, such as step="theory"'
    if settings.precondition:
        return "the theorems do not cover preconditioning"
    if settings.sampling == "shuffle":
        return "the theorems need rows drawn with replacement, not shuffled"
    if settings.snapshot == "last":
        others = '"loopless"' if settings.momentum else '"random", "average" or "loopless"'
        return f'the theorems do not cover snapshot="last": use {others}'
    if settings.snapshot == "loopless" and oracle.problem.proximal and not settings.momentum:
        return "the loopless theorem does not cover l1 or a constraint"
    if not oracle.problem.convex:
        return "the theorems need every term to be convex"
    if not sampled_smoothness(settings, oracle):
        return "the theorems need term_smoothness"
    if missing := oracle.missing_modulus():
        return f"the theorems need {missing}"
    return ""


def promise(settings: Settings, oracle: StochasticOracle, x: np.ndarray) -> Promise | str:
    problem, inner = oracle.problem, settings.inner
    if failure := _failed_assumption(settings, oracle):
        return failure
    if (gap := problem.initial_gap(x)) is None:
        return "the theorems need a bound on the start's suboptimality"
    smoothness: Any = sampled_smoothness(settings, oracle)
    modulus = problem.constants.strong_convexity
    given: Any = {"term_smoothness": smoothness, "strong_convexity": modulus, "step": settings.step}
    assumptions = (
        f"every term is convex and L-smooth, with L = {smoothness:.4g}",
        f"the objective is m-strongly convex, with m = {modulus:.4g}",
        f"the start is at most R = {gap:.4g} above the optimum",
        "rows are drawn independently",
    )
    passes = settings.gradients_per_step(oracle) / oracle.terms + 1 / inner
    try:
        if settings.snapshot != "loopless":
            rate = theory.svrg_rate(inner=inner, proximal=problem.proximal, **given)
            statement = f"after s epochs the expected suboptimality is at most {rate:.3g}^s R"
            return Promise(statement, assumptions, lambda steps: rate ** (steps // inner) * gap, passes)
        given["probability"] = 1 / inner
        if settings.momentum:
            rate, bound = theory.katyusha_rate(**given), functools.partial(theory.katyusha_bound, **given)
        else:
            whole = min(problem.constants.smoothness or smoothness, smoothness)
            rate = theory.loopless_rate(**given)
            bound = functools.partial(theory.loopless_bound, smoothness=whole, **given)
    except ValueError as outside:
        return f"the settings are outside the theorem's range: {outside}"
    statement = f"the bound on the expected suboptimality shrinks by a share of {1 - rate:.3g} a step"
    return Promise(statement, assumptions, lambda steps: bound(initial_gap=gap, steps=steps), passes)
