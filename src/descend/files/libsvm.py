"""Read a LIBSVM file into a CSR matrix, block by block and on every core."""

import array
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from descend.data.checks import MAX_CLASSES
from descend.files import text
from descend.files.examples import Examples, Places
from descend.files.libsvm_tokens import read_label, read_value, refuse_malformed
from descend.kernels.parse_libsvm import NO_LABEL, Scan, scan_libsvm
from descend.kernels.threads import parallel_map

Word = str | tuple[float, ...]  # a label that is not one number


def read_libsvm(
    path: str | os.PathLike[str], blocks: Iterable[bytes] | None = None, multilabel: bool = False
) -> Examples:
    """Read a file as it is written: column j of `X` holds index j, so a one-based file leaves column 0 empty.

    `blocks` is its text, if it is open already. Raises ValueError with the file, the line and the cause.
    If some row has a list of labels, or with `multilabel`, each row's labels are a tuple, which may be empty.
    """
    if blocks is None:
        with text.open_unpacked(Path(path)) as file:
            return read_libsvm(path, text.read_blocks(file, Path(path)), multilabel)
    rows = _Collector(Path(path))
    for block, scan in parallel_map(_scanned, blocks):
        rows.extend(block, scan)
    return rows.finish(multilabel)


def _scanned(block: bytes) -> tuple[bytes, Scan | None]:
    """A block that was cut short in a long line has no scan."""
    return block, scan_libsvm(block) if block.endswith(b"\n") else None


class _Collector:
    """The blocks so far. These arrays grow in place, where joining blocks would need twice the memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.labels, self.values = array.array("d"), array.array("d")
        self.lines, self.row_starts = array.array("q"), array.array("q")
        self.indices = array.array("i")
        self.words: list[Word] = []  # one for each label that is NaN
        self.vocabulary: dict[Word, Word] = {}
        self.different: set[str | float] = set()
        self.next_line = 1

    def extend(self, block: bytes, scan: Scan | None) -> None:
        if scan is None:
            cause = f"longer than the limit of {text.MAX_LINE_LENGTH:,} characters"
            raise self._error(block, len(block), cause)
        labels = self._tokens(block, scan.label_spans, functools.cache(read_label))
        if values := self._tokens(block, scan.value_spans, read_value):
            scan.values[np.isnan(scan.values)] = values
        if scan.malformed:
            self._tokens(block, np.array([scan.malformed]), refuse_malformed)
        scan.labels[np.isnan(scan.labels)] = [own if isinstance(own, float) else np.nan for own in labels]
        words = [own for own in labels if not isinstance(own, float)]

        _append(self.labels, scan.labels)
        _append(self.lines, scan.lines + np.int64(self.next_line))
        _append(self.row_starts, scan.row_starts + np.int64(len(self.values)))
        _append(self.indices, scan.indices)
        _append(self.values, scan.values)
        self.next_line += scan.line_count
        self.words += map(self.vocabulary.setdefault, words, words)
        for word in set(words):
            self.different.update(word if isinstance(word, tuple) else [word])
        if len(self.different) > MAX_CLASSES:
            raise ValueError(
                f"{self.path} has more than the limit of {MAX_CLASSES:,} different labels "
                f"by line {self.lines[-1]}; the label must come first on a line"
            )

    def _tokens(self, block: bytes, spans: np.ndarray, read: Callable[[bytes], Any]) -> list[Any]:
        """Those that the scanner left unread."""
        results = []
        for start, stop in spans.tolist():
            try:
                results.append(read(block[start:stop]))
            except ValueError as error:
                raise self._error(block, start, str(error)) from None
        return results

    def _error(self, block: bytes, position: int, cause: str) -> ValueError:
        line = self.next_line + block.count(b"\n", 0, position)
        return ValueError(f"{self.path}, line {line}: {cause}")

    def finish(self, multilabel: bool) -> Examples:
        if not self.labels:
            raise text.NoRows(f"{self.path} has no rows")
        self.row_starts.append(len(self.values))
        indices = np.asarray(self.indices)
        row_starts = np.asarray(self.row_starts, np.int32 if len(indices) < 2**31 else np.int64)
        shape = len(self.labels), int(indices.max(initial=0)) + 1
        X = csr_array((np.asarray(self.values), indices, row_starts), shape=shape)

        y = np.asarray(self.labels)
        unlabelled = y == NO_LABEL
        if self.words:
            is_word = np.isnan(y)
            y = y.astype(object)
            y[is_word] = np.fromiter(self.words, object)
        if not unlabelled.all() and (multilabel or any(isinstance(word, tuple) for word in self.vocabulary)):
            y, unlabelled[:] = np.fromiter(map(_as_list, y.tolist()), object), False
        data = Examples(X, None if unlabelled.all() else y, places=Places(self.path, np.asarray(self.lines)))
        if unlabelled.any() and not unlabelled.all():
            raise data.places.error(int(unlabelled.argmax()), "no label, though other lines have one")
        _sort_indices(data)
        return data


def _as_list(label: float | Word) -> tuple[float | str, ...]:
    return label if isinstance(label, tuple) else () if label == NO_LABEL else (label,)


def _append(store: array.array, part: np.ndarray) -> None:
    store.frombytes(part.view(np.uint8).data)


def _sort_indices(data: Examples) -> None:
    X = data.X
    if X.has_canonical_format:
        return
    X.sort_indices()
    repeats = np.zeros(X.nnz + 1, bool)
    repeats[1:-1] = X.indices[1:] == X.indices[:-1]
    repeats[X.indptr] = False
    if repeats.any():
        entry = int(repeats.argmax())
        raise data.error_at_entry(entry, f"index {X.indices[entry]} appears twice")
    X.has_canonical_format = True
