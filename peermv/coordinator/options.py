"""What a job is given: the user's choices, the kind of network, and the peer that it runs on."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

from peermv.checks import AUTO
from peermv.errors import InputError
from peermv.links import LinkModel, parse_seconds
from peermv.partitioning import Method
from peermv.protocol.job_control import JobIdentity
from peermv.protocol.messages import Member
from peermv.protocol.rpc import Rpc
from peermv.protocol.world import PeerId, World

NONE = "none"


@dataclass(frozen=True)
class JobOptions:
    """The arguments of `Network.distribute`."""

    method: Method = "auto"
    format: str = "auto"
    exchange: str = "direct"
    products: int = 1000
    fragments: int | str | None = None
    seed: int = 0
    solving: bool = True  # whether the products may be a linear solver's
    preconditioner: str = "auto"  # that those solves are expected to name
    trace: bool = False
    patience: float | str = AUTO  # for a silent worker
    checkpoint_interval: float | str = AUTO

    @property
    def patience_s(self) -> float | None:
        return None if self.patience == AUTO else float(self.patience)

    @property
    def checkpoint_interval_s(self) -> float | None:
        interval = self.checkpoint_interval
        return None if interval == AUTO else math.inf if interval == NONE else float(interval)


def checked_patience(given: object) -> float | str:
    return _time_or_word(given, "patience", (AUTO,))


def checked_checkpoint_interval(given: object) -> float | str:
    return _time_or_word(NONE if given is None else given, "checkpoint interval", (AUTO, NONE))


def _time_or_word(given: object, what: str, words: tuple[str, ...]) -> float | str:
    """Seconds from a number or a time with its unit."""
    text = str(given).strip()
    if isinstance(given, str) and text.lower() in words:
        return text.lower()
    with suppress(InputError):
        if seconds := parse_seconds(f"{text}s" if text[-1:].isdigit() else text):
            return seconds
    raise InputError(f"The {what} must be {', '.join(words)} or a time above zero, like 5s, not {given!r}.")


@dataclass(frozen=True)
class Setting:
    """The kind of network that a job runs on."""

    world: Literal["real", "emulated", "simulated"] = "real"
    network: LinkModel | None = None  # measured if not described
    patience_s: float | None = None  # how long a job without peers waits for one, if the user said
    shares_cores: bool = False  # then moving work between peers gains nothing
    host_of: Callable[[PeerId], int] | None = (
        None  # where a peer is in `network`; by default, in order of use
    )
    is_running: Callable[[int], bool] | None = None  # whether that host's process is, if it can be seen
    on_computing: Callable[[], None] | None = None
    is_peer_due: Callable[[], bool] = bool  # whether a schedule of faults is yet to bring one
    peers_vanish: bool = False  # by that schedule, so a user's function isn't blamed for silences
    seed: int = 0

    def link_seed(self, options: JobOptions) -> int:
        """Both the network's seed and the job's change what emulated links lose."""
        return hash((self.seed, options.seed)) % 2**62

    @property
    def emulated(self) -> LinkModel | None:
        """The links that real peers are to imitate."""
        return self.network if self.world == "emulated" else None


class Members(Protocol):
    """What a job needs of the network's membership."""

    own: Member

    def lookup(self, peer: PeerId) -> Member | None: ...

    async def changed(self, timeout_s: float) -> None: ...


@dataclass(frozen=True)
class Site:
    """The node that coordinates a job."""

    world: World
    rpc: Rpc
    members: Members
    workers: Callable[[], list[Member]]
    on_closed: Callable[[], object]
    identity: JobIdentity
    rows: int  # of the matrix, which workers list should the coordinator vanish
    vacate_idle_jobs: Callable[[], Awaitable[None]]  # frees the fragments of the same program's
