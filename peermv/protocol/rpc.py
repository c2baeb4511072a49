"""Typed messages and calls, on one channel for each job and one for the network itself."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from peermv.arrays import Array
from peermv.linalg.parcels import Parcel
from peermv.protocol.codec import Codec, Letter
from peermv.protocol.contact import Loss
from peermv.protocol.crossings import Crossed, Crossing
from peermv.protocol.delivery import Delivery
from peermv.protocol.messages import Failure, Message, Place, RowsAhead, Values, Wire, kind_of
from peermv.protocol.packets import BULK, CONTROL, MalformedError
from peermv.protocol.streams import LARGEST_CONTROL_BYTES
from peermv.protocol.world import Frame, Lane, PeerId, Shaper, Waybill, World
from peermv.scratch import IN_MEMORY, NoDiskError

Answer = TypeVar("Answer", bound=Message)

NETWORK_CHANNEL = ""
ENVELOPE_BYTES = 50
_ALIGNMENT = 64
# `Wire` must not overtake the fragments that it names, so they all take the bulk lane at any size.
_ALWAYS_BULK = frozenset((RowsAhead, Place, Values, Wire))


class PeerLostError(Exception):
    """The peer that a call waited for is gone."""

    def __init__(self, peer: PeerId, loss: Loss) -> None:
        super().__init__(f"peer {peer}: {loss}")
        self.peer, self.loss = peer, loss


class RefusedError(Exception):
    """A peer answered a call with a `Failure`."""

    def __init__(self, peer: PeerId, failure: Failure) -> None:
        super().__init__(f"peer {peer}: {failure.detail or failure.cause}")
        self.peer, self.cause, self.detail = peer, failure.cause, failure.detail


class Handler(Protocol):
    """Takes a channel's letters, and the news of lost peers."""

    def on_letter(self, source: PeerId, letter: Letter) -> None: ...

    def on_lost(self, peer: PeerId, loss: Loss) -> None: ...


class Meter(Protocol):
    """Counts a channel's traffic."""

    def count_sent(self, peer: PeerId, kind: str, size_bytes: int) -> None: ...

    def count_received(self, peer: PeerId, kind: str, size_bytes: int) -> None: ...


class _PendingRequest(NamedTuple):
    """A call that awaits its answer."""

    peer: PeerId
    answer: asyncio.Future[Message]


def lane_for(letter: Letter, size_bytes: int) -> Lane:
    return BULK if size_bytes > LARGEST_CONTROL_BYTES or type(letter.message) in _ALWAYS_BULK else CONTROL


