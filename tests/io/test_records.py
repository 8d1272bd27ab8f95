"""Records by their fields, with the types checked on loading."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pytest
from model_files import read_back, round_trip

from tfde_em import io
from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.ring import Ring
from tfde_em.distributions.chains.train import Train
from tfde_em.encodings.column import Encoding
from tfde_em.io.values import ValueWriter
from tfde_em.tables import infer_schema


class Span(NamedTuple):
    low: float
    high: float = np.inf


@dataclass(frozen=True)
class Sample:
    spans: Mapping[int, Span]
    weights: Floats
    codes: Integers | None
    pair: tuple[str, bool]
    rest: tuple[int, ...]
    side: Literal["left", "right"]


io.register("Span", Span, lambda span: io.require(span.low <= span.high, "a span is reversed"))
io.register("Sample", Sample)
SAMPLE = Sample({3: Span(-np.inf, 2.0)}, np.ones(2), None, ("a", True), (1, 2), "left")


def changed(**fields):
    writer = ValueWriter()
    data = writer.write(SAMPLE)
    data["Sample"] |= {name: writer.write(value) for name, value in fields.items()}
    return read_back(writer, data)


def test_a_file_names_a_record_as_it_was_registered():
    class Renamed(NamedTuple):
        size: int

    io.register("Original", Renamed)
    assert ValueWriter().write(Renamed(3)) == {"Original": {"size": 3}}
    assert round_trip(Renamed(3)) == Renamed(3)


def test_a_record_comes_back_as_itself():
    assert repr(round_trip(SAMPLE)) == repr(SAMPLE)
    assert changed(codes=np.arange(2)).codes.tolist() == [0, 1]
    assert read_back(ValueWriter(), {"Span": {"low": 1}}) == Span(1, np.inf)


@pytest.mark.parametrize(
    "field",
    [
        {"spans": {"3": Span(0, 1)}},
        {"spans": {3: (0, 1)}},
        {"weights": np.arange(2)},
        {"weights": [1.0]},
        {"codes": np.ones(2)},
        {"pair": ("a", 1)},
        {"pair": ("a", True, True)},
        {"rest": (1, True)},
        {"rest": [1]},
        {"side": "up"},
    ],
    ids=str,
)
def test_a_field_of_another_type_is_refused(field):
    with pytest.raises(ValueError, match=f"Sample.{next(iter(field))} must be of type"):
        changed(**field)


def test_a_records_own_check_runs():
    with pytest.raises(ValueError, match="reversed"):
        changed(spans={0: Span(1, 0)})


def test_labels_of_every_kind():
    noon = pd.Timestamp("2020-01-01 12:00", tz="UTC")
    labels = [
        *(None, "a", 2**70, 0.5, -np.inf, b"\xff", Decimal("1.10"), (1, ("a", True))),
        *(noon.date(), noon.to_pydatetime(), dt.timedelta(days=-1, microseconds=5)),
        *(pd.Interval(0, 1.5, "left"), pd.Interval(noon, noon + pd.Timedelta(days=1))),
    ]
    assert round_trip(labels) == labels
    assert list(map(type, round_trip(labels))) == list(map(type, labels))


def test_junk_in_any_field_of_a_column_is_refused():
    days = pd.date_range("2020-01-01", periods=60, tz="Europe/Paris")
    schema = infer_schema(pd.DataFrame({"x": np.arange(60) / 7, "c": ["a", "b"] * 30, "d": days}))
    assert round_trip(schema) == schema
    for column in schema.columns:
        for field in column._fields:
            for junk in ("os", {"a": 1}, float("nan"), [[]]):
                with pytest.raises(ValueError, match=f"Column.{field} must be"):
                    round_trip(column._replace(**{field: junk}))
    for zone in ("/etc/hosts", "dateutil//etc/hosts", "dateutil/../hosts"):
        with pytest.raises(ValueError, match="zone"):
            round_trip(schema.columns[2].dtype._replace(zone=zone))


@pytest.mark.parametrize("change", [{"center": -9.0}, {"scale": 0.1}, {"step": 7.0}, {"low": 9.0}])
def test_a_category_cannot_be_encoded_past_its_levels(change):
    assert round_trip(Encoding(3, penalty=-5.0)).n_levels == 3
    with pytest.raises(ValueError, match="keep its codes"):
        round_trip(Encoding(3, penalty=-5.0, **change))


def even_cores(bonds, weighted):
    """Standard normal leaves, with even weights."""
    grids = [np.ones((3, *shape)) for shape in zip(bonds, bonds[1:], strict=False)]
    for grid, has_weights in zip(grids, weighted, strict=True):
        grid[0] /= grid.shape[2] if has_weights else 1
        grid[1] = 0
    start = np.ones(bonds[0]) / bonds[0]
    return Cores.assemble(start, grids, range(len(grids)), 0, weighted)


@pytest.mark.parametrize(
    ("family", "bonds", "weighted", "fault"),
    [
        (Train, [1, 50_000, 1], [1, 1], "out of all proportion"),
        (Ring, [1, 1000] * 5 + [1], [1] * 9 + [0], "out of all proportion"),
        (Train, [2, 2, 2], [1, 0], "last core"),
        (Train, [2, 2, 2], [0, 1], "must have weights"),
        (Ring, [2, 2, 3], [1, 0], "close it"),
        (Ring, [2, 2, 2], [1, 1], "close it"),
        (CP, [2, 2, 2], [0, 0], "not a mixture's"),
    ],
)
def test_cores_must_suit_their_family(family, bonds, weighted, fault):
    with pytest.raises(ValueError, match=fault):
        round_trip(family(even_cores(bonds, weighted)))


def test_a_model_too_large_to_fit_still_opens():
    mixture = CP(even_cores([100_000, 1], [0]))
    assert round_trip(mixture).rank == 100_000
