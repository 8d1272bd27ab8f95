"""The JSON of a version 1 file, rewritten as that of the current version."""

from typing import Any

_ENCODING_FIELDS = ("center", "scale", "step", "whole", "floor", "penalty")


def from_version_1(value: Any) -> Any:
    """Innermost values first, so that each estimator meets parts that are already current."""
    if isinstance(value, list):
        return [from_version_1(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: from_version_1(item) for key, item in value.items()}
    if value.keys() == {"estimator"} and "schema" in (value["estimator"]["state"] or ()):
        _split_schema(value["estimator"]["state"])
    return value


def _split_schema(state: dict[str, Any]) -> None:
    """Version 1 kept each column's encoding in the schema."""
    encodings = [
        {name: column.pop(name) for name in _ENCODING_FIELDS}
        | {"n_levels": len(column["levels"]), "far_limit": column.pop("fence")}
        | {"provisional": False}
        for column in state["schema"]["schema"]["columns"]
    ]
    state["encoder"] = {"encoder": encodings}
