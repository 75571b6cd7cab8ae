"""One accessor for dense and sparse rows, so that no loop is written twice.

Rows are named by where they start in `values`. A slice, a minibatch or a shuffle is thus another array of
starts over the same values. Coefficients are a vector, or a matrix with a column for each class.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

import descend.kernels.scalar_maths  # noqa: F401  (gives `maths` its scalar forms)
from descend.kernels import lanes
from descend.kernels.jit import by_type, helper, ordered_helper
from descend.kernels.lanes import LANES, load, store
from descend.kernels.pairs import half, load_pair, pair, plus_times, store_pair
from descend.numerics import maths

CACHE_LINE = 64


class DenseRows(NamedTuple):
    values: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    centre: np.ndarray | None = None  # for each column, what is taken off its values as they are read


class SparseRows(NamedTuple):
    values: Any  # None if all are 1, which leaves a third of the bytes to read
    starts: np.ndarray
    stops: np.ndarray
    columns: np.ndarray
    centre: np.ndarray | None = None  # not 0 only for a column that has an entry in every row


Rows = DenseRows | SparseRows


class Shrinkage(NamedTuple):
    """Turns SDCA's sums into coefficients, as they are read. A part that is None costs nothing."""

    threshold: Any  # of l1: one for all columns, or one for each
    gains: Any  # a factor for each column
    lower: Any
    upper: Any


def is_dense(rows: Any) -> bool:
    """Whether a Numba type is that of dense rows."""
    return rows.instance_class is DenseRows


def is_centred(rows: Any) -> bool:
    return rows.types[-1] != types.none


@helper
def span(rows: Rows, i: int) -> tuple[Any, Any]:
    """Where row i starts in `values`, and its length. Unsigned, which spares a test for negatives."""
    return rows.starts[i], rows.stops[i] - rows.starts[i]


@by_type
def entry(rows: Any, start: Any, k: Any) -> Any:
    """The column and the value of the k-th entry of the row at `start`."""

    def centred(rows: Rows, start: Any, k: Any) -> Any:
        column, value = _stored_entry(rows, start, k)
        return column, _difference(value, rows.centre[column])  # type: ignore[index]

    return centred if is_centred(rows) else lambda rows, start, k: _stored_entry(rows, start, k)


@by_type
def _stored_entry(rows: Any, start: Any, k: Any) -> Any:
    if is_dense(rows):
        return lambda rows, start, k: (k, np.float64(rows.values[start + k]))
    if rows.types[0] == types.none:
        return lambda rows, start, k: (rows.columns[start + k], 1.0)
    return lambda rows, start, k: (rows.columns[start + k], np.float64(rows.values[start + k]))


