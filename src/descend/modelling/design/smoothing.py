"""Knots and bases for a penalised cubic spline, in which the penalty is a plain ridge.

A basis is a matrix with a row for each B-spline and a column for each function. Its first function is the
straight line, which is free. The others have a mean square of 1 together, so that the default l2 is a prior
for a curve of about the size of the noise.
"""

from typing import Any

import numpy as np

from descend.modelling.design.quantiles import Distribution

DEGREE = 3
# More than a curve usually needs, since the penalty and not the knots decides how much it bends.
INTERVALS = 20
# An interval so many times as long as its neighbour is split, or a cubic would swing wide across it.
GRADING, MOST_SPLITS = 3.0, 12
# Values that are relatively so close differ only by rounding.
SAME = 1e-13
# Weighs a curve's slope beside its bend. The slope then returns to the line's within some three intervals.
TENSION = 0.3
# An interval over so many times as long as the median one is stiffer, up to the second multiple. Its few rows
# would otherwise bend a tail as sharply as the many bend the middle.
LONG, LONGEST = 3, 15
# In intervals, the widths over which a monotone curve's slope may change.
WIDTHS = (1, 3, 9)


def padded(knots: Any) -> np.ndarray:
    """As SciPy takes them."""
    return np.concatenate([[knots[0]] * DEGREE, knots, [knots[-1]] * DEGREE])


def _b_splines(knots: np.ndarray, values: np.ndarray, derivative: int = 0) -> np.ndarray:
    """A row for each value."""
    from scipy.interpolate import BSpline

    return BSpline.construct_fast(padded(knots), np.eye(len(knots) + DEGREE - 1), DEGREE)(values, derivative)


def knots_for(column: Distribution) -> np.ndarray:
    """At quantiles, in which a tied value has at most one interval's rows; and along tails and gaps."""
    knots = column.values
    if len(knots) > INTERVALS + 1:
        masses = np.minimum(column.masses, _largest_mass(column.masses))
        middles = np.cumsum(masses) - masses / 2
        ranks = np.interp(np.linspace(middles[0], middles[-1], INTERVALS + 1), middles, range(len(knots)))
        knots = knots[np.rint(ranks).astype(int)]
    inner = knots[1:-1]
    apart = np.minimum(inner - knots[:-2], knots[-1] - inner) > SAME * np.abs(inner)
    return _graded(np.concatenate([knots[:1], inner[apart], knots[-1:]]))


def _largest_mass(masses: np.ndarray) -> float:
    """The cap at which a value has one interval's share of the capped masses."""
    without_largest = np.cumsum(np.sort(masses))[::-1][:INTERVALS]
    return float(np.min(without_largest / (INTERVALS - np.arange(INTERVALS))))


def _graded(knots: np.ndarray) -> np.ndarray:
    """The worst interval is split first, so that its neighbour and its two parts grow geometrically."""
    for _ in range(MOST_SPLITS):
        lengths = np.concatenate([[np.inf], np.diff(knots), [np.inf]])
        ratios = lengths[1:-1] / np.minimum(lengths[:-2], lengths[2:])
        k = int(ratios.argmax())
        if ratios[k] <= GRADING * (1 + 1e-9):  # whole numbers tie with it in any unit
            break
        shorter = lengths[k + 1] / (0.5 + np.sqrt(0.25 + ratios[k]))
        new = knots[k] + shorter if lengths[k] <= lengths[k + 2] * (1 + 1e-9) else knots[k + 1] - shorter
        knots = np.insert(knots, k + 1, new)
    return knots


def smooth_basis(knots: np.ndarray, column: Distribution) -> np.ndarray:
    """The basis of Demmler and Reinsch (1975): uncorrelated functions, the smoothest first."""
    # A line added to any function leaves its penalty as it is, so two coefficients may be 0.
    bends = np.pad(np.linalg.inv(np.linalg.qr(_penalty_root(knots)[:, 2:], "r")), [(2, 0), (0, 0)])
    means, covariance = _moments(knots, column)
    line = _standardised(_line(knots)[:, None], means, covariance)
    bends -= line @ (line.T @ covariance @ bends)
    rotation = np.linalg.eigh(bends.T @ covariance @ bends).eigenvectors[:, ::-1]
    # Any further function is 0 at every value.
    bends = bends @ rotation[:, : len(column) - 2]
    return np.hstack([line, _standardised(bends, means, covariance)])


def _penalty_root(knots: np.ndarray) -> np.ndarray:
    """R, for the penalty |R coefficients|^2 of a spline under tension.

    That is the integral of h^3 f''^2 + TENSION^2 h (f' - b)^2, for the best b, where h is the distance
    between knots. So a bend costs at least as much in a long tail as among the crowded values, whereas the
    integral of f''^2 would let a few rows swing the tail.
    """
    knots = knots / np.median(np.diff(knots))  # so that powers do not depend on the unit
    lengths = np.diff(knots)
    stiffness = (np.clip(lengths, LONG, LONGEST) / LONG) ** 2
    trapezoids = np.convolve(stiffness * lengths**4, [0.5, 0.5])
    bends = np.sqrt(trapezoids)[:, None] * _b_splines(knots, knots, derivative=2)
    rises = np.diff(_b_splines(knots, knots), axis=0)
    rises -= np.outer(lengths, lengths @ rises) / (lengths @ lengths)
    return np.vstack([bends, TENSION * rises])


def rising_basis(knots: np.ndarray, column: Distribution) -> np.ndarray:
    """Functions that rise, so that every sum with coefficients of 0 or more does.

    The slope of each is a hat. The narrowest give the I-splines of Ramsay (1988), which span the rest.
    A hat's variance is the cube of its width, as for the roughness penalty, so the ridge prefers wide ones.
    """
    # The slope's own B-splines reach over these, so a slope of 1 makes the coefficients rise in proportion.
    spans = padded(knots)[DEGREE + 1 : -1] - padded(knots)[1 : -DEGREE - 1]
    places, rises = np.arange(len(spans)), []
    for width in WIDTHS:
        peaks = np.linspace(0, places[-1], round(places[-1] / width) + 1)
        hats = np.column_stack([np.interp(places, peaks, own) for own in np.eye(len(peaks))])
        hats *= spans[:, None]
        rises.append(width**1.5 * hats / hats.sum(axis=0))
    moments = _moments(knots, column)
    curves = steps_basis(knots) @ np.hstack(rises)
    return np.hstack([_standardised(_line(knots)[:, None], *moments), _standardised(curves, *moments)])


def steps_basis(knots: np.ndarray) -> np.ndarray:
    """Each function rises from 0 to 1: it is the sum of all B-splines after some one."""
    count = len(knots) + DEGREE - 1
    return np.tri(count, count - 1, -1)


def _line(knots: np.ndarray) -> np.ndarray:
    """The coefficients that rise straight from 0 to 1: Greville's abscissae."""
    shares = padded((knots - knots[0]) / (knots[-1] - knots[0]))[1:-1]
    return np.convolve(shares, np.ones(DEGREE) / DEGREE, "valid")


def _moments(knots: np.ndarray, column: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """The B-splines' means and covariance over the rows."""
    functions = _b_splines(knots, column.values)
    shares = column.masses / column.masses.sum()
    means = shares @ functions
    functions -= means
    return means, (functions.T * shares) @ functions


def _standardised(basis: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Centred, and with variances that add up to 1. The B-splines add up to 1, so a constant is one too."""
    basis = basis - means @ basis
    return basis / np.sqrt(np.vdot(basis, covariance @ basis))
