"""Which of a job's keepers does what, from the copies that one of them has found. No I/O.

The rules:
- Any copy is enough to finish a job, and any coordinator's result is right. So nothing needs a majority.
- The keeper of the best copy leads: it coordinates the job if that is unfinished, and keeps one standby up to
  date. A leader stands down only for a better copy. Progress only grows, so two never do so for each other.
- A keeper deletes its copy only when it sees a leader and that leader's standby with the same manifest.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from peermv.protocol.detached import Copies, Copy
from peermv.protocol.world import PeerId

Role: TypeAlias = Literal["leader", "standby", "spare", "undecided", "damaged"]


def rank(copy: Copy) -> tuple[bool, bool, bool, bool, bool, bool, int]:
    """A cancellation is final. A job that fails on one side of a partition may succeed on the other."""
    state = copy.manifest.state
    return (
        state == "cancelled",
        not copy.damage,
        state == "done",
        copy.leads and state == "unfinished",
        state == "failed",
        copy.leads,
        copy.manifest.iterations,
    )


def best_keeper(copies: Mapping[PeerId, Copy]) -> PeerId:
    return max(copies, key=lambda peer: (rank(copies[peer]), peer))


def role_of(keeper: PeerId, copies: Mapping[PeerId, Copy]) -> Role:
    """`copies` has the keeper's own. One that is undecided waits for another to lead, or to choose."""
    leader = best_keeper(copies)
    best = copies[leader]
    if best.damage:
        return "damaged"
    if leader == keeper:
        return "leader"
    if not best.leads or best.standby not in copies:
        return "undecided"
    if best.standby == keeper:
        return "standby"
    second = copies[best.standby]
    return "spare" if second.manifest == best.manifest and not second.damage else "undecided"


def standby_candidates(job: str, machine: str, stores: Mapping[PeerId, Copies]) -> list[PeerId]:
    """The best first: on another machine than the leader's, with a copy already, and with much room."""

    def merit(peer: PeerId) -> tuple[bool, bool, int, PeerId]:
        found = stores[peer]
        has_copy = any(copy.manifest.id == job for copy in found.copies)
        return not machine or found.machine != machine, has_copy, found.free_bytes or 0, peer

    return sorted((peer for peer in stores if stores[peer].free_bytes is not None), key=merit, reverse=True)
