"""What a fit leaves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators import arguments
from tfde_em.tables import Schema


class Model(NamedTuple):
    """A distribution, and how its columns map to a user's."""

    schema: Schema
    encoder: Encoder
    distribution: Distribution
    # For draws that bring no seed. An unseeded model has none, or its copies would draw alike.
    generator: np.random.Generator | None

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

    def encode_row(self, mapping: Mapping[Any, Any]) -> Floats:
        """One encoded row, with gaps in the columns that `mapping` leaves out."""
        raw = np.full((1, self.schema.n_columns), np.nan)
        positions, values = self.schema.encode_row(mapping)
        raw[0, positions] = values
        return self.encoder.encode(raw)[0][0]

    def next_seed(self, random_state: arguments.Seed) -> int:
        """The seed of one call's draws: from its own `random_state`, the model's, or the system."""
        own = self.generator if random_state is None else None
        return int((own or arguments.generator(random_state)).integers(2**63))
