"""Score a model's predictions on rows that have targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from descend.data.checks import weight_column
from descend.files.examples import Examples
from descend.files.wording import counted, label_text, listing
from descend.losses.loss_term import LossTerm
from descend.modelling import labels
from descend.modelling.accumulators import ClassAccumulator, NumberAccumulator, Score
from descend.modelling.options import Notify
from descend.modelling.predictor import Predictor


class Scores(dict[str, float]):
    """Each score by its name. They print beside those of the best constant prediction."""

    def __init__(self, scores: Sequence[Score], rows: str) -> None:
        super().__init__((score.name, float(score.value)) for score in scores)
        self._text = f"{rows}: {', '.join(map(str, scores))}"

    def __repr__(self) -> str:
        return self._text


class Accumulator(NamedTuple):
    rows: int
    weighted: bool
    sums: Any  # a ClassAccumulator or a NumberAccumulator


def as_scored(
    data: Examples, loss: LossTerm, classes: np.ndarray | None, multilabel: bool, notify: Notify
) -> Examples:
    """With the targets as a problem takes them. A class that training did not have becomes -1."""
    if classes is None:
        return replace(data, y=labels.numeric_target(data, loss))
    return replace(data, y=(_known_labels if multilabel else _known_classes)(classes, data, notify))


@np.errstate(all="ignore")  # a score that overflows is shown as inf
def accumulate(model: Predictor, data: Examples) -> Accumulator:
    """Of rows that `as_scored` gave."""
    margins = model.margins(data)
    weights = weight_column(data.weights, len(margins))
    if model.classes is None:
        offset = 0 * weights if data.offset is None else data.offset
        sums: Any = NumberAccumulator.of(model.loss, margins, np.array([data.y, offset, weights]))
    else:
        sums = ClassAccumulator.of(model.loss, margins, data.y, weights)
    return Accumulator(len(margins), data.weights is not None, sums)


@np.errstate(all="ignore")
def scores_of(model: Predictor, accumulators: Sequence[Accumulator]) -> Scores:
    rows, weighted, sums = zip(*accumulators, strict=True)
    if not any(part.mass for part in sums):
        raise ValueError("every weight is zero")
    return Scores(sums[0].scores(model.loss, sums), counted(sum(rows), "row") + ", weighted" * any(weighted))


def _known_classes(classes: np.ndarray, data: Examples, notify: Notify) -> np.ndarray:
    """Each row's position among the classes, or -1, with a notice of the labels that are new."""
    truth, unseen = labels.match_classes(labels.given_labels(data), classes)
    names = {label_text(label) for label in classes.tolist()}
    if stopped := {text: text[:-1] for text in unseen if text.endswith(".") and text[:-1] in names}:
        notify(
            f"{data.places.path}: labels never seen in training ({listing(list(stopped))}) "
            "are scored as the ones without the full stop"
        )
        truth, unseen = labels.match_classes(np.array([stopped.get(y, y) for y in data.y], object), classes)
    unknown = np.count_nonzero(truth < 0)
    if unknown == len(truth):
        raise ValueError(f"none of the labels in {data.places.path} was seen in training: {listing(unseen)}")
    if unknown:
        notify(
            f"{data.places.path}: {unknown:,} rows have a label never seen in training ({listing(unseen)}); "
            "they count as wrong, and are left out of the loss"
        )
    return truth


def _known_labels(known: np.ndarray, data: Examples, notify: Notify) -> np.ndarray:
    present, unseen = labels.match_lists(data.y, known)
    if unseen:
        notify(f"{data.places.path}: labels never seen in training ({listing(unseen)}) are not scored")
    return present
