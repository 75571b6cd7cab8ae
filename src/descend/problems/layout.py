"""Between the float64 arrays that methods step on, and the form in which a user's functions take x."""

import contextlib
import functools
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from descend.data import checks
from descend.numerics.maths import is_tensor
from descend.numerics.rounding import EPSILON
from descend.problems.problem import BadReturn


def returned_array(name: str, returned: Any, shape: tuple[int, ...], like: str = "x") -> np.ndarray:
    """A float64 copy of what the function `name` returned, which may be a buffer that it reuses."""
    if type(returned) is np.ndarray and returned.shape == shape and returned.dtype == np.float64:
        return returned.copy()
    try:
        array = checks.on_host(returned).astype(float, casting="same_kind")
    except (TypeError, ValueError, RuntimeError):
        raise BadReturn(f"{name} must return real numbers, but returned {returned!r:.60}") from None
    if array.shape == shape:
        return array
    if array.size == 1 == math.prod(shape):
        return array.reshape(shape)
    wanted = f"the shape of {like}, {shape}" if shape else "one number"
    raise BadReturn(f"{name} must return {wanted}, but returned shape {array.shape}")


class Layout:
    """One NumPy array of any shape."""

    holds_tensors, is_one_array = False, True
    epsilon = EPSILON  # of the coarsest type that x is rounded to

    def given(self, x: np.ndarray) -> Any:
        """A copy of x in the user's form, which a function is free to change."""
        return np.array(x, dtype=float)

    def taken(self, name: str, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
        """What the function `name` returned in the user's form, as a point of this shape."""
        return returned_array(name, returned, shape)

    def spread(self, name: str, given: Any, absent: float) -> Any:
        """A number or an array for a point's entries, from weights or bounds. None stands for `absent`."""
        return checks.numbers(name, given)


def _only_numbers(node: Any) -> bool:
    if isinstance(node, list | tuple):
        return all(map(_only_numbers, node))
    return isinstance(node, numbers.Number | np.generic)


class TreeLayout(Layout):
    """Arrays or tensors in dicts, lists and tuples. A point holds them end to end, dicts by sorted keys.

    If any is a tensor, all become tensors. A lone tensor's point keeps its shape.
    """

    def __init__(self, name: str, tree: Any) -> None:
        import optree  # only a structured x0 pays for the import

        leaves, self._spec = optree.tree_flatten(tree, is_leaf=_only_numbers)
        self._paths = self._spec.paths()
        self._places = [accessor.codify("") for accessor in self._spec.accessors()]
        arrays = [_finite(name + place, leaf) for place, leaf in zip(self._places, leaves, strict=True)]
        self._shapes = [array.shape for array in arrays]
        ends = np.cumsum([0, *(array.size for array in arrays)]).tolist()
        self._slices = list(map(slice, ends, ends[1:]))
        self.point = np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])
        self.is_one_array = self._spec.is_leaf()
        if self.is_one_array:
            self.point = self.point.reshape(self._shapes[0])

        self._types = _tensor_types(leaves)
        self.holds_tensors = bool(self._types)
        if self.holds_tensors:
            self.epsilon = max(sys.modules["torch"].finfo(kind["dtype"]).eps for kind in self._types)

    def leaves(self, x: np.ndarray) -> list[Any]:
        if np.shape(x) != self.point.shape:
            raise ValueError(f"x must have the form of x0, or shape {self.point.shape}, not {np.shape(x)}")
        flat = np.array(x, dtype=float).ravel()
        pieces = [flat[part].reshape(shape) for part, shape in zip(self._slices, self._shapes, strict=True)]
        if not self.holds_tensors:
            return [piece[()] for piece in pieces]  # a number stays a number
        tensor = sys.modules["torch"].tensor
        return [tensor(piece, **kind) for piece, kind in zip(pieces, self._types, strict=True)]

    def assembled(self, leaves: Any) -> Any:
        return self._spec.unflatten(leaves)

    def given(self, x: np.ndarray) -> Any:
        return self.assembled(self.leaves(x))

    def taken(self, name: str, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
        pieces = []
        # Leaves are looked up by their paths, so that a tuple may stand for a list.
        for path, place, leaf_shape in zip(self._paths, self._places, self._shapes, strict=True):
            try:
                leaf = functools.reduce(operator.getitem, path, returned)
            except (LookupError, TypeError):
                raise BadReturn(f"{name} must return the structure of x, but has no {place}") from None
            pieces.append(returned_array(name, leaf, leaf_shape, f"x{place}").ravel())
        return np.concatenate(pieces).reshape(shape)

    def spread(self, name: str, given: Any, absent: float) -> Any:
        """They may lie end to end or have x's structure, in which a number stands for all below it."""
        is_array = _only_numbers(given) or isinstance(given, np.ndarray) or is_tensor(given)
        if self.is_one_array or (is_array and not self._fits(given)):
            return checks.numbers(name, given)
        return np.concatenate([*self._pieces(name, given, self._spec, iter(self._shapes), absent)])

    def _fits(self, given: Any) -> bool:
        """Whether an array has an entry for each item of x, which is a list, and not one for each number."""
        with contextlib.suppress(ValueError):  # it is ragged
            return np.shape(given) != self.point.shape and np.shape(given)[:1] == (self._spec.num_children,)
        return True

    def _pieces(self, name: str, node: Any, spec: Any, shapes: Iterator[Any], absent: float) -> Iterator[Any]:
        if spec.is_leaf() or node is None or isinstance(node, numbers.Number):
            array = checks.numbers(name, absent if node is None else node)
            for shape in itertools.islice(shapes, spec.num_leaves):
                if array.shape not in ((), shape, shape[-1:]):
                    raise ValueError(f"{name} has shape {array.shape}, but x0 has {shape} there")
                yield np.broadcast_to(array, shape).ravel()
            return
        keys = spec.entries()
        if set(node if isinstance(node, Mapping) else range(len(node))) != set(keys):
            raise ValueError(f"{name} must have the structure of x0, with the entries {keys}")
        for key, child in zip(keys, spec.children(), strict=True):
            yield from self._pieces(f"{name}[{key!r}]", node[key], child, shapes, absent)


def _finite(name: str, given: Any) -> np.ndarray:
    return checks.require_finite(name, checks.numbers(name, given), "entry")


def _tensor_types(leaves: list[Any]) -> list[dict[str, Any]]:
    """The dtype and device of each leaf, if any is a tensor. The others follow the first."""
    first = next(filter(is_tensor, leaves), None)
    if first is None:
        return []
    default = sys.modules["torch"].get_default_dtype()
    models = [leaf if is_tensor(leaf) else first for leaf in leaves]
    return [{"dtype": t.dtype if t.is_floating_point() else default, "device": t.device} for t in models]


def is_structured(x: Any) -> bool:
    """A list of numbers, however nested, is not: it is one array."""
    if isinstance(x, np.ndarray):
        return False
    return is_tensor(x) or (isinstance(x, Mapping | list | tuple) and not _only_numbers(x))


def laid_out(name: str, x: Any) -> tuple[Layout, np.ndarray]:
    """The layout of a point that the user gave as `name`, and that point as a checked array of its own."""
    if isinstance(x, Iterator) or hasattr(x, "named_parameters"):
        raise TypeError(
            f"{name} must be an array, or a dict, list or tuple of them, not a {type(x).__name__}: for a "
            "torch module, give dict(module.named_parameters()), and call it by torch.func.functional_call"
        )
    if not is_structured(x):
        return Layout(), _finite(name, x).copy()
    layout = TreeLayout(name, x)
    return layout, layout.point
