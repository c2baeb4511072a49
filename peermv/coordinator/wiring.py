"""The `Wire` message of each worker: its halo neighbours, and its place in the sums."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from peermv.coordinator.decomposition import Portion
from peermv.coordinator.worker_pool import WorkerRecord
from peermv.linalg.sum_routes import SumRoute
from peermv.links import LinkModel
from peermv.planning import best_sum_route
from peermv.protocol.messages import Connect, Partner, Wire

CROWD, CROWDED_FANOUT = 8, 6


def sum_route(workers: Sequence[WorkerRecord], network: LinkModel, emulated: bool) -> SumRoute:
    """Many peers on one machine pay for each other's packets, which the cost model doesn't know."""
    machines = {worker.machine for worker in workers}
    if len(workers) > CROWD and len(machines) == 1 and all(machines) and not emulated:
        return SumRoute(fanout=CROWDED_FANOUT)
    return best_sum_route(network, len(workers))


def wire_for(
    rank: int,
    portion: Portion,
    everyone: Sequence[Partner],
    shape: tuple[int, int],
    first_key: int,
    sums: SumRoute,
    exchange: str,
) -> Wire:
    keys = [first_key + number for number in portion.fragments]
    if exchange != "direct":  # it talks only to the coordinator
        remote_ids = portion.remote_columns if exchange == "broadcast" else None
        return Wire(
            shape, keys, replace(portion.plan, sends=[]), used_own=portion.used_own, remote_ids=remote_ids
        )
    talks_to = (portion.plan.neighbours | sums.role(rank, len(everyone)).partners) - {rank}
    partners = [everyone[other] for other in sorted(talks_to)]
    return Wire(shape, keys, portion.plan, rank, len(everyone), sums, partners, portion.used_own)


def connections(wires: dict[WorkerRecord, Wire]) -> Iterator[tuple[WorkerRecord, Connect]]:
    for worker, wire in wires.items():
        if wire.partners:
            yield worker, Connect({partner.member.id: partner.host for partner in wire.partners})
