"""Lets a loss be passed to a kernel, which is then compiled, and cached, for that loss's class."""

import dataclasses
import functools
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    overload_method,
    register_model,
    typeof_impl,
    unbox,
)

import descend.kernels.scalar_maths  # noqa: F401  (the losses' functions need their scalar forms)
from descend.kernels.jit import INLINED
from descend.losses.loss_term import LossTerm


class LossType(types.Type):
    def __init__(self, loss_class: type[LossTerm]) -> None:
        self.loss_class = loss_class
        self.fields = [field.name for field in dataclasses.fields(loss_class)]
        super().__init__(f"{loss_class.__module__}.{loss_class.__qualname__}")


@typeof_impl.register(LossTerm)
def _type_of(loss: LossTerm, _: Any) -> LossType:
    return _type_of_class(type(loss))


_type_of_class: Any = functools.cache(LossType)


@register_model(LossType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: LossType) -> None:
        super().__init__(manager, kind, [(name, types.float64) for name in kind.fields])


@unbox(LossType)
def _unbox(kind: LossType, loss: Any, call: Any) -> NativeValue:
    native = cgutils.create_struct_proxy(kind)(call.context, call.builder)
    for name in kind.fields:
        field = call.pyapi.object_getattr_string(loss, name)
        setattr(native, name, call.pyapi.float_as_double(field))
        call.pyapi.decref(field)
    return NativeValue(native._getvalue())


@infer_getattr
class _Fields(AttributeTemplate):
    key = LossType

    def generic_resolve(self, kind: LossType, name: str) -> Any:
        return types.float64 if name in kind.fields else None


@lower_getattr_generic(LossType)
def _read_field(context: Any, builder: Any, kind: LossType, loss: Any, name: str) -> Any:
    return getattr(cgutils.create_struct_proxy(kind)(context, builder, value=loss), name)


def _expose(name: str) -> None:
    register = overload_method(LossType, name, jit_options=INLINED, strict=False)
    register(functools.wraps(getattr(LossTerm, name))(lambda kind, *_: getattr(kind.loss_class, name)))


_DUAL_STEPS = "dual_step", "safeguarded_dual_step"
for _name in ("value", "derivative", "curvature", "conjugate", "dual_bounds", *_DUAL_STEPS):
    _expose(_name)
