"""Why coefficients that no penalty holds allow no certificate, and which columns are to blame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from descend.certificate.dependence import ColumnBasis, relations_hold
from descend.certificate.projection import eliminated
from descend.certificate.separation import null_directions, plain_gram, standard_of
from descend.data.block import Block, Point, by_row
from descend.linalg.costs import affordable
from descend.linalg.hessian import standardisation
from descend.losses.loss_term import LossTerm
from descend.numerics import maths
from descend.numerics.maths import Values
from descend.objective import LinearEvaluation, LinearObjective

# Rows whose curvature has fallen to this share of the mean are fitted as if with certainty.
SATURATED = 1e-3
# Columns are nearly dependent if the others explain all but this share of one's variance.
NEARLY_DEPENDENT = 1e-9
MOST_NAMED = 6

Namer = Callable[[int], str] | None  # gives a column's name, where it has one


def diagnosis(objective: LinearObjective, at: LinearEvaluation, name: Namer, best_intercept: Any) -> str:
    """For one problem, at the best point that was found."""
    data, loss = objective.data, objective.loss
    down, up = objective.recession_directions
    columns = np.flatnonzero((down | up).reshape(-1, data.width).any(axis=0))
    if loss.classifies and at.objective * data.rows < np.log(2) and loss.link == "logit":
        # One row on the wrong side would cost more than this.
        sizes = np.abs(objective.coefficients(at.x)).reshape(-1, data.width).max(axis=0)
        chief = _listed(_chief(sizes / standardisation(objective)[1]), name)
        return f"the classes are separable, chiefly by {chief}, so no best fit exists: add l2"
    if loss.link != "identity" and (alone := _separation_by_single_columns(objective, at, columns, name)):
        return alone
    if not affordable(objective, len(columns) + objective.intercept):
        if eliminated(objective, columns):
            return "with the free levels, some columns are nearly dependent or separate the outcomes"
        return f"{len(columns):,} unpenalised columns are too many for a proof, beyond two categories' levels"
    free = _FreeColumns(objective, at, columns, name)
    separation = free.separation(best_intercept) if loss.link != "identity" else ""
    return separation or free.dependence() or "without a penalty, rounding hides the proof: add l2"


def _separation_by_single_columns(
    objective: LinearObjective, at: LinearEvaluation, columns: np.ndarray, name: Namer
) -> str:
    """Columns whose rows are all fitted with certainty. Finding them takes no matrix."""
    data, loss = objective.data, objective.loss
    shares = data.total(_curvature_shares, loss, at.point, columns)
    shares = shares / shares[:, -1:] / np.maximum(np.append(data.squares[columns], 1.0), 1e-300)
    saturated = (shares[:, :-1].min(axis=0) < SATURATED) & (data.squares[columns] > 0)
    if loss.link == "log":  # means may differ by any factor, so a small curvature shows nothing
        saturated &= data.total(_squares_under_targets)[:, columns].min(axis=0) == 0
    if not saturated.any():
        return ""
    lacking = "a class never occurs" if loss.per_class else "only one outcome occurs"
    cause = "the target is 0 in every row with" if loss.link == "log" else f"{lacking} in the rows with"
    return f"{cause} {_listed(columns[saturated], name)}, so no best fit exists: add l2"


class _FreeColumns:
    def __init__(
        self, objective: LinearObjective, at: LinearEvaluation, columns: np.ndarray, name: Namer
    ) -> None:
        self.objective, self.at, self.columns, self.name = objective, at, columns, name
        self.standard = centre, scale = standard_of(objective, columns)
        self.side, self.plain = len(columns) + objective.intercept, plain_gram(objective, columns)
        offsets = np.append(centre * scale, 0.0)[: self.side] ** 2
        self.basis = ColumnBasis(self.plain, np.arange(self.side), self.plain.diagonal() + offsets)

    def _named(self, places: np.ndarray) -> str:
        return _listed(self.columns[places], self.name)

    def separation(self, best_intercept: Any) -> str:
        objective, loss = self.objective, self.objective.loss
        if loss.per_class and not affordable(objective, self.side * objective.data.outputs[0]):
            return ""
        directions = null_directions(objective, self.at.point, self.columns, best_intercept, SATURATED)
        # Columns that repeat each other give directions too, but those move no row.
        moves, mixtures = np.linalg.eigh(directions.T @ self.plain @ directions)
        if not moves.max(initial=0.0) > NEARLY_DEPENDENT:
            return ""
        named = self._named(_chief(np.abs(directions @ mixtures[:, -1])[: len(self.columns)]))
        counts = loss.link == "log"
        jointly = (
            "picks out rows whose target is 0" if counts else "separates some rows from the other outcomes"
        )
        return f"a combination of {named} {jointly}, so no best fit exists: add l2"

    def dependence(self) -> str:
        """Columns that repeat each other, but not provably so."""
        objective, basis, count = self.objective, self.basis, len(self.columns)
        if len(basis.kept) >= objective.data.rows:
            return f"{count:,} unpenalised columns are too many for {objective.data.rows:,} rows: add l2"
        scale = np.append(self.standard[1], 1.0)

        def is_exact(relation: np.ndarray) -> bool:
            by_class = _for_classes(objective, relation)
            return relations_hold(objective, by_class, self.columns, scale, _weighted)

        relation = next((own for own in basis.relations() if not is_exact(own)), None)
        if relation is None:
            values, vectors = np.linalg.eigh(basis.upper.T @ basis.upper)
            if not (len(values) and values[0] < NEARLY_DEPENDENT):
                return ""
            relation = np.zeros(self.side)
            relation[basis.kept] = vectors[:, 0]
        involved = np.flatnonzero(np.abs(relation[:count]) >= 1e-3 * np.abs(relation[:count]).max())
        if len(involved) == 1:
            return f"{self._named(involved)} is nearly constant: centre it, drop it, or add l2"
        return f"{self._named(involved)} are dependent, or nearly so: drop one of them, or add l2"


def _for_classes(objective: LinearObjective, relation: np.ndarray) -> np.ndarray:
    return np.array([[relation, 0 * relation] if objective.loss.per_class else [relation]])


def _chief(sizes: np.ndarray) -> np.ndarray:
    """The places of the largest, in falling order."""
    order = np.argsort(-sizes, kind="stable")
    return order[sizes[order] >= sizes.max() / 10]


def _listed(columns: np.ndarray, name: Namer) -> str:
    names = [repr(name(column)) if name else str(column) for column in columns[:MOST_NAMED].tolist()]
    if len(columns) > MOST_NAMED:
        names.append(f"{len(columns) - MOST_NAMED:,} more")
    listing = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    return listing if name else f"column{'s' * (len(columns) > 1)} {listing}"


def _weighted(block: Block) -> Values:
    return block.weights > 0


def _squares_under_targets(block: Block) -> np.ndarray:
    targets = by_row(block.weights, block.y).reshape(len(block), -1)
    return np.array([block.matrix.moments(column)[1] for column in targets.T])


def _curvature_shares(block: Block, loss: LossTerm, point: Point, columns: np.ndarray) -> np.ndarray:
    """For each output, the Hessian's diagonal at these columns and then at the intercept."""
    return maths.to_numpy(block.hessian_moments(loss, point))[:, 1, np.append(columns, -1)]
