"""Untuned `auto` on own objectives with l1 or a simplex, against FISTA, SLSQP and L-BFGS-B.

    python benchmarks/composite.py [--repeats 1] [--patience 8]

Each solver runs until it asks for the gradient at a feasible point within 1e-6 of the optimum, which a
run to 1e-8 has found beforehand. So no stopping rule counts, though descend's own end is shown too.
SciPy's solvers get l1 as a linear term in split variables. Times are the processor's, on one thread.
"""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from measuring import RESULTS, argument_parser, markdown, save
from scipy import optimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

import descend

SIZES = 30, 300, 3000, 100_000
MOST_GRADIENTS = 20_000
SLSQP_SIZE = 300  # beyond it, a step takes longer than the patience
Both = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Case(NamedTuple):
    both: Both
    start: np.ndarray
    l1: float  # 0 stands for the simplex
    optimum: float

    @property
    def terms(self) -> dict[str, Any]:
        return {"l1": self.l1} if self.l1 else {"constraint": descend.Simplex(), "convex": True}


def logistic(size: int, raw: bool) -> Case:
    """Each row has 30 entries, which share a factor. Raw columns span four orders of magnitude."""
    rng, rows = np.random.default_rng(0), max(size // 5, 1000)
    X = sp.random_array((rows, size), density=30 / size, format="csr", rng=rng)
    X.data = rng.normal(size=X.nnz) + rng.normal(size=rows).repeat(np.diff(X.indptr))
    y = np.sign(X @ (rng.normal(size=size) * (rng.random(size) < 0.3)) + rng.normal(size=rows))
    l1 = 0.03 * np.abs(y @ X).max() / rows
    X = X @ sp.diags_array(np.geomspace(0.01, 100, size)) if raw else X

    def both(w: np.ndarray) -> tuple[float, np.ndarray]:
        margins = y * (X @ w)
        return np.logaddexp(0, -margins).mean(), -(y * expit(-margins)) @ X / rows

    best = descend.minimize(
        descend.LinearProblem(X, y, "logistic", l1=l1, intercept=False), tol=1e-8, threads=1
    )
    return Case(both, np.zeros(size), l1, best.objective)


def portfolio(size: int) -> Case:
    """Mean and variance under five factors, with volatilities from 1% to 80%."""
    rng, volatility = np.random.default_rng(0), np.geomspace(0.01, 0.8, size)
    loadings = rng.normal(size=(size, 5)) + np.array([2, 0, 0, 0, 0])
    own = volatility / np.sqrt(1 + np.sum(loadings**2, axis=1))
    loadings, gain = loadings * own[:, None], 0.3 * volatility * rng.random(size)

    def both(w: np.ndarray) -> tuple[float, np.ndarray]:
        risk = loadings @ (w @ loadings) + own**2 * w
        return 10 * w @ risk - gain @ w, 20 * risk - gain

    case = Case(both, np.full(size, 1 / size), 0.0, math.nan)
    best = descend.minimize(descend.Function(both, True, **case.terms), x0=case.start, tol=1e-8)
    return case._replace(optimum=best.objective)


def by_descend(case: Case, both: Both) -> descend.Result:
    problem = descend.Function(both, True, **case.terms)
    return descend.minimize(problem, x0=case.start, max_passes=MOST_GRADIENTS, threads=1)


def by_fista(case: Case, both: Both) -> None:
    """With backtracking, and the restarts of O'Donoghue and Candès (2015)."""
    prox = descend.Function(both, True, **case.terms).prox
    x = ahead = case.start
    step, t = 1.0, 1.0
    while True:
        (value, gradient), step = both(ahead), 1.1 * step
        while True:
            new = prox(ahead - step * gradient, step)
            move = new - ahead
            if both(new, False)[0] <= value + gradient @ move + move @ move / (2 * step):
                break
            step /= 2
        before = 1.0 if move @ (new - x) < 0 else t
        t = (1 + math.sqrt(1 + 4 * before**2)) / 2
        x, ahead = new, new + (before - 1) / t * (new - x)


def by_scipy(case: Case, both: Both, method: str) -> None:
    size = len(case.start)

    def split(parts: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = both(parts[:size] - parts[size:])
        return value + case.l1 * parts.sum(), np.r_[gradient, -gradient] + case.l1

    options = {"ftol": 0, "maxiter": MOST_GRADIENTS} | ({} if method == "SLSQP" else {"gtol": 0})
    given = {"jac": True, "method": method, "bounds": optimize.Bounds(0, np.inf), "options": options}
    if case.l1:
        optimize.minimize(split, np.zeros(2 * size), **given)
    else:
        optimize.minimize(
            both, case.start, constraints=optimize.LinearConstraint(np.ones(size), 1, 1), **given
        )


class Watch:
    """The objective, which counts its gradients, and ends the run by StopIteration."""

    def __init__(self, case: Case, patience: float, to_the_end: bool) -> None:
        self.case, self.patience, self.to_the_end = case, patience, to_the_end
        self.gradients, self.inside, self.began = 0, 0.0, time.process_time()
        self.solved = math.inf, math.inf  # seconds and gradients

    def __call__(self, x: np.ndarray, counts: bool = True) -> tuple[float, np.ndarray]:
        case, clock = self.case, time.process_time()
        value, gradient = case.both(x)
        self.gradients += counts
        feasible = case.l1 or (x.min() >= 0 and abs(x.sum() - 1) < 1e-9)
        if feasible and value + case.l1 * np.abs(x).sum() <= case.optimum + 1e-6 * abs(case.optimum):
            self.solved = min(self.solved, (time.process_time() - self.began, self.gradients))
        self.inside += time.process_time() - clock
        spent = clock - self.began > self.patience or self.gradients >= MOST_GRADIENTS
        if not self.to_the_end and (spent or self.solved[0] < math.inf):
            raise StopIteration
        return value, gradient


def race(case: Case, repeats: int, patience: float) -> list[str]:
    size = len(case.start)
    rivals = [
        by_fista,
        size <= SLSQP_SIZE and (lambda *given: by_scipy(*given, "SLSQP")),
        case.l1 and (lambda *given: by_scipy(*given, "L-BFGS-B")),
    ]
    ours, theirs = [], [[] for _ in rivals]
    for _ in range(repeats):  # they take turns
        result = by_descend(case, watch := Watch(case, patience, True))
        seconds = time.process_time() - watch.began
        ours.append(
            (watch.solved, (seconds, watch.gradients), (seconds - watch.inside) / result.history["steps"][-1])
        )
        for rival, runs in zip(rivals, theirs, strict=True):
            if rival:
                with contextlib.suppress(StopIteration):
                    rival(case, watch := Watch(case, patience, False))
                runs.append((watch.solved, watch.gradients))
    solved, ended, own = map(min, zip(*ours, strict=True))

    def cell(run: tuple[float, float], gradients: int = 0) -> str:
        return f"{run[1]:,} in {run[0]:.2g} s" if run[0] < math.inf else f"not in {gradients:,}"

    return [
        cell(solved, ended[1]),
        *(cell(*min(runs)) if runs else "" for runs in theirs),
        cell(ended),
        f"{1e3 * own:.2g} ms",
    ]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="of each run; the fastest counts")
    parser.add_argument("--patience", type=float, default=8, help="the seconds that a rival gets")
    options, rows = parser.parse_args(), []
    families = {
        "l1": lambda size: logistic(size, False),
        "l1, raw columns": lambda size: logistic(size, True),
        "Simplex": portfolio,
    }
    for size in SIZES[:2]:  # compiling is not timed
        by_descend(case := portfolio(size), case.both)
    for name, build in families.items():
        for size in SIZES:
            rows.append([name, f"{size:,}", *race(build(size), options.repeats, options.patience)])
    headings = [
        "Problem",
        "Variables",
        "descend",
        "FISTA",
        "SLSQP",
        "L-BFGS-B",
        "descend's end",
        "Its own time a step",
    ]
    print(markdown(headings, rows))
    save(RESULTS / "scaling" / "composite.json", {"headings": headings, "rows": rows})


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
