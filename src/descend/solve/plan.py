"""What each method's theorem says that a fit will cost, and what a short trial of it does cost."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from descend import theory
from descend.data.meter import Meter
from descend.kernels.threads import using_threads
from descend.methods.auto import Auto
from descend.methods.gd.method import GD
from descend.methods.protocol import Method, Promise, Run
from descend.methods.sgd.method import SGD
from descend.methods.svrg.method import SVRG
from descend.numerics.arguments import real
from descend.problems.problem import CONSTANTS, Constants, Problem
from descend.report.verdict import figure, table
from descend.solve.compare import labelled_methods
from descend.solve.minimize import minimize, require_problem
from descend.theory.arithmetic import MOST_STEPS

# Of each method's variants, the first that has a theorem is planned, or else its default settings.
VARIANTS: dict[str, Sequence[Method]] = {
    "GD": [GD()],
    "GD with momentum": [GD(momentum=True)],
    "SGD": [SGD(), SGD(step="constant")],
    "SVRG": [SVRG(), SVRG(step="theory")],
    "SVRG, adaptive": [SVRG()],
}
HORIZON = 2**20  # a budget of steps that stands for any long one
USUAL_BUDGET = 1000  # the default of `max_passes`
WORTH_OF_A_THEOREM = 3  # a method with a guarantee is preferred even at this many times the passes
TRIAL_PASSES = 40  # twice what SVRG takes for six digits on a9a. A slower method is no advice
REFERENCE_PASSES = 300  # so that a plan ends soon even where `auto` has not converged
# Steps that are calls of Python may take far longer than passes suggest. A trial gets so many seconds, or
# so many times those of the reference.
LEAST_SECONDS, TIMES_THE_REFERENCE = 3.0, 10
WARM_UP_STEPS = 8  # they compile a method's kernels, which must not use up its seconds


@dataclass(frozen=True)
class Forecast:
    """Run as `method`, the theorem in `note` meets the target within `steps`, which are `passes`.

    Those are worst cases. Without a theorem both are None, and `note` says why. `estimated_passes` is what
    the theorem would say if l2 curved the intercept's direction too.

    A short run of `method` ended `trial_error` above the optimum, after `trial_passes`. It stopped early if
    it met the target.
    """

    method: Any
    note: str
    steps: int | None = None
    passes: float | None = None
    estimated_passes: float | None = None
    trial_passes: float | None = None
    trial_error: float | None = None

    @property
    def step(self) -> Any:
        return getattr(self.method, "step", None)


@dataclass(frozen=True, repr=False)
class Plan:
    """`target` is the suboptimality planned for. `recommended` is a key of `methods`."""

    constants: Constants
    condition_number: float | None  # smoothness over strong convexity or, as an estimate, over l2
    target: float
    methods: Mapping[str, Forecast]
    recommended: str
    advice: str

    def __str__(self) -> str:
        forecasts = self.methods.items()
        estimated = bool(self.condition_number and not self.constants.strong_convexity)
        facts = [[name.replace("_", " "), figure(getattr(self.constants, name))] for name in CONSTANTS]
        facts += [["condition number", figure(self.condition_number) + " (estimated from l2)" * estimated]]
        facts += [["target", f"{figure(self.target)} above the optimum"]]
        rows = [["method", "step", "in a trial", "worst-case passes", "estimated passes"]]
        rows += [
            [
                label,
                figure(f.step, "-"),
                self._trial(f),
                figure(f.passes, "-"),
                figure(f.estimated_passes, "-"),
            ]
            for label, f in forecasts
        ]
        estimates = any(f.estimated_passes is not None for _, f in forecasts)
        notes = [f"{label}: {f.note}" for label, f in forecasts]
        if estimates:
            notes += ["Estimates are worst cases too, if l2 curved the intercept's direction. It does not."]
        blocks = table(facts), table([row[: 4 + estimates] for row in rows]), "\n".join(notes), self.advice
        return "\n\n".join(blocks)

    __repr__ = __str__

    def _trial(self, forecast: Forecast) -> str:
        if forecast.trial_error is None:
            return "-"
        outcome = "met" if forecast.trial_error <= self.target else f"{forecast.trial_error:.2g} above"
        return f"{outcome} after {figure(forecast.trial_passes)} passes"


def plan(
    problem: Problem, tol: float = 1e-6, *, x0: Any = None, methods: Mapping[str, Method] | None = None
) -> Plan:
    """The constants; each method's step, and the passes that its theorem needs; and which method to use.

    The target is `tol` times the objective at the start, or its fall from there if that is more. The
    recommendation comes from running each method for a few passes, against the optimum that `auto` finds.
    `methods` replaces the built-in GD, SGD and SVRG.
    """
    require_problem(problem)
    problem = problem.for_one_run()
    tol = real("tol", tol, positive=True)
    variants = VARIANTS if methods is None else {k: [m] for k, m in labelled_methods(methods).items()}
    with using_threads(), np.errstate(all="ignore"):
        part, x, count = problem, problem.start(x0), len(problem.parts) or 1
        if problem.parts:  # the hardest class stands for all
            part, x = max(zip(problem.parts, x, strict=True), key=lambda pair: pair[0].constants.radius or 0)
        trial = Trial(part, x, tol, count) if part.has_value else None
        target = trial.target if trial else tol * (part.initial_gap(x) or 1.0)
        hopeful = part.with_assumed_modulus()
        forecasts = {label: _first_forecast(part, x, given, tol, target) for label, given in variants.items()}
        if hopeful:
            for label, given in variants.items():
                estimate = _first_forecast(hopeful, x, given, tol, target).passes
                if estimate != forecasts[label].passes:
                    forecasts[label] = replace(forecasts[label], estimated_passes=estimate)
        if methods is None and forecasts["SVRG"].passes is None:  # it is the adaptive one itself
            del forecasts["SVRG, adaptive"]
        smoothness, modulus = part.constants.smoothness, (hopeful or part).constants.strong_convexity
        condition_number = smoothness / modulus if smoothness and modulus else None
    if trial:
        forecasts = {label: trial.of(forecast) for label, forecast in forecasts.items()}
    best, advice = _advice(trial, forecasts)
    if best not in forecasts:
        forecasts[best] = Forecast(Auto(), "no guarantee: its method is chosen for speed")
    return Plan(problem.constants, condition_number, count * target, forecasts, best, advice)


def _first_forecast(
    problem: Problem, x: np.ndarray, variants: Sequence[Method], tol: float, target: float
) -> Forecast:
    forecasts = [_forecast(problem, x, method, tol, target) for method in variants]
    # Of the variants that can run, the last is the nearest to a theorem, and so says best what is missing.
    notes = [forecast.note for forecast in forecasts if forecast.method] or [forecasts[0].note]
    unproved = replace(forecasts[0], note=notes[-1])
    return next((forecast for forecast in forecasts if forecast.passes is not None), unproved)


def _forecast(problem: Problem, x: np.ndarray, method: Method, tol: float, target: float) -> Forecast:
    def stated(steps: int) -> Run:
        run = Run(0, tol, Meter(), max_steps=steps, method=method)
        next(iter(method.iterates(problem, x.copy(), run)))
        return run

    try:
        run = stated(HORIZON)
    except ValueError as refusal:
        return Forecast(None, str(refusal))
    if not isinstance(promise := run.promise, Promise):
        return Forecast(run.method, f"no guarantee: {promise or 'the method states none'}")
    if promise.of_gradient:  # what `stationary` asks for
        target = (tol * problem.gradient_norm(problem.evaluate(x))) ** 2
    # Some steps are fitted to the budget, and then each budget has its own bound.
    fitted = stated(MOST_STEPS).method != run.method

    def bound(steps: int) -> float:
        own = stated(max(steps, 1)).promise if fitted else promise
        return own.bound(steps) if isinstance(own, Promise) else math.inf

    try:
        steps = theory.steps_needed(bound, target=target)
        settings = stated(max(steps, 1)).method if fitted else run.method
    except ValueError:
        # Beyond any budget that can be stated, a fitted step's bound goes on falling like 1/sqrt(K).
        shortfall = bound(MOST_STEPS) / target if fitted and target else math.inf
        if not shortfall < 1e100:
            return Forecast(run.method, f"{promise.statement}, which gives no figure for the target")
        steps, settings = math.ceil(MOST_STEPS * shortfall**2), method
    return Forecast(settings, promise.statement, steps, steps * promise.passes_per_step)


class Trial:
    """Short runs of methods, measured against the optimum that `auto` finds.

    The problem stands for `count` parts, and its errors are multiplied by that.
    """

    def __init__(self, problem: Problem, x: np.ndarray, tol: float, count: int) -> None:
        self.problem, self.x0, self.count = problem, problem.as_given(x), count
        clock = time.perf_counter()
        self.reference = minimize(problem, x0=self.x0, tol=min(tol, 1e-3) / 10, max_passes=REFERENCE_PASSES)
        self.seconds = max(LEAST_SECONDS, TIMES_THE_REFERENCE * (time.perf_counter() - clock))
        first = problem.value(x)
        self.target = tol * (max(abs(first), first - self.reference.objective) or 1.0)

    @property
    def reference_passes(self) -> float:
        """Until `auto` itself met the target."""
        history = self.reference.history
        met = history["objective"] - self.reference.objective <= self.target
        return float(history["passes"][np.argmax(met)])

    def of(self, forecast: Forecast) -> Forecast:
        """With the outcome of a run of its method, which ends once it meets the target."""
        if not forecast.method:
            return forecast
        optimum = self.reference.objective
        run = partial(minimize, self.problem, forecast.method, x0=self.x0, tol=0, max_passes=TRIAL_PASSES)
        run(max_steps=WARM_UP_STEPS)
        result = run(max_seconds=self.seconds, callback=lambda row: row["objective"] - optimum <= self.target)
        error = self.count * max(result.objective - optimum, 0.0)
        if not math.isfinite(error):
            return forecast
        return replace(forecast, trial_passes=result.passes, trial_error=error)


def _advice(trial: Trial | None, forecasts: Mapping[str, Forecast]) -> tuple[str, str]:
    """The label to recommend, and the advice in words."""
    guaranteed = {label: f.passes for label, f in forecasts.items() if f.passes is not None}
    safest = min(guaranteed, key=guaranteed.__getitem__, default="auto")
    if trial is None:
        return safest, f"Without a value, no trial is possible. Use {safest}."
    auto = trial.reference
    for_speed = f"auto: it runs {type(auto.method).__name__}, because {auto.reason}."
    tried: dict[str, Any] = {label: f for label, f in forecasts.items() if f.trial_error is not None}
    met = {label: f.trial_passes for label, f in tried.items() if f.trial_error <= trial.count * trial.target}
    if met:
        if not auto.notes:  # its passes are counted as the others' are
            met = {"auto": trial.reference_passes} | met
        best = min(met, key=lambda label: met[label] / (WORTH_OF_A_THEOREM if label in guaranteed else 1))
        why = f"it met the target in {figure(met[best])} passes"
        why += ", and has a guarantee" if met[best] > min(met.values()) else ""
    elif guaranteed.get(safest, math.inf) <= USUAL_BUDGET:
        best, why = safest, "none met the target in the trial, but its theorem promises that soonest"
    else:
        return "auto", f"None of these met the target in the trial. Use {for_speed}"
    if best == "auto":
        return best, f"Use {for_speed} {why.capitalize()}."
    return best, f"Of these, use {best}: {why}. For speed, use {for_speed}"