class Rpc:
    """Decodes what is delivered, and hands it to its channel."""

    def __init__(
        self,
        own_id: PeerId,
        world: World,
        largest_message_bytes: int,
        on_unknown_job: Callable[[PeerId, Letter], None],
    ) -> None:
        self.delivery = Delivery(own_id, world, self, largest_message_bytes)
        self.shared = world.transport.shared
        self.codec = Codec(self.shared)
        self.channels: dict[str, Channel] = {}
        self.coordinated: dict[str, Channel] = {}  # a job is in both if its coordinator works on it too
        self.call_numbers = itertools.count(1)
        self._on_unknown_job = on_unknown_job

    def on_parts(
        self,
        source: PeerId,
        header: Frame,
        buffers: Sequence[Array | bytearray],
        waybill: Waybill | None,
        for_coordinator: bool | None = None,
    ) -> None:
        try:
            letter, shared_bytes = self.codec.decode(header, buffers)
        except MalformedError as error:
            self.on_unreadable(source, header, str(error))
            return
        if self.coordinated or for_coordinator:
            channel = self._channel_for(letter, for_coordinator)
        else:
            channel = self.channels.get(letter.job)
        if channel is None:
            self._on_unknown_job(source, letter)
            return
        size_bytes = ENVELOPE_BYTES + len(header) + sum(map(len, buffers)) + shared_bytes
        if channel.shaper is None:
            channel.deliver(source, letter, size_bytes)
        elif isinstance(letter.message, Crossing):
            answer = partial(channel.send_aside, source)
            channel.shaper.on_crossing(channel.hosts.get(source, 0), letter.message, answer)
        elif isinstance(letter.message, Crossed):
            channel.shaper.on_crossed(letter.message)
        elif waybill is None:
            channel.deliver(source, letter, size_bytes)
        else:
            deliver = partial(channel.deliver, source, letter, size_bytes)
            lane = lane_for(letter, size_bytes)
            channel.shaper.arrive(channel.hosts.get(source, 0), lane, size_bytes, waybill, deliver)

    def room_for(self, header: Frame, sizes: Sequence[int]) -> list[Array]:
        """For the parts of a long message. A job that keeps its vectors on disk gets them there."""
        scratch, channels = IN_MEMORY, self.channels | self.coordinated
        if any(channel.scratch.on_disk for channel in channels.values()):
            with suppress(MalformedError, KeyError):
                scratch = channels[self.codec.decode_outside(header).job].scratch
        if not scratch.on_disk:
            return [np.empty(size, np.uint8) for size in sizes]
        starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        try:
            room = scratch.empty(starts[-1], np.uint8)
        except NoDiskError:
            raise MemoryError from None
        return [room[start : start + size] for start, size in zip(starts, sizes, strict=False)]

    def _channel_for(self, letter: Letter, for_coordinator: bool | None) -> "Channel | None":
        """A letter from this very peer says whom it is for. Of others, only parcels are for its worker."""
        served, own = self.channels.get(letter.job), self.coordinated.get(letter.job)
        if letter.answers:
            return served if own is None or (served and served.awaits(letter.answers)) else own
        if for_coordinator is None:
            for_coordinator = own is not None and not isinstance(letter.message, Parcel)
        return own if for_coordinator else served

    def on_unreadable(self, source: PeerId, header: Frame, cause: str) -> None:
        """Whoever waits on this message learns that it can't be read."""
        outside = self.codec.decode_outside(header)
        failure = Failure("internal", f"a message can't be read: {cause[:200]}")
        if outside.call:
            self.send_now(source, Letter(outside.job, outside.epoch, failure, answers=outside.call))
        elif outside.answers:
            letter = Letter(outside.job, outside.epoch, failure, answers=outside.answers)
            if channel := self._channel_for(letter, None):
                channel.deliver(source, letter, 0)

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        for channel in [*self.channels.values(), *self.coordinated.values()]:
            channel.fail_calls(peer, loss)
            channel.handler.on_lost(peer, loss)

    def send_now(self, peer: PeerId, letter: Letter) -> None:
        """Send outside any channel, and so past any emulated link."""
        header, frames, _ = self.codec.encode(letter)
        self.transmit(peer, header, frames, CONTROL, None)

    def transmit(
        self,
        peer: PeerId,
        header: bytes,
        frames: Sequence[Frame],
        lane: Lane,
        waybill: Waybill | None,
        job: str = "",
        from_worker: bool = False,
    ) -> None:
        """What a peer sends to itself takes no link, but is copied like any other letter."""
        if peer != self.delivery.id:
            self.delivery.send(peer, header, frames, lane, waybill, job)
        else:
            buffers = [bytearray(frame) for frame in frames]
            asyncio.get_running_loop().call_soon(self.on_parts, peer, header, buffers, waybill, from_worker)


