"""Levels whose features may be steps between them, as a monotone effect or the user's baseline needs."""

import numpy as np

from descend.modelling.design.term import Encoder, Entries, Sign


class Stepped(Encoder, frozen=True, kw_only=True):
    sign: Sign = 0

    @property
    def _ranks(self) -> np.ndarray:
        """For each feature, its level's place after the baseline's, or NaN for the missing level."""
        raise NotImplementedError

    @property
    def _usual_baseline(self) -> int | None:
        """Its feature, where the user chose another."""
        raise NotImplementedError

    def steps(self) -> np.ndarray | None:
        """If its features are steps, the matrix that says for each level which of them lead to it."""
        if self.sign:
            # Each is from the next level towards the baseline, so that bounds make the effects monotone.
            # Without a baseline, the lowest level's feature is the constant.
            level, step = self._ranks[:, None], self._ranks[None, :]
            on_the_way = (np.minimum(level, 0) <= step) & (step <= np.maximum(level, 0))
            return 1.0 * (on_the_way | np.eye(self.features, dtype=bool))
        if self._usual_baseline is None:
            return None
        # One step leads from the user's baseline to the usual one, and the others start from there.
        # Up to a sign these are the usual features, so whatever is shrunk is shrunk alike.
        steps = np.eye(self.features)
        steps[:, self._usual_baseline] = 1.0
        return steps

    def signs(self) -> np.ndarray:
        return self.sign * np.nan_to_num(np.sign(self._ranks)) if self.sign else super().signs()

    def in_original_units(self) -> Entries:
        if (steps := self.steps()) is None:
            return super().in_original_units()
        return Entries(steps[steps != 0], *np.nonzero(steps))
