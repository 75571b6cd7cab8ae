"""A block-diagonal guess at the Hessian of several outputs, for L-BFGS to correct. It keeps only factors."""

import numpy as np

from descend.data.block import Block, Grams
from descend.data.meter import passes_so_far
from descend.kernels.threads import parallel_map
from descend.linalg.costs import affordable, sampled_cost
from descend.linalg.factor import BlockFactor, Cholesky, Factor
from descend.linalg.hessian import FLOAT32_DAMPING, Hessian
from descend.objective import LinearEvaluation

# A Gram matrix for each output may cost so many sweeps, or this share of the fit so far. Once classes are
# nearly separated, each is curved by other rows, and steps with a shared matrix crawl.
BLOCKS_COST, BLOCKS_SHARE = 12, 0.5
# Outputs that share a Gram matrix share a factor too, if their mean curvatures are within this ratio.
ALIKE = 4.0


class BlockPreconditioner(Hessian):
    """A block for each output: its own Gram matrix, or one that is shared, times its mean curvature.

    An output is curved mostly by its own rows, whose mean is not that of all. So a shared matrix is moved
    to each output's own mean, which uncouples its intercept from its coefficients.
    """

    reusable = omits_coupling = True

    def form(self, at: LinearEvaluation) -> None:
        objective, side = self.objective, self.objective.shape[-1]
        outputs = self.ridge.size // side
        alike = objective.loss.quadratic or not objective.coefficients(at.x).any()
        allowed = max(BLOCKS_COST, BLOCKS_SHARE * passes_so_far())
        dear = sampled_cost(objective, self.estimate, outputs) > allowed
        shared = alike or dear or not affordable(objective, side, outputs)
        self.grams = self._grams(at, Grams.SHARED if shared else Grams.EACH)
        self.shares = self._output_shares(at) if len(self.grams) < outputs else np.ones((outputs, 1))
        self.offsets = None
        if len(self.grams) < outputs and objective.intercept and not objective.loss.quadratic:
            sums = objective.data.total(Block.curved_sums, at.loss, at.point).T
            means = sums / np.maximum(sums[:, -1:], 1e-300)
            self.offsets = (means - sums.sum(axis=0) / max(sums[:, -1].sum(), 1e-300)) * (sums[:, -1:] > 0)
        floor = self._floor(at, max(float(gram[-1, -1]) for gram in self.grams)).reshape(-1, side)
        diagonals = np.array([gram.diagonal()[:side] for gram in self.grams]) * self._units**2
        self.diagonals = np.maximum(diagonals, floor if len(diagonals) > 1 else floor.max(axis=0))

    def refresh_cost(self) -> float:
        return 1 + sampled_cost(self.objective, self.estimate, len(self.grams)) / 2

    def factorise(self) -> Factor:
        """Of the blocks alone, without their offsets."""
        side, damping = self.objective.shape[-1], FLOAT32_DAMPING * self.estimate.float32
        ridges = self.ridge.reshape(-1, side) / self.shares
        levels = np.arange(len(ridges))
        if len(self.grams) == 1:
            levels = np.rint(np.log(ridges.max(axis=1) + 1e-300) / np.log(ALIKE))

        def factor(level: float) -> tuple[np.ndarray, Cholesky]:
            outputs = np.flatnonzero(levels == level)
            own = outputs[0] % len(self.grams)
            diagonal = self.diagonals[own] + ridges[outputs].mean(axis=0)
            return outputs, Cholesky(self.grams[own][:side, :side], diagonal, damping, self._units)

        return BlockFactor(list(parallel_map(factor, np.unique(levels))), self.shares, ridges.shape)

    def solve(self, rhs: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        objective = self.objective
        rows = rhs.reshape(-1, objective.shape[-1])
        if not objective.loss.per_class:
            return self._solve_blocks(rows)
        # Softmax ignores what all classes have in common, so only the penalty curves that.
        common = rows.mean(axis=0)
        solved = self._solve_blocks(rows - common)
        solved -= solved.mean(axis=0)
        ridge = self.ridge[0, : len(common)]
        solved += common / np.where(ridge > 0, ridge, np.inf)
        return solved.reshape(self.layout)

    def _solve_blocks(self, rows: np.ndarray) -> np.ndarray:
        if self.offsets is not None:
            rows = rows - self.offsets * rows[:, -1:]
        solved = self.factor.solve(rows)
        if self.offsets is not None:
            solved[:, -1] -= np.vecdot(self.offsets, solved)
        return solved
