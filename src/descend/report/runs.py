"""What a report is made from: plain arrays and text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Trial:
    """One seed of a run. `objective` and `gap` belong to the point returned, which may not be the last.

    `history` holds equally long arrays, NaN where unknown. Those read are `passes`, `seconds`, `objective`,
    `gap`, `gradient_norm`, `bound`, `variance`, `held_out_loss` and `training_loss` (the objective without
    its penalty). Any may be absent.
    """

    history: Mapping[str, ArrayLike]
    status: str
    message: str = ""
    objective: float = math.nan
    gap: float = math.nan

    def __post_init__(self) -> None:
        lengths = {name: np.shape(values)[:1] for name, values in self.history.items()}
        if len(set(lengths.values())) != 1 or not all(shape and shape[0] for shape in lengths.values()):
            raise ValueError(f"history must hold equally long, non-empty arrays, not shapes {lengths}")

    def column(self, name: str) -> np.ndarray:
        if name in self.history:
            return np.asarray(self.history[name], dtype=float)
        return np.full(np.shape(next(iter(self.history.values())))[0], np.nan)


@dataclass(frozen=True)
class Run:
    """A labelled method on the report's problem, with a trial for each seed.

    `guarantee` is the theorem's statement. Where it is empty, `why_no_guarantee` names the assumption that
    fails. The history's `bound` is on the suboptimality or, if `bounds_gradient`, on the smallest squared
    gradient norm so far. `notes` say what a reader must know to compare its figures with another run's.
    """

    label: str
    trials: Sequence[Trial]
    settings: Mapping[str, object] = field(default_factory=dict)
    guarantee: str = ""
    assumptions: Sequence[str] = ()
    why_no_guarantee: str = ""
    bounds_gradient: bool = False
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.trials:
            raise ValueError(f"the run {self.label!r} needs at least one trial")
        if isinstance(self.assumptions, str):
            raise TypeError("assumptions must be a sequence of sentences, not one string")

    def knows(self, name: str) -> bool:
        return any(np.isfinite(trial.column(name)).any() for trial in self.trials)

    def after_start(self, against: str) -> "Run":
        """With that column unknown where it is 0, which a logarithmic axis cannot show."""
        trials = []
        for trial in self.trials:
            x = trial.column(against)
            trials.append(replace(trial, history={**trial.history, against: np.where(x > 0, x, np.nan)}))
        return replace(self, trials=trials)

    def mean(self, name: str) -> float:
        """Of the trials' `objective` or `gap`."""
        return sum(getattr(trial, name) for trial in self.trials) / len(self.trials)

    def mean_last(self, name: str) -> float:
        return sum(float(trial.column(name)[-1]) for trial in self.trials) / len(self.trials)


def bracket_optimum(runs: Sequence[Run]) -> tuple[float, float]:
    """The best lower bound (-inf if none) and the best objective (inf if none) that any trial saw."""
    lower, upper = -math.inf, math.inf
    for trial in (trial for run in runs for trial in run.trials):
        objectives = np.append(trial.column("objective"), trial.objective)
        gaps = np.append(trial.column("gap"), trial.gap)
        known = np.isfinite(objectives)
        upper = min(upper, objectives[known].min(initial=math.inf))
        known &= np.isfinite(gaps)
        lower = max(lower, (objectives[known] - gaps[known]).max(initial=-math.inf))
    return float(lower), float(upper)
