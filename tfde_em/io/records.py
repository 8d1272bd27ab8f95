"""The frozen dataclasses and named tuples that a file may hold, each under its class's name."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from functools import cache, cached_property
from typing import Generic, TypeVar, get_type_hints

import numpy as np

from tfde_em.distributions.cores import Cores
from tfde_em.distributions.cp import CP
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.experts import ClassDensities, ExpertPool, JointDensity
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.mean_stack import MeanStack, Predictor
from tfde_em.distributions.outlier_score import Group, OutlierScore
from tfde_em.distributions.ring import Ring
from tfde_em.distributions.train import Train
from tfde_em.distributions.truncated import Truncated
from tfde_em.distributions.warped import Warped
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import Spline, View
from tfde_em.io import distributions, experts, schemas
from tfde_em.io.checks import check_type, require
from tfde_em.io.outlier_score import check_outlier_score
from tfde_em.tables.column import Column, Ignored
from tfde_em.tables.dtypes import Dtype
from tfde_em.tables.schema import Schema

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Record(Generic[T]):
    cls: type[T]
    check: Callable[[T], None] | None
    fields: Callable[[T], Mapping[str, object]]
    build: Callable[..., T]
    shared: bool

    @cached_property
    def hints(self) -> dict[str, object]:
        return get_type_hints(self.build)


_RECORDS: dict[str, Record] = {}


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
    cls: type[T],
    check: Callable[[T], None] | None = None,
    *,
    fields: Callable[[T], Mapping[str, object]] = _own_fields,
    build: Callable[..., T] | None = None,
    shared: bool = False,
) -> None:
    """Let files hold a class. Its name, and its fields' names and defaults, are part of the format.

    Loading checks each field against its annotation, and then calls `check`, which raises
    ValueError. A class that is stored in other terms than its own fields gives `fields`, and a
    `build` that takes them as annotated arguments. A `shared` object is stored once, however many
    parts hold it; it must cost no more memory or time to use for being held often.
    """
    known = _RECORDS.get(cls.__name__)
    if known and known.cls.__module__ != cls.__module__:
        raise ValueError(f"Two classes of records are named {cls.__name__}.")
    _RECORDS[cls.__name__] = Record(cls, check, fields, build or cls, shared)


def find(cls: type[T]) -> Record[T] | None:
    record = _RECORDS.get(cls.__name__)
    return record if record and record.cls is cls else None


def build(name: str, fields: Mapping[str, object]) -> object:
    """A checked record. A field that is left out takes its default."""
    require(name in _RECORDS, f"the type {name!r} is unknown")
    record = _RECORDS[name]
    for field, value in fields.items():
        if type(value) is not record.hints.get(field):
            require(field in record.hints, f"a {name} has no field {field!r}")
            check_type(value, record.hints[field], f"{name}.{field}")
    built = record.build(**fields)
    if record.check:
        record.check(built)
    return built


register(Dtype, schemas.check_dtype)
register(Column, schemas.check_column)
register(Ignored, schemas.check_ignored)
register(Schema, schemas.check_schema)
register(Encoding, distributions.check_encoding)
register(Encoder)
register(Spline, Spline.check)
register(View, shared=True)
register(Cores, fields=distributions.cores_fields, build=distributions.build_cores)
register(Train, distributions.check_train)
register(Ring, distributions.check_ring)
register(CP, distributions.check_cp)
register(GaussianMixture, fields=distributions.gaussian_fields, build=distributions.build_gaussian)
register(Truncated, distributions.check_truncated)
register(Warped, distributions.check_warped)
register(Ensemble, distributions.check_ensemble)
register(ClassDensities)
register(JointDensity)
register(ExpertPool, experts.check_pool)
register(Group)
register(OutlierScore, check_outlier_score)
register(Predictor)
register(MeanStack)
