"""A fitted model, as Python users have it."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from descend.data.checks import checked_matrix, describe, require_finite
from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.output import check_output
from descend.files.wording import printable
from descend.modelling.axes import position_of
from descend.modelling.design.table import TableDesign
from descend.modelling.effects import Effects, effects_of
from descend.modelling.inference.covariance import Covariance
from descend.modelling.inference.intervals import prediction_interval
from descend.modelling.inference.wald import WaldTest, column_test
from descend.modelling.model_file import read_model, save_model
from descend.modelling.options import Notify, Reading
from descend.modelling.predictor import Predictor
from descend.modelling.reading import Prepared, read_prepared, scored_rows
from descend.modelling.scores import Scores, accumulate, as_scored, scores_of
from descend.modelling.summary import ModelSummary
from descend.report.verdict import upper_limit


class Model(Predictor):
    """What `fit` and `load_model` return. It prints what was read and chosen, and its certificate.

    Its methods take a path, or for a model of a table a data frame. For a model of a LIBSVM file they take a
    matrix, whose column 0 is the file's first index. An unseen category, or a missing value where training
    had none, gives a warning.
    """

    def predict(self, X: Any) -> np.ndarray:
        """The class, or the value, of each row. With an exposure, the value is the rate.

        With several labels, a column of 0 and 1 for each of `classes`.
        """
        with as_warnings() as notify:
            return self.predictions(self.margins(self._prepared(X, notify).data))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, with a row for each row of `X` and a column for each of `classes`."""
        with as_warnings() as notify:
            probabilities = self.probabilities(self.margins(self._prepared(X, notify).data))
        if probabilities is None:
            raise ValueError(f"a model with the {self.loss.spec} loss has no probabilities")
        return probabilities

    def score(self, X: Any, y: Any = None) -> Scores:
        """A dict of the scores that `descend predict` prints, such as `accuracy`, `AUC` and `log loss`.

        `y` gives the targets, in place of any that the rows hold.
        """
        design = self.preparation
        if y is not None and isinstance(design, TableDesign):
            from descend.files.tables.frames import with_column

            X, y = with_column(X, y, design.roles.target)[0], None
        with as_warnings() as notify:
            prepared = self._prepared(X, notify)
            data = scored_rows(prepared, design, notify) if y is None else self._labelled(prepared.data, y)
            if data is None:
                raise ValueError("the rows have no targets to score by")
            data = as_scored(data, self.loss, self.classes, design.multilabel, notify)
            return scores_of(self, [accumulate(self, data)])

    def summary(self, cov: str | None = None) -> ModelSummary:
        """Each term in its original units, with its standard error and interval. It prints as a table.

        cov: "model" trusts the loss's distribution, and "robust" does not. The default is "model" unless
            the data contradict it. After a fit with `cluster`, robust errors are by cluster, and the default.
        """
        return ModelSummary(self, cov)

    def cov(self, cov: str | None = None) -> np.ndarray:
        """The covariance of the terms of `summary(cov).to_dict()`, in their order and original units.

        A term without a standard error has NaN in its row and column.
        """
        return ModelSummary(self, cov).covariance_matrix()

    def test(self, column: str, cov: str | None = None) -> WaldTest:
        """The Wald test that a column has no effect, alone or in its interactions. "a:b" tests that alone.

        A curve is tested in as many directions as it has effective degrees of freedom (Wood, 2013).
        """
        return column_test(
            Covariance(self, cov), *self.preparation.spans[position_of(self, column, pairs=True)]
        )

    def effects(self, column: str, at: Any = None) -> Effects:
        """A column's effects, as ratios to its baseline under a log or logit link, and else as differences.

        at: the numbers, dates or levels to give them at. By default, those of training.
        """
        return effects_of(self, column, at)

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "mean"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high end for each row, with the summary's default errors.

        kind: "mean" bounds what `predict` estimates or, for two classes, the probability of the second.
            "observation", for least squares, bounds a new target.
        """
        with as_warnings() as notify:
            return prediction_interval(self, self._prepared(X, notify), level, kind, notify)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `load_model` and the command line open."""
        check_output(Path(path))
        save_model(self, Path(path))

    def __repr__(self) -> str:
        fit = self.fit
        objective = "not finite" if fit.objective is None else f"{fit.objective:.6g}"
        proof = "" if fit.gap is None else f", at most {upper_limit(fit.gap, 2)} above the optimum"
        lines = [*self.notes, f"{fit.status}: objective {objective}{proof}", fit.message]
        return printable("\n".join(filter(None, lines)))

    def _prepared(self, X: Any, notify: Notify) -> Prepared:
        is_file = isinstance(X, str | os.PathLike)
        if not is_file and not isinstance(self.preparation, TableDesign):
            return Prepared(Examples(self.preparation.transform(_finite_matrix(X))))
        try:
            return read_prepared(Path(X) if is_file else X, self.preparation, Reading(), notify)
        except ValueError as error:
            if not any(flag(option.name) in str(error) for option in fields(Reading)):
                raise
            raise ValueError(
                f"{error}; only `fit` and the command line take reading options, "
                "so here pass a frame or matrix that holds the right values"
            ) from None

    def _labelled(self, data: Examples, y: Any) -> Examples:
        if np.ma.is_masked(y):
            raise ValueError("y has masked cells; leave out those rows")
        y, rows = np.asarray(y.toarray() if hasattr(y, "toarray") else y), data.X.shape[0]
        shape = (rows, len(self.class_names)) if self.preparation.multilabel else (rows,)
        if y.shape != shape:
            raise ValueError(f"y must have shape {shape}, but has shape {y.shape}")
        if self.classes is not None and y.ndim == 2:
            return replace(data, y=np.fromiter((tuple(self.classes[row != 0]) for row in y), object))
        numeric = y.dtype.kind in "biuf"
        return replace(
            data, y=require_finite("y", y.astype(float)) if numeric else y.astype(str).astype(object)
        )


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load a model that `descend fit` or `Model.save` saved.

    Raises ValueError if the file is not a model, is damaged, or comes from a newer version of descend.
    """
    return Model(**vars(read_model(path)))


def _finite_matrix(X: Any) -> Any:
    X = checked_matrix(X)
    if isinstance(X, np.ndarray):
        return require_finite("X", X, "row and column")
    if len(bad := np.flatnonzero(~np.isfinite(X.data[: X.nnz]))):
        row = np.searchsorted(X.indptr, bad[0], side="right") - 1
        raise ValueError(f"X holds {describe(X.data[bad[0]])} in row {row}, column {X.indices[bad[0]]}")
    return X


@contextlib.contextmanager
def as_warnings() -> Iterator[Notify]:
    """Gives a function for notices, which become warnings at the user's line."""
    notices: list[str] = []
    yield notices.append
    for text in notices:
        warnings.warn(text.removeprefix("warning: "), stacklevel=4)
