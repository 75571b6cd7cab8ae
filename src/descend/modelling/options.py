"""What a user may say about the data and the model. docs/tables.md and docs/command-line.md explain each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# Takes a line for the user. A `notify` gets what was skipped or looks amiss, and an `inform` the choices.
Notify = Callable[[str], None]
KEYS = ("cluster", "cv_group", "cv_time")  # options that name a column which ties rows together
Data = Any  # a Path, or a data frame


@dataclass(frozen=True)
class Reading:
    """How a file is written, where its content cannot tell, and where it is read."""

    encoding: str = "utf-8"
    header: bool | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    missing: list[str] | None = None
    memory: str | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Setup(Reading):
    """How a data file becomes a problem. A checkpoint that lacks one of these had its default."""

    loss: str | None = None
    l2: float | None = None
    l1: float = 0.0
    no_intercept: bool = False
    zero_based: bool = False
    device: str | None = None
    target: str | None = None
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None
    drop: list[str] | None = None
    categorical: list[str] | None = None
    bins: list[str] | None = None
    match_case: bool = False
    no_standardize: bool = False
    unpenalised: list[str] | None = None
    group_levels: bool = False
    log: list[str] | None = None
    spline: list[str] | None = None
    interact: list[str] | None = None
    text: list[str] | None = None
    positive: str | None = None
    cluster: str | None = None
    cv_group: str | None = None
    cv_time: str | None = None
    numeric: list[str] | None = None

    @property
    def gives_penalty(self) -> bool:
        return self.l2 is not None or bool(self.l1)


@dataclass(frozen=True)
class Job:
    """How a problem is solved and checked, and what is written."""

    output: Path | None = None
    method: Any = "auto"
    cv: int | None = None
    cv_rule: Literal["min", "1se"] = "min"
    validate: Any = None  # held-out data, or the share of the rows to hold out
    report: Path | None = None
    checkpoint: Path | None = None
    tol: float = 1e-6
    max_passes: float = 1000
    seed: int = 0
    threads: int | None = None
    progress: bool = False

    @property
    def solver_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("method", "tol", "max_passes", "seed", "threads")}


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
