"""The relations that users read: none of them follows from the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tfde_em.relations.ages import Age
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.forced import Forced
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.orders import Order
from tfde_em.relations.products import Product
from tfde_em.relations.sums import Sum

Node = TypeVar("Node", bound=Hashable)
Fact = tuple[int, float]  # a column holds a value


class Rules(list[str]):
    """Sentences, which print one to a line."""

    def __repr__(self) -> str:
        return "\n".join(self) or "no rules"


def essential(relations: Sequence[Relation], cells: Columns) -> list[Relation]:
    """The later ones are dropped first. They still apply, where a gap breaks the chain to them."""
    reasoner = _Reasoner(relations, cells)
    for relation in relations[::-1]:
        reasoner.kept.remove(relation)
        if not reasoner.follows(relation):
            reasoner.kept.add(relation)
    return [each for each in relations if each in reasoner.kept]


def _reached(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(pending := list(starts))
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


class _Reasoner:
    """What follows from the relations that are `kept`."""

    def __init__(self, relations: Sequence[Relation], cells: Columns) -> None:
        self.kept, self._cells = set(relations), cells
        self._of: dict[int, list[Relation]] = defaultdict(list)
        self._edges: dict[Fact, list[tuple[Relation, Fact]]] = defaultdict(list)
        for relation in relations:
            for j in relation.columns:
                self._of[j].append(relation)
            if isinstance(relation, Forced):
                for cause, effect in self._implications(relation):
                    self._edges[cause].append((relation, effect))

    def _values(self, j: int) -> list[float]:
        encoding = self._cells.encodings[j]
        return encoding.values.tolist() if encoding.closed else [*range(encoding.n_levels)]

    def _implications(self, rule: Forced) -> Iterator[tuple[Fact, Fact]]:
        """With the reverse, where a value leaves the source only one of its own."""
        forced = dict(zip(rule.keys.tolist(), rule.values.tolist(), strict=True))
        yield from (((rule.source, key), (rule.column, value)) for key, value in forced.items())
        keys = self._values(rule.source)
        unlisted, by_value = [key for key in keys if key not in forced], defaultdict(list)
        for key, value in forced.items():
            by_value[value].append(key)
        for value in self._values(rule.column) if keys or rule.complete else ():
            if len(left := by_value[value] + unlisted * (not rule.complete)) == 1:
                yield (rule.column, value), (rule.source, left[0])

    def _effects(self, fact: Fact) -> Iterator[Fact]:
        j, value = fact
        yield from (effect for relation, effect in self._edges[fact] if relation in self.kept)
        if j in self._cells.flags:
            yield self._cells.flags[j], 0.0
        for group in self._of[j] if value == 1 else ():
            if isinstance(group, OneHot) and group in self.kept:
                yield from ((k, 0.0) for k in group.columns if k != j)

    def _determined(self, columns: Iterable[int]) -> set[int]:
        found = set(columns)

        def following(j: int) -> Iterator[int]:
            found.add(j)
            for relation in self._of[j]:
                unknown = set(relation.columns) - found
                if relation in self.kept and relation.determines and len(unknown) == 1:
                    renames = isinstance(relation, Forced) and relation.renames
                    if unknown == {relation.column} or renames or isinstance(relation, Sum):
                        yield from unknown

        return _reached(list(found), following)

    def _uppers(self, j: int) -> Iterator[int]:
        for relation in self._of[j]:
            if relation in self.kept and isinstance(relation, Order) and relation.column == j:
                yield relation.upper
            elif relation in self.kept and isinstance(relation, Age) and relation.start == j:
                yield from [relation.end] * (self._cells.encodings[relation.column].low >= 0)

    def _share_a_key(self, columns: tuple[int, ...]) -> bool:
        """Whether one column determines them all, so that its values show how they go together."""

        def sources(j: int) -> Iterator[int]:
            for each in self._of[j]:
                if each in self.kept and each.determines and each.column == j:
                    yield from each.parents * (len(each.parents) == 1)

        return bool(set.intersection(*(_reached([j], sources) for j in columns)))

    def _explains_a_dummy(self, rule: Forced) -> bool:
        """As "points is 0 whenever member is False" adds to "member is determined by points"."""
        reverse = (each for each in self._of[rule.source] if each in self.kept and each.determines)
        dummy = len(self._values(rule.source)) == 2 and not rule.complete
        return dummy and any(each.columns == rule.columns[::-1] for each in reverse)

    def follows(self, relation: Relation) -> bool:
        if isinstance(relation, Order):
            return relation.upper in _reached([relation.column], self._uppers)
        if isinstance(relation, OneHot):
            return self._share_a_key(relation.columns)
        if isinstance(relation, Sum | Product) or not relation.parents:  # as they were found
            return False
        if isinstance(relation, Forced) and self._explains_a_dummy(relation):
            return False
        if relation.column in self._determined(relation.parents):
            return True
        return isinstance(relation, Forced) and self._is_implied(relation)

    def _is_implied(self, relation: Forced) -> bool:
        if not relation.complete and self._share_a_key(relation.columns):
            return True
        return all(
            (relation.column, value) in _reached([(relation.source, key)], self._effects)
            for key, value in np.column_stack([relation.keys, relation.values]).tolist()
        )
