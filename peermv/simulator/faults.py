"""What goes wrong, and when: a script of incidents, peers that come and go at random, or both.

Peers are numbered from 1 in the order they started or joined. Number 0 is the submitter.
"""

import heapq
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from peermv.errors import InputError

KINDS = ("crash", "stall", "join", "cut", "cut-in", "cut-out", "disconnect")
LASTING_KINDS = ("stall", "cut", "cut-in", "cut-out")

Action: TypeAlias = Literal["crash", "stall", "resume", "join", "cut", "heal", "disconnect"]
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
    """Each peer crashes after a Weibull lifetime, and newcomers arrive as a Poisson process."""

    lifetime_s: float  # the mean
    shape: float = 1.0  # 1 is exponential; below 1, many leave early and a few stay long
    arrival_gap_s: float | None = None  # the mean; None keeps the population steady on average
    until_s: float = math.inf


@dataclass(frozen=True)
class Faults:
    """What will go wrong: a script of incidents, random churn, or both."""

    script: tuple[Incident, ...] = ()
    churn: Churn | None = None

    @property
    def needs_simulation(self) -> bool:
        """Real peers can only be killed, suspended and started, and their submitter is the user's program."""
        return any(one.kind not in ("crash", "stall", "join") or 0 in one.peers for one in self.script)

    def check(self, peers: int) -> None:
        """Refuse a script that names, or counts on, more peers than there are by then."""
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

    def schedule(self, peers: int, seed: int) -> Iterator[FaultEvent]:
        """The events in order of time. With churn they may never end."""
        self.check(peers)
        return _Timeline(self, peers, random.Random(f"faults {seed}")).events()


class _Timeline:
    """Knows who is alive, so that random faults strike only the living."""

    def __init__(self, faults: Faults, peers: int, rng: random.Random) -> None:
        self._churn, self._rng = faults.churn, rng
        self._agenda: list[tuple[float, int, Incident | FaultEvent | None]] = []  # None is churn's arrival
        self._order = itertools.count()
        self._alive: dict[int, None] = {}
        self._started = 0
        self._initial = peers
        for incident in faults.script:
            self._plan(incident.at_s, incident)
        self._start(peers, 0.0)
        self._plan_arrival(0.0)

    def events(self) -> Iterator[FaultEvent]:
        while self._agenda:
            at_s, _, item = heapq.heappop(self._agenda)
            if item is None:
                self._plan_arrival(at_s)
                item = Incident("join", at_s)
            event = self._strike(item) if isinstance(item, Incident) else item
            if event.kind == "resume":
                event = replace(event, peers=tuple(peer for peer in event.peers if peer in self._alive))
            if event.peers:
                yield event

    def _strike(self, incident: Incident) -> FaultEvent:
        action, direction = _ACTIONS[incident.kind]
        if action == "join":
            peers = self._start(incident.count, incident.at_s)
        elif incident.peers:
            peers = tuple(peer for peer in incident.peers if peer in self._alive or peer == 0)
        else:
            peers = tuple(sorted(self._rng.sample(list(self._alive), min(incident.count, len(self._alive)))))
        if action == "crash":
            for peer in filter(None, peers):  # a new submitter takes the place of one that crashes
                del self._alive[peer]
        event = FaultEvent(incident.at_s, action, peers, incident.others, direction)
        if incident.duration_s < math.inf:
            end_s = incident.at_s + incident.duration_s
            self._plan(end_s, replace(event, at_s=end_s, kind="resume" if action == "stall" else "heal"))
        return event

    def _start(self, count: int, at_s: float) -> tuple[int, ...]:
        peers = tuple(range(self._started + 1, self._started + count + 1))
        self._started += count
        for peer in peers:
            self._alive[peer] = None
            if churn := self._churn:
                scale_s = churn.lifetime_s / math.gamma(1 + 1 / churn.shape)
                death_s = at_s + self._rng.weibullvariate(scale_s, churn.shape)
                if death_s < churn.until_s:
                    self._plan(death_s, Incident("crash", death_s, peers=(peer,)))
        return peers

    def _plan_arrival(self, after_s: float) -> None:
        if (churn := self._churn) and churn.arrival_gap_s != math.inf:
            gap_s = churn.arrival_gap_s or churn.lifetime_s / max(1, self._initial)
            if (at_s := after_s + self._rng.expovariate(1 / gap_s)) < churn.until_s:
                self._plan(at_s, None)

    def _plan(self, at_s: float, item: Incident | FaultEvent | None) -> None:
        heapq.heappush(self._agenda, (at_s, next(self._order), item))
