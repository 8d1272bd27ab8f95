"""The tensor train and the tensor ring."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import final

import numpy as np

from tfde_em import arguments
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.chains.ring import Ring
from tfde_em.distributions.chains.train import Train
from tfde_em.estimators import family
from tfde_em.estimators.family import FamilyDensity
from tfde_em.fitted import parameters
from tfde_em.fitting.families import ChainFamily, Family, Rank, RingFamily, TrainFamily
from tfde_em.fitting.ordering import associations, greedy_order
from tfde_em.tables import Schema

Order = str | Iterable[Hashable] | None

_PARAMETERS = f"""{family.PARAMETERS}
    order : "auto", "correlation", "partial_correlation", None or a sequence of columns
        The columns along the chain; None is as given. "auto" is "correlation", but a train that
        searches for its rank tries other measures too. Inputs and outputs keep the user's order."""


@final
@dataclass(eq=False, repr=False, kw_only=True)
class TTDensity(FamilyDensity):
    __doc__ = f"""A tensor-train mixture: a chain of hidden states, with a Gaussian on each edge.

    `rank` may also be one integer for each bond, of which there is one more than there are columns.

    {_PARAMETERS}

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.TTDensity(3, random_state=0).fit(X).sample(5).shape
    (5, 2)
    """

    order: Order = "auto"

    _distribution_class = Train

    @property
    def _searches_order(self) -> bool:
        return arguments.is_word(self.order, "auto")

    def _fixed_rank(self) -> Rank:
        return _bond_sizes(self.rank) or super()._fixed_rank()

    def _family(self, schema: Schema, levels: Integers, sample: Batch) -> Family:
        order = _positions(self.order, schema, levels, sample, closed=False)
        return _checked(TrainFamily(levels, order), self)

    @property
    def start_weights_(self) -> Floats:
        """p(first state)."""
        return np.array(parameters.cores(self.model_).start)


@final
@dataclass(eq=False, repr=False, kw_only=True)
class TRDensity(FamilyDensity):
    __doc__ = f"""A tensor-ring mixture: a train whose last column depends on its first state too.

    `rank` may also be one integer for each bond, of which there are as many as there are columns.

    {_PARAMETERS}

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.TRDensity(3, random_state=0).fit(X).rank_
    3
    """

    order: Order = "auto"

    _distribution_class = Ring

    def _fixed_rank(self) -> Rank:
        return _bond_sizes(self.rank) or super()._fixed_rank()

    def _family(self, schema: Schema, levels: Integers, sample: Batch) -> Family:
        order = _positions(self.order, schema, levels, sample, closed=True)
        return _checked(RingFamily(levels, order), self)

    start_weights_ = TTDensity.start_weights_


def _bond_sizes(rank: object) -> tuple[int, ...]:
    sizes = rank if arguments.is_sequence(rank) else ()
    return tuple(arguments.whole_number("Each entry of rank", size) for size in sizes)


def _positions(
    order: Order, schema: Schema, levels: Integers, sample: Batch, closed: bool
) -> Integers:
    if order is None:
        return np.arange(schema.n_columns)
    if arguments.is_sequence(order):
        positions = [schema.position(column) for column in order]
        if sorted(positions) != list(range(schema.n_columns)):
            raise ValueError(f"order must name all {schema.n_columns} columns once, not {order!r}.")
        return np.array(positions)
    measure = arguments.one_of("order", order, "auto", "correlation", "partial_correlation")
    strengths = associations(sample, levels, partial=measure == "partial_correlation")
    return greedy_order(strengths, closed=closed)


def _checked(chain: ChainFamily, density: FamilyDensity) -> ChainFamily:
    if (sizes := _bond_sizes(density.rank)) and len(sizes) != chain.n_bonds:
        raise ValueError(
            f"rank has {len(sizes)} entries, but a {type(density).__name__} on "
            f"{len(chain.order)} columns has {chain.n_bonds} bonds."
        )
    return chain
