"""A curved effect of one column, as cubic B-splines (de Boor, 1978)."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta

from descend.files.flags import flag, option_name
from descend.files.tables.spelling import value_text
from descend.files.tables.table import Table
from descend.files.wording import counted
from descend.modelling.design.numeric import filled_numbers, is_rising, quantity_name
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import MISSING_NAME, Encoder, Slot, TermSpec

DEGREE = 3
# The quartiles and both ends: enough for a curve with two or three turns.
KNOT_QUANTILES = (0.0, 0.25, 0.5, 0.75, 1.0)
# As a share of the range. Held-out rows seldom lie further out, and codes such as 999 do.
FAR = 0.5
# Of the rows. A cubic across a long tail with so few would swing to fit the last of them.
TAIL = 0.015


class Spline(Encoder, frozen=True, tag="spline"):
    """Beyond the outer knots, each function goes on along its tangent. The rest is as for `Numeric`."""

    unit: str
    knots: Annotated[list[float], Meta(min_length=2, max_length=100)]
    fill: float
    flagged: bool
    has_baseline: bool  # the functions add up to 1, so then the first has no feature
    logged: bool = False
    ends: tuple[float, float] | None = None  # of training, where they are not the outer knots
    heading: ClassVar[str] = "splines"
    flexible: ClassVar[bool] = True
    needs_quantiles: ClassVar[bool] = True
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "numeric", "log")

    @classmethod
    def why_shrunk(cls, summary: Summary, target: Summary) -> str:
        return "curves of too few values" if len(dict(summary.sample)) <= DEGREE else ""

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self:
        """A curve that is free of any penalty has no more functions than the column has values."""
        name = spec.column
        if not summary.smallest < summary.largest:
            raise ValueError(f"{flag('spline')} needs a column of numbers that differ, which {name!r} is not")
        knots = np.unique([summary.smallest, *summary.quantiles(KNOT_QUANTILES), summary.largest])
        ends = summary.smallest, summary.largest
        if spec.by_default:
            knots = _short_of_long_tails(knots, *summary.quantiles((TAIL, 1 - TAIL)))
        values = len(dict(summary.sample))
        if spec.free and values <= DEGREE:
            raise ValueError(
                f"{option_name('spline')}: nearly all rows have one of {values} values of {name!r}, "
                f"too few for a curve; give {flag('categorical')} or {flag('bins')}"
            )
        if spec.free and values < len(knots) + DEGREE - 1:
            knots = knots[np.linspace(0, len(knots) - 1, values - DEGREE + 1).round().astype(int)]
        return cls(
            name,
            summary.unit,
            knots.tolist(),
            summary.mean,
            summary.missing > 0,
            spec.baseline,
            spec.logged,
            ends,
        )

    @property
    def training_range(self) -> tuple[float, float]:
        return self.ends or (self.knots[0], self.knots[-1])

    def describe(self) -> str:
        return f"{len(self.knots)} knots"

    def is_valid(self) -> bool:
        return is_rising(self.knots)

    @property
    def functions(self) -> int:
        """Those that have a feature."""
        return len(self.knots) + DEGREE - 1 - self.has_baseline

    @property
    def features(self) -> int:
        return self.functions + self.flagged

    def feature_name(self, feature: int) -> str:
        if feature == self.functions:
            return f"{self.column}={MISSING_NAME}"
        return f"spline({quantity_name(self.column, '', self.logged)}, {feature + 1})"

    def basis(self, values: np.ndarray) -> np.ndarray:
        """A row for each value, and a column for each function that has a feature."""
        return self._basis(values)[:, self.has_baseline :]

    def _basis(self, values: np.ndarray) -> np.ndarray:
        from scipy.interpolate import BSpline

        knots = np.pad(self.knots, DEGREE, "edge")
        functions = BSpline(knots, np.eye(len(knots) - DEGREE - 1), DEGREE)
        inside = np.clip(values, knots[0], knots[-1])
        basis, beyond = functions(inside), np.flatnonzero(values != inside)
        with np.errstate(all="ignore"):  # whoever uses the matrix names a value that is too large
            basis[beyond] += functions(inside[beyond], nu=1) * (values - inside)[beyond, None]
        return basis

    def encode(self, table: Table, notices: list[str]) -> Iterator[Slot]:
        values, missing = filled_numbers(
            table, self.column, self.unit, self.fill, [] if self.flagged else notices
        )
        first, last = self.training_range
        if far := np.count_nonzero(np.abs(values - np.clip(values, first, last)) > FAR * (last - first)):
            ends = np.exp([first, last]) if self.logged else [first, last]
            low, high = (value_text(float(f"{end:.6g}"), self.unit) for end in ends)
            notices.append(
                f"{self.column} is far outside its training range, {low} to {high}, "
                f"in {counted(far, 'row')}, where its curve goes on as a line"
            )
        distinct, codes = np.unique(values, return_inverse=True)
        basis = self._basis(distinct)
        basis[:, : self.has_baseline] = 0.0
        # Between two knots, only DEGREE + 1 neighbouring functions are not 0.
        lowest = np.searchsorted(self.knots[1:-1], distinct, side="right")
        for k in range(DEGREE + 1):
            features = np.maximum(lowest + k - self.has_baseline, 0)
            yield _looked_up(codes, features, basis[np.arange(len(distinct)), lowest + k])
        if self.flagged:
            yield lambda rows: (self.functions, missing[rows])


def _short_of_long_tails(knots: np.ndarray, low: float, high: float) -> np.ndarray:
    """Where a tail is most of its interval, the knot moves to its start, and the curve is a line along it."""
    inner = knots.copy()
    if (knots[0] + knots[1]) / 2 < low < knots[1]:
        inner[0] = low
    if knots[-2] < high < (knots[-2] + knots[-1]) / 2:
        inner[-1] = high
    return inner


def _looked_up(codes: np.ndarray, features: np.ndarray, values: np.ndarray) -> Slot:
    return lambda rows: (features[codes[rows]], values[codes[rows]])
