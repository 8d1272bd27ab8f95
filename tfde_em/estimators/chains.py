"""The tensor train and the tensor ring."""

from typing import Any, ClassVar, final

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.estimators import arguments
from tfde_em.estimators.family import PARAMETERS, FamilyDensity
from tfde_em.estimators.training import Training
from tfde_em.fitting.families import ChainFamily, Rank, RingFamily, TrainFamily
from tfde_em.fitting.ordering import dependence, greedy_order

_ORDER = """    order : "correlation", "partial_correlation", None or a sequence of columns
        The columns along the chain; None is as given. Inputs and outputs keep the user's order.
"""


class ChainDensity(FamilyDensity):
    """Parameters are in the data's units, as lists with one entry for each column of `order_`."""

    _recipe_class: ClassVar[type[TrainFamily] | type[RingFamily]]

    def __init__(
        self,
        rank: Any = "auto",
        *,
        order: Any = "correlation",
        solver: str = "em",
        learning_rate: float = 3e-4,
        init: Any = "kmeans",
        n_starts: int = 500,
        n_init: int = 1,
        prior: Any = "auto",
        max_iter: int = 200,
        tol: float | None = 1e-3,
        batch_size: Any = "auto",
        validation_fraction: float | None = 0.1,
        categorical: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        given = locals()
        super().__init__(**{name: given[name] for name in FamilyDensity._defaults()})
        self.order = order

    def _fixed_rank(self) -> Rank:
        if arguments.is_sequence(self.rank):
            return tuple(arguments.whole_number("Each entry of rank", size) for size in self.rank)
        return super()._fixed_rank()

    def _order(self, training: Training) -> Integers:
        schema = training.schema
        if self.order is None:
            return np.arange(schema.n_columns)
        if arguments.is_sequence(self.order):
            order = [schema.position(column) for column in self.order]
            if sorted(order) != list(range(schema.n_columns)):
                raise ValueError(
                    f"order must name all {schema.n_columns} columns once, not {self.order!r}."
                )
            return np.array(order)
        measure = arguments.one_of("order", self.order, "correlation", "partial_correlation")
        strengths = dependence(
            training.rows.sample, schema.levels, partial=measure != "correlation"
        )
        return greedy_order(strengths, closed=self._recipe_class is RingFamily)

    def _recipe(self, training: Training) -> ChainFamily:
        recipe = self._recipe_class(training.schema.levels, self._order(training))
        if arguments.is_sequence(self.rank) and len(self.rank) != recipe.n_bonds:
            raise ValueError(
                f"rank has {len(self.rank)} entries, but a {type(self).__name__} on "
                f"{len(recipe.order)} columns has {recipe.n_bonds} bonds."
            )
        return recipe

    @property
    def rank_(self) -> Rank:
        """The rank that was given or chosen; a tuple if the bonds differ."""
        bonds = self._trainable.bonds
        return bonds[0] if len(set(bonds)) == 1 else tuple(bonds)

    @property
    def order_(self) -> np.ndarray:
        """The columns along the chain."""
        return self._labels(self._trainable.cores.structure.columns)

    @property
    def start_weights_(self) -> Floats:
        """p(first state)."""
        return np.array(self._trainable.cores.start)

    @property
    def weights_(self) -> list[Floats]:
        """p(next state given state), as (state, next state). A ring's last core has all ones."""
        return [grid[0].copy() for grid in self._trainable.cores.grids]

    def _cores(self) -> list[tuple[Any, Floats]]:
        cores = self._trainable.cores
        return [
            (self.model_.encoder.columns[j], grid)
            for j, grid in zip(cores.structure.columns, cores.grids, strict=True)
        ]

    @property
    def means_(self) -> list[Floats | None]:
        """Each edge's mean, as (state, next state); None for a categorical column."""
        return [
            None if column.n_levels else column.center + column.scale * grid[1]
            for column, grid in self._cores()
        ]

    @property
    def scales_(self) -> list[Floats | None]:
        """Each edge's standard deviation, like `means_`."""
        return [
            None if column.n_levels else column.scale * grid[2] for column, grid in self._cores()
        ]

    @property
    def level_probabilities_(self) -> dict[Any, Floats]:
        """By categorical column: (state, next state, level)."""
        pairs = zip(self.order_.tolist(), self._cores(), strict=True)
        return {
            label: np.moveaxis(grid[1:], 0, -1).copy()
            for label, (column, grid) in pairs
            if column.n_levels
        }


@final
class TTDensity(ChainDensity):
    __doc__ = f"""A tensor-train mixture: a chain of hidden states, with a Gaussian on each edge.

    `rank` may also be one integer for each bond, of which there is one more than there are columns.
    {PARAMETERS}{_ORDER}"""
    _recipe_class = TrainFamily


@final
class TRDensity(ChainDensity):
    __doc__ = f"""A tensor-ring mixture: a train whose last column depends on its first state too.

    `rank` may also be one integer for each bond, of which there are as many as there are columns.
    {PARAMETERS}{_ORDER}"""
    _recipe_class = RingFamily
