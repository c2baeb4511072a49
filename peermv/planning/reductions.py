"""Sums over all peers: how long they take, and which route they take."""

import functools
import math

import numpy as np

from peermv.arrays import Array
from peermv.linalg.sum_routes import ALL_TO_ALL, SumRoute
from peermv.links import LinkModel
from peermv.planning.losses import NO_STALLS, Stalls
from peermv.planning.transfers import MAX_NEIGHBOURS, Links, wire_bytes

_FANOUTS = (4, 8, 16, 32, MAX_NEIGHBOURS)
_COLLECTED_PACKETS = 4096  # of one sum in all, unless collectors would be overrun
_MOST_COLLECTED = 1024  # parts at one collector
_WORTH_FEWER_BYTES = 1.25  # times the quickest route's time, since a coarse problem rides on the sums too
_MOST_LISTED = 2048  # peers whose messages to collectors are all looked at
SUM_BYTES = 48  # a solver's few numbers


@functools.lru_cache(maxsize=16)
def best_sum_route(network: LinkModel, peers: int) -> SumRoute:
    """The quickest for hosts 1..peers."""
    return best_reduction(Links(network, np.arange(peers))).route


def rank_order(network: LinkModel, peers: int) -> list[int]:
    """Peers 0..peers - 1 in the order of the ranks that the routes of sums count on."""
    order: list[int] = Links(network, np.arange(peers)).ranked.tolist()
    return order


