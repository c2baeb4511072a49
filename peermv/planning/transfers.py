"""When messages arrive, for all the peers of a job at once.

A sender's messages share its uplink evenly, and a receiver's share its downlink. Those between
sites share the sites' links too.
"""

import functools
from collections import Counter

import numpy as np

from peermv.arrays import Array
from peermv.links import LinkModel
from peermv.links.packet_costs import PACKET_S, SEGMENT_BYTES, SEGMENT_HEADER_BYTES, WINDOW_BYTES
from peermv.planning.sites import Sites

PACKET_BYTES = 90  # the envelope and header around a message's arrays
FRAMING_BYTES = 140  # what ZeroMQ, its encryption and TCP add to a small packet
SEGMENT_OVERHEAD = SEGMENT_HEADER_BYTES / SEGMENT_BYTES  # the headers of each further TCP segment


class Links:
    """The hosts of some peers as arrays. The submitter comes last, at position `submitter`."""

    def __init__(self, network: LinkModel, peers: Array) -> None:
        hosts = [network.host(peer + 1) for peer in peers.tolist()] + [network.submitter]
        self.count = self.submitter = len(peers)
        self.everyone = np.arange(self.count)
        self.one_machine = network.one_machine
        self.uplink = np.array([host.uplink_bytes_per_s for host in hosts])
        self.downlink = np.array([host.downlink_bytes_per_s for host in hosts])
        self.speed = np.array([host.speed for host in hosts])
        self.packet_s = PACKET_S / self.speed
        self._last_mile_s = np.array([host.last_mile_s for host in hosts])
        self._site = np.array([host.site for host in hosts])
        self._site_latencies_s = np.array(network.site_latencies_s)
        self.sites = Sites(network, hosts)

    @functools.cached_property
    def site_sizes(self) -> list[int]:
        """How many of the peers each site has, in the order of `ranked`."""
        return list(Counter(self.sites.of[self.ranked].tolist()).values())

    @functools.cached_property
    def ranked(self) -> Array:
        """The peers in the order of their ranks: site by site, and in each the fastest first."""
        by_speed = np.argsort(-self.speed[:-1], kind="stable")
        _, first, site = np.unique(self.sites.of[by_speed], return_index=True, return_inverse=True)
        return by_speed[np.argsort(first[site], kind="stable")]

    def latency_s(self, source: Array | int, destination: Array | int) -> Array:
        between = self._site_latencies_s[self._site[source], self._site[destination]]
        latency: Array = between + self._last_mile_s[source] + self._last_mile_s[destination]
        return latency

    def scatter(self, payload_bytes: Array) -> Array:
        """When each peer has its message, if the submitter starts to send them all at time 0."""
        size = wire_bytes(payload_bytes, 1)
        latency_s = self.latency_s(self.submitter, self.everyone)
        order = np.argsort(size, kind="stable")
        # Under even sharing, a message ends when each of the others has sent as much as it, or has ended.
        sent_by_then = np.empty(self.count)
        sent_by_then[order] = np.cumsum(size[order]) + size[order] * self.everyone[::-1]
        handed_over_s = (self.everyone + 1) * self.packet_s[-1]
        head_start_s = handed_over_s[-1] - handed_over_s
        shared_s = sent_by_then / self.uplink[-1] - head_start_s
        shared_s = np.maximum(shared_s, self.sites.queue_s(self.submitter, self.everyone, size))
        alone_s = handed_over_s + _alone_s(size, np.minimum(self.uplink[-1], self.downlink[:-1]), latency_s)
        arrival: Array = np.maximum(shared_s, alone_s) + latency_s + self.packet_s[:-1]
        return arrival

    def gather(self, ready_s: Array, payload_bytes: Array) -> float:
        """When the submitter has a message from each peer, if each starts to send at `ready_s`."""
        size = wire_bytes(payload_bytes, 1)
        latency_s = self.latency_s(self.everyone, self.submitter)
        first_byte_s = ready_s + self.packet_s[:-1] + latency_s
        alone_s = first_byte_s + _alone_s(size, np.minimum(self.uplink[:-1], self.downlink[-1]), latency_s)
        shared_s = _queue_end_s(first_byte_s, size / self.downlink[-1]) + float(self.packet_s[-1])
        home = int(self.sites.of[-1])
        for site in set(self.sites.of[:-1].tolist()) - {home}:
            ours = self.sites.of[:-1] == site
            shared_s = max(
                shared_s, _queue_end_s(first_byte_s[ours], size[ours] * self.sites.out_byte_s[site])
            )
        if (away := self.sites.of[:-1] != home).any():
            shared_s = max(
                shared_s, _queue_end_s(first_byte_s[away], size[away] * self.sites.in_byte_s[home])
            )
        return max(shared_s, _queue_end_s(alone_s, np.full(self.count, self.packet_s[-1])))

    def round_trip(self, out_bytes: Array | float, work_s: Array | float, back_bytes: Array | float) -> float:
        """The submitter sends each peer a message, and waits for it to work and to answer."""
        each = np.ones(self.count)
        end_s = self.gather(self.scatter(out_bytes * each) + work_s / self.speed[:-1], back_bytes * each)
        return max(end_s, 2 * self.count * float(self.packet_s[-1]))


def wire_bytes(payload_bytes: Array, messages: Array | int) -> Array:
    size: Array = payload_bytes * (1 + SEGMENT_OVERHEAD) + messages * (PACKET_BYTES + FRAMING_BYTES)
    return size


def _alone_s(size: Array, rate: Array, latency_s: Array) -> Array:
    """A transfer with its links to itself. Each full window waits a round trip for credit."""
    seconds: Array = np.maximum(
        size / rate, size // WINDOW_BYTES * 2 * latency_s + size % WINDOW_BYTES / rate
    )
    return seconds


def _queue_end_s(arrival_s: Array, service_s: Array) -> float:
    """When one server that never idles with work waiting has served everyone."""
    latest_first = np.argsort(-arrival_s)
    return float((arrival_s[latest_first] + np.cumsum(service_s[latest_first])).max())
