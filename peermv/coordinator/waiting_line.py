"""Whose turn it is, as one job works it out from its workers' accounts. It only decides, and sends nothing.

- Waiting jobs go strictly in order, those of programs that hold memory first.
- A job that fits at once goes ahead if its program holds memory already, or if it leaves every waiting job
  enough for when the jobs before that one have ended.
- If the first in line can't fit beside what other waiting programs hold, they give that up. So it only ever
  waits for programs that can go on.
"""

from collections.abc import Mapping
from typing import TypeAlias

from peermv.protocol.job_control import JobIdentity, Tenant, Tenants, Turn
from peermv.protocol.world import PeerId

BytesByPeer: TypeAlias = Mapping[PeerId, int]


class WaitingLine:
    """All jobs on the workers of `job`, at one moment."""

    def __init__(self, job: str, program: str, accounts: Mapping[PeerId, Tenants]) -> None:
        self._job, self._program, self._accounts = job, program, accounts
        self._tenants = [tenant for account in accounts.values() for tenant in account.jobs]
        waiting = {one.turn: one for one in self._tenants if one.turn is not None and one.job != job}
        self._waiting = dict(sorted(waiting.items()))
        self._holds = any(one.held_bytes for one in self._tenants if one.identity.program == program)

    @property
    def most_room(self) -> BytesByPeer:
        """What it would have if no other program had anything."""
        return {
            peer: max(0, account.memory_bytes - self._siblings_bytes(account.jobs))
            for peer, account in self._accounts.items()
        }

    @property
    def free_room(self) -> BytesByPeer:
        """What it holds, and what nobody does."""
        return {
            peer: max(
                0, account.memory_bytes - sum(one.held_bytes for one in account.jobs if one.job != self._job)
            )
            for peer, account in self._accounts.items()
        }

    @property
    def siblings_bytes(self) -> int:
        """What its program's other jobs hold."""
        return self._siblings_bytes(self._tenants)

    def _siblings_bytes(self, tenants: list[Tenant]) -> int:
        others = (one for one in tenants if one.job != self._job)
        return sum(one.held_bytes for one in others if one.identity.program == self._program)

    def room(self, turn: Turn | None) -> BytesByPeer | None:
        """What it may take now, or None if it isn't its turn."""
        if turn is not None:
            return None if self.ahead_of(turn) else self.free_room
        if self._holds:
            return self.free_room
        return {peer: _passing_room(self._accounts[peer], free) for peer, free in self.free_room.items()}

    def has_set_aside(self, needs: BytesByPeer) -> bool:
        return all(
            peer in self._accounts
            and any(one.job == self._job and one.held_bytes >= size for one in self._accounts[peer].jobs)
            for peer, size in needs.items()
        )

    def next_turn(self) -> Turn:
        return not self._holds, 1 + max((number for _, number, _ in self._waiting), default=0), self._job

    def ahead_of(self, turn: Turn) -> list[JobIdentity]:
        return [tenant.identity for other, tenant in self._waiting.items() if other < turn]

    def holders(self) -> dict[JobIdentity, int]:
        """Other programs' jobs with the bytes that each holds, the largest first."""
        held: dict[JobIdentity, int] = {}
        for one in self._tenants:
            if one.held_bytes and one.identity.program != self._program:
                held[one.identity] = held.get(one.identity, 0) + one.held_bytes
        return dict(sorted(held.items(), key=lambda item: -item[1]))

    def must_give_way(self, turn: Turn) -> bool:
        first_turn = min(self._waiting, default=turn)
        if first_turn >= turn or self._waiting[first_turn].identity.program == self._program:
            return False
        stuck = {self._program, *(one.identity.program for one in self._waiting.values())}
        for account in self._accounts.values():
            wanted_bytes = sum(one.wanted_bytes for one in account.jobs if one.turn == first_turn)
            others = [one for one in account.jobs if one.turn != first_turn and one.identity.program in stuck]
            is_in_the_way = any(one.held_bytes for one in others if one.identity.program == self._program)
            if is_in_the_way and wanted_bytes + sum(one.held_bytes for one in others) > account.memory_bytes:
                return True
        return False


def _passing_room(account: Tenants, free_bytes: int) -> int:
    room_bytes = free_bytes
    for place, waiter in enumerate(account.jobs):
        if waiter.turn is None:
            continue
        own = [one for one in account.jobs[:place] if one.identity.program == waiter.identity.program]
        staying_bytes = sum(one.held_bytes for one in (*own, *account.jobs[place + 1 :]))
        room_bytes = min(room_bytes, account.memory_bytes - waiter.wanted_bytes - staying_bytes)
        if (lacking_bytes := waiter.wanted_bytes - waiter.held_bytes) <= free_bytes:  # it is about to start
            room_bytes = min(room_bytes, free_bytes - max(0, lacking_bytes))
    return max(0, room_bytes)
