"""Keeping the roster true: watching a few peers, spreading changes, and calling back those given up.

No message is answered by more than a few, and a peer passes news on ever less often while it keeps coming.
So the end of a cut costs about N log N messages, however many peers were given up.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from peermv.peer.membership.roster import Founders, Roster
from peermv.protocol.addresses import is_loopback
from peermv.protocol.contact import Loss, watch_gap_s
from peermv.protocol.delivery import Delivery
from peermv.protocol.messages import LOSSES, Changes, Digest, Member, Table
from peermv.protocol.rpc import Channel
from peermv.protocol.world import PeerId, World

log = logging.getLogger("peermv.members")

WATCH_EVERY_S = 4.0
SPREAD_AFTER_S = 0.02  # changes that come together travel together
LONGEST_SPREAD_GAP_S = 1.0
SETTLED_AFTER_S = 0.3
UPKEEP_EVERY_S = 2.5
UPKEEPS_A_DIGEST = 8
RECALLS_AN_UPKEEP = 8
CHECKS_A_TABLE = 2
RECALL_FOR_S = 3600.0
LONGEST_RECALL_GAP_S = {"silent": 5.0, "crashed": 300.0}  # even a refused connection may be a passing fault


def _role(member: Member) -> str:
    return "peer" if member.works else "submitter"


class Membership:
    """One peer's part in keeping all rosters true."""

    def __init__(
        self,
        own: Member,
        world: World,
        channel: Channel,
        delivery: Delivery,
        on_gone: Callable[[PeerId, Loss], None],
    ) -> None:
        self.own = own
        self.roster = Roster(own.id)
        self._world = world
        self._channel = channel
        self._delivery = delivery
        self._on_gone = on_gone
        self._watched: list[PeerId] = []
        self._watch_gap_s = WATCH_EVERY_S
        self._news: dict[PeerId, Member] = {}
        self._new_doubts: dict[PeerId, int] = {}
        self._recalls: dict[PeerId, tuple[float, float]] = {}  # when it was lost, and when to call next
        self._changed = asyncio.Event()
        self._spreading: asyncio.TimerHandle | None = None
        self._settling: asyncio.TimerHandle | None = None
        self._spread_gap_s = SPREAD_AFTER_S
        self._spread_at_s = -math.inf

    def lookup(self, peer: PeerId) -> Member | None:
        return self.roster.alive.get(peer) or self.roster.gone.get(peer)

    def own_relay(self) -> PeerId | None:
        return self.own.relay

    def others(self) -> list[Member]:
        return list(self.roster.alive.values())

    async def changed(self, timeout_s: float) -> None:
        """Return at the next change, or after the timeout."""
        timer = asyncio.get_running_loop().call_later(timeout_s, self._wake)
        try:
            await self._changed.wait()
        finally:
            timer.cancel()

    def seed(self, founders: Founders) -> None:
        """Start as a member of a network that has already formed."""
        self.roster.seed(founders)
        self._rewatch()

    def update_own(self, **changes: Any) -> None:
        self.own = replace(self.own, **changes, version=self.own.version + 1)
        self._announce(self.own)

    def merge(self, members: Iterable[Member], *, spread: bool = True) -> None:
        for member in members:
            if member.id == self.own.id:
                if member.condition != "alive":
                    self._refute(member.version)
                continue
            was_alive, known = member.id in self.roster.alive, self.lookup(member.id)
            if not self.roster.merge(member):
                continue
            if known and known.address and known.address != member.address and not is_loopback(known.address):
                self._delivery.on_moved(member.id, known.address, member.address)
            if member.condition == "alive":
                self._recalls.pop(member.id, None)
                if not was_alive:
                    log.info("%s %s joined", _role(member), member)
            elif was_alive:
                log.info("%s %s %s", _role(member), member, LOSSES[member.condition])
                self._on_gone(member.id, member.condition)
            self._announce(member if spread else None)
        self._wake()

    def _refute(self, version: int) -> None:
        if version >= self.own.version:
            self.own = replace(self.own, version=version)
            self.update_own()

    def on_lost(self, peer: PeerId, loss: Loss) -> None:
        if loss != "reset" and (member := self.roster.alive.get(peer)):
            self.merge([replace(member, condition=loss)])
            self._recalls[peer] = self._world.clock(), 0.0

    def on_message(self, source: PeerId, message: Changes | Digest | Table) -> None:
        if isinstance(message, Changes):
            self._on_changes(source, message)
        elif isinstance(message, Digest):
            if message.value != self.roster.digest(self.own):
                self.compare_with(source)
        else:
            self._compare(source, message)

    def _on_changes(self, source: PeerId, changes: Changes) -> None:
        version = self.own.version
        self.merge(changes.members)
        if self.own.version > version:
            self.compare_with(source)  # we were out of its reach, so each may have missed news
        elif any(member.id == self.own.id and member.condition != "alive" for member in changes.members):
            self._channel.send(source, Changes([self.own]))
        for peer, doubted_version in changes.doubted.items():
            if peer == self.own.id:
                self._refute(doubted_version)
            elif self.roster.doubt(peer, doubted_version):
                self._new_doubts[peer] = doubted_version
                self._announce(None)

    def compare_with(self, peer: PeerId) -> None:
        self._channel.send(peer, Table([self.own, *self.others()], wants_yours=True))

    def _compare(self, source: PeerId, theirs: Table) -> None:
        """A stale table may not bury anyone: where the two disagree, the peer in question is asked."""
        self.merge(member for member in theirs.members if member.condition == "alive")
        listed = {member.id for member in theirs.members}
        disputed = {peer: member.version for peer, member in self.roster.gone.items() if peer in listed}
        if disputed:
            self._channel.send(source, Changes([], disputed))
        for peer in self._a_few(list(disputed)):  # a doubt is passed on only once, and may be lost
            self._recall(peer)
        for peer in self._a_few([peer for peer in self.roster.alive if peer not in listed]):
            self._channel.send(peer, Changes([self.own]))  # goes unacknowledged if that peer is dead
        if theirs.wants_yours:
            self._channel.send(source, Table([self.own, *self.others()]))

    def _a_few(self, peers: list[PeerId]) -> list[PeerId]:
        return self._world.rng.sample(peers, min(len(peers), CHECKS_A_TABLE))

    def _recall(self, peer: PeerId) -> None:
        """Show a peer its own obituary. If it lives, it answers with a higher version."""
        if (member := self.roster.gone.get(peer)) and not self._delivery.is_sending_to(peer):
            self._channel.send(peer, Changes([self.own, member]))

    async def keep_up(self) -> None:
        upkeeps = self._world.rng.randrange(UPKEEPS_A_DIGEST)
        while True:
            await asyncio.sleep(UPKEEP_EVERY_S)
            upkeeps += 1
            if upkeeps % UPKEEPS_A_DIGEST == 0:
                self._send_digest()
            self._recall_those_due()

    def _send_digest(self) -> None:
        for peer in self.roster.successors()[:1]:
            self._channel.send(peer, Digest(self.roster.digest(self.own)))

    def _recall_those_due(self) -> None:
        now_s = self._world.clock()
        due = [peer for peer, (_, due_s) in self._recalls.items() if due_s <= now_s]
        for peer in due[:RECALLS_AN_UPKEEP]:
            lost_s, _ = self._recalls.pop(peer)
            member = self.roster.gone.get(peer)
            if member and member.condition in LONGEST_RECALL_GAP_S and now_s - lost_s < RECALL_FOR_S:
                gap_s = min((now_s - lost_s) / 2, LONGEST_RECALL_GAP_S[member.condition])
                self._recalls[peer] = lost_s, now_s + gap_s
                self._recall(peer)

    def close(self) -> None:
        for timer in (self._spreading, self._settling):
            if timer is not None:
                timer.cancel()
        self._news[self.own.id] = replace(self.own, condition="left")
        for peer in self.roster.fingers():
            self._channel.send(peer, Changes(list(self._news.values())))

    def _announce(self, member: Member | None) -> None:
        if member is not None:
            self._news[member.id] = member
        if self._spreading is None:
            quiet_s = self._world.clock() - self._spread_at_s
            is_busy = quiet_s < LONGEST_SPREAD_GAP_S
            self._spread_gap_s = (
                min(2 * self._spread_gap_s, LONGEST_SPREAD_GAP_S) if is_busy else SPREAD_AFTER_S
            )
            delay_s = max(SPREAD_AFTER_S, self._spread_gap_s - quiet_s)
            self._spreading = asyncio.get_running_loop().call_later(delay_s, self._spread)

    def _spread(self) -> None:
        self._mend_relay()
        changes = Changes(list(self._news.values()), self._new_doubts)
        relay = [self.own.relay] if self.own.relay and self.own.id in self._news else []
        self._news, self._new_doubts, self._spreading = {}, {}, None
        # What we passed on before we knew of a successor may have missed it.
        if self._settling is not None or not set(self.roster.successors()) <= set(self._watched):
            self._compare_when_settled()
        self._rewatch()
        if changes.members or changes.doubted:
            self._spread_at_s = self._world.clock()
            for peer in dict.fromkeys(self.roster.fingers() + relay):
                self._channel.send(peer, changes)

    def _compare_when_settled(self) -> None:
        """While news still travels, any two rosters differ."""

        def settled() -> None:
            self._settling = None
            self._send_digest()

        if self._settling is not None:
            self._settling.cancel()
        delay_s = SETTLED_AFTER_S + 2 * self._spread_gap_s
        self._settling = asyncio.get_running_loop().call_later(delay_s, settled)

    def _mend_relay(self) -> None:
        relay = self.roster.alive.get(self.own.relay or "")
        if self.own.relay is None or (relay and relay.address):
            return
        candidates = [member for member in self.others() if member.address]
        # A one-shot submitter is soon gone, and few can dial a loopback address.
        lasting = [
            one for one in candidates if one.works and not is_loopback(one.address or "")
        ] or candidates
        if lasting:
            self.update_own(relay=self._world.rng.choice(lasting).id)

    def _rewatch(self) -> None:
        relay = [self.own.relay] if self.own.relay and self.own.relay in self.roster.alive else []
        watched, self._watched = self._watched, self.roster.successors() + relay
        gap_s, self._watch_gap_s = self._watch_gap_s, watch_gap_s(WATCH_EVERY_S, len(self.roster.alive))
        for peer in self._watched:
            self._delivery.watch(peer, self._watch_gap_s)
        for peer in watched:
            self._delivery.unwatch(peer, gap_s)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
