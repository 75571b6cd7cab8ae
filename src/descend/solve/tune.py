"""`tune`: the strengths of l2 that the data choose."""

import numbers
import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from descend.problems.linear import LinearProblem
from descend.solve.minimize import Fit
from descend.solve.noise import Noise, has_unknown_noise, row_count
from descend.solve.reml import choose_strengths, obstacle
from descend.solve.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """`l2` and `edf`, the effective degrees of freedom, have an entry for each column.

    `variances` has each label's prior variance, the `dispersion` over the total weight and its l2. `notes`
    names the blocks that ended in an unusual way. `result` is the certified fit at `l2`.
    """

    l2: np.ndarray
    edf: np.ndarray
    result: Result
    variances: dict[Hashable, float]
    dispersion: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        variances = ", ".join(f"{label}: {variance:.4g}" for label, variance in self.variances.items())
        chosen = f"REML chose {self.edf.sum():.4g} effective degrees of freedom; variances {variances}"
        return "\n".join([chosen, *self.notes, str(self.result)])


def tune(
    problem: LinearProblem,
    blocks: Any = None,
    *,
    tol: float = 1e-6,
    max_passes: float = 1000,
    threads: int | None = None,
) -> Tuned:
    """Choose l2 by restricted maximum likelihood (REML), and fit. The loss must be smooth, with one output.

    blocks: a label for each column. Columns with one label share a strength, and None gives all the same.
        A column whose label is None or a negative number keeps the problem's l2, and so is free if that is 0.
        Where the problem has l2 in a block, the block's columns keep its ratios, and any with 0 stay free.

    Bounds and l1 stay as they are. The certificate covers the fit at the chosen l2, and not the choice.
    A smaller `tol` finds the strengths more closely too. `max_passes` is for each fit on the way.
    """
    if not isinstance(problem, LinearProblem):
        raise TypeError(f"tune needs a LinearProblem, not {problem!r:.80}")
    started, width = time.perf_counter(), problem.data.width
    with Fit(tol=tol, max_passes=max_passes, threads=threads).running() as fit:
        labels, numbered = _numbered([0] * width if blocks is None else blocks, width)
        l2 = np.array(np.broadcast_to(problem.l2, width))
        for block in range(len(labels)):
            if not l2[numbered == block].any():
                l2[numbered == block] = 1.0
        numbered[l2 == 0] = -1
        count = row_count(problem)
        if why := obstacle(problem, numbered, count):
            raise ValueError(why)
        noise = Noise(problem.data.mass, count, 0.0 if has_unknown_noise(problem) else None)
        found = choose_strengths(
            problem.with_penalty(l2, problem.l1), numbered, noise, tol=tol, max_passes=max_passes
        )
        result = found.solve(fit)
    result = replace(result, passes=result.passes + found.passes, seconds=time.perf_counter() - started)
    variances = {label: found.variance(block) for block, label in enumerate(labels)}
    notes = tuple(f"{remark}: block {labels[block]!r}" for block, remark in found.remarks.items())
    return Tuned(found.l2.copy(), found.edf, result, variances, found.dispersion, notes)


def _numbered(blocks: Any, width: int) -> tuple[list[Hashable], np.ndarray]:
    """The labels in order of appearance, and each column's place among them or -1."""
    is_sized = hasattr(blocks, "__len__") and getattr(blocks, "ndim", 1) > 0
    if isinstance(blocks, str | dict | set) or not is_sized:
        raise TypeError(f"blocks must be a sequence with a label for each column, not {blocks!r:.80}")
    if len(blocks) != width:
        raise ValueError(
            f"blocks needs one label for each of the {width} columns of X, but has {len(blocks)}"
        )
    places: dict[Hashable, int] = {}
    numbered = np.full(width, -1)
    for column, label in enumerate(blocks.tolist() if hasattr(blocks, "tolist") else blocks):
        if not isinstance(label, Hashable):
            raise TypeError(f"blocks needs a label for each column, but entry {column} is {label!r:.80}")
        is_missing = label is None or repr(label) == "<NA>"  # pandas' None
        if not (is_missing or (isinstance(label, numbers.Real) and not float(label) >= 0)):
            numbered[column] = places.setdefault(label, len(places))
    if not places:
        raise ValueError("blocks leaves no column to tune: every label is None or negative")
    return list(places), numbered
