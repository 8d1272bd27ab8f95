"""Contiguous arrays as a bare pointer and a shape, with no negative indices and no slices.

Numba spends dozens of instructions on each use of an ordinary array, and compiling takes as long.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr,
    models,
    register_model,
    type_callable,
)


class Bare(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"Bare({dtype}, {ndim})")


@register_model(Bare)
class _BareModel(models.StructModel):
    def __init__(self, manager: Any, kind: Bare) -> None:
        shape = types.UniTuple(types.intp, kind.ndim)
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), ("shape", shape)])


def _bare_type(kind: Any) -> Any:
    if isinstance(kind, types.Array) and kind.layout == "C":
        return Bare(kind.dtype, kind.ndim)
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_bare_type(part) for part in kind], kind.instance_class)
    return kind


def _bare_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    result = _bare_type(kind)
    if result == kind:
        return value
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        return cgutils.make_anonymous_struct(builder, [array.data, array.shape])
    parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
    return context.make_tuple(builder, result, [_bare_value(context, builder, *p) for p in parts])


@intrinsic
def bare(context: Any, value: Any) -> Any:
    """A kernel's argument, an array or a named tuple of them, in the bare form."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _bare_value(context, builder, value, arguments[0])

    return _bare_type(value)(value), lower


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, index, kind = arguments[0], arguments[1], signature.args[1]
    if isinstance(kind, types.Integer):
        indices, kinds = [index], [kind]
    else:
        indices, kinds = cgutils.unpack_tuple(builder, index), list(kind)
    offset = context.cast(builder, indices[0], kinds[0], types.intp)
    for axis in range(1, len(indices)):
        offset = builder.mul(offset, builder.extract_value(array, [1, axis]))
        offset = builder.add(offset, context.cast(builder, indices[axis], kinds[axis], types.intp))
    return builder.gep(builder.extract_value(array, 0), [offset])


def _indexes(array: Any, index: Any) -> bool:
    count = len(index) if isinstance(index, types.BaseTuple) else 1
    return isinstance(array, Bare) and count == array.ndim


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda array, index: array.dtype if _indexes(array, index) else None


@lower_builtin(operator.getitem, Bare, types.Any)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_element(context, builder, signature, arguments))


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda array, index, value: types.none if _indexes(array, index) else None


@lower_builtin(operator.setitem, Bare, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, _element(context, builder, signature, arguments))
    return context.get_dummy_value()


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda array: types.intp if isinstance(array, Bare) else None


@lower_builtin(len, Bare)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], [1, 0])


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Bare

    def resolve_shape(self, array: Bare) -> Any:
        return types.UniTuple(types.intp, array.ndim)

    def resolve_itemsize(self, array: Bare) -> Any:
        return types.intp


@lower_getattr(Bare, "shape")
def _shape(context: Any, builder: Any, kind: Bare, array: Any) -> Any:
    return builder.extract_value(array, 1)


@lower_getattr(Bare, "itemsize")
def _itemsize(context: Any, builder: Any, kind: Bare, array: Any) -> Any:
    return context.get_constant(types.intp, kind.dtype.bitwidth // 8)
