"""`descend.fit`, and its keywords as a `Setup` and a `Job`."""

import dataclasses
import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from descend.files.tables.frames import is_numbered, with_target
from descend.modelling.design.describing import LEFT_OUT
from descend.modelling.fitting import fit_model
from descend.modelling.leaks import without_origin
from descend.modelling.model import Model, as_warnings
from descend.modelling.options import KINDS, Asked, Job, Setup

FIELDS = {field.name: field for group in (Setup, Job) for field in dataclasses.fields(group)}
KEYWORDS = {*FIELDS, *KINDS, "intercept"} - {"terms"}
COLUMNS = ("target", "weight", "offset", "exposure", "cv_group", "cv_time")
COLUMN_LISTS = ("drop", "numeric", "unpenalised", "log", "cluster")
PATHS = ("output", "report", "checkpoint")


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
    appended, name = False, getattr(target, "name", None)
    if np.ndim(target):
        if is_file:
            raise TypeError("for a file, target must be the name of a column")
        data, target, appended = with_target(data, target)
    setup, job = parsed(options | {"target": target}, numbered=not is_file and is_numbered(data))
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


def parsed(keywords: Mapping[str, Any], numbered: bool) -> tuple[Setup, Job]:
    """`numbered` is for a frame whose columns are labelled 0, 1 and so on, where a number is such a label."""

    def column(name: Any) -> str:
        return str(name + 1 if numbered and isinstance(name, int | np.integer) else name)

    if unknown := next((name for name in keywords if name not in KEYWORDS), None):
        close = difflib.get_close_matches(unknown, KEYWORDS, n=1)
        raise TypeError(f"fit has no option {unknown!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in keywords.items() if v is not None}
    options = {name: _option(name, value, column) for name, value in given.items() if name in FIELDS}
    options["terms"] = tuple(term for kind in KINDS for term in _terms(kind, given.get(kind, ()), column))
    if "intercept" in given:
        absent = not _checked("intercept", given["intercept"], bool)
        if options.setdefault("no_intercept", absent) != absent:
            raise ValueError("intercept= and no_intercept= contradict each other")
    setup, job = (
        {f.name: options[f.name] for f in dataclasses.fields(g) if f.name in options} for g in (Setup, Job)
    )
    return Setup(**setup), Job(**job)


def _terms(kind: str, given: Any, column: Callable[[Any], str]) -> list[Asked]:
    if KINDS[kind].values and isinstance(given, Mapping):
        return [Asked(kind, column(name), tuple(_listed(kind, values))) for name, values in given.items()]
    return [Asked.parsed(kind, column(text)) for text in _listed(kind, given)]


def _option(name: str, value: Any, column: Callable[[Any], str]) -> Any:
    if name in PATHS or (name == "validate" and isinstance(value, str | os.PathLike)):
        return Path(value)
    if name == "interact":
        is_one = isinstance(value, tuple) and all(isinstance(own, str) and ":" not in own for own in value)
        pairs = [value] if is_one else _listed(name, value)
        return [own if isinstance(own, str) else tuple(map(column, _listed(name, own))) for own in pairs]
    if name in ("monotone", "reference"):
        if isinstance(value, Mapping):
            return [(column(key), str(own)) for key, own in value.items()]
        value = _listed(name, value)
    elif name in COLUMNS:
        if np.ndim(value):
            raise TypeError(f"{name} must be the name of a column; add its values to the frame")
        value = column(value)
    elif name in COLUMN_LISTS:
        value = [column(own) for own in _listed(name, value)]
    elif name == "missing":
        value = [str(word) for word in _listed(name, value)]
    elif name in ("positive", "sheet", "memory"):
        value = str(value)
    return _checked(name, value, FIELDS[name].type)


def _checked(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise TypeError(f"{name} cannot be {value!r:.80}: {error}") from None


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        raise TypeError(f"{name} cannot be a dict, whose values it would ignore: give a list")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
