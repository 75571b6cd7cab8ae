"""Predictions and coefficients as CSV."""

import csv
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from descend.files.libsvm_tokens import NUMBER
from descend.files.tables.source import Texts
from descend.modelling.accumulators import best_class
from descend.modelling.predictor import Predictor

CELLS_AT_A_TIME = 100_000


class _Lines(NamedTuple):
    """Ends rows with LF. Told to do that itself, `csv` before Python 3.13 leaves a cell's CR unquoted."""

    file: IO[str]

    def write(self, row: str) -> None:
        self.file.write(row.removesuffix("\r\n") + "\n")


@np.errstate(over="ignore")
def write_predictions(
    file: IO[str],
    model: Predictor,
    margins: np.ndarray,
    kept: Sequence[tuple[str, Texts]] = (),
    exposure: np.ndarray | None = None,
) -> None:
    """The `kept` columns come first. A row whose exposure is NaN has no expected count or total."""
    names = model.class_names
    labels = _cells(names)
    headings = ["prediction"]
    if exposure is not None:
        headings.append("expected_total" if model.loss.dispersed else "expected_count")
    if model.probabilities(margins[:1]) is not None:
        headings += [f"probability_{name}" for name in names]
    carried = [(_cells(texts.distinct), texts.codes) for _, texts in kept]
    writer = csv.writer(_Lines(file))
    writer.writerow([*_cells([f"input_{name}" if name in headings else name for name, _ in kept]), *headings])
    step = 1 + CELLS_AT_A_TIME // (len(headings) + len(kept))
    for start in range(0, len(margins), step):
        rows = slice(start, start + step)
        predictions = _prediction_cells(model, margins[rows], labels)
        columns = [*(cells[codes[rows]] for cells, codes in carried), predictions]
        if exposure is not None:
            columns.append(np.where(np.isnan(exposure[rows]), None, predictions * exposure[rows]))
        if (probabilities := model.probabilities(margins[rows])) is not None:
            columns += list(probabilities.T)
        writer.writerows(zip(*(column.tolist() for column in columns), strict=True))


def _prediction_cells(model: Predictor, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if model.classes is None:
        return model.predictions(margins)
    if not model.preparation.multilabel:
        return labels[best_class(margins)]
    names = np.array(model.class_names, object)
    return _cells([",".join(names[present]) for present in margins > 0])


def _cells(texts: list[str]) -> np.ndarray:
    return np.array([spreadsheet_text(text) for text in texts], object)


def write_coefficients(file: IO[str], model: Predictor) -> None:
    """A row for the intercept and for each feature, and a column for each class that has its own."""
    headings = (
        [f"coefficient_{name}" for name in model.class_names] if model.coef.ndim == 2 else ["coefficient"]
    )
    writer = csv.writer(_Lines(file))
    writer.writerow(["feature", *headings])
    columns = model.in_original_units().T
    writer.writerow(["intercept", *columns[-1].tolist()])
    for feature, values in enumerate(columns[:-1]):
        writer.writerow([spreadsheet_text(model.preparation.feature_name(feature)), *values.tolist()])


def write_summary(file: IO[str], columns: Mapping[str, list[Any]]) -> None:
    """A figure that is not known leaves its cell empty."""
    writer = csv.writer(_Lines(file))
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow(spreadsheet_text(c) if isinstance(c, str) else "" if np.isnan(c) else c for c in row)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text.strip())
    return f"'{text}" if formula else text
