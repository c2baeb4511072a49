"""Which fragments go to which site, so that little of a product crosses the links that sites share."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import Array, Csr
from peermv.links import LinkModel
from peermv.partitioning import Partition
from peermv.planning.transfers import Links

_CANDIDATES = 128  # fragments whose swaps with each other are weighed at a time
_MOST_SWAPS = 256
_HOPEFUL_SWAPS = 8  # in a row that gain nothing
_EVEN_WITHIN = 1.25  # the heaviest fragment over the lightest
_MOST_SPECTRAL, _MOST_GROWN = 256, 4096  # fragments: one order takes cubic time, and the other quadratic


def default_holders(partition: Partition, network: LinkModel) -> list[int]:
    """One fragment on each of the first peers, as a job would place them."""
    peers = np.arange(partition.count)
    holders: list[int] = regrouped(partition, peers, Links(network, peers)).tolist()
    return holders


def regrouped(partition: Partition, holders: Array, links: Links, kinds: Array | None = None) -> Array:
    """`holders` in another order, which keeps neighbours within a site. Each keeps its number of fragments.

    Only peers of equal `kinds` trade fragments, and of equal speeds if those may have been sized for them.
    """
    sites = links.sites.of[holders]
    if (sites == sites[0]).all():
        return holders
    is_even = partition.max_load <= _EVEN_WITHIN * partition.loads.min()
    traits = np.column_stack(
        (links.speed[holders] * (not is_even), 0 * holders if kinds is None else kinds[holders])
    )
    alike = np.unique(traits, axis=0, return_inverse=True)[1].ravel()
    grouped: Array = holders[_places(partition.traffic, sites, links.sites.crossing_s, alike)]
    return grouped


def _places(traffic: Csr, sites: Array, crossing_s: Array, kinds: Array) -> Array:
    """For each fragment, the one whose holder it should get. Only fragments of one kind trade holders.

    `sites[f]` is where fragment f is now, and `crossing_s[s, t]` what a byte from site s to site t costs.
    """
    graph, price = csr_array(traffic + traffic.T, dtype=float), crossing_s + crossing_s.T
    edges = graph.tocoo()

    def cost(places: Array) -> float:
        return float(edges.data @ price[sites[places[edges.row]], sites[places[edges.col]]])

    # The sites come in the order that they have now, so a cut that is grouped already stays as it is.
    first_seen = np.full(len(price), len(sites))
    np.minimum.at(first_seen, sites, np.arange(len(sites)))
    slots = np.lexsort((first_seen[sites], kinds))
    starts = [np.arange(len(sites))]
    for order in _orders(graph, first_seen[sites]):
        places = np.empty_like(slots)
        places[order[np.argsort(kinds[order], kind="stable")]] = slots
        starts.append(places)
    return min((_swapped(graph, sites, price, kinds, places) for places in starts), key=cost)


def _orders(graph: Csr, sites: Array) -> Iterator[Array]:
    """The fragments by number, along the Fiedler vector, and as they join sites that grow from the ends."""
    yield np.arange(len(sites))
    if len(sites) <= _MOST_SPECTRAL:
        order = np.argsort(
            np.linalg.eigh(np.diag(graph.sum(axis=1)) - graph.toarray())[1][:, 1], kind="stable"
        )
        yield from (order, order[::-1])
    if len(sites) <= _MOST_GROWN:
        sizes = np.unique(sites, return_counts=True)[1]
        order = _grown(graph, sizes, 0)
        yield order
        for _ in range(2):
            yield (order := _grown(graph, sizes, int(order[-1])))


def _grown(graph: Csr, sizes: Array, fragment: int) -> Array:
    """One site after another takes the fragment that adds least to its border, from the last one's on."""
    order, free = [], np.ones(graph.shape[0], bool)
    outside = np.asarray(graph.sum(axis=1))  # each fragment's traffic with the free ones
    for size in sizes.tolist():
        inside = np.zeros(len(free))
        for _ in range(size):
            order.append(fragment)
            free[fragment] = False
            row = slice(graph.indptr[fragment], graph.indptr[fragment + 1])
            inside[graph.indices[row]] += graph.data[row]
            outside[graph.indices[row]] -= graph.data[row]
            touching = free & (inside > 0)
            fragment = int(np.where(touching if touching.any() else free, inside - outside, -np.inf).argmax())
    return np.array(order)


def _swapped(graph: Csr, sites: Array, price: Array, kinds: Array, places: Array) -> Array:
    """Kernighan and Lin's swaps: the best pair trades places even at a loss, in hope of a later gain."""
    best, places, everyone = places, places.copy(), np.arange(len(places))
    is_free, gained, tolerance = np.ones(len(places), bool), 0.0, 1e-9 * price.max() * graph.sum()
    for _ in range(_MOST_SWAPS):
        at = sites[places]
        cost_in = graph @ price[at]  # of each fragment's traffic, if it were in each site
        moving_gain = cost_in[everyone, at][:, None] - cost_in
        best_move = np.where(at[:, None] == np.arange(len(price)), -np.inf, moving_gain).max(axis=1)
        keen = everyone[is_free][np.argsort(-best_move[is_free], kind="stable")[:_CANDIDATES]]
        at, gain = at[keen], moving_gain[keen][:, at[keen]]
        gain = gain + gain.T - 2 * graph[keen][:, keen].toarray() * price[np.ix_(at, at)]
        gain[(kinds[keen, None] != kinds[keen]) | (at[:, None] == at)] = -np.inf
        if not np.isfinite(gain).any() or np.count_nonzero(~is_free) >= 2 * _HOPEFUL_SWAPS:
            break
        pair = keen[list(np.unravel_index(gain.argmax(), gain.shape))]
        places[pair], is_free[pair] = places[pair[::-1]], False
        gained += gain.max()
        if gained > tolerance:
            best, is_free[:], gained = places.copy(), True, 0.0
    return best
