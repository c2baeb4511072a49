"""Reliable delivery to peers by id, over whichever route works.

What is sent to a peer arrives once, in order on its lane, unless that peer is reported lost. A probe's answer
returns the way the probe came, so the route that a contact settles on is known to work both ways.
"""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from peermv.arrays import Array
from peermv.protocol.contact import DETOUR_AFTER_S, IDLE_LIMIT_S, TICK_S, Contact, Loss
from peermv.protocol.handshake import Handshake
from peermv.protocol.messages import Member
from peermv.protocol.packets import VERSION, Envelope, Kind, MalformedError, decode_envelope, encode_envelope
from peermv.protocol.streams import LARGEST_CONTROL_BYTES, Outgoing, Piece, cut_into_chunks
from peermv.protocol.world import Frame, Lane, PeerId, Waybill, World

log = logging.getLogger("peermv")

STALLED_TICKS = 5
LANES = tuple(Lane)
DIRECT_RETRY_TICKS = 20
REMEMBERED_LOSSES = 1000


class Listener(Protocol):
    """Takes the messages that have arrived whole, and the news of lost peers."""

    def on_parts(
        self, source: PeerId, header: Frame, buffers: Sequence[Array | bytearray], waybill: Waybill | None
    ) -> None: ...

    def room_for(self, header: Frame, sizes: Sequence[int]) -> list[Array]: ...

    def on_unreadable(self, source: PeerId, header: Frame, cause: str) -> None: ...

    def on_lost(self, peer: PeerId, loss: Loss) -> None: ...


class Directory(Protocol):
    """Knows where the members are."""

    def lookup(self, peer: PeerId) -> Member | None: ...

    def own_relay(self) -> PeerId | None: ...


