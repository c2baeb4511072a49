"""When messages arrive, for all the peers of a job at once.

A sender's messages share its uplink evenly, and a receiver's share its downlink. Those between
sites share the sites' links too. Peers that share cores are all busy at once, and so all slower.
"""

import functools
import itertools
import math
from collections import Counter

import numpy as np

from peermv.arrays import Array
from peermv.links import LinkModel, tcp
from peermv.links.packet_costs import SEGMENT_BYTES, SEGMENT_HEADER_BYTES, WINDOW_BYTES
from peermv.planning.losses import NO_STALLS, Stalls, stalls_of, window_s
from peermv.planning.sites import Sites

PACKET_BYTES = 90  # the envelope and header around a message's arrays
FRAMING_BYTES = 140  # what ZeroMQ, its encryption and TCP add to a small packet
SEGMENT_OVERHEAD = SEGMENT_HEADER_BYTES / SEGMENT_BYTES  # the headers of each further TCP segment
MAX_NEIGHBOURS = 64  # in a sum that is all-to-all or a tree, so that no cost of a large job is quadratic
_SAME_DISTANCE_WITHIN_S = 1e-3  # less may be the noise of a measurement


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
        self.loss, self.cores = network.loss, network.shared_cores or self.count
        self.crowding = max(1.0, self.count / self.cores)
        self.speed[:-1] /= self.crowding
        self.packet_s = network.packet_s / self.speed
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
        """The peers in the order of their ranks: site by site, by speed, and then the most central first."""
        by_speed = np.lexsort((self._remoteness(), -self.speed[:-1]))
        _, first, site = np.unique(self.sites.of[by_speed], return_index=True, return_inverse=True)
        return by_speed[np.argsort(first[site], kind="stable")]

    def _remoteness(self) -> Array:
        """It counts only where collectors gain by it, since multigrid merges consecutive ranks."""
        if self.count <= MAX_NEIGHBOURS:
            return np.zeros(self.count)
        places, last_mile_s = self._site[:-1], self._last_mile_s[:-1]
        farthest_s = self._site_latencies_s[:, np.unique(places)].max(axis=1)[places] + last_mile_s
        steps: Array = (farthest_s - farthest_s.min()) // _SAME_DISTANCE_WITHIN_S
        return steps

    def latency_s(self, source: Array | int, destination: Array | int) -> Array:
        between = self._site_latencies_s[self._site[source], self._site[destination]]
        latency: Array = between + self._last_mile_s[source] + self._last_mile_s[destination]
        return latency

    def connecting_s(self, source: Array | int, destination: Array | int) -> float:
        """Until all these connections are open, on average."""
        round_trip_s = np.ravel(self.latency_s(source, destination) + self.latency_s(destination, source))
        if self.one_machine or not len(round_trip_s):
            return 0.0
        opening_s = tcp.SET_UP_ROUND_TRIPS * round_trip_s
        slack_s, stalls = opening_s.max() - opening_s, NO_STALLS
        packets = (
            (tcp.FIRST_TIMEOUT_S, 2),
            (round_trip_s + tcp.LEAST_TIMEOUT_S, 2 * tcp.SET_UP_ROUND_TRIPS - 2),
        )
        for (timeout_s, count), tries in itertools.product(packets, (1, 2, 3) if self.loss else ()):
            chances = np.full(len(slack_s), 1 - (1 - self.loss**tries) ** count)
            stalls += Stalls(np.maximum((2**tries - 1) * timeout_s - slack_s, 0), chances)
        return float(opening_s.max()) + stalls.longest_s()

    def stalls(
        self,
        source: Array | int,
        destination: Array | int,
        size: Array | float,
        followed_after_s: float = math.inf,
        copies: Array | float = 1.0,
    ) -> Stalls:
        """What losses may do to these messages, if the next on each connection comes so much later."""
        if not self.loss:
            return NO_STALLS
        latency_s, sizes, counts = np.broadcast_arrays(self.latency_s(source, destination), size, copies)
        return stalls_of(sizes, latency_s, self.loss, followed_after_s, counts) if len(sizes) else NO_STALLS

    def alone_s(
        self, source: Array | int, destination: Array | int, size: Array, is_new: bool, among: int = 1
    ) -> Array:
        """For each message to leave if it has its links to itself. A new connection starts slowly.

        Under loss it is the unluckiest `among` so many.
        """
        sites, round_trip_s = self.sites, 2 * self.latency_s(source, destination)
        byte_s = 1 / np.minimum(self.uplink[source], self.downlink[destination])
        byte_s = np.maximum(byte_s, sites.crossing_s[sites.of[source], sites.of[destination]])
        # Each full window of the protocol waits a round trip for credit.
        seconds: Array = np.maximum(
            size * byte_s, size // WINDOW_BYTES * round_trip_s + size % WINDOW_BYTES * byte_s
        )
        if is_new:
            for at in np.flatnonzero(size > tcp.INITIAL_WINDOW_BYTES).tolist():
                seconds[at] += tcp.slow_start_s(min(size[at], WINDOW_BYTES), round_trip_s[at], 1 / byte_s[at])
        if self.loss and len(size):
            seconds = np.maximum(seconds, window_s(size, round_trip_s, self.loss, is_new, among))
        return seconds

    def scatter(self, payload_bytes: Array, is_new: bool) -> Array:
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
        alone_s = handed_over_s + self.alone_s(self.submitter, self.everyone, size, is_new, self.count)
        arrival: Array = np.maximum(shared_s, alone_s) + latency_s + self.packet_s[:-1]
        return arrival

    def gather(self, ready_s: Array, payload_bytes: Array, is_new: bool) -> float:
        """When the submitter has a message from each peer, if each starts to send at `ready_s`."""
        size = wire_bytes(payload_bytes, 1)
        latency_s = self.latency_s(self.everyone, self.submitter)
        first_byte_s = ready_s + self.packet_s[:-1] + latency_s
        alone_s = first_byte_s + self.alone_s(self.everyone, self.submitter, size, is_new, self.count)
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

    def round_trip(
        self,
        out_bytes: Array | float,
        work_s: Array | float,
        back_bytes: Array | float,
        *,
        new_out: bool = False,
        new_back: bool = False,
    ) -> float:
        """The submitter sends each peer a message, and waits for it to work and to answer.

        A direction is new if it has carried nothing as large of late.
        """
        out, back = (size * np.ones(self.count) for size in (out_bytes, back_bytes))
        end_s = self.gather(self.scatter(out, new_out) + work_s / self.speed[:-1], back, new_back)
        stalls = self.stalls(self.submitter, self.everyone, wire_bytes(out, 1))
        stalls += self.stalls(self.everyone, self.submitter, wire_bytes(back, 1))
        return max(end_s, 2 * self.count * float(self.packet_s[-1])) + stalls.longest_s()


def wire_bytes(payload_bytes: Array, messages: Array | int) -> Array:
    size: Array = payload_bytes * (1 + SEGMENT_OVERHEAD) + messages * (PACKET_BYTES + FRAMING_BYTES)
    return size


def _queue_end_s(arrival_s: Array, service_s: Array) -> float:
    """When one server that never idles with work waiting has served everyone."""
    latest_first = np.argsort(-arrival_s)
    return float((arrival_s[latest_first] + np.cumsum(service_s[latest_first])).max())
