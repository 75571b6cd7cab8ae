"""What a user may say about the data and the model. docs/tables.md and docs/command-line.md explain each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from descend.files.flags import flag

# Takes a line for the user. A `notify` gets what was skipped or looks amiss, and an `inform` the choices.
Notify = Callable[[str], None]
KEYS = ("cluster", "cv_group", "cv_time")  # options that name a column which ties rows together
SECOND_CLUSTER = "cluster 2"  # among the keys, which otherwise go by their options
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


class Kind(NamedTuple):
    """A kind of term that an option asks for. Its class is named, so that `--help` need not import it."""

    encoder: str  # in `design/`
    help: str
    values: str = ""  # what follows each column, if anything does


# A new kind of term is registered here.
KINDS = {
    "categorical": Kind("categories:Categories", "Treat these as categories."),
    "bins": Kind("bins:Bins", "Cut a column into ranges: age=21,26,31. Repeatable.", "EDGES"),
    "spline": Kind("splines:Spline", "Give each of these a smooth curve."),
    "random": Kind("categories:Random", "Give the levels of each of these random intercepts."),
    "absorb": Kind(
        "categories:Absorbed", "Give the levels of each of these fixed effects, which are not listed."
    ),
    "text": Kind("words:Words", "Use the words of these."),
}


class Asked(NamedTuple):
    """A term of one of `KINDS`, for a column as the user calls it."""

    kind: str
    column: str
    values: tuple[Any, ...] = ()

    @classmethod
    def parsed(cls, kind: str, text: str) -> "Asked":
        """As the command line has it: `age`, or `age=21,26` for a kind that takes values."""
        if not KINDS[kind].values:
            return cls(kind, text)
        column, sign, values = text.rpartition("=")
        if not (column and sign):
            raise ValueError(f"{flag(kind)} needs COL={KINDS[kind].values}, not {text!r}")
        return cls(kind, column, tuple(values.split(",")))

    def __str__(self) -> str:
        return f"{self.column}={','.join(map(str, self.values))}" if self.values else self.column


@dataclass(frozen=True)
class Setup(Reading):
    """How a data file becomes a problem. A checkpoint that lacks one of these had its default."""

    loss: Any = None  # a name or a `LossTerm`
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
    terms: tuple[Asked, ...] = ()
    numeric: list[str] | None = None
    log: list[str] | None = None
    interact: list[str | tuple[str, ...]] | None = None  # a text such as a:b is split by the table's names
    smooth: bool = False
    monotone: list[str | tuple[str, str]] | None = None  # COL=VALUE, or the two apart
    reference: list[str | tuple[str, str]] | None = None
    match_case: bool = False
    no_standardize: bool = False
    unpenalised: list[str] | None = None
    group_levels: bool = False
    positive: str | None = None
    cluster: list[str] | None = None
    cv_group: str | None = None
    cv_time: str | None = None

    @property
    def absorbs(self) -> bool:
        return any(term.kind == "absorb" for term in self.terms)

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
