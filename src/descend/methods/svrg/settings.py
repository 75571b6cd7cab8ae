"""The settings of SVRG that the user leaves open."""

import math
from dataclasses import dataclass, replace

from descend.linalg.costs import affordable, forming_cost, matrix_cost
from descend.linalg.preconditioner import BLOCKS_COST
from descend.methods.newton.curvature import cheapest_hessian, eliminates
from descend.methods.stochastic.compiled_loop import eager_batch_size, moves_every_column
from descend.methods.stochastic.inner_loop import NUMPY_BATCHES
from descend.methods.stochastic.oracle import StochasticOracle
from descend.problems.linear import LinearProblem

# Batches in a pass. Each costs a solve, and must be large for its own Hessian to be near the whole's.
HESSIAN_BATCHES = 4


@dataclass(frozen=True)
class Settings:
    """The fields of `SVRG`, of which only the step may still be a word."""

    step: float | str
    inner: int
    snapshot: str
    batch_size: int
    sampling: str
    precondition: bool | str
    momentum: bool

    def compiles(self, oracle: StochasticOracle) -> bool:
        return bool(oracle.compiled) and self.precondition != "hessian"

    def gradients_per_step(self, oracle: StochasticOracle) -> int:
        """Of terms. Compiled steps keep those at the snapshot."""
        return self.batch_size * (1 if self.compiles(oracle) else 2)


def filled_in(
    oracle: StochasticOracle,
    step: float | str,
    inner: int | None,
    snapshot: str | None,
    batch_size: int | None,
    sampling: str | None,
    precondition: bool | str | None,
    momentum: bool,
) -> Settings:
    """The fastest settings for the step "auto", and else the papers' own."""
    auto, terms = step == "auto", oracle.terms
    if oracle.linear and (precondition is True or (precondition is None and auto)):
        large = not momentum and (precondition or not (batch_size or inner))
        precondition = "hessian" if large and _has_good_hessian(oracle.linear) else "diagonal"
    if precondition == "hessian":
        usual_batch, usual_sampling = math.ceil(terms / HESSIAN_BATCHES), "shuffle"
    elif auto:
        usual_batch = _batch_size(oracle, momentum)
        usual_sampling = "importance" if oracle.in_memory else "shuffle"
    else:
        usual_batch, usual_sampling = 1, "uniform"
    usual_snapshot = "average" if step == "theory" else "last"
    if momentum and not auto:
        usual_snapshot = "loopless"
    settings = Settings(
        step=step,
        inner=0,
        snapshot=snapshot or usual_snapshot,
        batch_size=batch_size or (1 if inner else usual_batch),
        sampling=sampling or usual_sampling,
        precondition=precondition or False,
        momentum=momentum,
    )
    passes = 1 if auto or precondition == "hessian" or settings.snapshot == "loopless" else 2
    return replace(settings, inner=inner or math.ceil(passes * terms / settings.batch_size))


def _has_good_hessian(problem: LinearProblem) -> bool:
    """Without BFGS to correct it, one Gram matrix for all of softmax's classes does worse than a diagonal."""
    if problem.loss.per_class and matrix_cost(problem) == math.inf and not eliminates(problem):
        classes, side = problem.shape
        cost = forming_cost(problem, classes * problem.rows, classes * side**3)
        if cost > BLOCKS_COST or not affordable(problem, side, classes):
            return False
    return cheapest_hessian(problem) != "sweeps"


def _batch_size(oracle: StochasticOracle, momentum: bool) -> int:
    """The fewest terms that outweigh what a step costs anyway."""
    if not oracle.compiled:
        return math.ceil(oracle.terms / NUMPY_BATCHES)
    return eager_batch_size(oracle.compiled) if momentum or moves_every_column(oracle.compiled) else 1
