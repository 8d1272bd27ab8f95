"""What a fit leaves."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tfde_em import arguments
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoder
from tfde_em.fitted.precision import Precision
from tfde_em.frozen import Frozen
from tfde_em.tables import Schema
from tfde_em.tables.column import MONTH
from tfde_em.tables.dtypes import NANOSECONDS

_MOST_LINES = 100


@dataclass(frozen=True, eq=False)
class Model(Frozen):
    """A distribution, and how its columns map to a user's."""

    schema: Schema
    encoder: Encoder
    distribution: Distribution
    # For draws that bring no seed. An unseeded model has none, or its copies would draw alike.
    generator: np.random.Generator | None
    precision: Precision | None = None  # None if it was never compared with its rows

    @classmethod
    def penalised(
        cls,
        schema: Schema,
        encoder: Encoder,
        distribution: Distribution,
        generator: np.random.Generator | None,
    ) -> "Model":
        """A model in which an unseen category is less likely than any level can be."""
        if encoder.levels.any():
            encoder = encoder.with_penalties(distribution.least_probabilities())
        return cls(schema, encoder, distribution, generator)

    @cached_property
    def joint(self) -> Quantised:
        """Answers every query on raw blocks."""
        return Quantised(self.encoder, self.distribution)

    def part(self, keep: list[int], joint: Quantised, precision: Precision | None) -> "Model":
        """A marginal or a conditional, in which the columns `keep` are left."""
        parts = self.schema.select(keep), joint.encoder, joint.distribution, self.generator
        return Model(*parts, precision and precision.select(keep))

    def column_account(self, position: int) -> str:
        """What was learned of one column."""
        writers = partial(_value, self.schema, position), partial(_length, self.schema, position)
        column = self.schema.columns[position]
        hours = (
            f"; only in {column.tick / column.mean_tick:.0%} of the week" if column.hours else ""
        )
        return self.encoder.columns[position].account(*writers) + hours

    def account(self) -> str:
        """What was learned of each column, a line each."""
        schema = self.schema
        facts = {label: self.column_account(j) for j, label in enumerate(schema.labels)}
        facts |= {column.name: f"left out: {column.reason}" for column in schema.ignored}
        labels = schema.all_labels[:_MOST_LINES]
        width = min(max(len(str(label)) for label in labels), 30)
        lines = [f"{label!s:{width}}  {facts[label]}" for label in labels]
        if more := len(facts) - len(labels):
            lines.append(f"and {more} more columns")
        return "\n".join(lines)

    def next_seed(self, random_state: arguments.Seed) -> int:
        """The seed of one call's draws: from its own `random_state`, the model's, or the system."""
        own = self.generator if random_state is None else None
        return int((own or arguments.generator(random_state)).integers(2**63))


def _value(schema: Schema, position: int, raw: float) -> str:
    if schema.columns[position].is_time:
        return str(schema.decode_column(position, np.array([raw]))[0])
    return f"{raw:.10g}"


def _length(schema: Schema, position: int, raw: float) -> str:
    column = schema.columns[position]
    if not column.is_time:
        return f"{raw:.10g}"
    if column.tick == MONTH:
        return f"{raw:g} month{'s' * (raw != 1)}"
    length = raw * column.tick
    unit = next((unit for unit, size in NANOSECONDS.items() if length % size == 0), "ns")
    return f"{length / NANOSECONDS[unit]:g} {unit}"
