"""Matrix products in register tiles, with a different matrix in each lane."""

from typing import Any

from tfde_em.kernels.compiler import helper
from tfde_em.kernels.simd.vectors import filled, fma


@helper
def _four(first: int, count: int, stride: int) -> tuple[int, int, int, int]:
    """Offsets of four consecutive indices. Past the end the last repeats, so tiles need no tail."""
    last = count - 1
    second = first + 1 if first + 1 < last else last
    third = first + 2 if first + 2 < last else last
    fourth = first + 3 if first + 3 < last else last
    return first * stride, second * stride, third * stride, fourth * stride


@helper
def add_scaled(sums: Any, factor: Any, values: Any) -> Any:
    """sums + factor * values, on tuples of four."""
    return (
        fma(factor, values[0], sums[0]),
        fma(factor, values[1], sums[1]),
        fma(factor, values[2], sums[2]),
        fma(factor, values[3], sums[3]),
    )


@helper
def _store(out: Any, offsets: Any, values: Any, scales: Any, scale_offsets: Any) -> None:
    first, second = values[0] * scales[scale_offsets[0]], values[1] * scales[scale_offsets[1]]
    third, fourth = values[2] * scales[scale_offsets[2]], values[3] * scales[scale_offsets[3]]
    out[offsets[0]], out[offsets[1]], out[offsets[2]], out[offsets[3]] = (
        first,
        second,
        third,
        fourth,
    )


@helper
def product(out: Any, shape: tuple[int, int, int], left: Any, right: Any, scale: Any) -> None:
    """out[i, j] = scale[i, j] * sum over s of left[i, s] * right[s, j].

    `shape` counts i, j and s. Each operand is a pointer and its two strides.
    """
    n_rows, n_columns, depth = shape
    (lefts, left_row, left_step), (rights, right_step, right_column) = left, right
    scales, scale_row, scale_column = scale
    zero = filled(out[0], 0.0)
    for i in range(0, n_rows, 4):
        rows, out_rows = _four(i, n_rows, left_row), _four(i, n_rows, n_columns)
        scale_rows = _four(i, n_rows, scale_row)
        for j in range(0, n_columns, 4):
            columns = _four(j, n_columns, right_column)
            first = second = third = fourth = (zero, zero, zero, zero)
            for s in range(depth):
                a, b = lefts + s * left_step, rights + s * right_step
                values = (b[columns[0]], b[columns[1]], b[columns[2]], b[columns[3]])
                first = add_scaled(first, a[rows[0]], values)
                second = add_scaled(second, a[rows[1]], values)
                third = add_scaled(third, a[rows[2]], values)
                fourth = add_scaled(fourth, a[rows[3]], values)
            out_columns, scale_columns = _four(j, n_columns, 1), _four(j, n_columns, scale_column)
            _store(out + out_rows[0], out_columns, first, scales + scale_rows[0], scale_columns)
            _store(out + out_rows[1], out_columns, second, scales + scale_rows[1], scale_columns)
            _store(out + out_rows[2], out_columns, third, scales + scale_rows[2], scale_columns)
            _store(out + out_rows[3], out_columns, fourth, scales + scale_rows[3], scale_columns)
