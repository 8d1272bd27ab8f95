"""Answering a query in chunks of rows, on all threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.limits import check_result
from tfde_em.progress import Progress, compile_notice, working
from tfde_em.workers import chunks

_TABLE_SLOTS = 1 << 21  # of conditionals in one chunk
_CALLS_A_CHUNK = 4  # members, past which a chunk grows with their number
_DRAW_COST = 40  # of a cell


@dataclass(frozen=True)
class QueryRunner:
    """`distributions` are those that each row visits; they set the size of a chunk."""

    distributions: Sequence[Distribution]
    n_jobs: int | None
    progress: Progress
    title: str

    @property
    def width(self) -> int:
        return len(self.distributions[0].levels)

    def gather(
        self,
        n_rows: int,
        shape: tuple[int, ...],
        answer: Callable[[slice], Floats],
        wanted: float = 0,
        drawing: bool = False,
    ) -> Floats:
        """An array of shape (n_rows, *shape). `wanted` cells of a row get their conditionals.

        `drawing` says that rows are only drawn, which costs about the same under any model.
        """
        if drawing and n_rows > 64:
            parts = chunks(n_rows, _DRAW_COST * self.width, self.width)
        else:
            parts = self._chunks(n_rows, wanted)
        if len(parts) == 1:
            with compile_notice(self.progress):
                return answer(parts[0])
        check_result(n_rows, math.prod(shape))
        result = np.empty((n_rows, *shape))
        with working(self.n_jobs, self.progress, self.title, "chunks", len(parts)) as work:

            def store(rows: slice) -> None:
                result[rows] = answer(rows)
                work.advance()

            work.workers.map(store, parts)
        return result

    def _chunks(self, n_rows: int, wanted: float) -> list[slice]:
        if n_rows <= 64:
            return [slice(0, n_rows)] if n_rows else []
        members = [member for each in self.distributions for member in each.parts()]
        width = self.width
        most = 1 << 16
        if wanted:
            slots = max(each.cell_slots for each in self.distributions)
            most = int(_TABLE_SLOTS / (wanted * slots))
        cost = sum(member.cost for member in members) * (4 if wanted else 1) + 20 * width
        # Threads queue for the GIL between kernels, so many members need longer chunks.
        return chunks(n_rows, cost / max(1, len(members) / _CALLS_A_CHUNK), width, most)


def chunk_generator(seed: int, rows: slice) -> np.random.Generator:
    """Each chunk has its own, so that draws do not depend on the threads."""
    return np.random.default_rng([seed, rows.start])
