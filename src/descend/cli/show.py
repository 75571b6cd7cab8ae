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
    as_csv: Annotated[bool, Option("--csv", help="Print every coefficient, as CSV.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a model's certificate, and its terms with their standard errors."""
    from descend.cli.csv_output import write_coefficients, write_summary
    from descend.modelling.model_file import read_model
    from descend.modelling.summary import ModelSummary

    if as_csv and as_json:
        raise ValueError("give --csv or --json, not both")
    model = read_model(model_file)
    if as_json:
        print(json.dumps(model.figures()))
    elif not as_csv:
        print(ModelSummary(model, cov))
    elif cov:
        write_summary(sys.stdout, ModelSummary(model, cov).to_dict())
    else:
        write_coefficients(sys.stdout, model)
