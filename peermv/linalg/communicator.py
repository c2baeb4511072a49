"""The collective calls among a job's workers: sums, and exchanges of arrays.

The rules:

- Every peer makes the same calls in the same order, so the n-th call of each meets the n-th of the others.
- A parcel that comes before its call is kept. Roll calls stop a peer from running far ahead.
- A parcel carries a digest of its sender's calls so far. If ours differs, the peers have taken different
  branches, and every further call fails.
- Sums are added in a fixed order, which gives every peer the same bits.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from peermv.arrays import Array
from peermv.linalg.parcels import Check, Halo, Parcel, Sum
from peermv.linalg.plain_data import pack, unpack
from peermv.linalg.sum_routes import SumRoute

MOST_STEPS_AHEAD = 1024
TICKS_BETWEEN_ROLL_CALLS = 32  # a peer that reads from no other may lead by two such stretches
_DIGEST_MODULUS = 2**31 - 1
_NOTHING = np.empty(0, np.uint8)
_SUM, _EXCHANGE, _MARK = range(3)
_JOINING = -1  # in place of the shape of a sum


class OutOfStepError(Exception):
    """The peers didn't make the same calls in the same order."""


class HaloTransport(Protocol):
    """Carries parcels to other ranks, each exactly once."""

    def send(self, rank: int, parcel: Parcel) -> None: ...

    async def reach(self, ranks: Iterable[int]) -> None:
        """Make ready to send to these ranks. Halo neighbours and partners in sums are ready already."""

    async def poll(self) -> bool:
        """Hand over what arrives within a moment, if that is quicker than waiting, and say if any did."""


def _added(arrays: list[Array]) -> Array:
    return sum(arrays[1:], arrays[0])


class Pending:
    """A collective call that is under way. Awaiting a sum gives the total, and an exchange what came."""

    __slots__ = (
        "combine",
        "communicator",
        "digest",
        "expected",
        "parts",
        "result",
        "shape",
        "sources",
        "subtotals",
        "ticket",
    )

    def __init__(self, communicator: "Communicator", digest: int, sources: Collection[int]) -> None:
        self.communicator = communicator
        self.digest = digest
        self.sources = sources
        self.expected = len(sources)
        self.parts: dict[int, Array] = {}
        self.subtotals: dict[int, Array] = {}
        self.shape: tuple[int, ...] | None = None  # of a sum
        self.combine: Callable[[list[Array]], Array] = _added
        self.ticket = 0
        self.result: Any = None

    def __await__(self) -> Generator[Any, None, Any]:
        while self.result is None:
            yield from self.communicator.arrival().__await__()
        if self.shape is None:
            return self.result
        self.communicator.on_sum_awaited(self.ticket)
        return self.result.reshape(self.shape)


