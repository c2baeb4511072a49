"""The messages among workers during one run: halos, and sums.

A neighbour may be some steps ahead, or start before our own `Run` has come, so what arrives early is kept.
Sums are added in the order that `Wire` gave, which gives every worker the same bits.
"""

import asyncio
from collections.abc import Generator
from typing import Any

from peermv.arrays import Array
from peermv.peer.mail import Mail
from peermv.protocol.messages import Halo, Sum, Wire
from peermv.protocol.world import PeerId

MOST_STEPS_AHEAD = 1024


class PendingSum:
    __slots__ = ("_exchange", "parts", "shape", "ticket", "total")

    def __init__(self, exchange: "Exchange") -> None:
        self._exchange = exchange
        self.parts: dict[PeerId, Array] = {}
        self.shape: tuple[int, ...] = ()
        self.ticket = 0
        self.total: Array | None = None

    def __await__(self) -> Generator[Any, None, Array]:
        while self.total is None:
            yield from self._exchange.arrival().__await__()
        # Every worker takes up the ticket here, at the same point of the same step.
        self._exchange.agreed_ticket = max(self._exchange.agreed_ticket, self.ticket)
        return self.total.reshape(self.shape)


class Exchange:
    def __init__(self, run: int, own_id: PeerId, wire: Wire, mail: Mail) -> None:
        self.run = run
        self.requested_ticket = 0  # on the leader, the newest checkpoint that the coordinator asked for
        self.agreed_ticket = 0
        self._own_id = own_id
        self._wire = wire
        self._mail = mail
        self._other_summers = [peer for peer in wire.summers if peer != own_id]
        self._halo_step = 0
        self._halos: dict[int, dict[PeerId, Array]] = {}
        self._sum_step = 0
        self._sums: dict[int, PendingSum] = {}
        self._arrival: asyncio.Future[None] | None = None

    async def arrival(self) -> None:
        """Return when something may have come."""
        pipes = self._mail.pipes
        if pipes is None or not pipes.wait_briefly():
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        elif pipes.loop_is_starved():
            await asyncio.sleep(0)

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def send_halo(self, peer: PeerId, values: Array) -> None:
        self._mail.send(peer, Halo(self.run, self._halo_step, values))

    async def receive_halos(self, count: int) -> dict[PeerId, Array]:
        """Wait for this step's halos, and go on to the next step."""
        halos = self._halos.setdefault(self._halo_step, {})
        while len(halos) < count:
            await self.arrival()
        del self._halos[self._halo_step]
        self._halo_step += 1
        return halos

    def on_halo(self, source: PeerId, halo: Halo) -> None:
        if 0 <= halo.step - self._halo_step < MOST_STEPS_AHEAD:
            self._halos.setdefault(halo.step, {})[source] = halo.values
            if halo.step == self._halo_step:
                self._wake()

    def start_sum(self, values: Array) -> PendingSum:
        step = self._sum_step
        self._sum_step += 1
        own = Sum(self.run, step, values.flatten(), self.requested_ticket)
        if not self._wire.tree:
            for peer in self._other_summers:
                self._mail.send(peer, own)
        pending = self._pending(step)
        pending.shape = values.shape
        self._add(pending, self._own_id, own)
        return pending

    def on_sum(self, source: PeerId, part: Sum) -> None:
        if source == self._wire.parent:
            if part.step in self._sums:
                self._finish(self._sums[part.step], part)
        elif source in self._other_summers and abs(part.step - self._sum_step) < MOST_STEPS_AHEAD:
            self._add(self._pending(part.step), source, part)

    def _pending(self, step: int) -> PendingSum:
        if step not in self._sums:
            self._sums[step] = PendingSum(self)
        return self._sums[step]

    def _add(self, pending: PendingSum, source: PeerId, part: Sum) -> None:
        pending.parts[source] = part.values
        pending.ticket = max(pending.ticket, part.ticket)
        summers = self._wire.summers
        if len(pending.parts) < len(summers):
            return
        total = pending.parts[summers[0]]
        for peer in summers[1:]:
            total = total + pending.parts[peer]
        combined = Sum(self.run, part.step, total, pending.ticket)
        if self._wire.parent is None:
            self._finish(pending, combined)
        else:
            self._mail.send(self._wire.parent, combined)

    def _finish(self, pending: PendingSum, whole: Sum) -> None:
        del self._sums[whole.step]
        pending.total, pending.ticket = whole.values, whole.ticket
        if self._wire.tree:
            pending.total = whole.values.copy()  # the solver may change it, and ours is still on its way
            for child in self._other_summers:
                self._mail.send(child, whole)
        self._wake()
