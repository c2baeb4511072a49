"""What goes wrong, and when: a script of incidents, and peers that come and go at random or by a trace.

Peers are numbered from 1 in the order they started or joined. Number 0 is the submitter.
"""

import heapq
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from peermv.errors import InputError
from peermv.simulator.availability import Availability

KINDS = ("crash", "stall", "join", "cut", "cut-in", "cut-out", "disconnect")
LASTING_KINDS = ("stall", "cut", "cut-in", "cut-out")

# A peer that has vanished reappears as it was. One that has crashed restarts, as a new process on its host.
Action: TypeAlias = Literal[
    "crash", "restart", "vanish", "reappear", "stall", "resume", "join", "cut", "heal", "disconnect"
]
Direction: TypeAlias = Literal["both", "in", "out"]

_ACTIONS: dict[str, tuple[Action, Direction]] = {
    "crash": ("crash", "both"),
    "stall": ("stall", "both"),
    "join": ("join", "both"),
    "cut": ("cut", "both"),
    "cut-in": ("cut", "in"),
    "cut-out": ("cut", "out"),
    "disconnect": ("disconnect", "both"),
}


@dataclass(frozen=True)
class FaultEvent:
    """One thing to do to `peers`, `at_s` after the job's first computation starts."""

    at_s: float
    kind: Action
    peers: tuple[int, ...]  # for a join, the numbers that the newcomers get
    others: tuple[int, ...] | None = None  # the far side of a cut or a lost connection; None is everyone else
    direction: Direction = "both"  # which packets a cut loses, seen from `peers`


@dataclass(frozen=True)
class Incident:
    """A line of a script. It strikes `peers` or, if there are none, `count` living peers drawn at random."""

    kind: str
    at_s: float
    count: int = 1
    peers: tuple[int, ...] = ()
    others: tuple[int, ...] | None = None
    duration_s: float = math.inf


@dataclass(frozen=True)
class Churn:
    """Each peer leaves after a Weibull lifetime and may return, and newcomers arrive as a Poisson process."""

    lifetime_s: float  # the mean
    shape: float = 1.0  # 1 is exponential; below 1, many leave early and a few stay long
    arrival_gap_s: float | None = None  # the mean; None keeps the population steady on average
    until_s: float = math.inf
    downtime_s: float = math.inf  # the mean, of the same distribution


@dataclass(frozen=True)
class Faults:
    """What will go wrong: a script of incidents, with random churn or a trace."""

    script: tuple[Incident, ...] = ()
    churn: Churn | None = None
    trace: Availability | None = None
    leave_silently: bool = False  # or else the peers of the churn or the trace crash

    @property
    def needs_simulation(self) -> bool:
        """Real peers can only be killed, suspended and started, and their submitter is the user's program."""
        return any(one.kind not in ("crash", "stall", "join") or 0 in one.peers for one in self.script)

    def check(self, peers: int) -> None:
        """Refuse a script that names, or counts on, more peers than there are by then."""
        if self.trace is not None:
            self.trace.check(peers)
        if self.churn is not None and self.churn.arrival_gap_s != math.inf:
            return
        for incident in sorted(self.script, key=lambda incident: incident.at_s):
            if incident.kind == "join":
                peers += incident.count
            elif (needed := max(*incident.peers or (incident.count,), *incident.others or (0,))) > peers:
                raise InputError(
                    f"The fault {incident.kind!r} at {incident.at_s:g} s needs {needed} peers, and there are "
                    f"{peers}. Start more peers, or change the fault."
                )

    def schedule(self, peers: int, seed: int) -> "Schedule":
        self.check(peers)
        return Schedule(self, peers, random.Random(f"faults {seed}"))


class _Turn(NamedTuple):
    """A peer of the churn or the trace comes or goes."""

    peer: int
    comes: bool


class _Ending(NamedTuple):
    """The end of a stall or a cut that began at `since_s`."""

    event: FaultEvent
    since_s: float


_Item: TypeAlias = Incident | _Turn | _Ending | None  # None is churn's arrival


