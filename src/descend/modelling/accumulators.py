"""Weighted sums over some rows, from which the scores of several parts together follow.

Each score stands beside that of the best intercept-only model for the same rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from descend.losses.loss_term import LossTerm
from descend.losses.smooth_losses import Squared

TINY = np.finfo(float).tiny
# A part's margins are merged into this many runs, which moves the AUC by less than one over that.
MOST_RANKS = 20_000
# Under a link, the best intercept is sought this far from 0. Beyond it, all rows are fitted as 0 or 1.
LINK_RANGE = 300.0


class Score(NamedTuple):
    name: str
    value: float
    baseline: float | None = None
    style: str = ".5g"

    def __str__(self) -> str:
        beside = "" if self.baseline is None else f" (intercept only: {self.baseline:{self.style}})"
        return f"{self.name} {self.value:{self.style}}{beside}"


def loss_as_score(loss: LossTerm, mean: np.ndarray | float) -> tuple[str, np.ndarray | float]:
    """A mean loss, by the name and on the scale that people use for it."""
    if loss.score == "rmse":
        return "RMSE", np.sqrt(2 * mean)
    if loss.score == "deviance":
        return "deviance", 2 * mean
    return "log loss" if loss.link == "logit" else f"{loss.name} loss", mean


@dataclass(frozen=True)
class ClassAccumulator:
    """With several labels, each label of each row counts as a row of two classes."""

    mass: float
    correct: float
    log_loss: float | None
    totals: np.ndarray  # the weight of each class, in a row for each label
    ranks: np.ndarray | None  # for two classes: margins, and the weight of either class at each

    @classmethod
    def of(cls, loss: LossTerm, margins: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Self:
        """`truth` is each row's position among the classes, or -1, or has a column for each label."""
        labels = truth.shape[1] if truth.ndim == 2 else 1
        if truth.ndim == 2:
            margins, truth, weights = margins.ravel(), truth.ravel(), np.repeat(weights, labels)
        known = np.flatnonzero((truth >= 0) & (weights > 0))
        mass, correct = weights.sum(), weights @ (best_class(margins) == truth)
        margins, truth, weights = margins[known], truth[known], weights[known]

        log_loss = None
        if (probabilities := loss.probabilities(margins)) is not None:
            log_loss = weights @ -np.log(np.maximum(probabilities[np.arange(len(known)), truth], TINY))
        classes = 2 if margins.ndim == 1 else margins.shape[1]
        totals = np.bincount(known % labels * classes + truth, weights, labels * classes)
        ranks = np.array([margins, weights * (1 - truth), weights * truth]) if margins.ndim == 1 else None
        return cls(mass, correct, log_loss, totals.reshape(labels, classes), ranks)

    def compact(self) -> Self:
        if self.ranks is None or self.ranks.shape[1] <= MOST_RANKS:
            return self
        margins, *weights = self.ranks[:, np.argsort(self.ranks[0])]
        middles = margins[len(margins) // MOST_RANKS // 2 :: len(margins) // MOST_RANKS]
        run = np.searchsorted(middles[:-1] / 2 + middles[1:] / 2, margins)
        return replace(self, ranks=np.array([middles, *(np.bincount(run, w, len(middles)) for w in weights)]))

    @classmethod
    def scores(cls, loss: LossTerm, parts: list[Self]) -> list[Score]:
        mass, totals = sum(part.mass for part in parts), np.sum([part.totals for part in parts], axis=0)
        accuracy = sum(part.correct for part in parts) / mass
        scores = [Score("accuracy", accuracy, totals.max(axis=1).sum() / mass, ".2%")]
        if (ranks := [part.ranks for part in parts if part.ranks is not None]) and totals.any(axis=0).all():
            scores.append(Score("AUC", _area_under_roc(*np.hstack(ranks)), None, ".4f"))
        if log_losses := [part.log_loss for part in parts if part.log_loss is not None]:
            shares = totals / totals.sum(axis=1, keepdims=True)
            entropy = np.sum(totals * np.log(1 / np.maximum(shares, TINY)))
            scores.append(Score("log loss", sum(log_losses) / totals.sum(), entropy / totals.sum()))
        return scores


def best_class(margins: np.ndarray) -> np.ndarray:
    return (margins > 0).astype(np.intp) if margins.ndim == 1 else margins.argmax(axis=1)


def _area_under_roc(margins: np.ndarray, negative: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row has a higher margin than a negative one. Ties count half."""
    _, rank = np.unique(margins, return_inverse=True)
    negative, positive = np.bincount(rank, negative), np.bincount(rank, positive)
    return float(positive @ (np.cumsum(negative) - negative / 2) / (negative.sum() * positive.sum()))


@dataclass(frozen=True)
class NumberAccumulator:
    mass: float
    loss: float
    observed: float
    expected: float
    # The targets, offsets and weights of rows that have the same best intercept as all of them.
    # Their loss there is `excess` less than that of all.
    rows: np.ndarray
    excess: float = 0.0

    @classmethod
    def of(cls, loss: LossTerm, margins: np.ndarray, rows: np.ndarray) -> Self:
        loss, margins, rows = _scored_by(loss), margins[rows[2] > 0], rows[:, rows[2] > 0]
        y, offset, weights = rows
        sums = weights.sum(), weights @ loss.value(y, margins), weights @ y, weights @ loss.predict(margins)
        if loss.score == "loss" or not len(y):
            return cls(*sums, rows)
        # Such a loss's slope is linear in the target, so rows with one offset act as their mean does.
        group = np.unique(offset.round(3) * (not loss.quadratic), return_inverse=True)[1]
        mass = np.bincount(group, weights)
        merged = np.array(
            [np.bincount(group, weights * y) / mass, np.bincount(group, weights * offset) / mass, mass]
        )
        best = _best_intercept(loss, merged)
        return cls(*sums, merged, _total_loss(loss, rows, best) - _total_loss(loss, merged, best))

    def compact(self) -> Self:
        return self

    @classmethod
    def scores(cls, loss: LossTerm, parts: list[Self]) -> list[Score]:
        loss, mass = _scored_by(loss), sum(part.mass for part in parts)
        rows = np.hstack([part.rows for part in parts])
        constant = _total_loss(loss, rows, _best_intercept(loss, rows)) + sum(part.excess for part in parts)
        name, value = loss_as_score(loss, sum(part.loss for part in parts) / mass)
        scores = [Score(name, float(value), float(loss_as_score(loss, max(constant, 0.0) / mass)[1]))]
        if loss.score == "deviance":
            scores.append(Score("observed total", sum(part.observed for part in parts), None, ",.8g"))
            scores.append(Score("expected total", sum(part.expected for part in parts), None, ",.8g"))
        return scores


def _scored_by(loss: LossTerm) -> LossTerm:
    """A smooth loss with no score of its own, as Huber's, is a robust way to predict the mean."""
    return Squared() if loss.smooth and loss.score == "loss" else loss


def _total_loss(loss: LossTerm, rows: np.ndarray, intercept: float) -> float:
    y, offset, weights = rows
    return weights @ loss.value(y, offset + intercept)


def _best_intercept(loss: LossTerm, rows: np.ndarray) -> float:
    """By bisection on the slope."""
    y, offset, weights = rows
    low, high = ((y - offset).min(), (y - offset).max()) if loss.of_residual else (-LINK_RANGE, LINK_RANGE)
    for _ in range(64):
        middle = low / 2 + high / 2
        low, high = (low, middle) if weights @ loss.derivative(y, offset + middle) > 0 else (middle, high)
    return high
