"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from descend.modelling.options import KINDS, Asked, Reading, Setup

PROBLEM, COLUMNS, READING, SOLVER = "Problem", "Columns of a table", "Reading the file", "Solver"
LARGE = "Large data"

DataFile = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table (CSV, TSV, Parquet, xlsx) or a LIBSVM file, which may be compressed; "
        "or a folder or quoted glob of them.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model saved by 'descend fit -o'.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write one page with the verdict and the plots.")
]
Validate = Annotated[
    str | None,
    Option(
        metavar="FILE|FRACTION", help="Measure the loss on this file, or on this share of the rows, held out."
    ),
]

Tol = Annotated[
    float,
    Option(min=0, help="Stop when the gap is at most this share of the objective.", rich_help_panel=SOLVER),
]
MaxPasses = Annotated[
    int, Option(min=1, help="Stop after this many passes over the data.", rich_help_panel=SOLVER)
]
Seed = Annotated[int, Option(min=0, help="Seed for the order of the rows.", rich_help_panel=SOLVER)]
Threads = Annotated[
    int | None,
    Option(min=1, max=1024, help="Threads to use.", show_default="every core", rich_help_panel=SOLVER),
]


_column = functools.partial(Option, metavar="COL", rich_help_panel=COLUMNS)
_reading = functools.partial(Option, rich_help_panel=READING, show_default=False)
_large = functools.partial(Option, rich_help_panel=LARGE, show_default=False)

_problem = functools.partial(Option, rich_help_panel=PROBLEM)

# How each field of `Reading` and `Setup` is typed and explained.
FLAGS = {
    "encoding": _reading(help="Of the text, such as cp1252 or utf-16.", show_default=True),
    "header": _reading("--header/--no-header", help="Whether a row names the columns."),
    "separator": _reading(metavar="MARK", help="A character, 'tab' or 'space'."),
    "sheet": _reading(metavar="NAME", help="Of a workbook, by name or position."),
    "decimal": _reading(help="The decimal mark."),
    "dates": _reading(help="The order in 01/02/2024."),
    "missing": _reading(metavar="WORD", help="Also means a missing cell, as NA and ? do. Repeatable."),
    "memory": _large(
        metavar="SIZE", help="Stream the parts within this, such as 2GB.", show_default="half of all"
    ),
    "scheduler": _large(metavar="ADDRESS", help="Use this running Dask cluster."),
    "loss": _problem(
        help="logistic, multinomial, hinge, squared_hinge, squared, huber:DELTA, quantile:TAU, "
        "poisson, negative_binomial[:ALPHA], gamma, tweedie:POWER or binomial.",
        show_default="follows from the labels",
    ),
    "l2": _problem(
        min=0, help="Weight of the penalty |w|^2 / 2.", show_default="only where the data need it"
    ),
    "l1": _problem(min=0, help="Weight of the penalty |w|_1."),
    "unpenalised": _problem(metavar="COLS", help="Leave these columns free of l1 and l2."),
    "group_levels": _problem("--group-levels", help="Let l1 keep or drop each categorical column whole."),
    "no_intercept": _problem("--no-intercept", help="Fit no intercept."),
    "zero_based": _problem("--zero-based", help="Indices start at 0, even if this file never uses 0."),
    "device": _large(metavar="NAME", help="Fit on this torch device, such as cuda."),
    "target": _column(help="The column to predict, by name or position from 1.", show_default="last"),
    "weight": _column(help="Each row's weight."),
    "offset": _column(help="Added to each row's margin."),
    "exposure": _column(help="Fit a rate: the target is a total over this many years, claims or trials."),
    "drop": _column(metavar="COLS", help="Leave these out, as in id,name."),
    "numeric": _column(metavar="COLS", help="Keep these as numbers, though they look like row numbers."),
    "log": _column(metavar="COLS", help="Take the logarithm of these."),
    "interact": _column(metavar="A:B", help="Let one column's effect depend on another. Repeatable."),
    "smooth": _column("--smooth", metavar=None, help="Give a curve to every column of enough numbers."),
    "monotone": _column(
        metavar="COL=increasing|decreasing", help="Hold an effect to one direction. Repeatable."
    ),
    "reference": _column(metavar="COL=LEVEL", help="Measure a column's effects from this level. Repeatable."),
    "positive": _problem(metavar="LABEL", help="Of two classes, the one to model.", show_default="the later"),
    "cluster": _column(
        metavar="COLS",
        help="For standard errors: rows that share a value of one or two columns are dependent.",
    ),
    "cv_group": _column(help="Rows that share a value are held out together."),
    "cv_time": _column(help="Only later rows are held out."),
    "match_case": _column("--match-case", metavar=None, help="Keep Rome and ROME apart as categories."),
    "no_standardize": _column("--no-standardize", metavar=None, help="Penalise in the original units."),
}
# The fields that take more in Python than the text of a flag.
TEXTS = {"loss": str | None} | dict.fromkeys(("interact", "monotone", "reference"), list[str] | None)


def held_out_source(validate: str | None) -> Path | float | None:
    if validate is None or Path(validate).exists():
        return None if validate is None else Path(validate)
    try:
        share = float(validate[:-1]) / 100 if validate.endswith("%") else float(validate)
    except ValueError:
        raise ValueError(f"--validate {validate} is neither a file nor a fraction such as 0.2") from None
    if not 0 < share < 1:
        raise ValueError(f"--validate needs a file, or a fraction between 0 and 1, not {validate}")
    return share


def _flags(group: type) -> list[inspect.Parameter]:
    """One for each field. In place of `terms`, there is one for each kind of term."""
    parameters = []
    for name, field in inspect.signature(group).parameters.items():
        if name != "terms":
            annotation = Annotated[TEXTS.get(name, field.annotation), FLAGS[name]]  # type: ignore[valid-type]
            parameters.append(field.replace(annotation=annotation))
            continue
        for option, kind in KINDS.items():
            flag = _column(metavar=f"COL={kind.values}" if kind.values else "COLS", help=kind.help)
            parameters.append(
                field.replace(name=option, default=None, annotation=Annotated[list[str] | None, flag])
            )
    return parameters


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is a `Setup` or a `Reading` stands for all its fields, which Typer sees as options."""
    given = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in given.items() if p.annotation in (Setup, Reading)}
    spread = [parameter for name, parameter in given.items() if name not in groups]
    spread += [parameter for group in groups.values() for parameter in _flags(group)]
    spread = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in spread]

    @functools.wraps(command)
    def gathering(**options: Any) -> None:
        if Setup in groups.values():
            options["terms"] = tuple(
                Asked.parsed(kind, text) for kind in KINDS for text in options.pop(kind) or ()
            )
        for name, group in groups.items():
            options[name] = group(
                **{field: options.pop(field) for field in inspect.signature(group).parameters}
            )
        command(**options)

    gathering.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gathering
