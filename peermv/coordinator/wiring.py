"""The `Wire` message of each worker: its halo neighbours, and its place in the sums."""

from collections.abc import Sequence

import numpy as np

from peermv.coordinator.crew import Worker
from peermv.coordinator.layout import Share
from peermv.links import Network
from peermv.planning import reduction_fanout
from peermv.protocol.messages import Neighbour, Wire

CROWD, CROWDED_FANOUT = 8, 6
NO_ENTRIES = np.empty(0, np.int32)


def sum_fanout(workers: Sequence[Worker], network: Network, emulated: bool) -> int:
    """Many peers on one machine pay for each other's packets, which the cost model doesn't know."""
    machines = {worker.machine for worker in workers}
    if len(workers) > CROWD and len(machines) == 1 and all(machines) and not emulated:
        return CROWDED_FANOUT
    return reduction_fanout(network, len(workers))


def wires(
    workers: Sequence[Worker], shares: Sequence[Share], size: int, first_id: int, fanout: int, exchange: str
) -> list[Wire]:
    """Sums go all-to-all if `fanout` is 0, and otherwise up and down a tree in heap order."""
    result = []
    for position, share in enumerate(shares):
        parent = (position - 1) // fanout if fanout and position else None
        summers: Sequence[int] = range(len(workers))
        if fanout:
            summers = [position, *summers[position * fanout + 1 : (position + 1) * fanout + 1]]
        if exchange != "direct":
            parent, summers = None, [position]
        talks_to = {*share.sends, *share.receives, *summers, position if parent is None else parent} - {
            position
        }
        neighbours = [
            Neighbour(
                workers[other].member,
                workers[other].host,
                share.sends.get(other, NO_ENTRIES) if exchange == "direct" else NO_ENTRIES,
                share.receives.get(other, 0),
            )
            for other in sorted(talks_to)
        ]
        result.append(
            Wire(
                size=size,
                fragments=[first_id + number for number in share.fragments],
                ghost_slots=share.ghost_slots,
                local_ghosts=share.local_ghosts,
                neighbours=neighbours,
                summers=[workers[other].id for other in summers],
                parent=None if parent is None else workers[parent].id,
                tree=bool(fanout),
                used_own=share.used_own,
                remote_ids=share.remote_columns if exchange == "broadcast" else None,
            )
        )
    return result


def idle_wire(size: int) -> Wire:
    """For a worker that no longer holds anything."""
    return Wire(size, [], [], NO_ENTRIES, [], [], None, False)
