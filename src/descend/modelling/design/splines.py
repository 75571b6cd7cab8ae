"""A curved effect of one column, as combinations of cubic B-splines (de Boor, 1978)."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from descend.data.column_blocks import Bands, Codes
from descend.files.flags import flag, option_name
from descend.files.tables.spelling import value_text
from descend.files.tables.table import Table
from descend.files.wording import counted
from descend.modelling.design.numeric import filled_numbers, given_number, is_rising, quantity_name
from descend.modelling.design.quantiles import Distribution
from descend.modelling.design.smoothing import (
    DEGREE,
    knots_for,
    padded,
    rising_basis,
    smooth_basis,
    steps_basis,
)
from descend.modelling.design.summary import Summary
from descend.modelling.design.term import MISSING_NAME, Encoder, Sign, Slot, TermSpec

# As a share of the range. Held-out rows seldom lie further out, and codes such as 999 do.
FAR = 0.5
# A curve keeps so many of its smoothest functions in an interaction, or among many curves.
FEW_FUNCTIONS = 10
# A table of so few values takes one entry a row in place of four, and its Gram matrix is still small.
FEW_VALUES = 128


class Spline(Encoder, frozen=True, tag="spline"):
    """Beyond the outer knots, each function goes on along its tangent. The rest is as for `Numeric`."""

    unit: str
    knots: Annotated[list[float], Meta(min_length=2, max_length=100)]
    fill: float
    flagged: bool
    has_baseline: bool  # otherwise its functions span a constant too
    logged: bool = False
    # Each function's coefficients. Without these, the functions are the B-splines, less any baseline.
    combinations: list[list[float]] | None = None
    penalised: bool = False  # all but the first functions, which are any constant and the straight line
    sign: Sign = 0
    reference: float | None = None  # the value that effects are measured from, in place of `fill`
    heading: ClassVar[str] = "curves"
    needs_quantiles: ClassVar[bool] = True
    modifiers: ClassVar[tuple[str, ...]] = (*Encoder.modifiers, "reference", "monotone", "numeric", "log")

    @classmethod
    def suits(cls, summary: Summary) -> bool:
        """Whether a column has enough values for a cubic."""
        return len(summary.distribution) > DEGREE

    @classmethod
    def learn(cls, spec: TermSpec, summary: Summary) -> Self:
        column, has_baseline = summary.distribution, spec.baseline
        if len(column) < 2:
            raise ValueError(
                f"{flag('spline')} needs a column of numbers that differ, which {spec.column!r} is not"
            )
        if spec.unpenalised:
            knots = _quartiles(spec.column, column)
            basis = steps_basis(knots) if spec.sign else None
        else:
            knots = knots_for(column)
            basis = rising_basis(knots, column) if spec.sign else smooth_basis(knots, column)
            has_baseline |= spec.intercept
        if basis is not None and not has_baseline:
            basis = np.column_stack([np.ones(len(basis)), basis])
        return cls(
            spec.column,
            summary.unit,
            knots.tolist(),
            summary.mean,
            summary.missing > 0,
            has_baseline,
            spec.logged,
            combinations=None if basis is None else basis.T.tolist(),
            penalised=not spec.unpenalised,
            sign=spec.sign,
            reference=_reference(spec),
        )

    @property
    def training_range(self) -> tuple[float, float]:
        return self.knots[0], self.knots[-1]

    def describe(self) -> str:
        return f"{len(self.knots)} knots"

    def is_valid(self) -> bool:
        lengths = set(map(len, self.combinations or ()))
        return is_rising(self.knots) and (self.combinations is None or lengths == {self._b_splines})

    @property
    def _b_splines(self) -> int:
        return len(self.knots) + DEGREE - 1

    @property
    def functions(self) -> int:
        """Those that have a feature."""
        return len(self.combinations) if self.combinations else self._b_splines - self.has_baseline

    @property
    def features(self) -> int:
        return self.functions + self.flagged

    @property
    def title(self) -> str:
        return f"spline({quantity_name(self.column, '', self.logged)})"

    @property
    def is_curve(self) -> bool:
        return self.penalised

    @property
    def unlisted(self) -> int:
        return self.functions * self.penalised

    def feature_name(self, feature: int) -> str:
        if feature == self.functions:
            return f"{self.column}={MISSING_NAME}"
        return f"spline({quantity_name(self.column, '', self.logged)}, {feature + 1})"

    def blocks(self) -> np.ndarray:
        blocks = super().blocks()
        if self.penalised:
            blocks[2 - self.has_baseline : self.functions] = 0
        return blocks

    def signs(self) -> np.ndarray:
        signs = super().signs()
        signs[1 - self.has_baseline : self.functions] = self.sign
        return signs

    def as_factor(self, other: Encoder) -> Self:
        return replace(self.smoothest(FEW_FUNCTIONS), flagged=False) if self.penalised else self

    def smoothest(self, count: int) -> Self:
        """With at most so many functions, if they are in that order."""
        if self.sign or not (self.penalised and self.combinations):
            return self
        return replace(self, combinations=self.combinations[:count])

    def basis(self, values: np.ndarray) -> np.ndarray:
        """A row for each value, and a column for each function that has a feature."""
        return self._bands(values).expanded()

    @np.errstate(all="ignore")  # whoever uses the matrix names a value that is too large
    def _bands(self, values: np.ndarray) -> Bands:
        from scipy.interpolate import BSpline

        knots, inside = self.knots, np.clip(values, *self.training_range)
        # There is nothing to extrapolate, but SciPy's check of that is slow.
        local = BSpline.design_matrix(inside, padded(knots), DEGREE, extrapolate=True)
        bands = local.data.reshape(-1, DEGREE + 1)
        # At either end, only the outer two B-splines have a slope.
        for rows, outer, inner in ((values < knots[0], 0, 1), (values > knots[-1], -1, -2)):
            rises = DEGREE * (values[rows] - knots[outer]) / (knots[outer] - knots[inner])
            bands[rows, outer] += rises
            bands[rows, inner] -= rises
        functions = self.combinations or np.eye(self._b_splines)[self.has_baseline :]
        return Bands(local.indices[:: DEGREE + 1].copy(), bands, np.transpose(functions))

    def encode(self, table: Table, notices: list[str]) -> Iterator[Codes | Bands | Slot]:
        values, missing = filled_numbers(
            table, self.column, self.unit, self.fill, [] if self.flagged else notices
        )
        first, last = self.training_range
        margin = FAR * (last - first)
        if far := np.count_nonzero((values < first - margin) | (values > last + margin)):
            ends = np.exp([first, last]) if self.logged else [first, last]
            low, high = (value_text(float(f"{end:.6g}"), self.unit) for end in ends)
            notices.append(
                f"{self.column} is far outside its training range, {low} to {high}, "
                f"in {counted(far, 'row')}, where its curve goes on as a line"
            )
        if coded := _few_values(values):
            distinct, codes = coded
            yield Codes(codes, len(distinct), self.basis(distinct))
        else:
            yield self._bands(values)
        if self.flagged:
            yield lambda rows: (self.functions, missing[rows])


def _quartiles(name: str, column: Distribution) -> np.ndarray:
    """For a curve with no penalty: enough for two or three turns, and no more functions than values."""
    if len(column) <= DEGREE:
        raise ValueError(
            f"{option_name('spline')}: {name!r} has {len(column)} values, too few for a curve "
            f"with no penalty; give {flag('categorical')} or {flag('bins')}"
        )
    knots = np.unique(column.quantiles(np.linspace(0, 1, 5)))
    count = min(len(knots), len(column) - DEGREE + 1)
    return knots[np.linspace(0, len(knots) - 1, count).round().astype(int)]


def _reference(spec: TermSpec) -> float | None:
    if spec.reference is None:
        return None
    value = given_number(spec.reference)
    if not (0 if spec.logged else -math.inf) < value < math.inf:
        raise ValueError(f"{option_name('reference')}: {spec.reference!r} is no value of {spec.column!r}")
    return math.log(value) if spec.logged else value


def _few_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """If they are few, the distinct values and each row's. Hashing takes a tenth of the time of sorting."""
    if len(np.unique(values[: 4 * FEW_VALUES])) > FEW_VALUES:
        return None
    import pyarrow as pa

    values = np.ascontiguousarray(values, float)
    # `pa.array` and `to_numpy` would import pandas.
    found = pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)]).dictionary_encode()
    if len(found.dictionary) > FEW_VALUES:
        return None
    return np.from_dlpack(found.dictionary), np.from_dlpack(found.indices)
