"""What `numerics.maths` means inside a kernel.

exp and log are written out without branches or calls, because a loop that calls the C library's is not
vectorised. They are good to two units in the last place.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from descend.kernels.jit import ORDERED, helper, ordered_helper
from descend.numerics import maths

LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
E2, E3, E4, E5, E6, E7, E8, E9, E10, E11, E12, E13 = (1 / math.factorial(k) for k in range(2, 14))
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _implements(function: Callable[..., Any]) -> Callable[[Any], Any]:
    def register(scalar: Any) -> Any:
        # Reordering would undo the split of ln 2.
        overload(function, jit_options=ORDERED, strict=False)(functools.wraps(scalar)(lambda *_: scalar))
        return scalar

    return register


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """The bits of a float64 as an int64, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@ordered_helper
def _exp_series(r: float) -> float:
    """exp(r) - 1, for r within ln(2) / 2 of 0."""
    r2 = r * r
    r4 = r2 * r2
    low = (E2 + E3 * r) + (E4 + E5 * r) * r2
    middle = (E6 + E7 * r) + (E8 + E9 * r) * r2
    high = (E10 + E11 * r) + (E12 + E13 * r) * r2
    return r + r2 * (low + r4 * (middle + r4 * high))


@_implements(maths.exp)
def _exp(x: float) -> float:
    inside = x if x > -750.0 else -750.0
    inside = inside if inside < 710.0 else 710.0
    k = np.rint(inside * (1 / math.log(2)))
    series = 1 + _exp_series((inside - k * LN2_HIGH) - k * LN2_LOW)
    # Two factors, so that neither leaves the range of normal numbers.
    power = np.int64(np.int32(k))
    half = power >> 1
    result = series * _reinterpret((half + 1023) << 52) * _reinterpret((power - half + 1023) << 52)
    return result if x == x else x


@_implements(maths.expm1)
def _expm1(x: float) -> float:
    near, far = _exp_series(x), maths.exp(x) - 1
    return near if abs(x) < math.log(2) / 2 else far


@_implements(maths.log)
def _log(x: float) -> float:
    """For a normal, positive x."""
    bits = _reinterpret(x)
    power = (bits - SQRT_HALF_BITS) >> 52
    mantissa = _reinterpret(bits - (power << 52))
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    t2 = t * t
    low = (1 / 3 + t * (1 / 5)) + t2 * (1 / 7 + t * (1 / 9))
    high = (1 / 11 + t * (1 / 13)) + t2 * ((1 / 15 + t * (1 / 17)) + t2 * (1 / 19 + t * (1 / 21)))
    k = np.float64(np.int32(power))
    result = k * LN2_HIGH + (2 * s + (2 * s * t * (low + t2 * t2 * high) + k * LN2_LOW))
    return result if x < math.inf else x


@_implements(maths.log1p)
def _log1p(x: float) -> float:
    rounded = 1 + x
    return maths.log(rounded) + (x - (rounded - 1)) / rounded


_implements(maths.sqrt)(lambda x: math.sqrt(x))
_implements(maths.where)(lambda condition, chosen, other: chosen if condition else other)
_implements(maths.maximum)(lambda x, floor: floor if x < floor else x)
_implements(maths.minimum)(lambda x, ceiling: ceiling if x > ceiling else x)
helper(maths.clip)
helper(maths.xlogx)
ordered_helper(maths.xlogx_rise)
ordered_helper(maths.divergence)
helper(maths.log_or_zero)


@helper
def softmax(z: np.ndarray, q: np.ndarray) -> float:
    """Write one row's probabilities to q, and return logsumexp(z)."""
    top = z[0]
    for k in range(len(z)):
        top = maths.maximum(z[k], top)
    total = 0.0
    for k in range(len(z)):
        q[k] = maths.exp(z[k] - top)
        total += q[k]
    inverse = 1 / total
    for k in range(len(z)):
        q[k] *= inverse
    return top + maths.log(total)


@helper
def multinomial_rows(y: np.ndarray, z: np.ndarray, q: np.ndarray, weights: np.ndarray) -> float:
    """Write the derivatives of several rows to q, and return their weighted loss.

    The other classes are summed apart from the true one, so that a well-fitted row keeps its digits.
    """
    result = 0.0
    for i in range(len(z)):
        top = z[i, 0]
        for k in range(z.shape[1]):
            top = maths.maximum(z[i, k], top)
        for k in range(z.shape[1]):
            q[i, k] = z[i, k] - top
        result += weights[i] * (top - z[i, int(y[i])])
    for k in range(np.uint64(q.size)):
        q.flat[k] = maths.exp(q.flat[k])
    for i in range(len(z)):
        own, others = int(y[i]), 0.0
        share = q[i, own]
        for k in range(z.shape[1]):
            others += maths.where(k == own, 0.0, q[i, k])
        inverse = 1 / (share + others)
        for k in range(z.shape[1]):
            q[i, k] *= inverse
        q[i, own] = -others * inverse
        result += weights[i] * maths.log1p(maths.where(share == 1, others, share + others - 1))
    return result
