"""The simulated network between hosts: shared links, delays, cuts and broken connections."""

import contextvars
import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from peermv.links import LinkModel
from peermv.simulator.flows import Flow, Flows, Link
from peermv.simulator.loop import VirtualLoop
from peermv.simulator.tcp_sender import TcpSender, acknowledgement_bytes, drawn_set_up_s, unhindered_bytes
from peermv.simulator.topology import Topology
from peermv.simulator.wire import jittered_s

_ACKNOWLEDGEMENTS = -1  # a lane for TCP's own, which only take their share of the links


@dataclass(frozen=True)
class Cut:
    """Loses the packets from any of `sources` to any of `destinations`. None stands for all other hosts."""

    sources: tuple[int, ...] | None
    destinations: tuple[int, ...] | None

    def blocks(self, source: int, destination: int) -> bool:
        return _among(source, self.sources, self.destinations) and _among(
            destination, self.destinations, self.sources
        )


def _among(host: int, side: tuple[int, ...] | None, other_side: tuple[int, ...] | None) -> bool:
    return host not in (other_side or ()) if side is None else host in side


class _Path(Flow):
    """One lane from one host to another."""

    __slots__ = ("destination", "last_arrival_s", "latency_s", "sender", "severed", "source")

    def __init__(self, source: int, destination: int, links: list[Link], latency_s: float) -> None:
        super().__init__(*links)
        self.source, self.destination, self.latency_s = source, destination, latency_s
        self.last_arrival_s = 0.0
        self.severed = False
        self.sender: TcpSender | None = None


# It ends with when it was queued and its size, if it has yet to pass its path's `TcpSender`.
_Parcel = tuple[_Path, Callable[..., None], tuple[Any, ...], tuple[float, int] | None]
_Dial = list[tuple[float, int, int, Callable[..., None], tuple[Any, ...]]]  # packets that wait for it


