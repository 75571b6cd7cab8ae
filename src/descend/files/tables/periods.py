"""pandas' periods, which Arrow and Parquet hold as a count from 1970 and a frequency."""

import json
import re

import numpy as np
import pyarrow as pa

from descend.files.tables.arrow import from_texts

NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m"}
NUMPY_UNITS |= {"s": "s", "S": "s", "ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}
WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
FREQUENCY = re.compile(rf"\d*({'|'.join(NUMPY_UNITS)}|Q|B|W(?=-(?:{'|'.join(WEEKDAYS)})))(?:-([A-Z]+))?")


def period_texts(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """As pandas writes them, or None for any other column. Without pandas, the type is only noted."""
    if isinstance(field.type, pa.ExtensionType):
        name, noted = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        notes = field.metadata or {}
        name, noted = notes.get(b"ARROW:extension:name"), notes.get(b"ARROW:extension:metadata")
    if name != b"pandas.period":
        return None
    try:
        found = FREQUENCY.fullmatch(json.loads(noted)["freq"])
    except (ValueError, TypeError, KeyError):
        found = None
    if not found:
        raise ValueError(f"the column {field.name!r} has periods of an unknown length; store them as dates")
    counts = column.cast(pa.int64()).combine_chunks().dictionary_encode()
    texts = from_texts(_text(count, *found.groups()) for count in counts.dictionary.to_pylist())
    return pa.chunked_array([texts.take(counts.indices)])


def _text(count: int, unit: str, last_day: str | None) -> str:
    if unit == "Q":
        return f"{1970 + count // 4}Q{1 + count % 4}"
    if unit == "W":  # week 0 ends within the seven days from Sunday, 28 December 1969
        last = np.datetime64("1969-12-28") + 7 * count + WEEKDAYS.index(last_day or "SUN")
        return f"{last - 6}/{last}"
    if unit == "B":
        return str(np.busday_offset(np.datetime64("1970-01-01"), count))
    moment = np.array(count).astype(f"datetime64[{NUMPY_UNITS[unit]}]")
    return str(moment).replace("T", " ") + ":00" * (NUMPY_UNITS[unit] == "h")
