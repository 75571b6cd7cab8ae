"""The container of a model: a ZIP archive of one JSON header and some .npy arrays, with no pickle."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from descend.files.output import replacing

HEADER = "model.json"
# Of a header that is compressed, as ours never are. A small file must not unpack to a huge one.
MAX_HEADER_BYTES = 2**26
MAX_BYTES = 2**31


def write_archive(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    text = msgspec.json.format(json.dumps(header, allow_nan=False, ensure_ascii=False).encode())
    _check_size(len(text) + sum(array.nbytes + 128 for array in arrays.values()))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_members(file: IO[bytes]) -> dict[str, bytes]:
    """Unpack an archive. Its checksums catch damage, and its stated sizes bound the work."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        _check_size(sum(entry.file_size for entry in entries))
        header_bytes = sum(entry.file_size for entry in entries if entry.filename == HEADER)
        if header_bytes > max(MAX_HEADER_BYTES, file.seek(0, io.SEEK_END)):
            raise ValueError(f"its header unpacks to more than the limit of {MAX_HEADER_BYTES >> 20} MiB")
        members = {}
        for entry in entries:
            # With the other methods, zipfile unpacks more than it was asked for.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename!r} is compressed in an unknown way")
            with archive.open(entry) as member:
                members[entry.filename] = member.read(entry.file_size)
        return members


def decode_array(content: bytes) -> np.ndarray:
    """View an .npy member. NumPy's own reader allocates whatever shape the member claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if fortran_order else "C")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the model is above the limit of {MAX_BYTES >> 30} GiB")
