"""Finding all the relations of some rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.relations.ages import Age
from tfde_em.relations.bands import Band
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.date_parts import DatePart
from tfde_em.relations.evidence import Witnesses
from tfde_em.relations.forced import Forced
from tfde_em.relations.lookups import Lookup
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.orders import Order
from tfde_em.relations.packed import Packed
from tfde_em.relations.products import Product
from tfde_em.relations.sums import Sum
from tfde_em.workers import serial_blas

C = TypeVar("C", bound=Columns)


def find_relations(
    block: Floats,
    cells: C,
    slack: float = 0.0,
    subjects: Integers | None = None,
    clock: int | None = None,
    from_gaps: bool = False,
    only_equations: bool = False,
) -> tuple[C, list[Relation]]:
    """The columns with their `digits`, and the relations. Formulas come before tables of values.

    The arguments are those of `Witnesses`. Only `from_gaps` may a gap force other cells.
    `only_equations` saves the search for orders, and for rules that hold at only some values.
    """
    rows = Witnesses(np.asfortranarray(block), cells, slack, subjects, clock)
    cells = replace(cells, digits=Packed.find(rows))
    if cells.digits:
        rows = replace(rows, cells=cells)
    with serial_blas():
        return cells, [
            *map(Packed, cells.digits),
            *_between_columns(rows, from_gaps, only_equations),
        ]


def _between_columns(rows: Witnesses, from_gaps: bool, only_equations: bool) -> list[Relation]:
    groups, found = OneHot.find(rows), list[Relation]()
    found += DatePart.find(rows, filter(rows.cells.is_date, rows.numeric))
    dummies = {j for group in groups for j in group.columns}

    def free(columns: list[int]) -> list[int]:
        computed = {each.column for each in found}
        return [j for j in columns if j not in computed]

    def is_new(rule: Relation) -> bool:
        within = any(set(rule.columns) <= set(each.columns) for each in (*found, *groups))
        return not within and rule.column not in {each.column for each in found}

    found += Age.find(rows, free(rows.numeric))
    # Without one member of each whole group, no sum merely says that the group adds up to 1.
    spare = {group.column for group in groups if group.complete}
    found += filter(is_new, Sum.find(rows, [j for j in rows.numeric if j not in spare]))
    found += DatePart.find(rows, filter(rows.cells.is_time_of_day, rows.numeric))
    found += filter(is_new, Product.find(rows, rows.numeric))
    found += Band.find(rows, free(rows.varied))
    found += Lookup.find(rows, [j for j in free(rows.varied) if j not in dummies])
    forced = Forced.find(rows, _explained_by([*found, *groups]), from_gaps, only_equations)
    found += [*(each for each in forced if each.complete), *groups]
    if only_equations:
        return found
    found += [each for each in forced if not each.complete]
    by_pair: dict[frozenset[int], list[Relation]] = {}
    for each in found:
        for j in each.parents:
            by_pair.setdefault(frozenset((each.column, j)), []).append(each)
    return found + [
        order
        for order in Order.find(rows)
        if not any(
            _implies(each, order, rows) for each in by_pair.get(frozenset(order.columns), ())
        )
    ]


def _explained_by(found: list[Relation]) -> Callable[[int, int], bool]:
    """Whether a lookup of a column from a source would only repeat one of these."""
    pairs = {(j, k) for each in found for j in each.columns for k in each.columns}
    # A total may tell the price that it is made of, and so the keys of that price.
    parents = {each.column: each.parents for each in found if each.determines}
    pairs |= {(k, j) for j, own in parents.items() for i in own for k in parents.get(i, ())}
    parts = [each for each in found if isinstance(each, DatePart)]
    pairs |= {(a.column, b.column) for a in parts for b in parts if a.parents == b.parents}
    # A square would repeat the rules of its root.
    twins = {r.column for r in found if isinstance(r, Sum | Product) and len(r.parents) == 1}
    return lambda j, source: source in twins or (j, source) in pairs


def _implies(rule: Relation, order: Order, rows: Witnesses) -> bool:
    """Whether one column determines the other, or is a total of it and of other amounts."""
    if len(rule.parents) == 1:
        return rule.determines
    if rule.column != order.upper:
        return False
    others = rows.block[:, [j for j in rule.parents if j != order.column]]
    if isinstance(rule, Sum) and (rule.factors > 0).all():
        plain = rule.factors[rule.terms.index(order.column)] == 1 and rule.constant >= 0
        timed = rows.cells.is_date(order.upper)
        return bool((plain or timed) and np.mean(others < 0) <= rows.slack)
    if isinstance(rule, Product) and rule.factor == 1 and set(rule.powers) == {1}:
        return bool(np.mean(others < 1) <= rows.slack)
    return False