class Communicator:
    """One of `size` peers in one epoch. Each run begins it anew."""

    def __init__(self, rank: int, size: int, route: SumRoute, transport: HaloTransport) -> None:
        self.rank, self.size = rank, size
        self.run = 0
        self.agreed_ticket = 0  # the newest checkpoint that all peers know of
        self._requested = 0, 0  # the run and the ticket that the coordinator has asked us for
        self.reach = transport.reach
        self._transport = transport
        self._role = role = route.role(rank, size)
        self._sum_sources = role.sources
        self._subtotal_sources = set(role.subtotals_from) - {rank}
        self._early: dict[int, list[tuple[int, Parcel]]] = {}  # by step
        self._early_run = 0
        self._arrival: asyncio.Future[None] | None = None
        self.end()

    def begin(self, run: int) -> None:
        if run > self._early_run:
            self._early, self._early_run = {}, run
        self.run, self._is_running = run, True
        self.agreed_ticket = 0

    def request_ticket(self, run: int, ticket: int) -> None:
        """The next sum tells all peers to save their state, so that they save the same step."""
        self._requested = run, ticket

    def end(self) -> None:
        """Forget the run's calls, and ignore whatever else comes of it."""
        self._is_running = False
        self._step = self._digest = self._ticks = 0
        self._digests: deque[int] = deque(maxlen=MOST_STEPS_AHEAD)
        self._open: dict[int, Pending] = {}
        self._roll_call: Pending | None = None
        self._checked_step = self._quiet_step = -1
        self._error: OutOfStepError | None = None
        if self._early_run <= self.run:
            self._early = {}

    def start_sum(self, values: Array) -> Pending:
        """Start adding a small array over all peers."""
        return self._start_combining(values, hash(values.shape), values.shape, _added)

    def start_joining(self, values: Array) -> Pending:
        """Start joining all peers' vectors, of one type and any lengths, by the route of the sums.

        Their order is the same on every peer and in every call, but needn't be that of the ranks.
        """
        return self._start_combining(values, _JOINING, (-1,), np.concatenate)

    def _start_combining(
        self, values: Array, signature: int, shape: tuple[int, ...], combine: Callable[[list[Array]], Array]
    ) -> Pending:
        step, pending = self._call(_SUM, signature, self._sum_sources)
        pending.shape, pending.combine = shape, combine
        pending.expected = len(self._role.parts_from)
        ticket = self._requested[1] if self._requested[0] == self.run else 0
        own = Sum(self.run, step, pending.digest, values.flatten(), ticket)
        if self._pass_on(own, self._role.part_to):
            self._add_part(pending, self.rank, own)
        self._take_early(step)
        return pending

    def start_exchange(
        self, sends: Iterable[tuple[int, Array]], sources: Collection[int], signature: int = 0
    ) -> Pending:
        """Send arrays, which must not change afterwards, and start waiting for one from each of `sources`.

        They keep their type and may arrive flat. `signature` tells this kind of exchange from others.
        """
        step, pending = self._call(_EXCHANGE, signature, sources)
        for rank, values in sends:
            self._transport.send(rank, Halo(self.run, step, pending.digest, values))
        self._close_if_whole(step, pending)
        self._take_early(step)
        return pending

    async def gather(self, values: Array) -> Array:
        """Every peer's small array, stacked in the order of ranks."""
        stack = np.zeros((self.size, *values.shape), values.dtype)
        stack[self.rank] = values
        gathered: Array = await self.start_sum(stack)
        return gathered

    async def deliver(self, outgoing: Mapping[int, Any]) -> dict[int, Any]:
        """Send plain data to any ranks, which needn't expect it. Returns what was sent here, by rank."""
        others = [rank for rank in outgoing if rank != self.rank]
        await self.reach(others)
        sends = [(rank, np.frombuffer(pack(outgoing[rank]), np.uint8)) for rank in others]
        step, exchange = self._step, self.start_exchange(sends, range(self.size))
        exchange.expected = int((await self.start_sum(np.bincount(others, minlength=self.size)))[self.rank])
        self._close_if_whole(step, exchange)
        arrived = {rank: unpack(packed) for rank, packed in (await exchange).items()}
        if self.rank in outgoing:
            arrived[self.rank] = outgoing[self.rank]
        return dict(sorted(arrived.items()))

    def tick(self) -> bool:
        """Count a step that needs no sum, and say whether the caller must await `roll_call`."""
        self._ticks += 1
        return self._ticks >= TICKS_BETWEEN_ROLL_CALLS

    async def roll_call(self) -> None:
        """A sum that is awaited only at the next roll call, and so costs no delay."""
        earlier, self._roll_call, self._ticks = self._roll_call, self.start_sum(_NOTHING), 0
        if earlier is not None:
            await earlier

    def mark(self, event: int) -> None:
        """Put into the digest something that all peers must do at this point, though it sends nothing."""
        self._fold(_MARK, event)

    async def check_if_stalled(self) -> None:
        """If no call was made since the last time, ask those that we wait for whether they agree with us."""
        is_stalled, self._quiet_step = self._quiet_step == self._step, self._step
        if not is_stalled or self._checked_step == self._step:
            return
        self._checked_step = self._step
        for step, pending in list(self._open.items()):
            awaited = sorted(set(pending.sources).difference([self.rank], pending.parts, pending.subtotals))
            await self.reach(awaited)
            for rank in awaited:
                self._transport.send(rank, Check(self.run, step, pending.digest, _NOTHING))

    def on_parcel(self, source: int, parcel: Parcel) -> None:
        if parcel.run > self._early_run:
            self._early, self._early_run = {}, parcel.run
        is_current = parcel.run == self.run
        if parcel.run < self.run or (is_current and not self._is_running):
            return
        if is_current and parcel.step < self._step:
            self._take(source, parcel)
        elif parcel.step - self._step * is_current >= MOST_STEPS_AHEAD:
            self._fail(f"peer {source} is over {MOST_STEPS_AHEAD} calls ahead of peer {self.rank}")
        elif parcel.run == self._early_run:
            self._early.setdefault(parcel.step, []).append((source, parcel))

    async def arrival(self) -> None:
        """Return when something may have come."""
        if self._error is not None:
            raise self._error
        if not await self._transport.poll():
            if self._arrival is None or self._arrival.done():
                self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival

    def on_sum_awaited(self, ticket: int) -> None:
        """Every peer takes up a ticket here, at the same point of the same step."""
        self._ticks = 0
        if ticket > self.agreed_ticket:
            self.agreed_ticket = ticket

    def _fold(self, kind: int, signature: int) -> None:
        if self._error is not None:
            raise self._error
        self._digest = (self._digest * 48271 + 3 * signature + kind + 1) % _DIGEST_MODULUS

    def _call(self, kind: int, signature: int, sources: Collection[int]) -> tuple[int, Pending]:
        self._fold(kind, signature)
        step, self._step = self._step, self._step + 1
        self._digests.append(self._digest)
        pending = self._open[step] = self._pending(sources)
        return step, pending

    def _pending(self, sources: Collection[int]) -> Pending:
        return Pending(self, self._digest, sources)

    def _take_early(self, step: int) -> None:
        if self._early and self._early_run == self.run:
            for source, parcel in self._early.pop(step, ()):
                self._take(source, parcel)

    def _take(self, source: int, parcel: Parcel) -> None:
        age = self._step - parcel.step
        if age <= len(self._digests) and parcel.digest != self._digests[-age]:
            self._fail(f"peers {self.rank} and {source} made different calls, up to call {parcel.step + 1:,}")
        elif (pending := self._open.get(parcel.step)) is None or type(parcel) is Check:
            return
        elif pending.shape is None:
            pending.parts[source] = parcel.values
            self._close_if_whole(parcel.step, pending)
        elif source in self._subtotal_sources:
            self._add_subtotal(pending, source, parcel)
        else:
            self._add_part(pending, source, parcel)

    def _close_if_whole(self, step: int, exchange: Pending) -> None:
        if len(exchange.parts) == exchange.expected:
            del self._open[step]
            exchange.result = exchange.parts
            self._wake()

    def _pass_on(self, parcel: Parcel, ranks: list[int]) -> bool:
        """Send it to the others among `ranks`, and say whether this peer is among them."""
        for rank in ranks:
            if rank != self.rank:
                self._transport.send(rank, parcel)
        return self.rank in ranks

    def _add_part(self, pending: Pending, source: int, part: Parcel) -> None:
        if source in pending.parts:  # sent again, by a peer that we had given up for lost
            return
        pending.parts[source] = part.values
        if part.ticket > pending.ticket:
            pending.ticket = part.ticket
        pending.expected -= 1
        if not pending.expected:
            values = pending.combine([pending.parts[rank] for rank in self._role.parts_from])
            subtotal = Sum(self.run, part.step, pending.digest, values, pending.ticket)
            if self._pass_on(subtotal, self._role.subtotal_to):
                self._add_subtotal(pending, self.rank, subtotal)

    def _add_subtotal(self, pending: Pending, source: int, subtotal: Parcel) -> None:
        role = self._role
        pending.subtotals[source] = subtotal.values
        if subtotal.ticket > pending.ticket:
            pending.ticket = subtotal.ticket
        if len(pending.subtotals) < len(role.subtotals_from):
            return
        del self._open[subtotal.step]
        total = pending.combine([pending.subtotals[rank] for rank in role.subtotals_from])
        if role.total_to:
            self._pass_on(Sum(self.run, subtotal.step, pending.digest, total, pending.ticket), role.total_to)
        pending.result = total.copy()  # the solver may change it while it is still on its way to others
        self._wake()

    def _fail(self, cause: str) -> None:
        if self._is_running and self._error is None:
            self._error = OutOfStepError(
                f"The peers took different branches: {cause}. Every peer must make the same calls and yields "
                "in the same order, so a branch may depend only on the results of sums."
            )
            self._wake()

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)
