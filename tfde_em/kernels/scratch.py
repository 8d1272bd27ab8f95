"""A kernel's working memory. One named tuple of sizes both allocates it and divides it."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from tfde_em.kernels.simd.vectors import Pointer, Vector, round_up_to_line


class Scratch(NamedTuple):
    memory: NDArray[np.floating]
    sizes: Any  # a named tuple: the number of vectors in each part


def allocate(sizes: tuple[int, ...], width: int, dtype: DTypeLike) -> Scratch:
    """Memory for parts of vectors with `width` lanes, with room to align it."""
    return Scratch(np.empty(sum(sizes) * width + 16, dtype), sizes)


@intrinsic(prefer_literal=True)
def carve(context: Any, scratch: Any, width: Any) -> Any:
    """The named tuple of a scratch's sizes, with a pointer to each part in place of its size."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    memory, sizes = scratch.types
    pointer = Pointer(Vector(memory.dtype, width.literal_value))
    parts = types.NamedUniTuple(pointer, len(sizes), sizes.instance_class)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        array, counts = cgutils.unpack_tuple(builder, arguments[0])
        first = round_up_to_line(builder, context.make_array(memory)(context, builder, array).data)
        starts = [builder.bitcast(first, context.get_value_type(pointer))]
        for count in cgutils.unpack_tuple(builder, counts)[:-1]:
            starts.append(builder.gep(starts[-1], [count]))
        return context.make_tuple(builder, parts, starts)

    return parts(scratch, width), lower
