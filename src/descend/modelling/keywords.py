"""Between Python's keywords and the command line's options, in which the rest of this package speaks."""

import contextlib
import dataclasses
import difflib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from descend.modelling.options import Job, Notify, Setup
from descend.terms.loss_term import LossTerm
from descend.terms.losses import LOSSES

FIELDS = {field.name: field for group in (Setup, Job) for field in dataclasses.fields(group)}
COLUMNS = ("target", "weight", "offset", "exposure", "cluster", "cv_group", "cv_time")
COLUMN_LISTS = ("drop", "categorical", "numeric", "unpenalised", "log", "spline", "text")
PATHS = ("output", "report", "checkpoint")
# An option in a message, and what follows it if that is plainly its value.
WORDS = "|".join([*LOSSES, "dmy", "mdy", "space", "cp1252"])
OPTION = re.compile(rf"(?<![\w-])--([a-z][a-z12-]*)(?: (0\b|'[^']*'|(?:{WORDS})\b|[.,](?= or|$)))?")
ELSEWHERE = {"no_header": "header=False", "header": "header=True", "csv": "to_dict()"}


def parsed(keywords: Mapping[str, Any], numbered: bool) -> tuple[Setup, Job]:
    """`numbered` is for a frame whose columns are labelled 0, 1 and so on, where a number is such a label."""

    def column(name: Any) -> str:
        return str(name + 1 if numbered and isinstance(name, int | np.integer) else name)

    options = {}
    for name, value in keywords.items():
        if name not in FIELDS:
            close = difflib.get_close_matches(name, FIELDS, n=1)
            raise TypeError(
                f"fit has no option {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        if value is not None:
            if isinstance(value, Mapping) and name not in ("bins", "validate"):
                raise TypeError(f"{name} cannot be a dict, whose values it would ignore: give a list")
            options[name] = _option(name, value.item() if isinstance(value, np.generic) else value, column)
    setup, job = (
        {f.name: options[f.name] for f in dataclasses.fields(g) if f.name in options} for g in (Setup, Job)
    )
    return Setup(**setup), Job(**job)


def _option(name: str, value: Any, column: Any) -> Any:
    if name in PATHS or (name == "validate" and isinstance(value, str | os.PathLike)):
        return Path(value)
    if name in ("validate", "method"):
        return value
    if name in COLUMNS:
        if np.ndim(value):
            raise TypeError(f"{name} must be the name of a column; add its values to the frame")
        value = column(value)
    elif name in COLUMN_LISTS:
        value = [column(own) for own in _listed(value)]
    elif name == "missing":
        value = [str(word) for word in _listed(value)]
    elif name == "interact":
        one_pair = isinstance(value, tuple) and all(isinstance(own, str) and ":" not in own for own in value)
        value = [":".join(map(column, _listed(pair))) for pair in ([value] if one_pair else _listed(value))]
    elif name == "bins" and isinstance(value, Mapping):
        value = [f"{column(own)}={','.join(map(str, _listed(edges)))}" for own, edges in value.items()]
    elif name == "bins":
        value = _listed(value)
    elif name in ("positive", "sheet", "memory"):
        value = str(value)
    elif isinstance(value, LossTerm):
        value = value.spec
    try:
        return msgspec.convert(value, FIELDS[name].type)
    except msgspec.ValidationError as error:
        raise TypeError(f"{name} cannot be {value!r:.80}: {error}") from None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def in_keywords(text: str) -> str:
    """`--drop 'id'` becomes `drop='id'`."""

    def keyword(found: re.Match[str]) -> str:
        name, value = found[1].replace("-", "_"), found[2]
        if name in ELSEWHERE or name not in FIELDS:
            return ELSEWHERE.get(name, found[0])
        if value:
            return f"{name}={value}" if value.startswith(("0", "'")) else f"{name}={value!r}"
        if text.startswith(":", found.end()):
            return name
        return f"{name}=True" if FIELDS[name].type is bool else f"{name}="

    return OPTION.sub(keyword, text)


@contextlib.contextmanager
def speaking_python() -> Iterator[Notify]:
    """Gives a function for notices, which become warnings. They and any error name keywords."""
    notices: list[str] = []
    try:
        yield notices.append
    except (ValueError, ModuleNotFoundError, ConnectionError) as error:
        if (text := in_keywords(str(error))) == str(error):
            raise
        raise (ValueError if isinstance(error, ValueError) else type(error))(text) from None
    for text in notices:
        warnings.warn(in_keywords(text.removeprefix("warning: ")), stacklevel=4)
