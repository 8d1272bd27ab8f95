"""Each part of a version 1 document as it is today. Nothing else knows version 1.

The innermost parts go first, and every part passes today's checks.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from tfde_em.distributions.probabilities import log_of
from tfde_em.io.archive import Json
from tfde_em.io.checks import checked_floats, require
from tfde_em.io.records import build
from tfde_em.io.values import BUILT_IN, Fields, Saveable, ValueReader, listed

# By their columns and warps. Members repeat these, and a spline is far larger than its warp.
Views = dict[tuple[tuple[int, ...], bytes], object]


def _classifier(arguments: Fields, state: Fields | None) -> None:
    """Version 1 was plain Bayes' rule over its densities."""
    if state is not None:
        state["pool"] = None


def _imputer(arguments: Fields, state: Fields | None) -> None:
    """Version 1 took every answer from its density alone."""
    if state is not None:
        state.update(observed=None, stack=None)


def _detector(arguments: Fields, state: Fields | None) -> None:
    """Version 1 had a copy of every group for each fold, and scored references by the first's.

    It took every number as it was, and left surprises as its density gave them.
    """
    if state is None:
        return
    columns = tuple(
        replace(column, step=0.0, low=-math.inf)
        for column in state["density"].model_.encoder.columns
    )
    groups = (
        {"view": build("View", {}), "members": tuple(chain(*copies)), "n_referred": len(copies[0])}
        for copies in zip(*state["panels"], strict=True)
    )
    score = {
        "encoder": build("Encoder", {"columns": columns}),
        "groups": tuple(build("Group", group) for group in groups),
        "references": state["probes"],
        "medians": checked_floats(state["middles"], "the medians", None, None).T.copy(),
        "spreads": checked_floats(state["spreads"], "the spreads", None, None).T.copy(),
        "thresholds": state["threshold"],
    }
    state.update(score=build("OutlierScore", score), tail_shape=0.0)


# By class: what turns an estimator's arguments, and its state if it is fitted, into today's.
# A step changes them in place. Its densities and distributions are already today's.
_STEPS: dict[str, Callable[[Fields, Fields | None], None]] = {
    "BayesClassifier": _classifier,
    "Imputer": _imputer,
    "OutlierDetector": _detector,
}


class Version1Reader(ValueReader):
    @cached_property
    def _views(self) -> Views:
        return {}

    def _tagged(self, tag: str, body: Json) -> object:
        match tag, body:
            case "dict", _:
                return self._fields(body)
            case "objects", {"shape": shape, "cells": cells}:
                return super()._tagged(tag, [shape, cells])
            case "generator" | "random_state", _:
                return BUILT_IN[tag](self._fields(body))
            case "label", _:
                return _label(body)
            case "schema", dict(schema):
                return _schema_and_encoder(schema)
            case "distribution", _:
                return _distribution(self._fields(body), self._views)
        return super()._tagged(tag, body)

    def _estimator(self, name: str, arguments: Fields, state: Fields | None) -> Saveable:
        if state is not None and "schema" in state:
            state.update(state["schema"])
            # Version 1 kept a generator even for an unseeded density.
            if "random_state" in arguments and arguments["random_state"] is None:
                state["generator"] = None
        if name in _STEPS:
            _STEPS[name](arguments, state)
        return super()._estimator(name, arguments, state)


def _label(data: Json) -> object:
    """A scalar, or a list that starts with a tag."""
    match data:
        case ["tuple" | "interval" as tag, *parts]:
            return BUILT_IN[tag](list(map(_label, parts)))
        case [str(tag), body]:
            return BUILT_IN[tag](body)
    require(not isinstance(data, list | dict), "a label is not valid")
    return data


def _labels(data: list[Json]) -> tuple[object, ...]:
    return tuple(map(_label, data))


