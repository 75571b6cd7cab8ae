"""Switch off each heuristic of the two engines, and time the case that it is there for.

    python benchmarks/heuristics.py [WORD ...] [--data FOLDER]

The words choose the heuristics whose description or case holds one. Those that save passes on small problems
have tests instead, in tests/linear.
"""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from measuring import RESULTS, argument_parser, fastest, markdown, repeats, save, timed
from problems import CASES
from scoring import Problem
from sklearn.preprocessing import scale

import descend

# A fit without its heuristic is stopped at this multiple of the usual time, plus seconds to compile.
SLOWEST, COMPILING = 10, 10


class Heuristic(NamedTuple):
    description: str
    case: str
    name: str  # within descend
    off: Any  # the value for that name which switches it off


def _gaussian(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.logistic(size=rows)


def _coarse_path(_: Path | None) -> Problem:
    X, y = _gaussian(3000, 60)
    return Problem(X, y > 0, "logistic").lasso(1e-5, 8)


def _nearly_separable(folder: Path | None) -> Problem:
    digits = CASES["mnist-10"].build(folder)
    return Problem(scale(digits.X[:20_000]), digits.y[:20_000], "multinomial", l2=1 / 20_000)


# Shapes that the side-by-side benchmark lacks.
FURTHER_CASES = {
    "large-support": lambda _: Problem(*_gaussian(6000, 1500), "squared", l1=0.05),
    "coarse-path": _coarse_path,
    "nearly-separable": _nearly_separable,
}


def _nothing(*_: Any) -> None:
    pass


def _no_columns(problem: Any, theta: np.ndarray, step: np.ndarray) -> tuple[list[int], np.ndarray]:
    return [], theta[:0]


def _forget_correlations(solver: Any, strengths: np.ndarray) -> None:
    solver.warm.correlations = None


SDCA, NEWTON, CURVATURE = "methods.sdca.", "methods.newton.", "methods.newton.curvature."
SETS = "methods.working_set."
HEURISTICS = [
    Heuristic("Compiling whole Newton steps on small data", "cancer", "linalg.costs.LARGEST_STEP", 0),
    Heuristic(
        "Forming the Hessian from sampled rows", "mnist-parity", "linalg.costs.SAMPLE_PER_COLUMN", 10**6
    ),
    Heuristic("Forming the Hessian in float32", "mnist-parity", CURVATURE + "FLOAT32_FROM", math.inf),
    Heuristic("Resampling the Hessian when progress slows", "mnist-parity", CURVATURE + "FRESH_RATE", 1.001),
    Heuristic("A minimum size for the Hessian's sample", "digits", "linalg.costs.SMALLEST_SAMPLE", 0),
    Heuristic("A Hessian block for each class", "mnist-10", "linalg.preconditioner.BLOCKS_COST", 0),
    Heuristic(
        "Dearer blocks once a fit is long", "nearly-separable", "linalg.preconditioner.BLOCKS_SHARE", 0
    ),
    Heuristic("Resampling the Hessian after a large decrease", "mnist-10", CURVATURE + "FAR", math.inf),
    Heuristic(
        "Dropping BFGS pairs after a very large decrease", "mnist-10", CURVATURE + "VERY_FAR", math.inf
    ),
    Heuristic("Gradients in float32 until the certificate", "intents", "data.dataset.FLOAT32_WORK", math.inf),
    Heuristic("One Hessian factor for similar classes", "intents", "linalg.preconditioner.ALIKE", 1.0001),
    Heuristic("Eliminating a category's levels", "ratings", CURVATURE + "DEAREST_SCHUR", 0),
    Heuristic(
        "Coordinate descent for a large active set", "large-support", "linalg.active_set.SMALL_FACE", 10**6
    ),
    Heuristic("Newton's method for groups", "mice-groups", "linalg.group_newton.suits", _nothing),
    Heuristic("Skipping settled rows in SDCA", "imdb-hinge", SDCA + "shrinking.REACH", 1e9),
    Heuristic(
        "Momentum on SDCA's dual variables", "imdb-hinge", SDCA + "shrinking.DualMomentum.leap", _nothing
    ),
    Heuristic("Shuffling blocks of adjacent rows in SDCA", "imdb-svc", SDCA + "row_order.RUN", 1),
    Heuristic("Shorter SDCA steps for the intercept", "imdb-intercept", SDCA + "epochs.INTERCEPT_SHARE", 1),
    Heuristic("A weaker Catalyst proximal term under l2", "imdb-weak", SDCA + "catalyst.L2_SAFETY", 2),
    Heuristic(
        "Scaling Catalyst's term by column, under l2", "imdb-counts", SDCA + "method.WEAK_L2", math.inf
    ),
    Heuristic("Scaling Catalyst's term by column, under l1", "imdb-weak-l1", SDCA + "method.SLOW_FALL", 0),
    Heuristic(
        "Capping momentum once Catalyst's term is scaled",
        "imdb-weak-l1",
        SDCA + "catalyst.SCALED_MOMENTUM",
        1,
    ),
    Heuristic(
        "Newton steps on SDCA's slowest columns", "imdb-weak-l1", SDCA + "slow_columns.settle", _no_columns
    ),
    Heuristic("Solving early working sets inexactly", "imdb-weak-l1", SETS + "LOOSELY", 1e-9),
    Heuristic("SDCA epochs before the first working set", "imdb-l1", "methods.auto.OPENING_EPOCHS", 0),
    Heuristic("Working sets", "mice-lasso", "linalg.costs.FEWEST_COLUMNS", math.inf),
    Heuristic("Adding nearly active columns to the working set", "mice-path", SETS + "NEAR", 1),
    Heuristic(
        "Predicting which columns enter along a path",
        "mice-path",
        "solve.path._Solver._predict_correlations",
        _forget_correlations,
    ),
    Heuristic(
        "Fitting a path's neighbouring strengths together", "mice-path", "methods.auto.STRENGTHS_TOGETHER", 1
    ),
    Heuristic(
        "Fitting more strengths together on small data", "diabetes-path", "methods.auto.SMALL_BATCH", 0
    ),
    Heuristic("Fitting distant strengths separately", "coarse-path", "solve.path.WIDEST_BATCH", math.inf),
    Heuristic("Fitting several outputs together", "news20-svc", "methods.auto.OUTPUTS_TOGETHER", 1),
    Heuristic("One thread for small dense data", "leukemia-path", "data.dataset.DENSE_ENTRY_WORK", 1),
]


def measure(heuristic: Heuristic, problem: Problem) -> list[str]:
    def certified(max_seconds: float = math.inf) -> bool:
        if problem.strengths is None:
            results = [descend.minimize(problem.linear(), max_seconds=max_seconds)]
        else:
            results = descend.path(problem.linear(), problem.strengths, max_seconds=max_seconds)
        return all(result.status == "certified" for result in results)

    def without() -> bool:
        with patch(f"descend.{heuristic.name}", heuristic.off):
            return certified(SLOWEST * usual + COMPILING)

    certified()  # compiles
    usual = timed(certified)[0]
    if without():
        usual, slower = fastest([certified, without], 2 + len(repeats(usual)))
        outcome = f"{slower / usual:.2f}"
    else:
        outcome = "not certified"
    return [heuristic.description, f"`{heuristic.case}`", outcome]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    builds = {name: case.build for name, case in CASES.items()} | FURTHER_CASES
    build = functools.lru_cache(1)(lambda case: builds[case](options.data))
    words = options.words or [""]
    chosen = [own for own in HEURISTICS if any(word in own.description + own.case for word in words)]
    headings = ["Without", "Case", "Times as long"]
    rows = [measure(heuristic, build(heuristic.case)) for heuristic in chosen]
    print(markdown(headings, rows))
    if not options.words:
        save(options.results / "scaling" / "heuristics.json", {"headings": headings, "rows": rows})


if __name__ == "__main__":
    main()