class Delivery:
    """Gets messages to peers once and in order, and notices which peers are lost."""

    directory: Directory

    def __init__(self, own_id: PeerId, world: World, listener: Listener, largest_message_bytes: int) -> None:
        self.id = own_id
        self.handshake = Handshake(own_id, world)
        self._world = world
        self._transport = world.transport
        self._listener = listener
        self._largest_message_bytes = largest_message_bytes
        self._contacts: dict[PeerId, Contact] = {}
        self._watched: dict[PeerId, list[float]] = {}
        self._sessions: dict[PeerId, int] = {}
        # A new contact's numbers and session start above any that an earlier one can have used.
        self._packets_numbered = 1
        self._losses = 0
        self._timer: asyncio.TimerHandle | None = None
        self._knocks: dict[Contact, asyncio.Task[None]] = {}
        self.expects_long_steps = 0  # how many runs do

    def start(self) -> None:
        self._transport.start(self.id, self)
        self._timer = asyncio.get_running_loop().call_later(self._world.rng.uniform(0, TICK_S), self._tick)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for knock in self._knocks.values():
            knock.cancel()
        for contact in list(self._contacts.values()):
            if contact.their_session is not None:
                self._signal(contact, Kind.GOODBYE, contact.via)
        self._contacts.clear()
        self._transport.close()

    # Sending

    def send(
        self,
        peer: PeerId,
        header: bytes,
        frames: Sequence[Frame],
        lane: Lane,
        waybill: Waybill | None,
        job: str = "",
    ) -> None:
        contact = self._contacts.get(peer) or self._meet(peer)
        size_bytes = len(header) + sum(map(len, frames))
        waiting = contact.outgoing[lane].waiting
        if size_bytes > LARGEST_CONTROL_BYTES:
            waiting.extend(cut_into_chunks(header, frames, waybill, job))
        else:
            waiting.append(Piece(Kind.MESSAGE, header, frames, size_bytes, waybill, job))
        self._flush(contact, lane)

    def discard(self, job: str) -> None:
        """Drop the bulk data of a job that hasn't left yet."""
        for contact in self._contacts.values():
            contact.outgoing[Lane.BULK].discard(job)

    def _flush(self, contact: Contact, lane: Lane) -> None:
        stream = contact.outgoing[lane]
        while stream.waiting and (taken := stream.take()):
            number, piece = taken
            self._packets_numbered += 1
            envelope = self._envelope(contact, piece.kind, lane, number, stream.attempt)
            envelope.body, envelope.sizes, envelope.waybill = piece.body, piece.sizes, piece.waybill
            self._transmit(contact, contact.via, lane, [encode_envelope(envelope), *piece.frames])

    def _envelope(self, contact: Contact, kind: Kind, lane: Lane, number: int, attempt: int) -> Envelope:
        control, bulk = contact.incoming
        control.unacked_bytes = control.unacked_packets = 0
        floor = contact.outgoing[lane].floor
        return Envelope(
            *(VERSION, self.id, contact.peer, kind, lane, contact.session),
            *(number, floor, attempt, control.expected, bulk.expected),
        )

    def _transmit(self, contact: Contact, via: PeerId, lane: Lane, frames: list[Frame]) -> None:
        if via:
            self._pass_to(via, lane, frames)
        elif not self._transport.send(contact.peer, contact.address, lane, frames) and not contact.via:
            contact.via = next(iter(self._relays(contact)), "")
            if contact.via:
                self._transmit(contact, contact.via, lane, frames)

    def _pass_to(self, peer: PeerId, lane: Lane, frames: list[Frame]) -> None:
        """Send what is for another. The contact is what closes this connection once it is idle."""
        (self._contacts.get(peer) or self._meet(peer)).idle_ticks = 0
        self._transport.send(peer, self._address_of(peer), lane, frames)

    def _signal(self, contact: Contact, kind: Kind, via: PeerId, about: Envelope | None = None) -> None:
        """Send an unnumbered packet on the control lane, which may answer the packet `about`."""
        if about is None:
            envelope = self._envelope(contact, kind, Lane.CONTROL, 0, 0)
        else:
            envelope = self._envelope(contact, kind, about.lane, about.number, about.attempt)
            envelope.stamp_s = about.stamp_s
        contact.incoming[Lane.BULK].unacked_bytes = contact.incoming[Lane.BULK].unacked_packets = 0
        self._transmit(contact, via, Lane.CONTROL, [encode_envelope(envelope)])

    def _probe(self, contact: Contact, lane: Lane, via: PeerId) -> None:
        stream = contact.outgoing[lane]
        envelope = self._envelope(contact, Kind.PROBE, lane, stream.next_number, stream.attempt)
        envelope.stamp_s = self._world.clock()
        self._transmit(contact, via, lane, [encode_envelope(envelope)])

    # Receiving

    def on_packet(self, frames: Sequence[Frame]) -> None:
        try:
            envelope = decode_envelope(frames[0])
            if not isinstance(envelope, Envelope):
                self.handshake.on_other_version(envelope)
            elif envelope.kind in (Kind.GREETING, Kind.GREETED):
                self.handshake.on_packet(envelope)
            elif envelope.destination != self.id:
                self._relay(envelope, frames)
            elif envelope.source != self.id:
                self._receive(envelope, frames[1:])
        except (MalformedError, MemoryError) as error:
            log.debug("dropped a malformed packet: %s", error)

    def _relay(self, envelope: Envelope, frames: Sequence[Frame]) -> None:
        is_known = envelope.destination in self._contacts or self.directory.lookup(envelope.destination)
        if is_known and not envelope.via:
            envelope.via = self.id
            # An acknowledgement names the lane that it is about, and always travels on the control lane.
            lane = Lane.CONTROL if envelope.kind is Kind.ACK else envelope.lane
            self._pass_to(envelope.destination, lane, [encode_envelope(envelope), *frames[1:]])

    def _receive(self, envelope: Envelope, frames: Sequence[Frame]) -> None:
        contact = self._contacts.get(envelope.source)
        if envelope.kind is Kind.GOODBYE:
            if contact is not None:
                self._lose(contact, "left")
            return
        if contact is None:
            contact = self._meet(envelope.source)
            contact.via = envelope.via
        contact.idle_ticks = 0
        if contact.their_session is None:
            contact.their_session = envelope.session
        elif envelope.session > contact.their_session:
            contact.their_session = envelope.session
            self._listener.on_lost(contact.peer, "reset")
        control, bulk = contact.outgoing
        if control.acknowledge(envelope.control_ack) | bulk.acknowledge(envelope.bulk_ack):
            contact.note_life()
        contact.incoming[envelope.lane].skip_to(envelope.floor)
        if envelope.kind is Kind.ACK:
            self._on_ack(contact, envelope)
        elif envelope.kind is Kind.PROBE:
            self._signal(contact, Kind.ACK, envelope.via, about=envelope)
        else:
            self._on_numbered(contact, envelope, frames)
        if control.waiting or bulk.waiting:
            self._flush(contact, Lane.CONTROL)
            self._flush(contact, Lane.BULK)

    def _on_ack(self, contact: Contact, envelope: Envelope) -> None:
        if envelope.stamp_s is not None:
            if not envelope.via or contact.closed or contact.waited(DETOUR_AFTER_S):
                contact.via = envelope.via
            if envelope.lane is Lane.CONTROL:
                contact.note_answer(max(0.0, self._world.clock() - envelope.stamp_s))
            if envelope.via == contact.via:
                contact.note_life()
        if envelope.via == contact.via:
            contact.outgoing[envelope.lane].rewind_if_lost(envelope.number, envelope.attempt)

    def _on_numbered(self, contact: Contact, envelope: Envelope, frames: Sequence[Frame]) -> None:
        stream = contact.incoming[envelope.lane]
        if envelope.number != stream.expected:
            self._signal(contact, Kind.ACK, envelope.via, about=envelope)
            return
        if stream.accept(len(envelope.body) + sum(map(len, frames))):
            self._signal(contact, Kind.ACK, contact.via)
        if envelope.kind is Kind.MESSAGE:
            # Copied, so that its arrays are writable and their own.
            self._listener.on_parts(contact.peer, envelope.body, [*map(bytearray, frames)], envelope.waybill)
            return
        contact.note_life()  # chunks flow on credit, so a long transfer proves that we are heard
        try:
            parts = stream.assemble(envelope, frames, self._largest_message_bytes, self._listener.room_for)
        except MemoryError:
            self._listener.on_unreadable(
                contact.peer, frames[0] if frames else b"", "it is too large for --memory"
            )
            return
        if parts:
            self._signal(contact, Kind.ACK, contact.via)  # lets the sender free its arrays
            self._listener.on_parts(contact.peer, parts[0].data, parts[1:], envelope.waybill)

    def on_rejected(self, address: str) -> None:
        self.handshake.on_rejected(address)

    # Routes

    def introduce(self, member: Member, via: PeerId | None = None) -> None:
        """Say how to reach a peer that the directory may not know yet."""
        if member.id == self.id:
            return
        contact = self._contacts.get(member.id) or self._meet(member.id)
        contact.idle_ticks = 0
        contact.relays = tuple(relay for relay in (member.relay, via) if relay)
        if not contact.address_is_proven:
            contact.address = member.address

    def prefer_address(self, peer: PeerId, address: str) -> None:
        contact = self._contacts.get(peer) or self._meet(peer)
        contact.address, contact.address_is_proven, contact.via = address, True, ""
        self._probe(contact, Lane.CONTROL, "")  # takes over the connection that found the address

    def on_moved(self, peer: PeerId, old_address: str, address: str | None) -> None:
        """Connections to an address that a peer has lost stay open, and lead nowhere."""
        contact = self._contacts.get(peer)
        if contact is not None and contact.address == old_address:
            contact.address, contact.address_is_proven = address, False
            self._transport.forget(peer)

    def _meet(self, peer: PeerId) -> Contact:
        streams = Outgoing(self._packets_numbered), Outgoing(self._packets_numbered)
        contact = Contact(peer, self._sessions.get(peer, 0), streams, address=self._address_of(peer))
        self._contacts[peer] = contact
        return contact

    def _address_of(self, peer: PeerId) -> str | None:
        contact, member = self._contacts.get(peer), self.directory.lookup(peer)
        if contact is not None and (contact.address_is_proven or member is None):
            return contact.address
        return member.address if member else None

    def _relays(self, contact: Contact) -> list[PeerId]:
        member = self.directory.lookup(contact.peer)
        candidates = (member.relay if member else None, *contact.relays, self.directory.own_relay())
        return [
            relay for relay in dict.fromkeys(candidates) if relay and relay not in (self.id, contact.peer)
        ]

    # Life and death

    def watch(self, peer: PeerId, every_s: float) -> None:
        """Probe `peer` when it has been quiet this long. Each call is undone by one `unwatch`."""
        self._watched.setdefault(peer, []).append(every_s)
        if peer not in self._contacts and peer != self.id:
            self._meet(peer)

    def unwatch(self, peer: PeerId, every_s: float) -> None:
        self._watched[peer].remove(every_s)
        if not self._watched[peer]:
            del self._watched[peer]

    def contact(self, peer: PeerId) -> Contact:
        """A coordinator may be one of its own workers, and that one has always just answered."""
        if peer != self.id:
            return self._contacts.get(peer) or self._meet(peer)
        own = Contact(peer, 0, (Outgoing(0), Outgoing(0)))
        own.note_life()
        return own

    def probe(self, peer: PeerId) -> None:
        if peer != self.id:
            self._probe_all_routes(self.contact(peer))

    def knock(self, peer: PeerId) -> None:
        """If it is only too busy to answer probes, its contact soon shows that."""
        contact = self.contact(peer)

        async def knock(address: str) -> None:
            try:
                if await self._transport.knock(address) and contact.can_be_knocked_on:
                    contact.note_busy(is_expected=self.expects_long_steps > 0)
            finally:
                del self._knocks[contact]

        if contact.address and contact.can_be_knocked_on and contact not in self._knocks:
            self._knocks[contact] = asyncio.create_task(knock(contact.address))

    @contextmanager
    def expecting_long_steps(self) -> Iterator[None]:
        """A user's function may hold the interpreter lock, so a peer that answers knocks isn't given up."""
        self.expects_long_steps += 1
        try:
            yield
        finally:
            self.expects_long_steps -= 1

    def is_answering(self, peer: PeerId) -> bool:
        contact = self._contacts.get(peer)
        return contact is not None and contact.answered and not contact.closed

    def is_sending_to(self, peer: PeerId) -> bool:
        """Whether `peer` has yet to acknowledge something."""
        contact = self._contacts.get(peer)
        return contact is not None and contact.has_unacknowledged

    def on_closed(self, peer: PeerId, refused: bool) -> None:
        if refused:
            self.handshake.on_refused(peer)  # a greeting goes by its address
        contact = self._contacts.get(peer)
        if contact is not None:
            contact.was_broken = True
        if contact is None or contact.via or not (peer in self._watched or contact.has_unacknowledged):
            return
        if refused and contact.answered and (contact.closed or not contact.waited(DETOUR_AFTER_S)):
            self._lose(contact, "crashed")
        elif not contact.closed and not contact.waited(DETOUR_AFTER_S):
            contact.closed = True
            contact.unanswered_ticks = max(1, contact.unanswered_ticks)
            self._probe_all_routes(contact)
            if contact.outgoing[Lane.BULK].in_flight:
                self._probe(contact, Lane.BULK, "")

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        for contact in list(self._contacts.values()):
            if contact.peer in self._watched or contact.has_unacknowledged:
                self._check(contact)
                continue
            contact.quiet_ticks = contact.unanswered_ticks = contact.excused_ticks = 0
            contact.idle_ticks += 1
            if contact.idle_ticks * TICK_S >= IDLE_LIMIT_S:
                del self._contacts[contact.peer]
                self._transport.forget(contact.peer)
        if self._transport.shared is not None:
            self._transport.shared.sweep()

    def _check(self, contact: Contact) -> None:
        contact.tick()
        if loss := contact.verdict():
            self._lose(contact, loss)
            return
        due = contact.quiet_ticks * TICK_S > min(self._watched.get(contact.peer, ()), default=IDLE_LIMIT_S)
        for lane, stream in zip(LANES, contact.outgoing, strict=True):
            if stream.in_flight:
                stream.stalled_ticks += 1
                due |= contact.quiet_ticks >= STALLED_TICKS
                # The lane may have lost its last packets while the other shows life.
                if stream.stalled_ticks % (STALLED_TICKS + 1) == 0:
                    self._probe(contact, lane, contact.via)
        if due or contact.unanswered_ticks:
            contact.unanswered_ticks += 1
            if contact.unanswered_ticks % 2:
                self._probe_all_routes(contact)
            elif self.expects_long_steps:
                self.knock(contact.peer)
        if contact.via:
            contact.detour_ticks += 1
            if contact.detour_ticks % DIRECT_RETRY_TICKS in (1, 3):
                self._probe(contact, Lane.CONTROL, "")

    def _probe_all_routes(self, contact: Contact) -> None:
        """Probe the route in use and, once that is in doubt, every other."""
        contact.address = self._address_of(contact.peer)
        routes = [contact.via]
        if contact.closed or contact.waited(DETOUR_AFTER_S):
            routes += ["", *self._relays(contact)]
        for via in dict.fromkeys(routes):
            self._probe(contact, Lane.CONTROL, via)

    def _lose(self, contact: Contact, loss: Loss) -> None:
        peer = contact.peer
        if self._contacts.get(peer) is not contact:
            return
        del self._contacts[peer]
        self._transport.forget(peer)
        if loss != "left":
            self._losses += 1
            self._sessions.pop(peer, None)
            self._sessions[peer] = self._losses
            if len(self._sessions) > REMEMBERED_LOSSES:
                del self._sessions[next(iter(self._sessions))]
        self._listener.on_lost(peer, loss)
        if peer in self._watched and peer not in self._contacts:
            successor = self._meet(peer)
            successor.address, successor.relays = contact.address, contact.relays
