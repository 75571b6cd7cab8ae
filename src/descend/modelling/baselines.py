"""A point of the model in which every level has a feature, as a point of the model with baselines.

Checkpoints of format 1 hold the first kind where the default model is of the second.
"""

import numpy as np
import scipy.sparse as sp

from descend.files.tables.spelling import category_key
from descend.modelling.design.bins import Bins
from descend.modelling.design.categories import Categories
from descend.modelling.design.table import TableDesign
from descend.modelling.design.term import Encoder


def with_baselines(
    x: np.ndarray, design: TableDesign, unpenalised: np.ndarray, has_intercept: bool
) -> np.ndarray:
    """With an intercept it has the same margins. A point that fits no such model is returned as it is.

    The `unpenalised` features had their baselines already.
    """
    if design.contrast or any(encoder.is_smoothed for encoder in design.encoders):
        return x
    firsts = zip(design.encoders, design.starts, strict=False)
    changes = {encoder.column: _change(encoder, unpenalised[first]) for encoder, first in firsts}
    terms: list[tuple[str, ...]] = [*((name,) for name in changes), *design.interactions]
    spans = dict(zip(terms, map(np.arange, design.starts, design.starts[1:]), strict=True))
    intercept = [design.features]
    blocks = []
    for term in terms:
        change, places = changes[term[0]], np.append(spans[term[0],], intercept)
        if len(term) == 2:
            # A product of two levels is one of their features, each of these alone, or a constant.
            change = sp.kron(change, changes[term[1]])
            products = spans[term].reshape(len(places) - 1, -1)
            rows = [np.column_stack([products, places[:-1]]), np.append(spans[term[1],], intercept)]
            places = np.vstack(rows).ravel()
        blocks.append(_picking(places, design.features + 1) @ change)
    whole = sp.hstack([*blocks, _picking(np.array(intercept), design.features + 1)])
    whole = sp.csr_array(whole) if has_intercept else sp.csr_array(whole)[:-1, :-1]
    return (whole @ x.T).T if x.shape[-1] == whole.shape[1] else x


def _picking(places: np.ndarray, size: int) -> sp.csr_array:
    return sp.csr_array((np.ones(len(places)), (places, np.arange(len(places)))), shape=(size, len(places)))


def _change(encoder: Encoder, had_baseline: bool) -> sp.csr_array:
    """Each column says what one level's indicator is, in the features and then a constant."""
    place = None
    if isinstance(encoder, Categories) and encoder.baseline is not None:
        keys = [category_key(level, encoder.match_case) for level in encoder.known]
        place = sorted(keys, key=lambda key: (not key, key)).index(keys[-1])
    elif isinstance(encoder, Bins) and encoder.has_baseline:
        place = 0
    same = sp.eye_array(encoder.features + 1, encoder.features, format="csc")
    if place is None or had_baseline:
        return sp.csr_array(same)
    baseline = np.append(-np.ones(encoder.features), 1.0)
    return sp.csr_array(sp.hstack([same[:, :place], sp.csc_array(baseline[:, None]), same[:, place:]]))
