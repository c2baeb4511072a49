"""All that a peer knows of the outside: a transport, a clock, randomness and a way to compute.

Real runs, emulation and simulation differ only in what they plug in here. Timers are those of the running
event loop, which in a simulation keeps virtual time.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Protocol, TypeAlias, TypeVar, TypeVarTuple

import msgspec

from peermv.links import LinkModel
from peermv.protocol.crossings import Crossed, Crossing
from peermv.protocol.shared_memory import SharedMemory

T = TypeVar("T")
Args = TypeVarTuple("Args")

PeerId: TypeAlias = str
Frame: TypeAlias = bytes | memoryview
Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Waybill: TypeAlias = tuple[Seconds, Seconds]  # time on an emulated uplink, and the sender's clock on release


class Lane(IntEnum):
    """A pair of peers has one connection for each, so that a ping never queues behind a fragment."""

    CONTROL = 0
    BULK = 1


class Receiver(Protocol):
    """What a transport reports to. It calls these from the event loop, never from inside `send`."""

    def on_packet(self, frames: Sequence[Frame]) -> None: ...

    def on_closed(self, peer: PeerId, refused: bool) -> None:
        """A connection to `peer` ended, or (`refused`) its host says that nothing listens there.

        A dial that finds no route is silence, and isn't reported.
        """

    def on_rejected(self, address: str) -> None:
        """What listens at `address` failed the handshake: another token, or not a peer."""


class Transport(Protocol):
    """Carries packets whole and in order on each lane. It may lose some when a connection breaks."""

    address: str  # where it listens
    shared: SharedMemory | None  # set if every peer it can reach is on this machine

    def start(self, peer: PeerId, receiver: Receiver) -> None: ...

    def send(self, peer: PeerId, address: str | None, lane: Lane, frames: Sequence[Frame]) -> bool:
        """Queue a packet on a connection with `peer`, opened by either side, or else dial `address`.

        Returns False if there is neither. To reach whoever listens at an address, pass it as `peer` too.
        The frames are not changed afterwards.
        """

    async def resolve(self, address: str) -> list[str]:
        """Every address that a name stands for."""

    async def knock(self, address: str) -> bool:
        """Whether a process that listens there is running, however busy its interpreter is."""

    def observed_host(self, peer: PeerId) -> str | None:
        """The host that `peer`'s connection to us comes from."""

    def is_own(self, host: str) -> bool:
        """Whether a numeric host is one of this machine's addresses just now."""

    def follow(self, address: str) -> None:
        """If the interface that was chosen for us is gone, listen on the one that reaches `address`."""

    def require_room(self, peers: int) -> None:
        """Raise `NetworkError` if the system won't allow connections with so many peers in all."""

    def forget(self, peer: PeerId) -> None:
        """Drop the connections with `peer`. The next packet dials again."""

    def close(self) -> None: ...


class Compute(Protocol):
    """Runs heavy work. `cost_s` is its predicted time on one core of the reference machine."""

    timed: bool  # whether a stopwatch may feed decisions; never in a simulation

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T: ...

    async def run_slow(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """For work that may take far longer than `cost_s`, such as compiling."""

    async def speed(self) -> float:
        """One core's speed, where the reference machine's is 1."""


class Shaper(Protocol):
    """One host's emulated link and speed, for one job."""

    ask_submitter: Callable[[Crossing], None]  # a worker sets it, and the answers come to `on_crossed`

    def slowed(self, compute: Compute) -> Compute: ...

    def connect(self, host: int) -> None:
        """Start to open a connection, ahead of the first message."""

    def on_crossing(self, host: int, crossing: Crossing, answer: Callable[[Crossed], None]) -> None: ...

    def on_crossed(self, crossed: Crossed) -> None: ...

    def depart(self, host: int, lane: Lane, size_bytes: int, send: Callable[[Waybill], None]) -> None:
        """Call `send` when the message may really leave for `host`, with a waybill for its `arrive`."""

    def arrive(
        self, host: int, lane: Lane, size_bytes: int, waybill: Waybill, deliver: Callable[[], None]
    ) -> None:
        """Call `deliver` when a message from `host` has passed this host's downlink too."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class World:
    """All that a peer takes from its surroundings, which are real or simulated."""

    transport: Transport
    compute: Compute
    clock: Callable[[], float]
    rng: random.Random
    shaper: Callable[[LinkModel, int, int], Shaper] | None = None  # from a network, a host and a seed

    def emulating(self, network: LinkModel | None, host: int, seed: int) -> tuple["World", Shaper | None]:
        """The world of one job, with that host's speed, and its link."""
        if network is None or self.shaper is None:
            return self, None
        shaper = self.shaper(network, host, seed)
        return replace(self, compute=shaper.slowed(self.compute)), shaper
