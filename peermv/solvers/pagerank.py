"""PageRank by the power method: one halo an iteration, with the one sum overlapped.

A[i, j] is the weight of a link from i to j. Jumps land on all nodes alike, or as the personalization says,
and a node without links only jumps. The residual is the 1-norm of the last change of the ranks, which add up
to 1.
"""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
import numpy as np

from peermv.arrays import Array
from peermv.linalg import Operator
from peermv.linalg.vectors import zero_vectors
from peermv.solvers.descriptor import SolverDescriptor, Spec, Workspace
from peermv.solvers.monitor import Monitor
from peermv.solvers.passes import Pass, Sums, fused
from peermv.solvers.state import ANSWER, State


class PageRankSpec(Spec, frozen=True, kw_only=True):
    """The input "share" is 1 over each row's sum, and 0 for a row without links.

    The optional input "personalization" adds up to 1.
    """

    damping: Annotated[float, msgspec.Meta(ge=0, lt=1)]


async def pagerank(
    A: Operator,
    state: State,
    *,
    share: Array,
    M: object,
    spec: PageRankSpec,
    personalization: Array | None = None,
) -> AsyncIterator[float]:
    monitor, nodes = Monitor(state, spec), A.shape[0]
    ranks, offered, received = zero_vectors(3, len(share), np.float64)
    # Without a personalization `aims` counts for nothing, and to read `share` twice costs no traffic.
    aims = share if personalization is None else personalization
    even, aimed = (1 / nodes, 0.0) if personalization is None else (0.0, 1.0)
    update = await UPDATE.bind(A, ranks, offered, received, share, aims)

    async def follow_links(own_sums: Sums) -> list[float]:
        pending = A.start_sum(np.array(own_sums))
        await A.multiply_adjoint(offered, received)
        totals: list[float] = (await pending).tolist()
        return totals

    ranks[:], state[ANSWER] = state[ANSWER] if ANSWER in state else even + aimed * aims, ranks
    np.multiply(ranks, share, out=offered)
    _, linked_rank = await follow_links((0.0, ranks[share > 0].sum()))
    while monitor.goes_on():
        # What doesn't follow a link jumps. Taking that as the rest of 1 keeps the total from drifting.
        jump = max(1 - spec.damping * linked_rank, 0.0)
        change, linked_rank = await follow_links(await update(spec.damping, jump * even, jump * aimed))
        monitor.judge(change)
        yield change


@fused
def _update_loop(
    damping: float,
    even: float,
    aimed: float,
    ranks: Array,
    offered: Array,
    received: Array,
    share: Array,
    aims: Array,
) -> Sums:
    change = linked_rank = 0.0
    for i in range(len(ranks)):
        rank = damping * received[i] + even + aimed * aims[i]
        change += abs(rank - ranks[i])
        linked_rank += rank if share[i] > 0 else 0.0
        ranks[i] = rank
        offered[i] = rank * share[i]
    return change, linked_rank


def _update(
    damping: float,
    even: float,
    aimed: float,
    ranks: Array,
    offered: Array,
    received: Array,
    share: Array,
    aims: Array,
) -> Sums:
    fresh = damping * received + (aimed * aims if aimed else even)
    change = np.abs(fresh - ranks).sum()
    ranks[:] = fresh
    np.multiply(fresh, share, out=offered)
    return change, fresh.dot(share > 0)


UPDATE = Pass(_update_loop, _update, scalars=3, streams=5)

DESCRIPTOR = SolverDescriptor("pagerank", pagerank, PageRankSpec, lambda spec: Workspace(12))
