"""A checkpoint: the best point so far, saved as a fit goes, with what identifies its problem."""

import hashlib
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from descend.files.archive import HEADER, decode_array, read_members, write_archive
from descend.files.flags import flag
from descend.files.parts import part_files
from descend.files.tables.spelling import category_key
from descend.modelling.design.bins import Bins
from descend.modelling.design.categories import Categories
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import CONSTANT, Encoder, Entries
from descend.modelling.options import KINDS, Notify, Setup
from descend.modelling.predictor import Design
from descend.modelling.training import Training
from descend.problems.linear import LinearProblem
from descend.solve.history import Row

KIND = "descend checkpoint 1"
# These change how the problem is solved, not what it is.
INCIDENTAL = ("memory", "scheduler", "device")
# Saving takes at most about this share of the time.
SAVING_SHARE = 0.1


class Checkpoint:
    """Building one checks the file, so that a mismatch is found before the data is parsed."""

    def __init__(self, path: Path, data: Path, setup: Setup, **further_settings: Any) -> None:
        self.path, self.x, self.least, self.due = path, None, math.inf, 0.0
        self.header = {
            "kind": KIND,
            "data": _digest(data),
            "settings": json.dumps(_settings(setup) | further_settings),
        }
        if path.exists():
            self.x = self._read()

    def _read(self) -> Any:
        with open(self.path, "rb") as file:
            try:
                members = read_members(file)
                header, x = json.loads(members[HEADER]), decode_array(members["x.npy"])
                kind, data, saved = header["kind"], header["data"], dict(json.loads(header["settings"]))
            except MemoryError:
                raise
            except Exception:  # zipfile, zlib, json and NumPy share no narrower class
                kind = None
        if kind != KIND:
            raise ValueError(
                f"{self.path} is not a checkpoint, or is damaged; delete it or name another file"
            )
        given = json.loads(self.header["settings"])
        saved = _settings(Setup()) | saved  # an option that is newer than the file had its default
        changed = [flag(name) for name in given | saved if given.get(name) != saved.get(name)]
        if changed or data != self.header["data"]:
            other = f"settings ({', '.join(changed)})" if changed else "data"
            raise ValueError(f"{self.path} is a checkpoint of other {other}; delete it or name another file")
        return x

    def start(self, training: Training, notify: Notify) -> np.ndarray | None:
        """The saved point. The next fit of a run has a larger penalty, and the same start."""
        self.least, problem = math.inf, training.problem
        if self.x is not None and self.x.shape != problem.shape and training.shrinkage:
            self.x = with_baselines(self.x, training.design, training.shrinkage.exempt, problem.intercept)
        if self.x is not None and self.x.shape != problem.shape:
            # The data and the options are the same, so an earlier release made other features of them.
            notify(f"starting anew: the point in {self.path} is for other features than this data now gives")
            self.x = None
        if self.x is not None:
            self.least = problem.value(problem.checked(self.x, f"the point in {self.path}"))
            notify(f"resuming from {self.path}, at the objective {self.least:.8g}")
        return self.x

    def recording(
        self, problem: LinearProblem, callback: Callable[[Row], None] | None
    ) -> Callable[[Row], None]:
        """This callback for `minimize`, which then saves too."""

        def record(row: Row) -> None:
            if (started := time.monotonic()) >= self.due and np.isfinite(row["x"]).all():
                unmeasured = math.isnan(row["objective"])
                self.save(row["x"], problem.value(row["x"]) if unmeasured else row["objective"])
                self.due = started + (time.monotonic() - started) / SAVING_SHARE
            if callback:
                callback(row)

        return record

    def save(self, x: np.ndarray, objective: float) -> None:
        """The objective is NaN if Ctrl-C left no time to measure it."""
        if not objective > self.least and np.isfinite(x).all():
            self.least = min(self.least, objective)
            write_archive(self.path, self.header, {"x": x})


def _settings(setup: Setup) -> dict[str, Any]:
    """As the command line writes them."""
    settings = {name: value for name, value in vars(setup).items() if name not in (*INCIDENTAL, "terms")}
    settings["cluster"] = setup.cluster and ",".join(setup.cluster)
    settings |= {kind: [str(term) for term in setup.terms if term.kind == kind] or None for kind in KINDS}
    pairs = [pair if isinstance(pair, str) else ":".join(pair) for pair in setup.interact or ()]
    return settings | {"loss": getattr(setup.loss, "spec", setup.loss), "interact": pairs or None}


def _digest(data: Path) -> str:
    """Of the files' contents, so they may be moved or copied."""
    digest = hashlib.sha256()
    for path in part_files(data):
        if path.exists() and not path.is_file():
            raise ValueError(
                f"{flag('checkpoint')} needs data that can be read again, and {path} is not a regular file"
            )
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def with_baselines(x: np.ndarray, design: Design, exempt: np.ndarray, has_intercept: bool) -> np.ndarray:
    """A point of format 1's default model, where only `exempt` columns had a baseline, for this design.

    With an intercept it has the same margins. A point that fits no such model is returned as it is.
    """
    if (
        not isinstance(design, TableDesign)
        or design.contrast
        or any(term.is_smoothed for term in design.terms)
    ):
        return x
    had_baseline = {term.name: exempt[own.start] for term, own in design.spans}
    change = design.change_of_basis(lambda encoder: _every_level(encoder, had_baseline[encoder.name]))
    change = change if has_intercept else change[:-1, :-1]
    return (change @ x.T).T if x.shape[-1] == change.shape[1] else x


def _every_level(encoder: Encoder, had_baseline: bool) -> Entries:
    """Each column says what one level's indicator is. The baseline's is 1 less all the others."""
    features, ones, place = np.arange(encoder.features), np.ones(encoder.features), None
    if isinstance(encoder, Categories) and encoder.baseline is not None:
        keys = [category_key(level, encoder.match_case) for level in encoder.known]
        place = sorted(keys, key=lambda key: (not key, key)).index(keys[-1])
    elif isinstance(encoder, Bins) and encoder.has_baseline:
        place = 0
    if place is None or had_baseline:
        return Entries(ones, features, features)
    columns = np.append(features + (features >= place), np.full(encoder.features + 1, place))
    return Entries(np.r_[ones, -ones, 1.0], np.r_[features, features, CONSTANT], columns)
