"""The terms that are not read coefficient by coefficient: curves, and levels that are not listed."""

import itertools
from typing import NamedTuple, TypeGuard

import numpy as np

from descend.modelling.design.absorbed import Absorbed
from descend.modelling.design.interactions import Interaction
from descend.modelling.design.numeric import quantity_name
from descend.modelling.design.random import Random
from descend.modelling.design.splines import Spline
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import Encoder
from descend.modelling.predictor import Design


class CurveTerm(NamedTuple):
    name: str
    features: np.ndarray  # without the flag for a missing value


def curves_of(design: Design) -> dict[int, CurveTerm]:
    """By their position among the terms: penalised splines, and their interactions.

    A spline with no penalty is read as any free term is, since its coefficients have classical errors.
    """
    curves: dict[int, CurveTerm] = {}
    if not isinstance(design, TableDesign):
        return curves
    for position, (term, first) in enumerate(zip(design.terms, design.starts, strict=False)):
        if _is_curve(term):
            curves[position] = CurveTerm(_name(term), first + np.arange(term.functions))
        elif isinstance(term, Interaction) and any(map(_is_curve, (term.first, term.second))):
            name = f"{_name(term.first)}:{_name(term.second)}"
            curves[position] = CurveTerm(name, first + np.arange(term.features))
    return curves


def _is_curve(encoder: object) -> TypeGuard[Spline]:
    return isinstance(encoder, Spline) and encoder.penalised


def unlisted(design: Design) -> np.ndarray:
    """For each feature, whether it is a random or an absorbed level."""
    if not isinstance(design, TableDesign):
        return np.zeros(design.features, bool)
    return np.repeat([isinstance(term, Absorbed | Random) for term in design.terms], np.diff(design.starts))


def single_features(design: Design) -> np.ndarray:
    """For each feature, whether it has a row of its own in the summary."""
    single = ~unlisted(design)
    for curve in curves_of(design).values():
        single[curve.features] = False
    return single


def absorbed_spans(design: Design) -> dict[str, slice]:
    """The features of each column of fixed effects."""
    if not isinstance(design, TableDesign):
        return {}
    spans = zip(design.encoders, itertools.starmap(slice, itertools.pairwise(design.starts)), strict=False)
    return {encoder.column: own for encoder, own in spans if isinstance(encoder, Absorbed)}


def why_no_errors(design: Design) -> str:
    """For features of which the summary says nothing."""
    return "absorbed levels have no errors" if absorbed_spans(design) else "the data leave them unknown"


def _name(encoder: Encoder) -> str:
    if isinstance(encoder, Spline):
        return f"spline({quantity_name(encoder.column, '', encoder.logged)})"
    return encoder.column
