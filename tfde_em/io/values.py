"""Python values to JSON and numbered arrays, and back.

Scalars and lists stand for themselves. Anything else is an object whose one key names its type.
"""

import math
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np

from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.io import archive, distributions, encoders, generators
from tfde_em.io.checks import require
from tfde_em.tables import Schema
from tfde_em.tables.storage import dump_label, load_label


class Saveable:
    """An object that a file holds as its class's name, its arguments and its state."""

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def _state(self) -> dict[str, Any]:
        """What a fit learned. The keys become part of the file format."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        """Take up a state from a file. Each value is sound; raise ValueError if they disagree."""
        raise NotImplementedError


def save(model: Saveable, path: str | os.PathLike[str]) -> None:
    writer = _Writer()
    archive.write(path, writer.encode(model), writer.arrays)


class _Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def _each(self, values: Any) -> list[Any]:
        return [self.encode(value) for value in values]

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def encode(self, value: Any) -> Any:
        match value:
            case np.ndarray() | np.generic() if value.dtype.kind in archive.PLAIN_KINDS:
                self.arrays.append(np.asarray(value))
                return {
                    "scalar" if isinstance(value, np.generic) else "array": len(self.arrays) - 1
                }
            case np.ndarray():
                cells = self._each(value.ravel().tolist())
                return {"objects": {"shape": list(value.shape), "cells": cells}}
            case None | str() | int():
                return value
            case float() if math.isfinite(value):
                return value
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case tuple():
                return {"tuple": self._each(value)}
            case set() | frozenset():
                return {"set": self._each(sorted(value, key=repr))}
            case Mapping() if all(type(key) is str for key in value):
                return {"dict": self._fields(value)}
            case Mapping():
                return {"pairs": self._each(map(list, value.items()))}
            case np.random.Generator():
                return {"generator": self._fields(value.bit_generator.state)}
            case np.random.RandomState():
                return {"random_state": self._fields(value.get_state(legacy=False))}
            case Schema():
                return {"schema": value.to_json()}
            case Encoder():
                return {"encoder": encoders.dump(value)}
            case Distribution():
                return {"distribution": self._fields(distributions.dump(value))}
            case Saveable():
                return {"estimator": self._estimator(value)}
            case Collection() if not isinstance(value, bytes):
                return self._each(value)
        try:
            return {"label": dump_label(value)}
        except TypeError:
            raise TypeError(f"A file cannot hold {value!r}, which is not plain data.") from None

    def _estimator(self, model: Saveable) -> dict[str, Any]:
        # A user's subclass is saved as the class that it extends.
        known = next(cls for cls in type(model).__mro__ if cls.__module__.startswith("tfde_em."))
        return {
            "class": known.__name__,
            "arguments": self._fields(model._arguments()),
            "state": self._fields(model._state()) if model.__sklearn_is_fitted__() else None,
        }


class Decoder:
    """`build` makes an estimator from its class's name, its arguments and its state."""

    def __init__(
        self,
        arrays: dict[int, np.ndarray],
        build: Callable[[str, dict[str, Any], dict[str, Any] | None], Saveable],
    ) -> None:
        self._arrays, self._build = arrays, build

    def _each(self, values: list[Any]) -> list[Any]:
        return [self.decode(value) for value in values]

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in fields.items()}

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return self._each(data)
        if not isinstance(data, dict):
            return data
        require(len(data) == 1, "a value must have one type")
        ((kind, body),) = data.items()
        match kind:
            case "array" | "scalar":
                # Once each, so that a small file cannot unfold into a huge model.
                require(body in self._arrays, f"array {body} is missing or used twice")
                array = self._arrays.pop(body)
                return array if kind == "array" else array.reshape(())[()]
            case "objects":
                return np.fromiter(self._each(body["cells"]), object).reshape(body["shape"])
            case "range":
                return range(*body)
            case "tuple":
                return tuple(self._each(body))
            case "set":
                return set(self._each(body))
            case "dict":
                return self._fields(body)
            case "pairs":
                return dict(self._each(body))
            case "label":
                return load_label(body)
            case "generator":
                return generators.generator(self._fields(body))
            case "random_state":
                return generators.random_state(self._fields(body))
            case "schema":
                return Schema.from_json(body)
            case "encoder":
                return encoders.load(body)
            case "distribution":
                return distributions.load(self._fields(body))
            case "estimator":
                state = None if body["state"] is None else self._fields(body["state"])
                return self._build(body["class"], self._fields(body["arguments"]), state)
        raise ValueError(f"the type {kind!r} is unknown")
