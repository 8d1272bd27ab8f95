"""The types that polars and Arrow share, translated by narwhals."""

import narwhals as nw

from tfde_em.tables.dtypes import FLOAT64, OTHER, Dtype

_SIMPLE: dict[type[nw.dtypes.DType], Dtype] = {
    nw.Float64: FLOAT64,
    nw.Float32: Dtype("float", "float32"),
    nw.Boolean: Dtype("boolean", "bool"),
    nw.String: Dtype("text"),
    nw.Date: Dtype("date", "datetime64[D]"),
    nw.Categorical: Dtype("category"),
    nw.Enum: Dtype("category", flavour="enum", ordered=True),
    **{
        cls: Dtype("integer", cls.__name__.lower())
        for cls in (nw.Int8, nw.Int16, nw.Int32, nw.Int64)
        + (nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64)
    },
}


def describe(dtype: nw.dtypes.DType) -> Dtype:
    if isinstance(dtype, nw.Datetime):
        return Dtype("datetime", f"datetime64[{dtype.time_unit}]", zone=dtype.time_zone)
    if isinstance(dtype, nw.Duration):
        return Dtype("duration", f"timedelta64[{dtype.time_unit}]")
    return _SIMPLE.get(type(dtype), OTHER)