class Reduction:
    """One way to sum a few numbers over the peers of `links`."""

    def __init__(self, links: Links, route: SumRoute, payload_bytes: int = SUM_BYTES) -> None:
        self.route = route
        self._links = links
        self._stride = 1 + links.count // _MOST_LISTED if route.groups else 1
        self._heap = links.ranked  # the fastest peers top the tree
        self._size = size = wire_bytes(np.array(payload_bytes), 1)
        # Few peers of a tree are busy at a time, so shared cores slow it only by the sum of its packets.
        self._packet_s = links.packet_s[:-1] / (links.crowding if route.fanout else 1)
        self._send_s = np.maximum(self._packet_s, size / links.uplink[:-1])
        self._receive_s = np.maximum(self._packet_s, size / links.downlink[:-1])

    @functools.cached_property
    def busy_s(self) -> Array:
        """The time of each peer's core, which no other work can hide."""
        busy: Array = 2 * self._neighbours * self._packet_s
        return busy

    @functools.cached_property
    def sending_s(self) -> Array:
        """How long a peer's first packets hold up what it sends next."""
        first_packets = self.route.groups or (1 if self.route.fanout else self._links.count - 1)
        sending: Array = first_packets * self._send_s
        return sending

    @property
    def _neighbours(self) -> Array:
        links = self._links
        neighbours = np.full(links.count, links.count - 1)
        if groups := self.route.groups:
            neighbours[:] = groups
            neighbours[self._heap[: groups**2]] += links.count // groups - 2
        elif self.route.fanout:
            neighbours[:] = 1
            neighbours[self._roots] = len(self._roots) - 1
            for _, parent, _, _, _ in self._levels:
                neighbours += np.bincount(parent, minlength=links.count)
        return neighbours

    @functools.cached_property
    def messages(self) -> tuple[Array, Array]:
        """The sender and the receiver of each, or of one in `_stride`."""
        count = self._links.count
        pairs = [
            (rank, to)
            for rank in range(0, count, self._stride)
            for to in self.route.role(rank, count).destinations
            if to != rank
        ]
        source, destination = self._heap[np.array(pairs, int).reshape(-1, 2).T]
        return source, destination

    @functools.cached_property
    def crossing_s(self) -> Array:
        """What a sum takes of each site's uplink, in the first row, and of its downlink."""
        sites = self._links.sites
        return (
            sites.busy_s(*self.messages, self._stride * self._size) if sites.count > 1 else np.zeros((2, 1))
        )

    def stalls(self, step_s: float) -> Stalls:
        """Only all-to-all lets a peer go on to the next sum, `step_s` later, while its own packet is lost."""
        if not self._links.loss:
            return NO_STALLS
        followed_after_s = step_s if self.route == ALL_TO_ALL else math.inf
        return self._links.stalls(*self.messages, self._size, followed_after_s, self._stride)

    @functools.cached_property
    def seconds(self) -> float:
        """From when all peers start until the last has the sum."""
        calm_s = float(self.finish_s(np.zeros(self._links.count)).max())
        return calm_s + self.stalls(2 * calm_s).longest_s()

    def finish_s(self, ready_s: Array) -> Array:
        """When each peer has the sum, if each brings its part at `ready_s`."""
        if self._links.count == 1:
            return ready_s
        if self.route.groups:
            return self._through_collectors(ready_s)
        return self._through_tree(ready_s) if self.route.fanout else self._among_roots(ready_s)

    @functools.cached_property
    def _roots(self) -> Array:
        """Those that send to each other. Without a tree, that is all the peers."""
        if not self.route.fanout:
            return self._links.everyone
        roots: Array = self._heap[np.cumsum([0, *self.route.sites[:-1]])]
        return roots

    def _among_roots(self, ready_s: Array) -> Array:
        roots, time_s = self._roots, ready_s.copy()
        if others := len(roots) - 1:
            arrival_s = np.sort(ready_s[roots, None] + self._pair_s, axis=0)[1:]
            waiting = np.arange(others, 0, -1)[:, None]
            drained_s = (arrival_s + waiting * self._receive_s[roots]).max(axis=0)
            time_s[roots] = np.maximum(drained_s, ready_s[roots] + 2 * others * self._packet_s[roots])
        return time_s

    @functools.cached_property
    def _pair_s(self) -> Array:
        roots, place = self._roots, np.arange(len(self._roots))
        turn = place + (place < place[:, None])  # each sender goes through the others in order
        delay_s = self._flight_s(roots[:, None], roots, turn)
        np.fill_diagonal(delay_s, -np.inf)
        return delay_s

    def _flight_s(self, source: Array, destination: Array, turn: Array | int) -> Array:
        """Of messages that start together, each in its `turn` among its sender's."""
        links = self._links
        sent_s = np.maximum(turn * self._send_s[source], links.sites.queue_s(source, destination, self._size))
        flight: Array = sent_s + links.latency_s(source, destination)
        return flight

    def _through_collectors(self, ready_s: Array) -> Array:
        links, groups = self._links, self.route.groups
        audiences = links.everyone // groups % groups
        # Half of what crosses goes to the collectors, and half comes from them.
        crossing_s, time_s = self.crossing_s / 2, ready_s.copy()
        for rank, collector in enumerate(self._heap[: groups**2].tolist()):
            group, audience = self._heap[rank % groups :: groups], self._heap[audiences == rank // groups]
            sent_s = ready_s[group] + np.maximum(
                (1 + rank // groups) * self._send_s[group],
                links.sites.held_up_s(group, collector, crossing_s),
            )
            latest_first_s = -np.sort(-sent_s - links.latency_s(group, collector))
            added_s = (latest_first_s + np.arange(1, len(group) + 1) * self._receive_s[collector]).max()
            told_s = added_s + np.maximum(
                np.arange(len(audience), 0, -1) * self._send_s[collector],
                links.sites.held_up_s(collector, audience, crossing_s),
            )
            arrival_s = told_s + links.latency_s(collector, audience) + self._receive_s[audience]
            time_s[audience] = np.maximum(time_s[audience], arrival_s)
        return time_s

    def _through_tree(self, ready_s: Array) -> Array:
        time_s = ready_s.copy()
        for child, parent, turn, up_s, _ in reversed(self._levels):
            arrival_s = time_s[child] + up_s
            # Among siblings, the nth latest has n packets still to be read: its own and those after it.
            latest_first = np.lexsort((-arrival_s, np.cumsum(turn == 1)))
            np.maximum.at(time_s, parent, arrival_s[latest_first] + turn * self._receive_s[parent])
        time_s = self._among_roots(time_s)
        for child, parent, _, _, down_s in self._levels:
            time_s[child] = time_s[parent] + down_s
        if self._links.crowding > 1:
            time_s = np.maximum(time_s, ready_s.mean() + self.busy_s.sum() / self._links.cores)
        return time_s

    @functools.cached_property
    def _levels(self) -> list[tuple[Array, Array, Array, Array, Array]]:
        """From the roots down: each level's peers, their parents, their turns, and the delays up and down."""
        sizes, fanout = self.route.sites or (self._links.count,), self.route.fanout
        root = np.repeat(np.cumsum([0, *sizes[:-1]]), sizes)
        place, levels, first = self._links.everyone - root, [], 1
        while first < max(sizes):
            ranks = np.flatnonzero((place >= first) & (place <= first * fanout))
            above, older_siblings = np.divmod(place[ranks] - 1, fanout)
            child, parent, turn = self._heap[ranks], self._heap[root[ranks] + above], older_siblings + 1
            down_s = self._flight_s(parent, child, turn) + self._receive_s[child]
            levels.append((child, parent, turn, self._flight_s(child, parent, 1), down_s))
            first = first * fanout + 1
        return levels


def best_reduction(links: Links) -> Reduction:
    """All-to-all takes one delay and N - 1 packets a peer, collectors two delays, and a tree two a level.

    With a tree in each site, one packet crosses from each site to each other.
    """
    routes = [ALL_TO_ALL if links.count <= MAX_NEIGHBOURS else SumRoute(groups=_groups(links.count))]
    fanouts = [fanout for fanout in _FANOUTS if fanout < 2 * links.count]
    if links.count > 3:
        routes += [SumRoute(fanout=fanout) for fanout in fanouts]
    sites = tuple(links.site_sizes)
    if 1 < len(sites) < min(links.count, MAX_NEIGHBOURS + 1):
        routes += [SumRoute(fanout=fanout, sites=sites) for fanout in fanouts]
    reductions = [Reduction(links, route) for route in routes]
    if len(reductions) == 1:
        return reductions[0]
    return min(reductions, key=_with_shared_cores_s if links.one_machine else _alone_s)


def _groups(peers: int) -> int:
    """More groups relieve the collectors, but each costs every peer two packets a sum."""
    affordable = min(_COLLECTED_PACKETS // (2 * peers), math.isqrt(peers) // 2)
    return max(affordable, math.ceil(peers / _MOST_COLLECTED))


def _alone_s(reduction: Reduction) -> float:
    return reduction.seconds / (_WORTH_FEWER_BYTES if reduction.route.sites else 1)


def _with_shared_cores_s(reduction: Reduction) -> float:
    """Processes may outnumber the cores, and then every packet counts, on the longest path or not."""
    return reduction.seconds + float(reduction.busy_s.sum()) / 16
