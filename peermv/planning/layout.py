"""What each peer of a job holds and exchanges: counted from a partition, or guessed before there is one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Partition


@dataclass(frozen=True)
class Layout:
    """What each peer holds and exchanges under a placement.

    Each array has one element a peer, in the order of `peers`, except for those of the messages.
    """

    peers: Array  # numbered from 0; peer p is the network's host p + 1
    rows: Array
    nnz: Array
    columns: int  # of the whole matrix
    itemsize: int
    sent: Array  # entries of x in one product
    received: Array
    messages_out: Array
    messages_in: Array
    senders: Array  # the two ends of each message, as positions in `peers`
    receivers: Array
    entries: Array | None = None  # in each message; None if the messages only stand in for the real ones
    generated: bool = False  # the peers make their own rows

    @property
    def count(self) -> int:
        return len(self.peers)

    @property
    def volume(self) -> float:
        return float(self.received.sum())

    @property
    def vector_itemsize(self) -> int:
        return max(self.itemsize, 8)

    @property
    def own_columns(self) -> Array:
        shares: Array = self.rows * (self.columns / max(self.rows.sum(), 1))
        return shares


def count_layout(partition: Partition, holders: Sequence[int] | None, itemsize: int | None = None) -> Layout:
    """The exact layout when peer `holders[f]` has fragment f. By default that is peer f."""
    peers, place = _places(partition, holders)
    traffic = partition.traffic.tocoo()
    source, destination = place[traffic.row], place[traffic.col]
    apart = source != destination
    between = csr_array(
        (traffic.data[apart], (source[apart], destination[apart])), shape=(len(peers), len(peers))
    ).tocoo()
    return Layout(
        peers,
        rows=np.bincount(place, partition.row_counts),
        nnz=np.bincount(place, partition.loads),
        columns=partition.source.shape[1],
        itemsize=itemsize or partition.source.dtype.itemsize,
        sent=np.bincount(between.row, between.data, len(peers)),
        received=np.bincount(between.col, between.data, len(peers)),
        messages_out=np.bincount(between.row, minlength=len(peers)),
        messages_in=np.bincount(between.col, minlength=len(peers)),
        senders=between.row,
        receivers=between.col,
        entries=between.data,
        generated=partition.source.recipe is not None,
    )


def sample_layout(partition: Partition, holders: Sequence[int]) -> Layout:
    """The layout with its traffic estimated from a few entries, in a time that doesn't grow with A."""
    A = partition.source
    peers, place = _places(partition, holders)
    rows, nnz = np.bincount(place, partition.row_counts), np.bincount(place, partition.loads)
    row, column = A.sample()
    # Off the square, the row at the same fraction of the way down stands in for the holder of x[j].
    twin = (column * (A.shape[0] / A.shape[1])).astype(np.int64).clip(max=A.shape[0] - 1)
    reader, holder = place[partition.owners_of(row)], place[partition.owners_of(twin)]
    crossing = reader != holder
    pairs = len(set(zip(reader[crossing].tolist(), holder[crossing].tolist(), strict=True)))
    # If nearly every sampled pair is new, many more were missed.
    neighbours = len(peers) if pairs > len(row) / 4 else max(2, pairs / len(peers))
    blank = blank_layout(A, peers, rows, nnz)
    ghosts = _distinct_ghosts(blank, nnz * np.count_nonzero(crossing) / max(len(row), 1))
    return with_traffic(blank, ghosts, neighbours)


def blank_layout(A: RowSource, peers: Array, rows: Array, nnz: Array) -> Layout:
    """Peers with these shares of A, and no traffic."""
    nothing, nobody = np.zeros(len(peers)), np.zeros(0, dtype=np.int64)
    return Layout(
        *(peers, rows, nnz, A.shape[1], A.dtype.itemsize),
        *(nothing, nothing, nothing, nothing, nobody, nobody),
        generated=A.recipe is not None,
    )


def with_traffic(layout: Layout, ghosts: Array, neighbours: float) -> Layout:
    """`layout` if each peer swapped `ghosts` entries with so many others. A chain stands in for them."""
    messages = np.minimum(min(neighbours, layout.count - 1), np.ceil(ghosts))
    ghosts = np.where(messages > 0, ghosts, 0.0)
    chain = np.arange(layout.count - 1 if messages.any() else 0)
    return replace(
        layout,
        sent=ghosts,
        received=ghosts,
        messages_out=messages,
        messages_in=messages,
        senders=np.concatenate((chain, chain + 1)),
        receivers=np.concatenate((chain + 1, chain)),
        entries=None,
    )


def scattered(layout: Layout) -> Layout:
    """`layout` if the rows were dealt out with no regard to their columns."""
    foreign = 1 - layout.own_columns / max(layout.columns, 1)
    return with_traffic(layout, _distinct_ghosts(layout, layout.nnz * foreign), layout.count)


def crossing_shares(layout: Layout, sites: Array) -> Array:
    """A guess of how much of each peer's traffic leaves its site, if neighbours are kept together.

    The peers are taken for the cells of a grid, with two neighbours in each dimension.
    """
    members, neighbours = np.bincount(sites)[sites], max(2.0, float(layout.messages_in.mean()))
    if neighbours >= layout.count - 1:
        shares: Array = (layout.count - members) / max(layout.count - 1, 1)
    else:
        shares = members ** (-2 / neighbours) * (1 - members / layout.count)
    return shares


def _distinct_ghosts(layout: Layout, reads: Array) -> Array:
    """How many different columns so many reads hit, if they fall evenly on the columns of other peers."""
    foreign = np.maximum(layout.columns - layout.own_columns, 1)
    ghosts: Array = -foreign * np.expm1(-reads / foreign)
    return ghosts


def _places(partition: Partition, holders: Sequence[int] | None) -> tuple[Array, Array]:
    """The peers that hold something, and each fragment's position among them."""
    given = np.arange(partition.count) if holders is None else np.asarray(holders)
    if given.shape != (partition.count,) or given.dtype.kind not in "iu" or given.min() < 0:
        raise InputError(f"Give a peer's number, from 0, for each of the {partition.count} fragments.")
    return np.unique(given, return_inverse=True)