class Fabric:
    """A packet passes all the links of its route at once, then waits for TCP and for the latency."""

    def __init__(self, loop: VirtualLoop, network: LinkModel, rng: random.Random) -> None:
        self.loop, self.network = loop, network
        self._rng = rng
        # The network's own timers belong to no process, so that they go on when one stalls.
        self._context = contextvars.Context()
        self.call_at = functools.partial(loop.call_at, context=self._context)
        self._flows = Flows(loop.time, self.call_at, self._propagate)
        # Nobody learns that a packet has left before it arrives, except a `TcpSender` that awaits a timeout.
        self._flows.slack_s = 0.0 if network.loss else math.inf  # each path lowers it to its least latency
        self._topology = Topology(network)
        self._unhindered_bytes = unhindered_bytes(network.loss)
        self._dials: dict[tuple[int, int], _Dial] = {}
        self._paths: dict[tuple[int, int], dict[int, _Path]] = {}
        self._cuts: list[Cut] = []
        self._lossy: dict[tuple[int, int], None] = {}

    def carry(
        self,
        source: int,
        destination: int,
        lane: int,
        size_bytes: int,
        arrive: Callable[..., None],
        *args: Any,
    ) -> None:
        """Call `arrive(*args)` when the packet gets there, in order on its lane, unless it is lost."""
        self.carry_at(self.loop.time(), source, destination, lane, size_bytes, arrive, args)

    def carry_at(
        self,
        ready_s: float,
        source: int,
        destination: int,
        lane: int,
        size_bytes: int,
        arrive: Callable[..., None],
        args: tuple[Any, ...],
    ) -> None:
        """The same for a packet that its sender has yet to encode."""
        if self._cuts and self._loses(source, destination):
            return
        if self._dials and (dial := self._dials.get((source, destination))) is not None:
            dial.append((ready_s, lane, size_bytes, arrive, args))
            return
        try:
            path = self._paths[source, destination][lane]
        except KeyError:
            path = self._path(source, destination, lane)
        if size_bytes <= self._unhindered_bytes:
            self._flows.add_at(ready_s, path, size_bytes, (path, arrive, args, None))
            return
        self._flows.add_at(ready_s, path, size_bytes, (path, arrive, args, (ready_s, size_bytes)))
        if back_bytes := acknowledgement_bytes(size_bytes):
            back = self._path(destination, source, _ACKNOWLEDGEMENTS)
            self._flows.add_at(ready_s, back, back_bytes, None)

    def dial(self, source: int, destination: int) -> None:
        """Hold back the packets from `source` for as long as it takes to open a connection."""
        if (source, destination) not in self._dials:
            dial = self._dials[source, destination] = []
            round_trip_s = self.network.round_trip_s(source, destination)
            open_s = self.loop.time() + drawn_set_up_s(round_trip_s, self.network.loss, self._rng)
            self.call_at(open_s, self._open, source, destination, dial)

    def discard_unsent(self, source: int, destination: int) -> None:
        self._dials.pop((source, destination), None)
        for path in self._paths.get((source, destination), {}).values():
            self._flows.drop(path)

    def sever(self, source: int, destination: int) -> None:
        """Lose all that is on its way. Later packets pass."""
        self._dials.pop((source, destination), None)
        for path in self._paths.pop((source, destination), {}).values():
            self._flows.drop(path)
            path.severed = True

    def cut(self, cut: Cut) -> None:
        self._cuts.append(cut)

    def heal(self, cut: Cut) -> list[tuple[int, int]]:
        """End a cut. Returns the directions that lost packets and are now open again."""
        self._cuts.remove(cut)
        reopened = [pair for pair in self._lossy if not any(other.blocks(*pair) for other in self._cuts)]
        for pair in reopened:
            del self._lossy[pair]
        return reopened

    def _loses(self, source: int, destination: int) -> bool:
        lost = any(cut.blocks(source, destination) for cut in self._cuts)
        if lost:
            self._lossy[source, destination] = None
        return lost

    def _path(self, source: int, destination: int, lane: int) -> _Path:
        lanes = self._paths.setdefault((source, destination), {})
        if lane not in lanes:
            links = self._topology.between(source, destination)
            latency_s = self.network.latency_s(source, destination)
            lanes[lane] = _Path(source, destination, links, latency_s)
            self._flows.slack_s = min(self._flows.slack_s, max(0.0, latency_s - self.network.jitter_s))
        return lanes[lane]

    def _open(self, source: int, destination: int, dial: _Dial) -> None:
        if self._dials.get((source, destination)) is dial:
            del self._dials[source, destination]
            for ready_s, lane, size_bytes, arrive, args in dial:
                leaves_s = max(ready_s, self.loop.time())
                self.carry_at(leaves_s, source, destination, lane, size_bytes, arrive, args)

    def _through_tcp(self, sent_s: float, parcel: _Parcel, queued_s: float, size_bytes: int) -> None:
        path = parcel[0]
        if path.sender is None:
            network, ends = self.network, (path.source, path.destination)
            path.sender = TcpSender(
                *(network.round_trip_s(*ends), network.bytes_per_s(*ends), network.loss),
                *(self._rng, self.call_at, self._propagate),
            )
        path.sender.send(queued_s, sent_s, size_bytes, (*parcel[:3], None))

    def _propagate(self, sent_s: float, parcel: _Parcel | None) -> None:
        if parcel is None:
            return
        path, arrive, args, for_tcp = parcel
        if for_tcp is not None:
            self._through_tcp(sent_s, parcel, *for_tcp)
            return
        jitter_s = self.network.jitter_s
        arrival_s = sent_s + (jittered_s(path.latency_s, jitter_s, self._rng) if jitter_s else path.latency_s)
        if arrival_s > path.last_arrival_s:
            path.last_arrival_s = arrival_s
        self.loop.call_at(path.last_arrival_s, self._arrive, path, arrive, args, context=self._context)

    def _arrive(self, path: _Path, arrive: Callable[..., None], args: tuple[Any, ...]) -> None:
        if not path.severed and not (self._cuts and self._loses(path.source, path.destination)):
            arrive(*args)