def _schema_and_encoder(schema: Fields) -> Fields:
    """Version 1 kept each column's encoding in the schema."""
    columns = tuple(map(_column, schema["columns"]))
    names = None if schema["names"] is None else _labels(schema["names"])
    return {
        "schema": build("Schema", schema | {"columns": columns, "names": names}),
        "encoder": build("Encoder", {"columns": tuple(map(_encoding, schema["columns"]))}),
    }


def _column(column: Fields) -> object:
    dtype = build("Dtype", column["dtype"] | {"declared": _labels(column["dtype"]["declared"])})
    fields = {name: column[name] for name in ("origin", "tick")}
    return build("Column", fields | {"dtype": dtype, "levels": _labels(column["levels"])})


def _encoding(column: Fields) -> object:
    """Version 1 scored every number by its density, and only rounded whole columns' draws."""
    fields = {name: column[name] for name in ("center", "scale", "penalty")}
    fields["n_levels"] = len(column["levels"])
    fields["floor"] = max(column["step"] / math.sqrt(12), 1e-5)
    fields["step"] = float(column["whole"])
    fields["low"] = -math.inf if column["floor"] is None else column["floor"]
    fields["reach"] = math.inf if column["fence"] is None else column["fence"] * column["scale"]
    return build("Encoding", fields)


def _spline(center: float, width: float, shift: float, spread: float, *ends: float) -> object:
    """(asinh((x - center) / width) - shift) / spread, to about seven digits."""
    require(min(width, spread) > 0, "a warp's width and spread must be positive")
    half = np.concatenate([np.arange(0.02, 10, 0.02), np.arange(10, 40, 0.25), np.arange(40, 320)])
    angles = np.concatenate([-half[::-1], [0], half])
    slopes = 1 / (width * spread * np.cosh(angles))
    fields = {"places": center + width * np.sinh(angles), "images": (angles - shift) / spread}
    fields["slopes"] = np.column_stack([slopes[:-1], slopes[1:]])
    return build("Spline", fields | {"mean_range": ends})


def _view(old: Fields, views: Views) -> object:
    columns = tuple(listed(old["columns"]))
    require(len(columns) <= len(old["inner"].levels), "there are more warps than columns")
    warps = checked_floats(old["warps"], "the warps", len(columns), 6)
    key = columns, warps.tobytes()
    if key not in views:
        splines = {j: _spline(*row) for j, row in zip(columns, warps.tolist(), strict=True)}
        views[key] = build("View", {"splines": splines, "name": "asinh"})
    return views[key]


def _distribution(old: Fields, views: Views) -> object:
    match old["family"]:
        case "train" | "ring" | "cp" as family:
            name = {"train": "Train", "ring": "Ring", "cp": "CP"}[family]
            return build(name, {"cores": _cores(old)})
        case "gmm":
            columns = np.array(listed(old["columns"]), np.int64)
            fields = {name: old[name] for name in ("means", "factors")}
            return build("GaussianMixture", fields | {"cores": _cores(old), "columns": columns})
        case "warped":
            return build("Warped", {"inner": old["inner"], "view": _view(old, views)})
        case "ensemble":
            members = tuple(listed(old["members"]))
            return build("Ensemble", {"members": members, "log_weights": log_of(old["weights"])})
    raise ValueError(f"the family {old['family']!r} is unknown")


def _cores(old: Fields) -> object:
    """Version 1 had an array for each core, and left it to the family to say which have weights."""
    values, shapes = [checked_floats(old["start"], "the start weights", None)], []
    n_weighted = {"train": len(old["cores"]), "ring": len(old["cores"]) - 1}.get(old["family"], 0)
    for m, core in enumerate(old["cores"]):
        grid = checked_floats(core["values"], "a core", 1 + (core["levels"] or 2), None, None)
        shapes.append([core["column"], *grid.shape[1:], core["levels"], m < n_weighted])
        values.append(grid.ravel())
    fields = {"n_start": len(values[0]), "shapes": np.array(shapes, np.int64).reshape(-1, 5)}
    return build("Cores", fields | {"values": np.concatenate(values)})
