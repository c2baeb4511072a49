"""Reliable delivery to peers by id, over whichever route works.

What is sent to a peer arrives once, in order on its lane, unless that peer is reported lost. A probe's answer
returns the way the probe came, so the route that a contact settles on is known to work both ways.
"""

import logging
from collections.abc import Sequence
from typing import Protocol

from peermv.arrays import Array
from peermv.protocol.contact import DETOUR_AFTER_S, Contact, Loss
from peermv.protocol.handshake import Handshake
from peermv.protocol.liveness import Liveness
from peermv.protocol.packets import (
    ACK,
    BULK,
    CONTROL,
    MESSAGE,
    PROBE,
    Envelope,
    Kind,
    MalformedError,
    decode_envelope,
    encode_envelope,
)
from peermv.protocol.streams import LARGEST_CONTROL_BYTES, Piece, cut_into_chunks
from peermv.protocol.world import Frame, Lane, PeerId, Waybill, World

log = logging.getLogger("peermv")

_GREETINGS, _GOODBYE = (Kind.GREETING, Kind.GREETED), Kind.GOODBYE


class Listener(Protocol):
    """Takes the messages that have arrived whole, and the news of lost peers."""

    def on_parts(
        self, source: PeerId, header: Frame, buffers: Sequence[Array | bytearray], waybill: Waybill | None
    ) -> None: ...

    def room_for(self, header: Frame, sizes: Sequence[int]) -> list[Array]: ...

    def on_unreadable(self, source: PeerId, header: Frame, cause: str) -> None: ...

    def on_lost(self, peer: PeerId, loss: Loss) -> None: ...


class Delivery(Liveness):
    """Gets messages to peers once and in order."""

    def __init__(self, own_id: PeerId, world: World, listener: Listener, largest_message_bytes: int) -> None:
        super().__init__(own_id, world, listener.on_lost)
        self.handshake = Handshake(own_id, world)
        self._listener = listener
        self._largest_message_bytes = largest_message_bytes

    def start(self) -> None:
        self._transport.start(self.id, self)
        super().start()

    def close(self) -> None:
        super().close()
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
        size_bytes = len(header)
        for frame in frames:
            size_bytes += len(frame)
        stream = contact.outgoing[lane]
        if size_bytes > LARGEST_CONTROL_BYTES:
            stream.waiting.extend(cut_into_chunks(header, frames, waybill, job))
        elif stream.waiting or not stream.has_credit():
            stream.waiting.append(Piece(MESSAGE, header, frames, size_bytes, waybill, job))
        else:
            self._launch(contact, lane, Piece(MESSAGE, header, frames, size_bytes, waybill, job))
            return
        self._flush(contact, lane)

    def connect(self, peer: PeerId) -> None:
        """Dial a member, with a packet that needs no answer."""
        if peer != self.id and self._address_of(peer) and not self.is_answering(peer):
            self._signal(self.contact(peer), ACK, "")

    def discard(self, job: str) -> None:
        """Drop the bulk data of a job that hasn't left yet."""
        for contact in self._contacts.values():
            contact.outgoing[BULK].discard(job)

    def _flush(self, contact: Contact, lane: Lane) -> None:
        stream = contact.outgoing[lane]
        while stream.waiting and stream.has_credit():
            self._launch(contact, lane, stream.waiting.popleft())

    def _launch(self, contact: Contact, lane: Lane, piece: Piece) -> None:
        stream = contact.outgoing[lane]
        self._packets_numbered += 1
        self._active[contact] = None
        envelope = self._envelope(contact, piece.kind, lane, stream.launch(piece), stream.attempt)
        envelope.body, envelope.sizes, envelope.waybill = piece.body, piece.sizes, piece.waybill
        self._transmit(contact, contact.via, lane, [encode_envelope(envelope), *piece.frames])

    # Receiving

    def on_packet(self, frames: Sequence[Frame]) -> None:
        try:
            envelope = decode_envelope(frames[0])
            if not isinstance(envelope, Envelope):
                self.handshake.on_other_version(envelope)
            elif envelope.kind in _GREETINGS:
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
            lane = CONTROL if envelope.kind is ACK else envelope.lane
            self._pass_to(envelope.destination, lane, [encode_envelope(envelope), *frames[1:]])

    def _receive(self, envelope: Envelope, frames: Sequence[Frame]) -> None:
        contact = self._contacts.get(envelope.source)
        if envelope.kind is _GOODBYE:
            if contact is not None:
                self._lose(contact, "left")
            return
        if contact is None:
            contact = self._meet(envelope.source)
            contact.via = envelope.via
        contact.idle_ticks = 0
        if contact.their_session is None:
            contact.their_session, contact.first_heard_s = envelope.session, self._world.clock()
        elif envelope.session > contact.their_session:
            contact.their_session = envelope.session
            self._listener.on_lost(contact.peer, "reset")
        control, bulk = contact.outgoing
        is_news = control.acknowledge(envelope.control_ack)
        if (bulk.in_flight and bulk.acknowledge(envelope.bulk_ack)) or is_news:
            contact.note_life()
        contact.incoming[envelope.lane].skip_to(envelope.floor)
        if envelope.kind is ACK:
            self._on_ack(contact, envelope)
        elif envelope.kind is PROBE:
            self._signal(contact, ACK, envelope.via, about=envelope)
        else:
            self._on_numbered(contact, envelope, frames)
        if control.waiting or bulk.waiting:
            self._flush(contact, CONTROL)
            self._flush(contact, BULK)

    def _on_ack(self, contact: Contact, envelope: Envelope) -> None:
        if envelope.stamp_s is not None:
            if not envelope.via or contact.closed or contact.waited(DETOUR_AFTER_S):
                contact.via = envelope.via
            if envelope.lane is CONTROL:
                contact.note_answer(envelope.stamp_s, self._world.clock())
            if envelope.via == contact.via:
                contact.note_life()
        if envelope.via == contact.via:
            contact.outgoing[envelope.lane].rewind_if_lost(envelope.number, envelope.attempt)

    def _on_numbered(self, contact: Contact, envelope: Envelope, frames: Sequence[Frame]) -> None:
        stream = contact.incoming[envelope.lane]
        if envelope.number != stream.expected:
            self._signal(contact, ACK, envelope.via, about=envelope)
            return
        size_bytes = len(envelope.body)
        for frame in frames:
            size_bytes += len(frame)
        if stream.accept(size_bytes):
            self._signal(contact, ACK, contact.via)
        if envelope.kind is MESSAGE:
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
            self._signal(contact, ACK, contact.via)  # lets the sender free its arrays
            self._listener.on_parts(contact.peer, parts[0].data, parts[1:], envelope.waybill)

    def on_rejected(self, address: str) -> None:
        self.handshake.on_rejected(address)

    def on_closed(self, peer: PeerId, refused: bool) -> None:
        if refused:
            self.handshake.on_refused(peer)  # a greeting goes by its address
        super().on_closed(peer, refused)
