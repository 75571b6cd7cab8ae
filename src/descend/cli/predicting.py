"""Predictions for one file, or for parts, a few at a time and in order."""

import io
from pathlib import Path
from typing import IO

from descend.cli.csv_output import write_predictions
from descend.files.parts import Part
from descend.files.text import NoRows
from descend.modelling.options import Notify, Reading
from descend.modelling.parts.streaming import in_order, in_parts, on_worker, open_parts, report
from descend.modelling.predictor import Predictor
from descend.modelling.reading import read_prepared, scored_rows
from descend.modelling.scores import Accumulator, accumulate, as_scored, scores_of


def predict_into(
    file: IO[str], path: Path, model: Predictor, reading: Reading, keep: list[str], notify: Notify
) -> str:
    """Write CSV with a prediction for each row, after the columns to `keep`. Returns the scores in a line."""
    if not in_parts(path, reading):
        return _scores_text(model, _predict(file, Part(path), model, reading, keep, notify))
    headers, accumulators, notices = [], list[Accumulator | str](), list[str]()
    parts = open_parts(path, reading, notify)
    for part, text, own_accumulators, own_notices in in_order(parts, _text, model, reading, keep):
        header, _, rows = text.partition("\n")
        headers.append(header)
        if header != headers[0]:
            raise ValueError(f"{part.path} gives the columns {header}, but the first part gave {headers[0]}")
        file.write(text if len(headers) == 1 else rows)
        accumulators += own_accumulators
        notices += own_notices
    if not headers:
        raise ValueError(f"{path} has no rows")
    report(notices, notify)
    return _scores_text(model, accumulators)


def _predict(
    file: IO[str], part: Part, model: Predictor, reading: Reading, keep: list[str], notify: Notify
) -> list[Accumulator | str]:
    """Returns nothing if the rows have no targets, and the reason if those cannot be scored."""
    prepared = read_prepared(part.path, model.preparation, reading, notify, keep, part.rows)
    write_predictions(file, model, model.margins(prepared.data), prepared.kept, prepared.exposure)
    try:
        if (data := scored_rows(prepared, model.preparation, notify)) is None:
            return []
        return [
            accumulate(
                model, as_scored(data, model.loss, model.classes, model.preparation.multilabel, notify)
            )
        ]
    except ValueError as error:
        return [str(error)]


def _scores_text(model: Predictor, found: list[Accumulator | str]) -> str:
    accumulators = [own for own in found if isinstance(own, Accumulator)]
    if reasons := [own for own in found if isinstance(own, str)]:
        return f"no score: {reasons[0]}"
    try:
        return str(scores_of(model, accumulators)) if accumulators else ""
    except ValueError as error:
        return f"no score: {error}"


@on_worker
def _text(
    part: Part, model: Predictor, reading: Reading, keep: list[str]
) -> list[tuple[Part, str, list[Accumulator | str], list[str]]]:
    text, notices = io.StringIO(), list[str]()
    try:
        accumulators = _predict(text, part, model, reading, keep, notices.append)
    except NoRows:
        return []
    accumulators = [
        own if isinstance(own, str) else own._replace(sums=own.sums.compact()) for own in accumulators
    ]
    return [(part, text.getvalue(), accumulators, notices)]
