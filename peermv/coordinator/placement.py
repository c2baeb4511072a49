"""Which worker is to hold which fragment. It only decides, and sends nothing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array, Csr
from peermv.kernels.cost import product_seconds
from peermv.links import LinkModel
from peermv.partitioning import Partition
from peermv.planning.sites import Sites
from peermv.protocol.world import PeerId


class Capacity(NamedTuple):
    """What a worker can do for the job."""

    room_bytes: int
    speed: float
    site: int = 0


class Borders(NamedTuple):
    """What it costs to part fragments, in the time that a unit of weight takes at speed 1."""

    entries: Csr  # that each two fragments swap in a product
    crossing: Array  # the cost of an entry between each two sites


def capacities_of(network: LinkModel, rooms: Sequence[int]) -> tuple[list[Capacity], Sites]:
    """Of the network's hosts 1, 2, ..., which have so many bytes of room."""
    hosts = [network.host(at + 1) for at in range(len(rooms))]
    sites = Sites(network, hosts)
    return list(map(Capacity, rooms, (host.speed for host in hosts), sites.of.tolist())), sites


def borders_of(partition: Partition, sites: Sites) -> Borders | None:
    """For weights that count a matrix entry as 1. None if no shared link parts the workers."""
    if sites.count == 1:
        return None
    entry_s, crossing_s = product_seconds(0, 10**9) / 10**9, sites.crossing_s
    # Half of the entries go each way, and both ways run at once.
    crossing = max(partition.source.dtype.itemsize, 8) * np.maximum(crossing_s, crossing_s.T) / 2 / entry_s
    return Borders(Csr(partition.traffic + partition.traffic.T), crossing)


def shifted(
    holders: Sequence[int], workers: Sequence[Capacity], sizes: Array, weights: Array, borders: Borders | None
) -> list[int]:
    """Fragments leave the last of the `workers` to finish, while that helps. `holders` are positions."""
    held = np.array(holders)
    room, speed, site = map(np.array, zip(*workers, strict=True))
    for _ in range(len(held)):
        loads = np.bincount(held, weights, len(workers))
        last = int(np.argmax(loads / speed))
        numbers = np.flatnonzero(held == last)
        finishes = (loads + weights[numbers, None]) / speed
        if borders is not None:
            crossing = borders.entries[numbers] @ borders.crossing[site[held]]
            added = crossing[:, site] - crossing[:, site[last], None]
            finishes = np.where(finishes < loads[last] / speed[last], finishes + added, np.inf)
        finishes[np.bincount(held, sizes, len(workers)) + sizes[numbers, None] > room] = np.inf
        if finishes.min() >= loads[last] / speed[last]:
            break
        number, worker = np.unravel_index(finishes.argmin(), finishes.shape)
        held[numbers[number]] = worker
    return [int(holder) for holder in held]


class Placement:
    """`holders[f]` is to hold fragment f. Fragments move whole, as a new cut changes the preconditioner."""

    def __init__(self, holders: Sequence[PeerId]) -> None:
        self.holders = list(holders)
        self._displaced: set[int] = set()

    def fragments_by_holder(self) -> dict[PeerId, list[int]]:
        numbers: dict[PeerId, list[int]] = {}
        for number, peer in enumerate(self.holders):
            numbers.setdefault(peer, []).append(number)
        return numbers

    def rehouse(
        self,
        workers: Mapping[PeerId, Capacity],
        sizes: Sequence[int],
        weights: Sequence[float],
        found_on: Mapping[int, PeerId],
        borders: Borders | None = None,
    ) -> int:
        """Give each fragment whose holder is gone or full to the worker that would finish first.

        `found_on` says who else has a fragment already. With `borders`, the time of its traffic with other
        sites counts too. Returns the bytes that fit nowhere.
        """
        loads, taken_bytes, orphans = dict.fromkeys(workers, 0.0), dict.fromkeys(workers, 0), []
        # Each fragment's traffic with those that have a place in each site.
        ties = np.zeros((len(self.holders), 1 if borders is None else len(borders.crossing)))

        def give(number: int, peer: PeerId) -> bool:
            if peer not in workers or taken_bytes[peer] + sizes[number] > workers[peer].room_bytes:
                return False
            self.holders[number] = peer
            loads[peer] += weights[number]
            taken_bytes[peer] += sizes[number]
            if borders is not None:
                row = slice(*borders.entries.indptr[number : number + 2])
                ties[borders.entries.indices[row], workers[peer].site] += borders.entries.data[row]
            return True

        for number, peer in enumerate(self.holders):
            # A peer that is back with the fragment saves sending it to the one that was to take it over.
            first = found_on.get(number, peer) if number in self._displaced else peer
            if not give(number, first) and not give(number, peer):
                orphans.append(number)
                self._displaced.add(number)
            elif self.holders[number] != peer:
                self._displaced.remove(number)
        missing_bytes = 0
        orphans.sort(key=lambda number: -weights[number])
        while orphans:
            # A gap is filled from its edges, since a fragment in its middle has no site to follow.
            number = orphans.pop(int(ties[orphans].sum(axis=1).argmax()))
            crossing = {} if borders is None else dict(enumerate(borders.crossing @ ties[number]))
            finishes = {
                peer: (loads[peer] + weights[number]) / worker.speed + crossing.get(worker.site, 0.0)
                for peer, worker in workers.items()
            }
            if not any(give(number, peer) for peer in sorted(finishes, key=finishes.__getitem__)):
                missing_bytes += sizes[number]
        return missing_bytes
