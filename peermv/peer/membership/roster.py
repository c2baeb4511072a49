"""One peer's table of the other members, with no I/O.

Of two records of a peer the higher version wins and, at the same version, the one that says it is gone. So a
peer that was wrongly given up comes back by raising its version.
"""

import bisect
import zlib
from collections.abc import Iterable

from peermv.protocol.messages import Member
from peermv.protocol.world import PeerId

REMEMBERED_GONE = 256  # besides one for each that was ever alive at once
WATCHED_SUCCESSORS = 2
FINGER_BASE = 8


def _fingerprint(member: Member) -> int:
    return zlib.crc32(member.id.encode(), member.version & 0xFFFFFFFF)


class Founders:
    """The members of a network that starts already formed, sorted once for all of their rosters."""

    def __init__(self, members: Iterable[Member]) -> None:
        self.alive = {member.id: member for member in members}
        self.ring = sorted(self.alive)
        self.digest = sum(map(_fingerprint, self.alive.values()))


class Roster:
    """The newest record of each other member, and the ring of the living."""

    def __init__(self, own_id: PeerId) -> None:
        self._own_id = own_id
        self.alive: dict[PeerId, Member] = {}
        self.gone: dict[PeerId, Member] = {}
        self._ring = [own_id]
        self._digest = 0
        self._most_alive = 0
        self._doubted: dict[PeerId, int] = {}

    def seed(self, founders: Founders) -> None:
        self.alive, self._ring, self._digest = founders.alive.copy(), founders.ring.copy(), founders.digest
        if own := self.alive.pop(self._own_id, None):
            self._digest -= _fingerprint(own)
        else:
            bisect.insort(self._ring, self._own_id)

    def merge(self, member: Member) -> bool:
        """Take in a record of another peer, and say whether it was news."""
        known = self.alive.get(member.id) or self.gone.get(member.id)
        if known is not None and _rank(member) <= _rank(known):
            return False
        self._most_alive = max(self._most_alive, len(self.alive))
        self.gone.pop(member.id, None)
        if old := self.alive.pop(member.id, None):
            self._digest -= _fingerprint(old)
            del self._ring[bisect.bisect_left(self._ring, member.id)]
        if member.condition == "alive":
            self.alive[member.id] = member
            self._digest += _fingerprint(member)
            bisect.insort(self._ring, member.id)
        else:
            self.gone[member.id] = member
            # An obituary that is forgotten while it still travels would be news again, for ever.
            if len(self.gone) > REMEMBERED_GONE + self._most_alive:
                oldest = next(iter(self.gone))
                del self.gone[oldest]
                self._doubted.pop(oldest, None)
        return True

    def doubt(self, peer: PeerId, version: int) -> bool:
        """Note that some gave a peer up at `version`. Say whether that is news, which it hasn't answered."""
        known = self.alive.get(peer) or self.gone.get(peer)
        if known is None or version < known.version or version <= self._doubted.get(peer, -1):
            return False
        self._doubted[peer] = version
        return True

    def digest(self, own: Member) -> int:
        """Equal on two peers that hold the same living records."""
        return self._digest + _fingerprint(own)

    def successors(self) -> list[PeerId]:
        """The next peers on the ring of ids. Every peer is watched by those just before it."""
        return self._at(range(1, WATCHED_SUCCESSORS + 1))

    def fingers(self) -> list[PeerId]:
        """Whom to tell of a change, so that it reaches everyone in a logarithmic number of steps."""
        return self.successors() + self._at(FINGER_BASE**power for power in range(1, 6))

    def _at(self, offsets: Iterable[int]) -> list[PeerId]:
        own, size = bisect.bisect_left(self._ring, self._own_id), len(self._ring)
        return [self._ring[(own + offset) % size] for offset in offsets if offset < size]


def _rank(member: Member) -> tuple[int, bool]:
    return member.version, member.condition != "alive"
