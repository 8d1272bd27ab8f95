"""Where a table holds each of a schema's columns."""

from collections.abc import Collection

from tfde_em.tables.layout import Layout
from tfde_em.tables.sources import Source

ABSENT = -1


def match(schema: Layout, source: Source, owner: str, absent: Collection[int]) -> list[int]:
    """The table's position of each modelled column. Those in `absent` may be ABSENT."""
    if schema.names is None or source.names is None:
        return _by_position(schema, source.n_columns, owner, absent)
    if source.names == schema.all_labels:
        return schema.places
    source.check_names()
    places = {name: place for place, name in enumerate(source.names)}
    lacking = [
        name for j, name in enumerate(schema.names) if name not in places and j not in absent
    ]
    known = set(schema.all_labels)
    unknown = [name for name in source.names if name not in known]
    if lacking or unknown:
        kinds = {"lacks": lacking, "has the unknown": unknown}
        faults = [f"{fault} {names[:20]}" for fault, names in kinds.items() if names]
        message = f"The columns are not those that {owner} expects: X {' and '.join(faults)}."
        if not unknown:
            message += (
                " To ask without them, add them as missing values (pandas: "
                "X.reindex(columns=model.feature_names_in_)), or use a density's `marginal` of the "
                "other columns. Only one row, as a dict, may leave columns out."
            )
        raise ValueError(message)
    return [places.get(name, ABSENT) for name in schema.names]


def _by_position(schema: Layout, width: int, owner: str, absent: Collection[int]) -> list[int]:
    """The width tells whether the ignored columns, the absent ones or both were left out."""
    whole = len(schema.all_labels)
    if width == whole:
        return schema.places
    ignored = frozenset(column.position for column in schema.ignored)
    asked = frozenset(schema.places[j] for j in absent)
    choices = [gone for gone in {ignored, asked, ignored | asked} if len(gone) == whole - width]
    if len(choices) != 1:
        message = f"X has {width} features, but {owner} is expecting {whole} features as input."
        if choices:
            message += f" It may lack either {sorted(ignored)} or {sorted(asked)}: pass them all."
        raise ValueError(message)
    kept = (position for position in range(whole) if position not in choices[0])
    places = {position: place for place, position in enumerate(kept)}
    return [places.get(position, ABSENT) for position in schema.places]
