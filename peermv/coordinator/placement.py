"""Which worker is to hold which fragment. It only decides, and sends nothing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from peermv.protocol.world import PeerId


class Capacity(NamedTuple):
    """What a worker can do for the job."""

    room_bytes: int
    speed: float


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
    ) -> int:
        """Give each fragment whose holder is gone or full to the worker that would finish first.

        `found_on` says who else has a fragment already. Returns the bytes that fit nowhere.
        """
        loads, taken_bytes, orphans = dict.fromkeys(workers, 0.0), dict.fromkeys(workers, 0), []

        def give(number: int, peer: PeerId) -> bool:
            if peer not in workers or taken_bytes[peer] + sizes[number] > workers[peer].room_bytes:
                return False
            self.holders[number] = peer
            loads[peer] += weights[number]
            taken_bytes[peer] += sizes[number]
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
        for number in sorted(orphans, key=lambda number: -weights[number]):
            by_finish = sorted(
                workers, key=lambda peer: (loads[peer] + weights[number]) / workers[peer].speed
            )
            if not any(give(number, peer) for peer in by_finish):
                missing_bytes += sizes[number]
        return missing_bytes
