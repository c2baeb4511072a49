"""Noticing which peers are lost: probing those that are watched or owe an acknowledgement."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from peermv.protocol.contact import DETOUR_AFTER_S, IDLE_LIMIT_S, PROBES_A_SECOND, TICK_S, Contact, Loss
from peermv.protocol.packets import BULK, CONTROL
from peermv.protocol.routes import Routes
from peermv.protocol.streams import Outgoing
from peermv.protocol.world import Lane, PeerId, World

STALLED_TICKS = 5
STALLS_OF_A_BUSY_LANE = 8
TICKS_A_SWEEP = 10
DIRECT_RETRY_TICKS = 20
REMEMBERED_LOSSES = 1000


class Liveness(Routes):
    """The middle layer of delivery. It looks at watched and indebted contacts once a tick."""

    def __init__(self, own_id: PeerId, world: World, on_lost: Callable[[PeerId, Loss], None]) -> None:
        super().__init__(own_id, world)
        self._on_lost = on_lost
        self._watched: dict[PeerId, list[float]] = {}
        self._active: dict[Contact, None] = {}
        self._losses = self._ticks = 0
        self._timer: asyncio.TimerHandle | None = None
        self._knocks: dict[Contact, asyncio.Task[None]] = {}
        self.expects_long_steps = 0  # how many runs do

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._world.rng.uniform(0, TICK_S), self._tick)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for knock in self._knocks.values():
            knock.cancel()
        self._active.clear()

    def watch(self, peer: PeerId, every_s: float) -> None:
        """Probe `peer` when it has been quiet this long. Each call is undone by one `unwatch`."""
        self._watched.setdefault(peer, []).append(every_s)
        if peer != self.id:
            self._active[self.contact(peer)] = None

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
        contact = self._contacts.get(peer)
        if contact is not None:
            contact.was_broken = True
        if contact is None or contact.via or not (peer in self._watched or contact.has_unacknowledged):
            return
        if refused and self._has_ended(contact):
            self._lose(contact, "crashed")
        elif not contact.closed and not contact.waited(DETOUR_AFTER_S):
            contact.closed = True
            contact.unanswered_ticks = max(1, contact.unanswered_ticks)
            self._probe_all_routes(contact)
            if contact.outgoing[BULK].in_flight:
                self._probe(contact, BULK, "")

    def _has_ended(self, contact: Contact) -> bool:
        """Whether a refusal proves it. An address that never answered may be the wrong one."""
        if contact.answered:
            return contact.closed or not contact.waited(DETOUR_AFTER_S)
        # A call may start just after its peer was lost, and then has a new contact.
        member = self.directory.lookup(contact.peer)
        is_gone = member is not None and member.condition in ("crashed", "left")
        return is_gone and contact.peer in self._watched

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self._ticks += 1
        stalled_ticks = max(STALLED_TICKS, int(len(self._active) / PROBES_A_SECOND / TICK_S))
        for contact in list(self._active):
            control, bulk = contact.outgoing
            if control.in_flight or bulk.in_flight or contact.peer in self._watched:
                self._check(contact, stalled_ticks)
            else:
                self._active.pop(contact, None)
                contact.quiet_ticks = contact.unanswered_ticks = contact.excused_ticks = 0
        if self._ticks % TICKS_A_SWEEP == 0:
            self._forget_the_idle()
        if self._transport.shared is not None:
            self._transport.shared.sweep()

    def _forget_the_idle(self) -> None:
        for contact in [contact for contact in self._contacts.values() if contact not in self._active]:
            contact.idle_ticks += TICKS_A_SWEEP
            if contact.idle_ticks * TICK_S > IDLE_LIMIT_S:
                del self._contacts[contact.peer]
                self._transport.forget(contact.peer)

    def _check(self, contact: Contact, stalled_ticks: int) -> None:
        contact.tick()
        if contact.unanswered_ticks and (loss := contact.verdict()):
            self._lose(contact, loss)
            return
        gaps_s = self._watched.get(contact.peer)
        due = contact.quiet_ticks * TICK_S > (min(gaps_s) if gaps_s else IDLE_LIMIT_S)
        control, bulk = contact.outgoing
        if control.in_flight:
            due |= self._check_lane(contact, CONTROL, stalled_ticks)
        if bulk.in_flight:
            due |= self._check_lane(contact, BULK, stalled_ticks)
        if due or contact.unanswered_ticks:
            contact.unanswered_ticks += 1
            if contact.unanswered_ticks % 2:
                self._probe_all_routes(contact)
            elif self.expects_long_steps:
                self.knock(contact.peer)
        if contact.via:
            contact.detour_ticks += 1
            if contact.detour_ticks % DIRECT_RETRY_TICKS in (1, 3):
                self._probe(contact, CONTROL, "")

    def _check_lane(self, contact: Contact, lane: Lane, stalled_ticks: int) -> bool:
        """For a lane with packets in flight. Says whether the contact has been quiet for too long."""
        stream = contact.outgoing[lane]
        stream.stalled_ticks += 1
        stream.resting_ticks += 1
        # Whoever goes on sending isn't held up, and each new packet would show that an earlier one is lost.
        if stream.resting_ticks < stalled_ticks and contact.answered:
            return contact.quiet_ticks >= STALLS_OF_A_BUSY_LANE * stalled_ticks
        # The lane may have lost its last packets while the other shows life.
        if stream.stalled_ticks % (stalled_ticks + 1) == 0:
            self._probe(contact, lane, contact.via)
        return contact.quiet_ticks >= stalled_ticks

    def _probe_all_routes(self, contact: Contact) -> None:
        """Probe the route in use and, once that is in doubt, every other."""
        contact.address = self._address_of(contact.peer)
        if not (contact.closed or contact.waited(DETOUR_AFTER_S)):
            self._probe(contact, CONTROL, contact.via)
            return
        for via in dict.fromkeys([contact.via, "", *self._relays(contact)]):
            self._probe(contact, CONTROL, via)

    def _lose(self, contact: Contact, loss: Loss) -> None:
        peer = contact.peer
        if self._contacts.get(peer) is not contact:
            return
        del self._contacts[peer]
        self._active.pop(contact, None)
        self._transport.forget(peer)
        if loss != "left":
            self._losses += 1
            self._sessions.pop(peer, None)
            self._sessions[peer] = self._losses
            if len(self._sessions) > REMEMBERED_LOSSES:
                del self._sessions[next(iter(self._sessions))]
        self._on_lost(peer, loss)
        if peer in self._watched:
            if peer not in self._contacts:
                successor = self._meet(peer)
                successor.address, successor.relays = contact.address, contact.relays
            self._active[self._contacts[peer]] = None
