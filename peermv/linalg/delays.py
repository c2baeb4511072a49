"""Counting a run's delays: the longest chain of parcels, each of which was sent only once the last had come.

A parcel lengthens its receiver's chain when its call is awaited, and not when it arrives. So the count does
not depend on timing, and calls that overlap count once. Only simulated and emulated jobs use this.
"""

from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass
from typing import Any

from peermv.linalg.communicator import Communicator, HaloTransport, Pending
from peermv.linalg.parcels import Halo, Parcel
from peermv.linalg.sum_routes import SumRoute


@dataclass(slots=True)
class Chain:
    """The longest one that a peer has waited for in its latest run."""

    delays: int = 0


class _CountedPending(Pending):
    """A call, with the longest chains that have reached its result and, of a sum, its parts."""

    __slots__ = ("chain", "delays", "parts_delays")

    def __init__(
        self, communicator: Communicator, digest: int, sources: Collection[int], chain: Chain
    ) -> None:
        super().__init__(communicator, digest, sources)
        self.chain = chain
        self.delays = self.parts_delays = chain.delays

    def __await__(self) -> Generator[Any, None, Any]:
        result = yield from super().__await__()
        self.chain.delays = max(self.chain.delays, self.delays)
        return result


class _StampingTransport:
    """Writes on each parcel how long its chain is. `behind` is that of what the next one waited for."""

    def __init__(self, transport: HaloTransport) -> None:
        self.behind = 0
        self._transport = transport

    def send(self, rank: int, parcel: Parcel) -> None:
        parcel.delays = self.behind + 1
        self._transport.send(rank, parcel)

    async def reach(self, ranks: Iterable[int]) -> None:
        await self._transport.reach(ranks)

    async def poll(self) -> bool:
        return await self._transport.poll()


class CountingCommunicator(Communicator):
    """A communicator that keeps `chain` up to date."""

    def __init__(self, rank: int, size: int, route: SumRoute, transport: HaloTransport, chain: Chain) -> None:
        self._chain, self._stamps = chain, _StampingTransport(transport)
        super().__init__(rank, size, route, self._stamps)

    def begin(self, run: int) -> None:
        self._chain.delays = 0
        super().begin(run)

    def _pending(self, sources: Collection[int]) -> Pending:
        self._stamps.behind = self._chain.delays
        return _CountedPending(self, self._digest, sources, self._chain)

    def _take(self, source: int, parcel: Parcel) -> None:
        if type(parcel) is Halo and isinstance(pending := self._open.get(parcel.step), _CountedPending):
            pending.delays = max(pending.delays, parcel.delays)
        super()._take(source, parcel)

    def _add_part(self, pending: Any, source: int, part: Parcel) -> None:
        if source != self.rank and part.delays > pending.parts_delays:
            pending.parts_delays = part.delays
        self._stamps.behind = pending.parts_delays
        super()._add_part(pending, source, part)

    def _add_subtotal(self, pending: Any, source: int, subtotal: Parcel) -> None:
        delays = pending.parts_delays if source == self.rank else subtotal.delays
        self._stamps.behind = pending.delays = max(pending.delays, delays)
        super()._add_subtotal(pending, source, subtotal)
