"""Each part of a version 2 document as it is today. Nothing else knows version 2."""

from typing import Any

from tfde_em.io.archive import Json
from tfde_em.io.records import build
from tfde_em.io.values import ValueReader


class Version2Reader(ValueReader):
    def _tagged(self, tag: str, body: Json) -> object:
        match tag, body:
            case "Column", dict(fields):
                # A mark on columns that looked like row numbers, which no answer depended on.
                body = {name: value for name, value in fields.items() if name != "key"}
            case "Identifiers", dict(fields):
                # A hash of the training rows.
                body = {name: value for name, value in fields.items() if name != "salt"}
            case "RowFilter", _:
                # A synthesizer's Bloom filter, which told whether a row was a training row.
                return None
            case "MeanStack", {
                "encoder": plain,
                "predictors": {"tuple": list(old)},
                "weights": weights,
            }:
                return self._mean_stack(self.read(plain), old, self.read(weights))
        return super()._tagged(tag, body)

    def _mean_stack(self, plain: Any, old: list[Any], weights: object) -> object:
        """The stack held a second encoder, and each predictor said whether it used that."""
        predictors = []
        for each in (self._fields(predictor["Predictor"]) for predictor in old):
            encoder = plain if each.pop("plain") else None
            predictors.append(build("Predictor", each | {"encoder": encoder}))
        fields = {"predictors": tuple(predictors), "weights": weights, "scales": plain.scales}
        return build("MeanStack", fields)
