"""Which categories have many thin levels. The default model shrinks them, and gives them no baseline."""

from collections.abc import Mapping

import numpy as np

from descend.modelling.preparation.kinds import is_numeric
from descend.modelling.preparation.summary import Summary

# So few levels are each worth reading, however thin. So many are past the limit of standard errors.
FEW_LEVELS, MOST_LEVELS = 20, 1000
# With fewer rows, or events, a free level predicts over 1% worse than a shrunk one.
THIN = 10


def thin_columns(summaries: Mapping[str, Summary], target: Summary) -> frozenset[str]:
    """Of those that are taken as categories."""
    # Weights that add up to less than the rows only compare them.
    events = _event_share(target) * max(target.rows / target.mass, 1.0) if target.mass else 1.0
    sizes = {name: list(own.categories(True, weighted=True).values()) for name, own in summaries.items()}
    return frozenset(
        name
        for name, own in sizes.items()
        if len(own) > MOST_LEVELS or (len(own) > FEW_LEVELS and round(events * np.median(own)) < THIN)
    )


def _event_share(target: Summary) -> float:
    """Of the rows whose target is not its usual end, such as 0; or of a class other than the commonest."""
    if is_numeric(target):
        return 1 - max(target.end_masses.values(), default=0.0) / target.mass
    masses = list(target.categories(True, weighted=True).values())
    return (1 - max(masses) / sum(masses)) / max(len(masses) - 1, 1)
