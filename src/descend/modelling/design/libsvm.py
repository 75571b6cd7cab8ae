"""How a LIBSVM file's indices become a model's features, in training and ever after."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from descend.files.examples import Examples
from descend.files.flags import flag
from descend.modelling.design.term import Terms
from descend.modelling.labels import are_lists
from descend.modelling.options import Notify

# Up to this width, a coefficient for each column costs too little to be worth leaving any out.
ALWAYS_DENSE_WIDTH = 2**20


@dataclass(frozen=True, eq=False)
class LibsvmLayout(Terms):
    index_base: int
    width: int
    # Where most columns are empty, as with hashed indices, only these have coefficients. The rest would be 0.
    columns: np.ndarray | None = None
    multilabel: bool = False  # a row has any number of labels
    exposure_is_offset = False

    @classmethod
    def learn(cls, data: Examples, zero_based: bool = False) -> Self:
        indices = data.X.indices
        if not len(indices):
            raise ValueError(f"{data.places.path} has no index:value pairs, so there is nothing to fit")
        base = 0 if zero_based or indices.min() == 0 else 1
        width = data.X.shape[1] - base
        mostly_empty = width > max(ALWAYS_DENSE_WIDTH, len(indices))
        return cls(base, width, np.unique(indices) - base if mostly_empty else None, are_lists(data.y))

    @property
    def features(self) -> int:
        return self.width if self.columns is None else len(self.columns)

    def feature_name(self, feature: int) -> str:
        """Its index in the file."""
        return str(self.index_base + int(feature if self.columns is None else self.columns[feature]))

    def features_of(self, indices: Collection[str]) -> np.ndarray:
        """For each feature, whether it has one of these indices."""
        first, last = self.index_base, self.index_base + self.width - 1
        for text in indices:
            if not (text.isdecimal() and first <= int(text[:20]) <= last):
                raise ValueError(
                    f"the file's indices run from {first} to {last}, so it has no column {text!r}"
                )
        columns = np.arange(self.width) if self.columns is None else self.columns
        return np.isin(columns, [int(text) - first for text in indices])

    def describe(self) -> str:
        return f"{self.width:,} features from index {self.index_base}"

    @property
    def to_original_units(self) -> Any:
        return eye_array(self.features + 1, format="csr")

    def prepare(self, data: Examples, notify: Notify) -> Examples:
        """Turn a file's rows into features, with notices of what was left out."""
        X = data.X
        if X.nnz and X.indices.min() < self.index_base:
            raise data.error_at_entry(
                int(X.indices.argmin()),
                "index 0, but the model's indices start at 1; if the training file also counts from 0, "
                f"fit it with {flag('zero_based', True)}, and otherwise add 1 to the indices here",
            )
        last = self.index_base + self.width - 1
        if X.shape[1] - 1 > last:
            beyond = f"{np.count_nonzero(X.indices > last):,} values with an index above {last}"
            notify(f"{data.places.path}: ignored {beyond}, the last in training")
        shape = X.shape[0], max(self.width, X.shape[1] - self.index_base)
        columns = csr_array((X.data, X.indices - self.index_base, X.indptr), shape=shape)
        return replace(data, X=self._select(columns))

    def transform(self, X: Any) -> Any:
        """Turn a checked matrix with the training columns into features.

        A sparse one may be narrower, since a LIBSVM file does not record its trailing empty columns.
        """
        sparse = isinstance(X, csr_array)
        if X.shape[1] > self.width or (X.shape[1] < self.width and not sparse):
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {self.width}")
        if sparse:
            return self._select(csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], self.width)))
        return X if self.columns is None else X[:, self.columns]

    def _select(self, X: csr_array) -> csr_array:
        """SciPy's own column indexing would allocate the whole width."""
        if X.shape[1] == self.features:
            return X
        if self.columns is None:
            features, kept = X.indices, X.indices < self.width
        else:
            features = np.searchsorted(self.columns, X.indices).astype(X.indices.dtype)
            kept = self.columns.take(features, mode="clip") == X.indices
        row_starts = np.searchsorted(np.flatnonzero(kept), X.indptr).astype(X.indptr.dtype)
        return csr_array((X.data[kept], features[kept], row_starts), shape=(X.shape[0], self.features))