@intrinsic
def _difference(_: Any, left: Any, right: Any) -> Any:
    """A subtraction that the compiler may not merge with the arithmetic around it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        fence = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(double, [double]), "llvm.arithmetic.fence.f64"
        )
        return builder.call(fence, [builder.fsub(*arguments)])

    return types.float64(types.float64, types.float64), generate


@intrinsic
def prefetch_entry(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if array == types.none:
            return
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        # Data to read, into the second-level cache: it can wait for far more lines at once than the first.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])

    return types.void(array, types.intp), generate


@by_type
def prefetch(array: Any, start: Any, length: Any) -> Any:
    """Ask for a stretch of a contiguous array to be brought into the cache."""

    def lines(array: np.ndarray, start: Any, length: Any) -> None:
        for k in range(np.intp(start), np.intp(start + length), CACHE_LINE // array.itemsize):
            prefetch_entry(array, k)

    return (lambda array, start, length: None) if array == types.none else lines


@by_type
def prefetch_row(rows: Any, i: Any) -> Any:
    def dense(rows: Any, i: int) -> None:
        prefetch(rows.values, *span(rows, i))

    def sparse(rows: Any, i: int) -> None:
        prefetch(rows.values, *span(rows, i))
        prefetch(rows.columns, *span(rows, i))

    return dense if is_dense(rows) else sparse


@by_type
def for_column(part: Any, j: Any) -> Any:
    """Entry j of an array, or a number that stands for all of them."""
    return (lambda part, j: part[j]) if isinstance(part, types.Array) else lambda part, j: part


@by_type
def _clipped(value: Any, lower: Any, upper: Any) -> Any:
    """A number or a set of lanes."""
    if value == types.float64:
        return lambda value, lower, upper: maths.clip(value, lower, upper)
    return lambda value, lower, upper: lanes.clip(value, lower, upper)


@by_type
def _thresholded(value: Any, threshold: Any, j: Any) -> Any:
    if threshold == types.none:
        return lambda value, threshold, j: value
    return lambda value, threshold, j: (
        value - _clipped(value, -for_column(threshold, j), for_column(threshold, j))
    )


@by_type
def _gained(value: Any, gains: Any, j: Any) -> Any:
    return (
        (lambda value, gains, j: value) if gains == types.none else lambda value, gains, j: gains[j] * value
    )


@by_type
def _bounded(value: Any, lower: Any, upper: Any, index: Any, count: Any) -> Any:
    def number(value: Any, lower: Any, upper: Any, index: Any, count: Any) -> Any:
        return maths.clip(value, lower[index], upper[index])

    def several(value: Any, lower: Any, upper: Any, index: Any, count: Any) -> Any:
        return lanes.clip(value, load(lower, index, count), load(upper, index, count))

    if lower == types.none:
        return lambda value, lower, upper, index, count: value
    return number if value == types.float64 else several


@by_type
def _coefficient(shrinkage: Any, value: Any, j: Any, index: Any, count: Any) -> Any:
    """The coefficient of column j whose sum is `value`; or `count` of them, from the flat `index` on."""

    def shrunk(shrinkage: Shrinkage, value: Any, j: Any, index: Any, count: Any) -> Any:
        value = _gained(_thresholded(value, shrinkage.threshold, j), shrinkage.gains, j)
        return _bounded(value, shrinkage.lower, shrinkage.upper, index, count)

    return shrunk if len(shrinkage) else lambda shrinkage, value, j, index, count: value


@helper
def _term(rows: Rows, start: Any, k: Any, w: np.ndarray, shrinkage: Any) -> float:
    j, x = entry(rows, start, k)
    return x * _coefficient(shrinkage, w[j], j, j, 1)


@ordered_helper
def _scattered_dot(rows: Rows, i: int, w: np.ndarray, shrinkage: Any) -> float:
    """Four running sums of plain loads are faster than the gather instructions of a vectorised loop."""
    start, length = span(rows, i)
    done, a, b, c, d = np.uint64(0), 0.0, 0.0, 0.0, 0.0
    while done + np.uint64(4) <= length:
        a += _term(rows, start, done, w, shrinkage)
        b += _term(rows, start, done + np.uint64(1), w, shrinkage)
        c += _term(rows, start, done + np.uint64(2), w, shrinkage)
        d += _term(rows, start, done + np.uint64(3), w, shrinkage)
        done += np.uint64(4)
    if length & np.uint64(2):  # a loop's set-up would cost a short row as much as its terms
        a += _term(rows, start, done, w, shrinkage)
        b += _term(rows, start, done + np.uint64(1), w, shrinkage)
    if length & np.uint64(1):
        c += _term(rows, start, length - np.uint64(1), w, shrinkage)
    return (a + b) + (c + d)


@by_type
def shrunk_dot(rows: Any, i: Any, w: Any, shrinkage: Any) -> Any:
    """Row i times the `_coefficient` of each entry of w."""

    def dense(rows: Any, i: int, w: np.ndarray, shrinkage: Any) -> float:
        start, length = span(rows, i)
        total = 0.0
        for k in range(length):
            total += _term(rows, start, k, w, shrinkage)
        return total

    return dense if is_dense(rows) else lambda rows, i, w, shrinkage: _scattered_dot(rows, i, w, shrinkage)


@helper
def row_dot(rows: Rows, i: Any, w: np.ndarray) -> float:
    return shrunk_dot(rows, i, w, ())


@helper
def row_add(rows: Rows, i: Any, factor: float, w: np.ndarray) -> None:
    """w += factor * row"""
    start, length = span(rows, i)
    for k in range(length):
        j, x = entry(rows, start, k)
        w[j] += factor * x


@helper
def _plus_paired_term(sums: Any, rows: Rows, start: Any, k: Any, pairs: np.ndarray) -> Any:
    j, x = entry(rows, start, k)
    return plus_times(sums, x, load_pair(pairs, j))


@helper
def paired_dots(rows: Rows, i: int, pairs: np.ndarray) -> tuple[float, float]:
    """row @ pairs. Two running sums keep each addition from waiting for the last."""
    start, length = span(rows, i)
    done, even, odd = np.uint64(0), pair(0.0, 0.0), pair(0.0, 0.0)
    while done + np.uint64(2) <= length:
        even = _plus_paired_term(even, rows, start, done, pairs)
        odd = _plus_paired_term(odd, rows, start, done + np.uint64(1), pairs)
        done += np.uint64(2)
    if done < length:
        even = _plus_paired_term(even, rows, start, done, pairs)
    sums = plus_times(even, 1.0, odd)
    return half(sums, 0), half(sums, 1)


@by_type
def _add_entry(factor: Any, w: Any, j: Any, x: Any) -> Any:
    def single(factor: float, w: np.ndarray, j: Any, x: float) -> None:
        w[j] += factor * x

    def paired(factor: Any, w: np.ndarray, j: Any, x: float) -> None:
        store_pair(w, j, plus_times(load_pair(w, j), x, factor))

    return single if w.ndim == 1 else paired


@by_type
def row_add_prefetching(rows: Any, i: Any, factor: Any, w: Any, ahead: Any) -> Any:
    """`row_add`, while row `ahead` is fetched. Spread among the work, the requests wait for no free slot.

    For a sparse row, w may hold pairs, and the factor is then a `pair`.
    """

    def dense(rows: Any, i: int, factor: float, w: np.ndarray, ahead: int) -> None:
        row_add(rows, i, factor, w)
        start, length = span(rows, ahead)
        prefetch(rows.values, start, min(length, np.uint64(32)))  # the processor carries on by itself

    def sparse(rows: Any, i: int, factor: Any, w: np.ndarray, ahead: int) -> None:
        (start, length), (later, later_length) = span(rows, i), span(rows, ahead)
        done, stride = np.uint64(0), np.uint64(8)
        while done + stride <= length:
            if done < later_length:
                prefetch_entry(rows.values, later + done)
                prefetch_entry(rows.columns, later + done)
            for k in range(stride):
                j, x = entry(rows, start, done + k)
                _add_entry(factor, w, j, x)
            done += stride
        for k in range(done, length):
            j, x = entry(rows, start, k)
            _add_entry(factor, w, j, x)
        if done < later_length:
            prefetch(rows.values, later + done, later_length - done)
            prefetch(rows.columns, later + done, later_length - done)

    return dense if is_dense(rows) else sparse


@helper
def _three_places(classes: int, run: int) -> tuple[int, int, int]:
    """Where three sets of lanes start that cover this run of the classes. They may overlap.

    So none needs a mask, which is slow without AVX-512, and a row is read once for up to 24 classes.
    """
    runs = -(-classes // (3 * LANES))
    first, last = classes * run // runs, classes * (run + 1) // runs - LANES
    return first, min(first + LANES, last), last


@helper
def _coefficients(shrinkage: Any, w: np.ndarray, j: Any, index: Any, count: int) -> Any:
    return _coefficient(shrinkage, load(w, index, count), j, index, count)


@helper
def row_dots(rows: Rows, i: int, w: np.ndarray, z: np.ndarray, shrinkage: Any = ()) -> None:
    """z += row @ w, with a column of w for each class."""
    (start, length), classes = span(rows, i), len(z)
    if classes <= LANES:
        sums = load(z, 0, classes)
        for k in range(length):
            j, x = entry(rows, start, k)
            sums += x * _coefficients(shrinkage, w, j, np.intp(j) * classes, classes)
        store(z, 0, classes, sums)
        return
    for run in range(-(-classes // (3 * LANES))):
        a, b, c = _three_places(classes, run)
        first, second, third = load(z, a, LANES), load(z, b, LANES), load(z, c, LANES)
        for k in range(length):
            j, x = entry(rows, start, k)
            index = np.intp(j) * classes
            first += x * _coefficients(shrinkage, w, j, index + a, LANES)
            second += x * _coefficients(shrinkage, w, j, index + b, LANES)
            if b < c:
                third += x * _coefficients(shrinkage, w, j, index + c, LANES)
        store(z, c, LANES, third)  # first, since it is stale where the second has its place
        store(z, a, LANES, first)
        store(z, b, LANES, second)


@helper
def row_adds(rows: Rows, i: int, factors: np.ndarray, w: np.ndarray) -> None:
    """w += outer(row, factors)"""
    (start, length), classes = span(rows, i), len(factors)
    if classes <= LANES:
        some = load(factors, 0, classes)
        for k in range(length):
            j, x = entry(rows, start, k)
            index = np.intp(j) * classes
            store(w, index, classes, load(w, index, classes) + x * some)
        return
    for run in range(-(-classes // (3 * LANES))):
        a, b, c = _three_places(classes, run)
        some = load(factors, a, LANES), load(factors, b, LANES), load(factors, c, LANES)
        for k in range(length):
            j, x = entry(rows, start, k)
            index = np.intp(j) * classes
            # All loads come before the stores, so an entry in two sets is added to once.
            first = load(w, index + a, LANES) + x * some[0]
            second = load(w, index + b, LANES) + x * some[1]
            if b < c:
                store(w, index + c, LANES, load(w, index + c, LANES) + x * some[2])
            store(w, index + a, LANES, first)
            store(w, index + b, LANES, second)
