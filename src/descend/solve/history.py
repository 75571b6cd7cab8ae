"""The rows of a fit's history, and their display on stderr."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from descend.problems.problem import Problem

Row = dict[str, Any]
COLUMNS = ("steps", "passes", "seconds", "objective", "gap", "gradient_norm", "bound", "variance")
_PASSES, _GAP, _NORM = map(COLUMNS.index, ("passes", "gap", "gradient_norm"))
FORMATS = {"objective": "objective {:.8g}", "gap": "gap {:.1e}", "gradient_norm": "gradient {:.1e}"}
QUIET_SECONDS = 5


class History:
    """Where a problem has several parts, each row adds up their latest ones."""

    def __init__(
        self,
        problem: Problem,
        x: np.ndarray,
        keeps_points: bool,
        callback: Callable[[Row], bool | None] | None,
        show: Callable[[Row], None] | None,
    ) -> None:
        self.problem, self.keeps_points, self.callback, self.show = problem, keeps_points, callback, show
        self.rows: list[Any] = []
        self.points: list[np.ndarray] = []
        self.stopped = False  # by the callback
        self._x = x.copy() if keeps_points or callback else x
        self._latest: dict[str, np.ndarray] = {}  # each part's figures, in a form that adds up

    def wait(self, members: Any, objective: float, gap: float) -> None:
        """Note a part that is not running."""
        known = {"steps": 0, "passes": 0, "seconds": 0, "objective": objective, "gap": gap, "bound": gap}
        self._latest[repr(members)] = np.array([known.get(name, math.nan) for name in COLUMNS])

    def retire(self, members: Any) -> None:
        """Keep only the costs of a part whose problems are about to be solved again."""
        if (figures := self._latest.get(repr(members))) is not None:
            figures[COLUMNS.index("objective") :] = 0.0

    def record(self, members: Any, share: float, as_given: Callable[[np.ndarray], Any], row: Row) -> bool:
        """Add a row from one part's. True stops the run."""
        figures: Any = [row[name] for name in COLUMNS]
        if members is not None:
            figures[_PASSES] *= share
            figures[_NORM] **= 2
            self._latest[repr(members)] = np.array(figures)
            figures = sum(self._latest.values())
            figures[_NORM] **= 0.5
        self.rows.append(figures)
        if not (self.show or self.keeps_points or self.callback):
            return False
        shown = dict(zip(COLUMNS, figures, strict=True)) | {"steps": int(figures[0])}
        if self.show:
            self.show(shown)
        if self.keeps_points or self.callback:
            x = as_given(np.array(row["x"]))
            if members is not None:
                self._x[members] = x
                x = self._x.copy()
            if self.keeps_points:
                self.points.append(np.array(x if isinstance(x, np.ndarray) else row["x"]))
            if self.callback and not self.stopped:
                self.stopped = bool(self.callback(shown | {"x": x}))
        return self.stopped

    def columns(self, lower_bound: float) -> dict[str, np.ndarray]:
        """The run's last bound gives a gap to each row that had none, and to the last row a better one."""
        table = np.array(self.rows, dtype=float).reshape(-1, len(COLUMNS)).T.copy()
        columns = dict(zip(COLUMNS, table, strict=True))
        columns["steps"] = table[0].astype(int)
        if lower_bound > -math.inf and self.rows:
            gaps, final = table[_GAP], columns["objective"] - lower_bound
            np.copyto(gaps, final, where=np.isnan(gaps))
            gaps[-1] = min(gaps[-1], final[-1])
        return columns | ({"x": np.array(self.points)} if self.keeps_points else {})


def single_rows(steps: int, objectives: np.ndarray, bounds: np.ndarray, costs: Row) -> list[Row]:
    """For each problem of a batch, a history that holds only where it ended."""
    known = costs | {"steps": steps, "objective": objectives[:, None], "gap": (objectives - bounds)[:, None]}
    columns = [np.full((len(objectives), 1), known.get(name, math.nan)) for name in COLUMNS]
    return [dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]


def _line(row: Row) -> str:
    known = (form.format(row[name]) for name, form in FORMATS.items() if not math.isnan(row[name]))
    return "  ".join([f"pass {row['passes']:7.1f}", *known])


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Row], None]]:
    """A terminal gets one changing line. A log gets one for each tenfold fall, or every five seconds."""
    if sys.stderr.isatty():
        from rich.console import Console

        measured = dict.fromkeys(FORMATS, math.nan)
        with Console(stderr=True, highlight=False, markup=False).status("starting") as status:

            def update(row: Row) -> None:
                # On large data most rows have no measurements, and the latest ones stay in view.
                measured.update({name: row[name] for name in FORMATS if not math.isnan(row[name])})
                status.update(_line({**row, **measured}))

            yield update
        return
    gap, due = math.inf, 0.0

    def log(row: Row) -> None:
        nonlocal gap, due
        if row["gap"] <= gap / 10 or time.perf_counter() >= due:
            gap, due = min(gap, row["gap"]), time.perf_counter() + QUIET_SECONDS
            print(_line(row), file=sys.stderr, flush=True)

    yield log
