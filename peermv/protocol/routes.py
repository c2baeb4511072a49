"""A peer's contacts, and how one packet gets to each: directly, or through a relay."""

from typing import Protocol

from peermv.protocol.contact import Contact
from peermv.protocol.messages import Member
from peermv.protocol.packets import BULK, CONTROL, PROBE, VERSION, Envelope, Kind, encode_envelope
from peermv.protocol.streams import Outgoing
from peermv.protocol.world import Frame, Lane, PeerId, World


class Directory(Protocol):
    """Knows where the members are."""

    def lookup(self, peer: PeerId) -> Member | None: ...

    def own_relay(self) -> PeerId | None: ...


class Routes:
    """The lowest layer of delivery. It sends single packets, and promises nothing of them."""

    directory: Directory

    def __init__(self, own_id: PeerId, world: World) -> None:
        self.id = own_id
        self._world = world
        self._transport = world.transport
        self._contacts: dict[PeerId, Contact] = {}
        # A new contact's numbers and session start above any that an earlier one can have used.
        self._packets_numbered = 1
        self._sessions: dict[PeerId, int] = {}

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
        self._probe(contact, CONTROL, "")  # takes over the connection that found the address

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

    def _envelope(self, contact: Contact, kind: Kind, lane: Lane, number: int, attempt: int) -> Envelope:
        control, bulk = contact.incoming
        control.unacked_bytes = control.unacked_packets = 0
        return Envelope(
            VERSION, self.id, contact.peer, kind, lane, contact.session,
            number, contact.outgoing[lane].floor, attempt, control.expected, bulk.expected,
        )  # fmt: skip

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
            envelope = self._envelope(contact, kind, CONTROL, 0, 0)
        else:
            envelope = self._envelope(contact, kind, about.lane, about.number, about.attempt)
            envelope.stamp_s = about.stamp_s
        bulk = contact.incoming[BULK]
        bulk.unacked_bytes = bulk.unacked_packets = 0
        self._transmit(contact, via, CONTROL, [encode_envelope(envelope)])

    def _probe(self, contact: Contact, lane: Lane, via: PeerId) -> None:
        stream = contact.outgoing[lane]
        envelope = self._envelope(contact, PROBE, lane, stream.next_number, stream.attempt)
        envelope.stamp_s = self._world.clock()
        self._transmit(contact, via, lane, [encode_envelope(envelope)])