class Schedule(Iterator[FaultEvent]):
    """The events in order of time. With churn they may never end. Random faults strike only who is there."""

    def __init__(self, faults: Faults, peers: int, rng: random.Random) -> None:
        self.late: set[int] = set()  # not there for the set-up, so they start with a "restart"
        self.leave_silently = faults.leave_silently
        self._churn, self._rng = faults.churn, rng
        self._agenda: list[tuple[float, int, _Item]] = []
        self._order = itertools.count()
        self._present: dict[int, None] = {}
        self._away: set[int] = set()
        self._running_since_s: dict[int, float] = {}  # of each process, the vanished ones too
        self._started = 0
        self._initial = peers
        self._last: FaultEvent | None = None
        for incident in faults.script:
            self._plan(incident.at_s, incident)
        self._start(peers, 0.0)
        self._plan_arrival(0.0)
        if faults.trace is not None:
            self._plan_trace(faults.trace)

    def __next__(self) -> FaultEvent:
        self._last = None
        while self._agenda:
            at_s, _, item = heapq.heappop(self._agenda)
            if (event := self._event(at_s, item)).peers:
                self._last = event
                return event
        raise StopIteration

    def is_peer_due(self) -> bool:
        """Whether a peer is yet to come or return. The event that was given last counts as yet to happen."""
        if self._last is not None and self._last.kind in ("join", "restart", "reappear"):
            return True
        return any(
            item is None
            or (isinstance(item, Incident) and item.kind == "join")
            or (isinstance(item, _Turn) and item.comes and item.peer in self._away)
            for _, _, item in self._agenda
        )

    def _event(self, at_s: float, item: _Item) -> FaultEvent:
        if item is None:
            self._plan_arrival(at_s)
            return self._strike(Incident("join", at_s))
        if isinstance(item, Incident):
            return self._strike(item)
        if isinstance(item, _Turn):
            return self._come(item.peer, at_s) if item.comes else self._go(item.peer, at_s)
        if item.event.kind == "heal":
            return item.event
        stalled = (
            one for one in item.event.peers if self._running_since_s.get(one, math.inf) <= item.since_s
        )
        return replace(item.event, peers=tuple(stalled))

    def _strike(self, incident: Incident) -> FaultEvent:
        action, direction = _ACTIONS[incident.kind]
        if action == "join":
            peers = self._start(incident.count, incident.at_s)
        elif incident.peers:
            peers = tuple(peer for peer in incident.peers if peer in self._running_since_s or peer == 0)
        else:
            present = list(self._present)
            peers = tuple(sorted(self._rng.sample(present, min(incident.count, len(present)))))
        if action == "crash":  # for good, though a new submitter takes the place of one that crashes
            for peer in (*peers, *incident.peers):
                self._present.pop(peer, None)
                self._running_since_s.pop(peer, None)
                self._away.discard(peer)
        event = FaultEvent(incident.at_s, action, peers, incident.others, direction)
        if incident.duration_s < math.inf:
            end_s = incident.at_s + incident.duration_s
            ending = replace(event, at_s=end_s, kind="resume" if action == "stall" else "heal")
            self._plan(end_s, _Ending(ending, incident.at_s))
        return event

    def _go(self, peer: int, at_s: float) -> FaultEvent:
        if peer not in self._present:
            return FaultEvent(at_s, "crash", ())
        del self._present[peer]
        self._away.add(peer)
        if self._churn and self._churn.downtime_s < math.inf:
            self._plan(at_s + self._draw_s(self._churn, self._churn.downtime_s), _Turn(peer, comes=True))
        if not self.leave_silently:
            del self._running_since_s[peer]
        return FaultEvent(at_s, "vanish" if self.leave_silently else "crash", (peer,))

    def _come(self, peer: int, at_s: float) -> FaultEvent:
        if peer not in self._away:
            return FaultEvent(at_s, "restart", ())
        self._away.remove(peer)
        event = FaultEvent(at_s, "reappear" if peer in self._running_since_s else "restart", (peer,))
        self._begin_life(peer, at_s)
        return event

    def _start(self, count: int, at_s: float) -> tuple[int, ...]:
        peers = tuple(range(self._started + 1, self._started + count + 1))
        self._started += count
        for peer in peers:
            self._begin_life(peer, at_s)
        return peers

    def _begin_life(self, peer: int, at_s: float) -> None:
        self._present[peer] = None
        self._running_since_s.setdefault(peer, at_s)
        if (churn := self._churn) and (end_s := at_s + self._draw_s(churn, churn.lifetime_s)) < churn.until_s:
            self._plan(end_s, _Turn(peer, comes=False))

    def _draw_s(self, churn: Churn, mean_s: float) -> float:
        return self._rng.weibullvariate(mean_s / math.gamma(1 + 1 / churn.shape), churn.shape)

    def _plan_arrival(self, after_s: float) -> None:
        if (churn := self._churn) and churn.arrival_gap_s != math.inf:
            gap_s = churn.arrival_gap_s or churn.lifetime_s / max(1, self._initial)
            if (at_s := after_s + self._rng.expovariate(1 / gap_s)) < churn.until_s:
                self._plan(at_s, None)

    def _plan_trace(self, trace: Availability) -> None:
        absent = trace.first_lines.keys() - {one.peer for one in trace.sessions if not one.up_s}
        for peer in sorted(absent):
            if len(absent) == self._initial:  # the clock starts only after a set-up, which needs peers
                self._plan(0.0, _Turn(peer, comes=False))
            else:
                del self._present[peer], self._running_since_s[peer]
                self._away.add(peer)
                self.late.add(peer)
        for peer, up_s, down_s in trace.sessions:
            if up_s:
                self._plan(up_s, _Turn(peer, comes=True))
            if down_s < math.inf:
                self._plan(down_s, _Turn(peer, comes=False))

    def _plan(self, at_s: float, item: _Item) -> None:
        heapq.heappush(self._agenda, (at_s, next(self._order), item))
