"""PageRank by the power method: one halo an iteration, with the one sum overlapped.

A[i, j] is the weight of a link from i to j. A node without links spreads its rank over all nodes. The
residual is the 1-norm of the last change of the ranks, which add up to 1.
"""

import numpy as np

from peermv.arrays import Array
from peermv.solvers.passes import Pass, Sums, fused
from peermv.solvers.progress import Progress
from peermv.solvers.space import Space, State
from peermv.solvers.specs import ANSWER, PageRank
from peermv.solvers.vectors import zero_vectors


class PageRankIteration(Progress):
    def __init__(self, spec: PageRank, space: Space, share: Array) -> None:
        super().__init__(spec)
        self._space = space
        self._damping = spec.damping
        self._share = share
        self._ranks, self._offered, self._received = zero_vectors(3, len(share), np.float64)

    async def start(self, state: State) -> None:
        self.iteration = state.iteration
        self._update = await UPDATE.bind(self._space, self._ranks, self._offered, self._received, self._share)
        self._ranks[:] = state.vectors.get(ANSWER, 1 / self._space.size)
        np.multiply(self._ranks, self._share, out=self._offered)
        await self._follow_links((0.0, self._ranks[self._share > 0].sum()))

    async def step(self) -> None:
        # What doesn't follow a link jumps. Taking that as the rest of 1 keeps the total from drifting.
        jump = (1 - self._damping * self._linked_rank) / self._space.size
        change = await self._follow_links(await self._update(self._damping, jump))
        self.iteration += 1
        self._judge(change)

    def state(self) -> State:
        return State(vectors={ANSWER: self._ranks}, iteration=self.iteration)

    async def _follow_links(self, sums: Sums) -> float:
        pending = self._space.start_sum(np.array(sums))
        await self._space.multiply_transposed(self._offered, self._received)
        change, self._linked_rank = map(float, await pending)
        return change


@fused
def _update_loop(
    damping: float, jump: float, ranks: Array, offered: Array, received: Array, share: Array
) -> Sums:
    change = linked_rank = 0.0
    for i in range(len(ranks)):
        rank = damping * received[i] + jump
        change += abs(rank - ranks[i])
        linked_rank += rank if share[i] > 0 else 0.0
        ranks[i] = rank
        offered[i] = rank * share[i]
    return change, linked_rank


def _update(damping: float, jump: float, ranks: Array, offered: Array, received: Array, share: Array) -> Sums:
    fresh = damping * received + jump
    change = np.abs(fresh - ranks).sum()
    ranks[:] = fresh
    np.multiply(fresh, share, out=offered)
    return change, fresh.dot(share > 0)


UPDATE = Pass(_update_loop, _update, scalars=2, streams=5)
