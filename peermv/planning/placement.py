"""Which peers work on a job, and how much each takes: by speed, within the memory that it accepts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.errors import ShortageError
from peermv.kernels.cost import product_seconds, vector_seconds
from peermv.links import LinkModel, format_bytes
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Partition
from peermv.planning.grouping import regrouped
from peermv.planning.transfers import Links
from peermv.planning.workload import fragment_bytes, fragment_sizes

_MAX_CENTRES = 32
_HALO_BYTES = 10_000  # a typical one, whose time on a shared link adds to the distance between two peers
_PACKETS, _PASSES = 6, 9  # of a typical iteration, on each peer


@dataclass(frozen=True)
class Team:
    """Some of the peers, with one or more fragments each."""

    holders: Array  # the peer of each fragment
    shares: Array  # each fragment's part of the load; they add up to 1

    @property
    def even(self) -> bool:
        return bool(np.allclose(self.shares, self.shares[0], atol=0))

    def by_number(self) -> "Team":
        """In the order of the peers' numbers, for which a user's own cut may have sized its fragments."""
        order = np.argsort(self.holders, kind="stable")
        return Team(self.holders[order], self.shares[order])


class Pool:
    """The peers that a job may use. With `finish_together`, shares allow for the time of packets."""

    def __init__(
        self, A: RowSource, network: LinkModel, peers: int, capacities: Array | None, finish_together: bool
    ) -> None:
        self.count = peers
        self._links = Links(network, np.arange(peers))
        self._speed = self._links.speed[:-1]
        self._site = self._links.sites.of[:-1]
        self._itemsize = A.dtype.itemsize
        work_s = product_seconds(A.shape[0], A.nnz, self._itemsize) + vector_seconds(A.shape[0], _PASSES)
        self._overhead = _PACKETS * network.packet_s / work_s if finish_together else 0.0
        self._capacity = np.full(peers, np.inf) if capacities is None else capacities
        self._limited = capacities is not None
        self._needed = fragment_bytes(A.shape[0], A.nnz, self._itemsize, A.shape[1])
        if self._capacity.sum() < self._needed:
            raise self.shortage(self._needed - self._capacity.sum())
        # A peer with no room for the longest row might be handed just that.
        longest = A.longest_row if self._capacity.min() < self._needed else 0
        self._least = fragment_bytes(1, longest, self._itemsize)
        self._usable = np.flatnonzero(self._capacity >= self._least)
        if not len(self._usable):
            raise self.shortage(self._least - self._capacity.max(), "for the longest row")

    @property
    def usable(self) -> int:
        return len(self._usable)

    @property
    def spans_sites(self) -> bool:
        return len(self._links.site_sizes) > 1

    def shortage(self, missing_bytes: float, what: str = "") -> ShortageError:
        return ShortageError(
            f"The matrix needs {format_bytes(self._needed)} on the peers, and they accept "
            f"{format_bytes(self._capacity.sum())}: {format_bytes(missing_bytes)} is missing"
            f"{' ' + what if what else ''}. Add peers, or start them with a larger --memory."
        )

    def teams(self, fragments: int) -> Iterator[Team]:
        """The sets of peers worth comparing for so many fragments: the strongest, then the closest."""
        strongest = self._strongest(fragments)
        yield self._team(strongest, fragments)
        if fragments < self.usable:
            closest = self._closest(fragments)
            if not np.array_equal(closest, strongest) and self.has_room(closest):
                yield self._team(closest, fragments)

    def has_room(self, peers: Array) -> bool:
        return bool(self._capacity[np.unique(peers)].sum() >= self._needed)

    def overflow_bytes(self, partition: Partition, holders: Array) -> Array:
        """For each peer, by how much its fragments exceed what it accepts."""
        if not self._limited:
            return np.zeros(self.count)
        overflow: Array = np.maximum(
            np.bincount(holders, fragment_sizes(partition), self.count) - self._capacity, 0
        )
        return overflow

    def shrink(self, team: Team, partition: Partition) -> Team:
        """`team` with smaller shares for the peers that `partition` overfills: rows take memory too."""
        held = np.bincount(team.holders, fragment_sizes(partition), self.count)
        room = (self._capacity / np.maximum(held, 1))[team.holders]
        return Team(team.holders, _fill(team.shares, team.shares * room * np.where(room < 1, 0.98, 1)))

    def pack(self, partition: Partition) -> Array:
        """Holders for fragments that can't be resized: the largest first, each to the peer with most room."""
        sizes, room = np.array(fragment_sizes(partition)), self._capacity.copy()
        holders = np.empty(partition.count, dtype=np.int64)
        for fragment in np.argsort(-sizes, kind="stable"):
            holders[fragment] = room.argmax()
            room[holders[fragment]] -= sizes[fragment]
        return holders

    def regroup(self, partition: Partition, holders: Array) -> Array:
        """`holders` with neighbouring fragments in one site, as far as memory allows."""
        for kinds in (None, self._capacity):
            grouped = regrouped(partition, holders, self._links, kinds)
            if not self.overflow_bytes(partition, grouped).any():
                return grouped
        return holders

    def _strongest(self, count: int) -> Array:
        """Equal peers come from as few sites as possible, and from the submitter's if that has enough."""
        usable, site = self._usable, self._site[self._usable]
        enough, is_home = np.minimum(np.bincount(site)[site], count), site == self._links.sites.of[-1]
        ranked = usable[
            np.lexsort((site, ~is_home, -enough, -self._links.uplink[usable], -self._speed[usable]))
        ]
        if not self.has_room(ranked[:count]):
            ranked = ranked[np.argsort(-self._capacity[ranked], kind="stable")]
        return np.sort(ranked[:count])

    def _closest(self, count: int) -> Array:
        """The tightest group around one of the peers, and of equal groups the nearest to the submitter."""
        links, usable = self._links, self._usable
        crossing_s = _HALO_BYTES * links.sites.crossing_s

        def distances_s(host: int) -> Array:
            apart_s: Array = (
                links.latency_s(host, usable) + crossing_s[links.sites.of[host], self._site[usable]]
            )
            return apart_s

        to_submitter_s = distances_s(links.submitter)

        def group(centre: int) -> tuple[float, Array]:
            distance_s = np.where(usable == centre, 0.0, distances_s(centre))
            nearest = np.lexsort((-self._speed[usable], distance_s))[:count]
            return distance_s[nearest].max() + 1e-3 * to_submitter_s[nearest].max(), np.sort(usable[nearest])

        return min(map(group, usable[:_MAX_CENTRES].tolist()), key=lambda scored: scored[0])[1]

    def _team(self, peers: Array, fragments: int) -> Team:
        peers = peers[np.argsort(self._site[peers], kind="stable")]  # most cuts number neighbours in a row
        speed = self._speed[peers]
        shares = _fill(
            _less_overhead(speed / speed.sum(), self._overhead), self._capacity[peers] / max(self._needed, 1)
        )
        # Every peer has one fragment. Any more follow the shares, so that equal fragments are spread fairly.
        wanted = np.maximum(shares * fragments - 1, 1e-12)
        extra = np.round(np.cumsum(wanted) / wanted.sum() * (fragments - len(peers)))
        counts = 1 + np.diff(extra, prepend=0).astype(np.int64)
        return Team(np.repeat(peers, counts), np.repeat(shares / counts, counts))


def _less_overhead(shares: Array, overhead: float) -> Array:
    """Shares that end together if each peer also has a fixed `overhead`, given as a part of all the work.

    No share falls below half: where packets cost that much, another cut won't help.
    """
    slack = 1 - len(shares) * shares.min()
    overhead = min(overhead, shares.min() / (2 * slack)) if slack > 1e-9 else 0.0
    levelled: Array = shares * (1 + len(shares) * overhead) - overhead
    return levelled


def _fill(weights: Array, limits: Array) -> Array:
    """Shares that add up to 1, in proportion to `weights` as far as `limits` allow."""
    limits = np.minimum(limits, 1.0)
    order = np.argsort(limits / weights)  # the order in which rising shares meet their limits
    left = 1 - (np.cumsum(limits[order]) - limits[order])
    level = (left / np.cumsum(weights[order][::-1])[::-1]).max()
    shares: Array = np.minimum(weights * level, limits)
    shares /= shares.sum()
    return shares
