"""descend predict"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from descend.cli import options
from descend.cli.console import notice
from descend.modelling.options import Reading

OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".json", ".tsv", ".gz", ".bz2", ".xz", ".zst", ".zip"}


def predict(
    model_file: options.ModelFile,
    data_file: options.DataFile,
    reading: Reading,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CSV", help="Write here.", show_default="stdout")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLS", help="Copy these columns of a table, such as an identifier.")
    ] = None,
) -> None:
    """Write CSV with a prediction for each row and, if the rows have targets, report the score."""
    from descend.cli.predicting import predict_into
    from descend.files.output import check_output, replacing
    from descend.modelling.model import load_model

    if output:
        if output.suffix.lower() in OTHER_FORMATS:
            raise ValueError(f"predictions are plain CSV, which {output} would hide; end its name in .csv")
        check_output(output, model_file, data_file, kind="a file of predictions")
    model = load_model(model_file)
    with replacing(output, "w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as file:
        scores = predict_into(file, data_file, model, reading, keep or [], notice)
        file.flush()
    if scores:
        notice(scores)