class Channel:
    """One job's messages, calls and answers, or those of the network itself."""

    def __init__(
        self,
        rpc: Rpc,
        job: str,
        handler: Handler,
        meter: Meter | None = None,
        shaper: Shaper | None = None,
        watch_every_s: float = 1.0,
        *,
        coordinates: bool = False,
    ) -> None:
        self.job = job
        self.epoch = 0
        self.handler = handler
        self.shaper = shaper
        self.shared = None if shaper else rpc.shared  # arrays by name would get past an emulated link
        self.scratch = IN_MEMORY  # for the arrays that arrive
        self.watch_every_s = watch_every_s  # for a peer that owes an answer
        self.hosts: dict[PeerId, int] = {}  # each peer's number in the emulated network
        self._rpc = rpc
        self._meter = meter
        self._calls: dict[int, _PendingRequest] = {}
        self._is_workers = not coordinates and job != NETWORK_CHANNEL
        self._table = rpc.coordinated if coordinates else rpc.channels
        self._table[job] = self

    def begin_epoch(self, epoch: int | None = None) -> None:
        """By default the next one."""
        self.epoch = self.epoch + 1 if epoch is None else epoch

    def close(self) -> None:
        self._table.pop(self.job, None)
        if self.job not in self._rpc.coordinated:  # whose fragments may still be on their way
            self._rpc.delivery.discard(self.job)
        if self.shaper is not None:
            self.shaper.close()
        for call in list(self._calls.values()):
            call.answer.cancel()

    def send(self, peer: PeerId, message: Message) -> None:
        """Queue a message. Its arrays must not change afterwards."""
        self._send_letter(peer, Letter(self.job, self.epoch, message))

    def send_aside(self, peer: PeerId, message: Message) -> None:
        """For the emulator's own messages, which are neither held back nor counted."""
        header, frames, _ = self._rpc.codec.encode(Letter(self.job, self.epoch, message))
        self._rpc.transmit(peer, header, frames, CONTROL, None, self.job, self._is_workers)

    def connect(self, peer: PeerId, host: int) -> None:
        """Open a connection ahead of the first message, which would wait five round trips for it."""
        self._rpc.delivery.connect(peer)
        if self.shaper is not None:
            self.shaper.connect(host)

    def answer(self, peer: PeerId, request: Letter, message: Message) -> None:
        if request.call:
            self._send_letter(peer, Letter(self.job, request.epoch, message, answers=request.call))

    async def call(self, peer: PeerId, message: Message, expected: type[Answer]) -> Answer:
        """Send a request and wait for its answer, for as long as the peer lives."""
        number = next(self._rpc.call_numbers)
        call = self._calls[number] = _PendingRequest(peer, asyncio.get_running_loop().create_future())
        self._rpc.delivery.watch(peer, self.watch_every_s)
        try:
            self._send_letter(peer, Letter(self.job, self.epoch, message, call=number))
            del message  # a fragment is freed as it is acknowledged
            answer = await call.answer
        finally:
            del self._calls[number]
            self._rpc.delivery.unwatch(peer, self.watch_every_s)
        if isinstance(answer, expected):
            return answer
        if not isinstance(answer, Failure):
            answer = Failure("internal", f"it answered with an unexpected {kind_of(answer)!r} message")
        raise RefusedError(peer, answer)

    def awaits(self, call: int) -> bool:
        return call in self._calls

    def deliver(self, source: PeerId, letter: Letter, size_bytes: int) -> None:
        if self._meter is not None:
            self._meter.count_received(source, kind_of(letter.message), size_bytes)
        if not letter.answers:
            self.handler.on_letter(source, letter)
        elif (call := self._calls.get(letter.answers)) and call.peer == source and not call.answer.done():
            call.answer.set_result(letter.message)

    def fail_calls(self, peer: PeerId, loss: Loss) -> None:
        for call in self._calls.values():
            if call.peer == peer and not call.answer.done():
                call.answer.set_exception(PeerLostError(peer, loss))

    def _send_letter(self, peer: PeerId, letter: Letter) -> None:
        header, frames, shared_bytes = self._rpc.codec.encode(letter)
        size_bytes = ENVELOPE_BYTES + len(header) + sum(map(len, frames)) + shared_bytes
        if self._meter is not None:
            self._meter.count_sent(peer, kind_of(letter.message), size_bytes)
        lane = lane_for(letter, size_bytes - shared_bytes)
        if self.shaper is None:
            self._rpc.transmit(peer, header, frames, lane, None, self.job, self._is_workers)
        else:
            send = partial(
                self._rpc.transmit, peer, header, frames, lane, job=self.job, from_worker=self._is_workers
            )
            self.shaper.depart(self.hosts.get(peer, 0), lane, size_bytes, send)
