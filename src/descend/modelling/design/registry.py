"""The classes of the kinds of term, which `options.py` names."""

import functools
import operator
import pkgutil
from typing import TYPE_CHECKING

from descend.modelling.design.numeric import Numeric
from descend.modelling.design.term import Encoder
from descend.modelling.options import KINDS

ENCODERS: dict[str, type[Encoder]] = {
    option: pkgutil.resolve_name(f"{__package__}.{kind.encoder}") for option, kind in KINDS.items()
}

if TYPE_CHECKING:
    AnyEncoder = Encoder
else:
    AnyEncoder = functools.reduce(
        operator.or_, ENCODERS.values(), Numeric
    )  # msgspec reads a union by its tags
