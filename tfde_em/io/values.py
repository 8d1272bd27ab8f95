"""Python values to JSON and numbered arrays, and back.

Scalars and lists stand for themselves. Anything else is an object whose one key names its type.
"""

import datetime as dt
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from tfde_em.io import records
from tfde_em.io.archive import PLAIN_KINDS, Json
from tfde_em.io.checks import require

# Values by name. Their types are unknown until whoever takes them up has checked them.
Fields = dict[str, Any]

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


@runtime_checkable
class Saveable(Protocol):
    """An object that a file holds as its class's name, its arguments and any fitted state."""

    def __sklearn_is_fitted__(self) -> bool: ...

    def __to_file__(self) -> tuple[Fields, Fields | None]: ...

    @classmethod
    def __from_file__(cls, arguments: Fields, state: Fields | None) -> Self: ...


class ValueWriter:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._shared: dict[object, int] = {}

    def _each(self, values: Iterable[object]) -> Json:
        return [self.write(value) for value in values]

    def _fields(self, fields: Mapping[str, object]) -> Json:
        return {name: self.write(value) for name, value in fields.items()}

    def write(self, value: object) -> Json:
        if record := records.find(type(value)):
            if record.shared and value in self._shared:
                return {"same": self._shared[value]}
            fields = self._fields(record.fields(value))
            if record.shared:
                self._shared[value] = len(self._shared)
            return {record.name: fields}
        match value:
            case np.ndarray() | np.generic() if value.dtype.kind in PLAIN_KINDS:
                self.arrays.append(np.asarray(value))
                tag = "scalar" if isinstance(value, np.generic) else "array"
                return {tag: len(self.arrays) - 1}
            case np.ndarray():
                return {"objects": self._each([value.shape, value.ravel().tolist()])}
            case None | str() | int():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case bytes():
                return {"bytes": value.hex()}
            case Decimal():
                return {"decimal": str(value)}
            case dt.datetime():
                return {"datetime": value.isoformat()}
            case dt.date():
                return {"date": value.isoformat()}
            case dt.timedelta():
                return {"timedelta": value // dt.timedelta(microseconds=1)}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case list():
                return self._each(value)
            case tuple():
                return {"tuple": self._each(value)}
            case set() | frozenset():
                return {"set": self._each(sorted(value, key=repr))}
            case Mapping():
                return {"pairs": self._each(map(list, value.items()))}
            case np.random.Generator():
                return {"generator": self.write(value.bit_generator.state)}
            case np.random.RandomState():
                return {"random_state": self.write(value.get_state(legacy=False))}
            case Saveable():
                return {"estimator": self._estimator(value)}
            case Collection():
                return self._each(value)
        if type(value).__name__ == "Interval":
            return {"interval": self._each(getattr(value, n) for n in ("left", "right", "closed"))}
        raise TypeError(
            f"A file cannot hold {value!r}, which is not plain data. If it is a column's name or "
            "a category, convert it to text."
        )

    def _estimator(self, model: Saveable) -> Json:
        # A user's subclass is saved as the class that it extends.
        known = next(cls for cls in type(model).__mro__ if cls.__module__.startswith("tfde_em."))
        arguments, state = model.__to_file__()
        return {
            "class": known.__name__,
            "arguments": self._fields(arguments),
            "state": None if state is None else self._fields(state),
        }


# Makes an estimator from its class's name, its arguments, and its state if it is fitted.
Factory = Callable[[str, Fields, Fields | None], Saveable]


class ValueReader:
    def __init__(self, arrays: dict[int, np.ndarray], factory: Factory) -> None:
        self._arrays = arrays
        self._factory = factory
        self._shared: list[object] = []

    def read(self, data: Json) -> object:
        if isinstance(data, list):
            return [self.read(value) for value in data]
        if not isinstance(data, dict):
            return data
        require(len(data) == 1, "a value must have one type")
        return self._tagged(*next(iter(data.items())))

    def _fields(self, fields: Json) -> Fields:
        if not isinstance(fields, dict):
            raise ValueError("fields must have names")
        return {name: self.read(value) for name, value in fields.items()}

    def _tagged(self, tag: str, body: Json) -> object:
        match tag, body:
            case "array" | "scalar", int(number):
                # Once each, so that a small file cannot unfold into a huge model.
                require(number in self._arrays, f"array {number} is missing or used twice")
                array = self._arrays.pop(number)
                return array if tag == "array" else array.reshape(())[()]
            case "same", int(number):
                return self._shared[number]
            case "estimator", {"class": str(name), "arguments": arguments, "state": state}:
                given = self._fields(arguments)  # first, as written: shared parts go by number
                return self._estimator(name, given, None if state is None else self._fields(state))
        if tag in BUILT_IN:
            return BUILT_IN[tag](self.read(body))
        built = records.build(tag, self._fields(body))
        if (record := records.find(type(built))) and record.shared:
            self._shared.append(built)
        return built

    def _estimator(self, name: str, arguments: Fields, state: Fields | None) -> Saveable:
        return self._factory(name, arguments, state)


def listed(items: object) -> list[Any]:
    """Only a list is unpacked: a range of a few bytes could fill the memory."""
    if not isinstance(items, list):
        raise ValueError("a collection's items must be a list")
    return items


def _bits(state: Fields) -> np.random.BitGenerator:
    require(state["bit_generator"] in _BIT_GENERATORS, "the kind of random generator is unknown")
    # NumPy would read its buffers at these positions unchecked.
    require(
        0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4,
        "a random generator's position is out of range",
    )
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return bits


def _random_state(state: Fields) -> np.random.RandomState:
    legacy = np.random.RandomState(_bits(state))
    legacy.set_state(state)
    return legacy


def _interval(left: object, right: object, closed: str) -> object:
    import pandas as pd

    if isinstance(left, dt.datetime | dt.timedelta):
        left, right = pd.Index([left])[0], pd.Index([right])[0]
    return pd.Interval(left, right, closed)


# How to make each of Python's and NumPy's own types from what its tag holds.
BUILT_IN: dict[str, Callable[..., object]] = {
    "objects": lambda parts: np.fromiter(listed(parts[1]), object).reshape(parts[0]),
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "timedelta": lambda count: dt.timedelta(microseconds=count),
    "interval": lambda parts: _interval(*parts),
    "range": lambda parts: range(*parts),
    "tuple": lambda items: tuple(listed(items)),
    "set": lambda items: set(listed(items)),
    "pairs": lambda items: dict(listed(items)),
    "generator": lambda state: np.random.Generator(_bits(state)),
    "random_state": _random_state,
}
