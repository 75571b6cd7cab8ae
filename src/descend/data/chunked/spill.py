"""Values that were dear to compute, set aside on disk and mapped back into memory only while in use."""

import mmap
import pickle
import shutil
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

# Spilling stops short of filling the disk.
SPARE_BYTES = 2**30
ALIGNMENT = 64


class Receipt(NamedTuple):
    skeleton: bytes  # the value without its arrays
    start: int
    spans: list[tuple[int, int]]


class Spill:
    """Its file has no name, so nothing else can change it, and it vanishes however the process ends."""

    def __init__(self) -> None:
        self.file, self.lock, self.end = tempfile.TemporaryFile(buffering=0), threading.Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def put(self, value: Any) -> Receipt | None:
        """None if the disk has no room."""
        buffers: list[pickle.PickleBuffer] = []
        skeleton, spans, size = pickle.dumps(value, 5, buffer_callback=buffers.append), [], 0
        for buffer in buffers:
            spans.append((size, size + buffer.raw().nbytes))
            size = _rounded_up(spans[-1][1], ALIGNMENT)
        with self.lock:
            if shutil.disk_usage(tempfile.gettempdir()).free < size + SPARE_BYTES:
                return None
            start, self.end = self.end, _rounded_up(self.end + size + 1, mmap.ALLOCATIONGRANULARITY)
            try:
                # A buffer of its own, so that a failed write leaves nothing to fail again on closing.
                with open(self.file.fileno(), "r+b", closefd=False) as file:
                    file.truncate(self.end)
                    for buffer, (first, _) in zip(buffers, spans, strict=True):
                        file.seek(start + first)
                        file.write(buffer)
            except OSError:  # such as a quota, which the free space does not show
                self.end = start
                return None
        return Receipt(skeleton, start, spans)

    def get(self, receipt: Receipt) -> Any:
        size = 1 + max((stop for _, stop in receipt.spans), default=0)
        view = memoryview(mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_COPY, offset=receipt.start))
        return pickle.loads(receipt.skeleton, buffers=[view[start:stop] for start, stop in receipt.spans])


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit
