"""Hosts and the delays between them, as plain values that can cross the wire."""

import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from peermv.errors import InputError
from peermv.links.packet_costs import PACKET_S

MOST_LOSS = 0.2  # beyond it, TCP does little but wait for timeouts


class Host(msgspec.Struct, frozen=True, array_like=True):
    """One machine and its link to the rest."""

    uplink_bytes_per_s: float
    downlink_bytes_per_s: float
    speed: float = 1.0  # of one core, where the reference machine's is 1
    last_mile_s: float = 0.0  # delays all that enters or leaves this host
    site: int = 0  # its row and column in `LinkModel.site_latencies_s`
    behind_nat: bool = False  # it can dial, but can't be dialled

    def __post_init__(self) -> None:
        _require_positive("uplink", self.uplink_bytes_per_s)
        _require_positive("downlink", self.downlink_bytes_per_s)
        _require_positive("speed", self.speed)
        _require_delay("last mile", self.last_mile_s)


class SiteLink(msgspec.Struct, frozen=True, array_like=True):
    """What all hosts of a site share for their traffic with other sites. None is no limit."""

    uplink_bytes_per_s: float | None = None
    downlink_bytes_per_s: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.uplink_bytes_per_s, self.downlink_bytes_per_s):
            if rate is not None and not 0 < rate < math.inf:
                raise InputError(f"A site's bandwidth must be a finite number above zero, not {rate}.")


class LinkModel(msgspec.Struct, frozen=True):
    """The hosts of a network, and the links between them.

    Host 0 is the submitter. Hosts 1, 2, ... are `peers`, repeated as often as needed.
    """

    name: str
    submitter: Host
    peers: tuple[Host, ...]
    site_latencies_s: tuple[tuple[float, ...], ...] = ((0.0,),)  # one way, row to column
    jitter_s: float = 0.0
    one_machine: bool = False  # the hosts are processes that share memory
    site_links: tuple[SiteLink, ...] = ()  # one for each site, or none at all
    loss: float = 0.0  # the share of packets lost between two hosts
    shared_cores: int | None = None  # all hosts together have so many; None gives each its own
    packet_s: float = PACKET_S  # of one reference core, at each end

    def __post_init__(self) -> None:
        sites = len(self.site_latencies_s)
        if not self.peers:
            raise InputError("A network needs at least one peer.")
        if any(len(row) != sites for row in self.site_latencies_s):
            raise InputError("A network needs a latency for every pair of its sites.")
        if not all(0 <= host.site < sites for host in (self.submitter, *self.peers)):
            raise InputError(f"A host's site must be one of the network's {sites}.")
        if len(self.site_links) not in (0, sites):
            raise InputError(f"A network needs a shared link for each of its {sites} sites, or for none.")
        if not 0 <= self.loss <= MOST_LOSS:
            raise InputError(f"The loss must be from 0% to {MOST_LOSS:.0%}, not {100 * self.loss:g}%.")
        if self.shared_cores is not None and self.shared_cores < 1:
            raise InputError(f"The hosts need at least one core to share, not {self.shared_cores}.")
        _require_delay("time of a packet", self.packet_s)
        _require_delay("jitter", self.jitter_s)
        for row in self.site_latencies_s:
            for latency_s in row:
                _require_delay("latency", latency_s)

    @property
    def has_nat(self) -> bool:
        return any(host.behind_nat for host in (self.submitter, *self.peers))

    def host(self, index: int) -> Host:
        return self.peers[(index - 1) % len(self.peers)] if index else self.submitter

    def latency_s(self, source: int, destination: int) -> float:
        """The one-way delay of an empty message, without jitter."""
        if source == destination:
            return 0.0
        start, end = self.host(source), self.host(destination)
        return start.last_mile_s + self.site_latencies_s[start.site][end.site] + end.last_mile_s

    def round_trip_s(self, source: int, destination: int) -> float:
        return self.latency_s(source, destination) + self.latency_s(destination, source)

    def site_link(self, site: int) -> SiteLink:
        return self.site_links[site] if self.site_links else SiteLink()

    def bytes_per_s(self, source: int, destination: int) -> float:
        """The rate of the slowest link from one host to another."""
        start, end = self.host(source), self.host(destination)
        rate = min(start.uplink_bytes_per_s, end.downlink_bytes_per_s)
        if start.site == end.site:
            return rate
        out, into = self.site_link(start.site), self.site_link(end.site)
        return min(rate, out.uplink_bytes_per_s or rate, into.downlink_bytes_per_s or rate)

    def at_speeds(self, speeds: Sequence[float]) -> "LinkModel":
        """The same links, with peers 1, 2, ... at these speeds."""
        peers = (replace(self.host(index), speed=speed) for index, speed in enumerate(speeds, start=1))
        return replace(self, peers=tuple(peers))

    def select(self, hosts: Sequence[int]) -> "LinkModel":
        """The same network renumbered: its host i is this one's `hosts[i]`."""
        submitter, *peers = (self.host(int(index)) for index in hosts)
        return replace(self, submitter=submitter, peers=tuple(peers) or self.peers)


def _require_positive(what: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"A host's {what} must be a finite number above zero, not {value}.")


def _require_delay(what: str, value_s: float) -> None:
    if not 0 <= value_s < math.inf:
        raise InputError(f"The {what} must be a finite time of zero or more, not {value_s} s.")


_PROCESS = Host(uplink_bytes_per_s=2e9, downlink_bytes_per_s=2e9)
LOCAL = LinkModel("local", _PROCESS, (_PROCESS,), site_latencies_s=((15e-6,),), one_machine=True)
