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
def _store(out: Any, offsets: Any, values: Any) -> None:
    out[offsets[0]], out[offsets[1]], out[offsets[2]], out[offsets[3]] = values


@helper
def product(
    out: Any,
    n_rows: int,
    n_columns: int,
    depth: int,
    left: Any,
    left_row: int,
    left_step: int,
    right: Any,
    right_column: int,
    right_step: int,
) -> None:
    """out[i, j] = sum over s of left[i, s] * right[s, j], each operand with its own strides."""
    zero = filled(left[0], 0.0)
    for i in range(0, n_rows, 4):
        rows, out_rows = _four(i, n_rows, left_row), _four(i, n_rows, n_columns)
        for j in range(0, n_columns, 4):
            columns, out_columns = _four(j, n_columns, right_column), _four(j, n_columns, 1)
            first = second = third = fourth = (zero, zero, zero, zero)
            for s in range(depth):
                a, b = left + s * left_step, right + s * right_step
                values = (b[columns[0]], b[columns[1]], b[columns[2]], b[columns[3]])
                first = add_scaled(first, a[rows[0]], values)
                second = add_scaled(second, a[rows[1]], values)
                third = add_scaled(third, a[rows[2]], values)
                fourth = add_scaled(fourth, a[rows[3]], values)
            _store(out + out_rows[0], out_columns, first)
            _store(out + out_rows[1], out_columns, second)
            _store(out + out_rows[2], out_columns, third)
            _store(out + out_rows[3], out_columns, fourth)
