"""Sites' shared links in an emulation. No host sees all that passes them, so the submitter plays them.

A sender tells it of each message that crosses, and hears how long that took. Both notes travel for real,
inside the emulated latency.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from peermv.links import LinkModel
from peermv.protocol.crossings import Crossed, Crossing
from peermv.simulator.flows import Flow, Flows
from peermv.simulator.topology import Topology

_Passage = tuple[Crossing, float, Callable[[Crossed], None]]


class SiteGate:
    """The submitter's side."""

    def __init__(
        self,
        network: LinkModel,
        clock: Callable[[], float],
        call_at: Callable[[float, Callable[[], None]], object],
    ) -> None:
        self._topology, self._clock, self._call_at = Topology(network), clock, call_at
        self._flows = Flows(clock, call_at, self._on_passed)
        self._lanes: dict[tuple[int, int, int], Flow] = {}

    def admit(self, source: int, crossing: Crossing, answer: Callable[[Crossed], None]) -> None:
        key = source, crossing.destination, crossing.lane
        if key not in self._lanes:
            self._lanes[key] = Flow(*self._topology.between(source, crossing.destination))
        self._flows.add(self._lanes[key], crossing.size_bytes, (crossing, self._clock(), answer))

    def _on_passed(self, passed_s: float, passage: _Passage) -> None:
        crossing, since_s, answer = passage
        answer(Crossed(crossing.destination, crossing.lane, crossing.number, max(0.0, passed_s - since_s)))


@dataclass(slots=True)
class _Waiting:
    """A message, and when the hosts' links and the sites' were done with it."""

    number: int
    asked_s: float
    parcel: Any
    sent_s: float | None = None
    crossed_s: float | None = None


class GateQueue:
    """A sender's side, for one lane. Calls `on_done(time_s, parcel)` once both kinds of link are passed."""

    def __init__(self, on_done: Callable[[float, Any], None]) -> None:
        self._on_done = on_done
        self._waiting: deque[_Waiting] = deque()
        self._asked = self._sent = self._crossed = 0  # how many have been

    def add(self, now_s: float, parcel: Any) -> int:
        """Returns the message's number."""
        self._waiting.append(_Waiting(self._asked, now_s, parcel))
        self._asked += 1
        return self._asked - 1

    def on_sent(self, sent_s: float) -> None:
        self._numbered(self._sent).sent_s = sent_s
        self._sent += 1
        self._release()

    def on_crossed(self, crossed: Crossed) -> None:
        """It stands for earlier answers too, which a broken connection may have lost."""
        while self._crossed <= crossed.number < self._asked:
            waiting = self._numbered(self._crossed)
            waiting.crossed_s = waiting.asked_s + crossed.took_s
            self._crossed += 1
        self._release()

    def _numbered(self, number: int) -> _Waiting:
        return self._waiting[number - self._waiting[0].number]

    def _release(self) -> None:
        waiting = self._waiting
        while waiting and (first := waiting[0]).sent_s is not None and first.crossed_s is not None:
            waiting.popleft()
            self._on_done(max(first.sent_s, first.crossed_s), first.parcel)
