"""What one peer knows of its line to another: the route, the two lanes, and whether it still answers.

Only proof that the other side hears us counts as life, so a cut in either direction is noticed. Silence is
counted in ticks of our own loop, so a peer that was itself frozen blames nobody.

A peer whose interpreter is held up answers no probe, but ZeroMQ's own thread still answers a knock: a new
connection to its address. That tells a busy peer from one that is frozen or gone.
"""

import itertools
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from peermv.protocol.streams import Incoming, Outgoing
from peermv.protocol.world import PeerId

TICK_S = 0.5
SILENCE_LIMIT_S = 12.0
LIMIT_AFTER_CLOSE_S = 3.0  # when the operating system has reported the connection's end
DETOUR_AFTER_S = 1.5
IDLE_LIMIT_S = 120.0
LEASE_S = 600.0  # how long the two sides of a job wait for each other through a silence
ROUND_TRIPS_OF_GRACE = 4
PROBES_A_SECOND = 200  # from one peer; many others are probed less often
WATCHERS_AT_FULL_PACE = 200
MOST_SLOWDOWN_OF_A_WATCH = 5
SLOW_ANSWER_HALF_LIFE_S = 30.0
_FADING_A_TICK = 0.5 ** (TICK_S / SLOW_ANSWER_HALF_LIFE_S)

_signs = itertools.count(1)

# "reset": the peer is alive, but had given us up, so messages from it may be missing.
Loss: TypeAlias = Literal["silent", "crashed", "left", "reset"]


def watch_gap_s(usual_s: float, watchers: int) -> float:
    """Between probes that no work waits for. Where many peers send them, each does so less often."""
    return usual_s * min(max(1.0, watchers / WATCHERS_AT_FULL_PACE), MOST_SLOWDOWN_OF_A_WATCH)


@dataclass(slots=True, eq=False)
class Contact:
    """The state of delivery to and from one other peer."""

    peer: PeerId
    session: int
    outgoing: tuple[Outgoing, Outgoing]
    incoming: tuple[Incoming, Incoming] = field(default_factory=lambda: (Incoming(), Incoming()))
    their_session: int | None = None
    address: str | None = None
    address_is_proven: bool = False  # we dialed it ourselves, so it beats what the peer advertises
    relays: tuple[PeerId, ...] = ()
    via: PeerId = ""  # the relay in use
    answered: bool = False
    closed: bool = False
    was_broken: bool = False  # since the last sign of life, so another process may have its address by now
    first_heard_s: float = 0.0
    round_trip_s: float = 0.0
    slowest_answer_s: float = 0.0  # of late
    last_sign: int = 0  # grows with each sign of life and each answered knock
    quiet_ticks: int = 0  # since the last sign of life
    unanswered_ticks: int = 0  # since the first probe that still lacks an answer
    excused_ticks: int = 0  # those of them before the last answered knock, if long steps are expected
    idle_ticks: int = 0
    detour_ticks: int = 0

    @property
    def has_unacknowledged(self) -> bool:
        return bool(self.outgoing[0].in_flight or self.outgoing[1].in_flight)

    @property
    def is_silent(self) -> bool:
        return not self.answered or self.closed or self.waited(DETOUR_AFTER_S)

    @property
    def can_be_knocked_on(self) -> bool:
        return self.address is not None and not self.via and not self.was_broken

    def note_life(self) -> None:
        self.answered, self.closed, self.was_broken = True, False, False
        self.quiet_ticks = self.unanswered_ticks = self.excused_ticks = 0
        self.last_sign = next(_signs)

    def note_answer(self, asked_s: float, now_s: float) -> None:
        self.round_trip_s = round_trip_s = max(0.0, now_s - asked_s)
        if asked_s >= self.first_heard_s:  # an earlier probe has waited for the connection to open
            self.slowest_answer_s = max(self.slowest_answer_s, min(round_trip_s, SILENCE_LIMIT_S))

    def note_busy(self, is_expected: bool) -> None:
        """It has answered a knock."""
        self.last_sign = next(_signs)
        if is_expected and self.unanswered_ticks * TICK_S < LEASE_S:
            self.excused_ticks = self.unanswered_ticks

    def tick(self) -> None:
        self.idle_ticks = 0
        self.quiet_ticks += 1
        if self.slowest_answer_s > self.round_trip_s:
            faded_s = self.slowest_answer_s * _FADING_A_TICK
            self.slowest_answer_s = faded_s if faded_s > self.round_trip_s else self.round_trip_s

    def waited(self, limit_s: float) -> bool:
        grace_s = ROUND_TRIPS_OF_GRACE * min(self.round_trip_s, 1.0)
        return self.unanswered_ticks * TICK_S >= limit_s + grace_s

    def verdict(self) -> Loss | None:
        if self.closed and self.waited(LIMIT_AFTER_CLOSE_S):
            # One that can be dialed has crashed only if it refuses the dial. Otherwise its link may be down.
            return "crashed" if self.answered and self.address is None else "silent"
        return "silent" if self.waited(SILENCE_LIMIT_S + self.excused_ticks * TICK_S) else None
