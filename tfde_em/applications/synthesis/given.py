"""An event on the table's columns, as a condition on the density and a test of its draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.steps import Nearest
from tfde_em.arrays import Booleans, Floats
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings import support
from tfde_em.encodings.nearest import nearest_places
from tfde_em.fitted.events import read_event
from tfde_em.fitted.outside import screen_event
from tfde_em.relations.forced import Forced
from tfde_em.tables import ByColumn

_PILOT_ROWS = 20_000  # enough to hold some dozen draws at the chance below
_RARE = 2e-3  # a computed number's values below this chance are met by moving the nearest draws
_NEAR = 0.01  # the share of draws that are moved


@dataclass(frozen=True, eq=False)
class Given:
    """The density, conditioned on an event as far as its own columns allow, and the event."""

    plan: DrawingPlan
    joint: Quantised
    free: list[int]  # the density's columns that `joint` has
    row: Floats  # the values of the others
    ranges: Mapping[int, Floats] = field(default_factory=dict)  # the event, by column of the block
    reaches: Mapping[int, float] = field(default_factory=dict)  # how far a cell may be moved

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        draws = np.tile(self.row, (n_rows, 1))
        draws[:, self.free] = self.joint.sample(n_rows, rng)
        return draws

    def redraw(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """With their gaps drawn given the rest."""
        filled = np.tile(self.row, (len(draws), 1))
        filled[:, self.free] = self.joint.draw_gaps(np.ascontiguousarray(draws[:, self.free]), rng)
        return filled

    def restore(self, draws: Floats, rng: np.random.Generator) -> Floats:
        block, pinned = self.plan.restore(draws), {}
        for j, reach in self.reaches.items():
            ends, distances = _nearest_ends(self.ranges[j], block[:, j])
            low, high = self.ranges[j][ends // 2].T
            # Mirrored at the end of a long range, and spread evenly over a short one.
            depths = np.where(
                high - low > reach, distances, np.minimum(high - low, reach) * rng.random(len(low))
            )
            moved = self.plan.cells.snap(j, np.where(ends % 2, high - depths, low + depths))
            pinned[j] = np.where((distances <= reach) & ~self.within(j, block), moved, block[:, j])
        return self.plan.restore(draws, pinned) if pinned else block

    def within(self, j: int, block: Floats) -> Booleans:
        return self.plan.cells.encodings[j].within(self.ranges[j], block[:, j])

    def holds(self, block: Floats) -> Booleans:
        return np.all([np.ones(len(block), bool), *(self.within(j, block) for j in self.ranges)], 0)


def _nearest_ends(ranges: Floats, values: Floats) -> tuple[np.ndarray, Floats]:
    ends = ranges.ravel().clip(-1e300, 1e300)
    index = np.where(np.isnan(values), 0, nearest_places(ends, values))
    return index, np.abs(values - ends[index])


def condition(
    plan: DrawingPlan, joint: Quantised, event: ByColumn | None, rng: np.random.Generator
) -> Given:
    """Raises ValueError for an event that names an identifier, or a value that never occurs."""
    ranges = {} if event is None else read_ranges(plan, event)
    told: dict[int, Floats] = {}
    for j, own in ranges.items():
        _tell(plan, j, own, told)
    places = {j: place for place, j in enumerate(plan.drawn.tolist())}
    row, sets = np.full(len(joint.encoder.columns), np.nan), {}
    for j, own in told.items():
        encoding = joint.encoder.columns[places[j]]
        if len(own) == 1 and own[0, 0] == own[0, 1] and np.isnan(row).sum() > 1:
            row[places[j]] = own[0, 0]
        elif len(left := support.possible(encoding, own)):
            sets[places[j]] = left
    free = np.flatnonzero(np.isnan(row)).tolist()
    evidence = screen_event(plan.schema, joint.encoder, row, sets)
    joint = joint.restrict(free, evidence) if len(free) < len(row) else joint
    joint = joint.within({free.index(place): own for place, own in sets.items()})[0]
    given = Given(plan, joint, free, row, ranges)
    encodings = plan.cells.encodings
    movable = [
        j for j in ranges if j not in told and not (encodings[j].n_levels or encodings[j].closed)
    ]
    if not movable:
        return given
    pilot, reaches = plan.restore(given.sample(_PILOT_ROWS, rng)), {}
    for j in movable:
        if given.within(j, pilot).mean() < _RARE ** (1 / len(movable)):
            distances = np.nan_to_num(_nearest_ends(ranges[j], pilot[:, j])[1], nan=np.inf)
            reach = np.quantile(distances, _NEAR ** (1 / len(movable)), method="lower")
            reaches[j] = float(min(reach, 1e300))
    return Given(plan, joint, free, row, ranges, reaches)


def read_ranges(plan: DrawingPlan, event: ByColumn) -> dict[int, Floats]:
    cells, found = plan.cells, {}
    for j, (ranges, kind, given) in read_event(cells.schema, event).items():
        label, encoding = cells.label(j), cells.encodings[j]
        if label in cells.identifiers.labels:
            raise ValueError(f"Column {label!r} is an identifier, so its values are always fresh.")
        found[j] = support.possible(encoding, ranges)
        # As in `condition`, one value may lie between two points of a grid.
        if kind == "value" and not len(found[j]) and cells.allows(j, ranges[0])[0]:
            found[j] = ranges if encoding.step and not encoding.closed else found[j]
        if not len(found[j]):
            raise ValueError(
                f"Column {label!r} is never {given!r}, so the event has probability zero."
            )
    return found


def _tell(plan: DrawingPlan, j: int, ranges: Floats, told: dict[int, Floats]) -> None:
    """Add what the density's own columns must satisfy for column `j` to lie in some ranges."""
    cells, encoding = plan.cells, plan.cells.encodings[j]
    if j in cells.flags:
        _tell(plan, cells.flags[j], np.zeros((1, 2)), told)
    steps = [step for step in plan.steps_of[j] if not isinstance(step, Nearest)]
    forced = [step for step in steps if isinstance(step, Forced)]
    if len(forced) < len(steps):
        return
    wanted = [step.keys[encoding.within(ranges, step.values)] for step in forced]
    if j in plan.drawn and not any(map(len, wanted)):
        if j in told and (ranges[:, 0] == ranges[:, 1]).all():
            both = ranges[encoding.within(told[j], ranges[:, 0])]
            told[j] = both if len(both) else told[j]
        told.setdefault(j, ranges)
    elif j not in plan.drawn and len(forced) == 1 and forced[0].complete and len(wanted[0]):
        _tell(plan, forced[0].source, wanted[0][:, None].repeat(2, axis=1), told)
