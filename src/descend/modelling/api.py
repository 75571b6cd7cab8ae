"""descend.fit"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from descend.files.tables.frames import is_numbered, with_target
from descend.modelling.design.describing import LEFT_OUT
from descend.modelling.fitting import fit_model
from descend.modelling.keywords import as_warnings, parsed
from descend.modelling.leaks import without_origin
from descend.modelling.model import Model


def fit(data: Any, target: Any = None, **options: Any) -> Model:
    """Fit a linear model to a table, as the command `descend fit` does.

    data: a pandas, Polars or Arrow frame, a dict of columns, a NumPy matrix, or a path.
    target: the column to predict, by default the last; or the targets themselves. A column that they were
        plainly made from is left out, and one that they may have been made from is an error.
    options: the command's, as in `drop=["id"]`, `bins={"age": [25, 60]}`, `interact=[("age", "sex")]`,
        `cv=5` or `intercept=False`. `loss` may be an object too. `validate` takes a frame, a path or a
        share of the rows.

    The choices that were made print with the model. Anything skipped or amiss gives a warning, as does a fit
    that is not certified.
    """
    is_file = isinstance(data, str | os.PathLike)
    numbered = not is_file and is_numbered(data)
    appended, name = False, getattr(target, "name", None)
    if np.ndim(target):
        if is_file:
            raise TypeError("for a file, target must be the name of a column")
        data, target, appended = with_target(data, target)
    setup, job = parsed(options | {"target": target}, numbered)
    with as_warnings() as notify:
        if appended:
            setup = without_origin(data, name, setup, notify)
        fitted = fit_model(Path(data) if is_file else data, setup, job, notify)
        if fitted.interrupted:
            raise KeyboardInterrupt
        for note in map(str.lstrip, fitted.model.notes):
            if note.startswith(LEFT_OUT):
                notify(note)
        if (record := fitted.model.fit).status != "certified":
            notify(f"the fit is not certified ({record.status}): {record.message}")
    return fitted.model
