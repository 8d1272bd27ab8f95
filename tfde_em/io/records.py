"""The frozen dataclasses and named tuples that a file may hold, and their names in it."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from functools import cache, cached_property
from typing import Generic, TypeVar, get_type_hints

import numpy as np

from tfde_em.data.histories import Clock
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.ring import Ring
from tfde_em.distributions.chains.train import Train
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.queries.truncated import Truncated
from tfde_em.distributions.warped import Warped
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import Spline, View
from tfde_em.io import distributions, schemas
from tfde_em.io.checks import check_type, require
from tfde_em.tables.column import Column, Ignored
from tfde_em.tables.dtypes import Dtype
from tfde_em.tables.schema import Schema

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class RecordType(Generic[T]):
    name: str
    cls: type[T]
    check: Callable[[T], None] | None
    fields: Callable[[T], Mapping[str, object]]
    build: Callable[..., T]
    shared: bool

    @cached_property
    def hints(self) -> dict[str, object]:
        return get_type_hints(self.build)


_BY_NAME: dict[str, RecordType] = {}
_BY_CLASS: dict[type, RecordType] = {}


@cache
def _defaults(cls: type) -> dict[str, object]:
    """Each field's default, or MISSING."""
    if not dataclasses.is_dataclass(cls):
        return dict.fromkeys(cls._fields, MISSING) | cls._field_defaults  # type: ignore[attr-defined]
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
    }


def _is_default(value: object, default: object) -> bool:
    if type(value) is not type(default):
        return False
    if isinstance(value, np.ndarray) and isinstance(default, np.ndarray):
        return not value.size and (value.shape, value.dtype) == (default.shape, default.dtype)
    if isinstance(value, tuple) and isinstance(default, tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    return isinstance(value, None | str | int | float) and value == default


def _own_fields(record: object) -> dict[str, object]:
    """Those that differ from their defaults, as few of a plain column's do."""
    cls: type = type(record)
    return {
        name: value
        for name, default in _defaults(cls).items()
        if not _is_default(value := getattr(record, name), default)
    }


def register(
    name: str,
    cls: type[T],
    check: Callable[[T], None] | None = None,
    *,
    fields: Callable[[T], Mapping[str, object]] = _own_fields,
    build: Callable[..., T] | None = None,
    shared: bool = False,
) -> None:
    """Let files hold a class. `name`, and the fields' names and defaults, are part of the format.

    Loading checks each field against its annotation, and then calls `check`, which raises
    ValueError. A class that is stored in other terms than its own fields gives `fields`, and a
    `build` that takes them as annotated arguments. A `shared` object is stored once, however many
    parts hold it; it must cost no more memory or time to use for being held often.
    """
    if name in _BY_NAME and _BY_NAME[name].cls.__module__ != cls.__module__:
        raise ValueError(f"Two classes of records are named {name}.")
    _BY_NAME[name] = _BY_CLASS[cls] = RecordType(name, cls, check, fields, build or cls, shared)


def find(cls: type[T]) -> RecordType[T] | None:
    return _BY_CLASS.get(cls)


def build(name: str, fields: Mapping[str, object]) -> object:
    """A checked record. A field that is left out takes its default."""
    require(name in _BY_NAME, f"the type {name!r} is unknown")
    record = _BY_NAME[name]
    for field, value in fields.items():
        if type(value) is not record.hints.get(field):
            require(field in record.hints, f"a {name} has no field {field!r}")
            check_type(value, record.hints[field], f"{name}.{field}")
    built = record.build(**fields)
    if record.check:
        record.check(built)
    return built


register("Dtype", Dtype, schemas.check_dtype)
register("Column", Column, schemas.check_column)
register("Ignored", Ignored, schemas.check_ignored)
register("Schema", Schema, schemas.check_schema)
register("Clock", Clock)
register("Encoding", Encoding, distributions.check_encoding)
register("Encoder", Encoder)
register("Spline", Spline, Spline.check)
register("View", View, shared=True)
register("Cores", Cores, fields=distributions.cores_fields, build=distributions.build_cores)
register("Train", Train, distributions.check_train)
register("Ring", Ring, distributions.check_ring)
register("CP", CP, distributions.check_cp)
register(
    "GaussianMixture",
    GaussianMixture,
    fields=distributions.gaussian_fields,
    build=distributions.build_gaussian,
)
register("Truncated", Truncated, distributions.check_truncated)
register("Warped", Warped, distributions.check_warped)
register("Ensemble", Ensemble, distributions.check_ensemble)
