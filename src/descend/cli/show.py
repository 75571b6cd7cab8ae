"""descend show"""

import json
import sys
from typing import Annotated, Literal

from typer import Option

from descend.cli import options


def show(
    model_file: options.ModelFile,
    cov: Annotated[
        Literal["model", "robust", "cluster"] | None,
        Option(help="The kind of standard errors. With --csv, adds them.", show_default="by the fit"),
    ] = None,
    effects: Annotated[
        str | None, Option(metavar="COL", help="Print only this column's effects, at all its values.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print every coefficient, or the effects, as CSV.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a model's certificate, its terms with their standard errors, and its columns' effects."""
    from descend.cli.csv_output import write_coefficients, write_summary
    from descend.modelling.effects import effects_of
    from descend.modelling.model_file import read_model
    from descend.modelling.model_view import overview
    from descend.modelling.summary import ModelSummary

    if as_json and (as_csv or effects is not None):
        raise ValueError(f"give {'--csv' if as_csv else '--effects'} or --json, not both")
    model = read_model(model_file)
    if as_json:
        print(json.dumps(model.figures()))
    elif effects is not None and as_csv:
        write_summary(sys.stdout, effects_of(model, effects, cov=cov).to_dict())
    elif effects is not None:
        print(effects_of(model, effects, cov=cov))
    elif not as_csv:
        print(ModelSummary(model, cov), *(brief for _, brief in overview(model, cov)), sep="\n\n")
    elif cov:
        write_summary(sys.stdout, ModelSummary(model, cov).to_dict())
    else:
        write_coefficients(sys.stdout, model)
