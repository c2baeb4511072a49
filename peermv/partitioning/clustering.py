"""Clusters of neighbouring rows, from a few passes over a source and a few numbers for each row.

The nodes are the rows, and after them the columns of a matrix that isn't square. Clusters are numbered at
random. In each pass every cluster joins its lowest neighbour, which leaves about a fifth of them or fewer.
"""

from functools import partial

import numpy as np

from peermv.arrays import Array, Csr, Selection
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import RowSource
from peermv.scratch import stretches

HUB_FACTOR = 16  # times the mean length. A longer row or column would tie distant clusters together
_STALLED = 0.9  # of the clusters, or of the entries between them, are left after a round
_JUDGED_SIZE = 8  # the nodes of a mean cluster, by which those of a mesh enclose many entries
_JUDGED_GROWTH = 3
_JUDGED_BLOCKS = 8
_HOPELESS = 1 / 3  # of the entries lie between clusters


class NoStructureError(Exception):
    """Larger clusters enclose hardly any more entries, as in a random pattern."""


def first_column_node(shape: tuple[int, int]) -> int:
    return 0 if shape[0] == shape[1] else shape[0]


class Clustering:
    """`label` has the cluster of each node, and `loads` the entries of each cluster."""

    def __init__(self, source: RowSource, rng: np.random.Generator) -> None:
        """It starts with a cluster for each node."""
        self._source, self._rng = source, rng
        node_loads, self._is_hub = _survey(source)
        self.row_loads = node_loads[: source.shape[0]]
        self.label, self._first_mute = _shuffled_numbers(node_loads, rng)
        self.loads = _sums(self.label, node_loads, len(node_loads), index_type(source.nnz))
        self._crossing = 1.0  # the share of the entries that lay between clusters in the last pass
        self._count_before = len(self.loads)
        # Any few blocks then speak for all.
        pieces = list(source.pieces())
        self._pieces = [pieces[number] for number in rng.permutation(len(pieces))]

    def coarsen(self, most: int, cap: int) -> None:
        """Join clusters until `most` are left. None grows past `cap` by more than one of its parts."""
        while (count := len(self.loads)) > most:
            group, groups = _groups(self._lowest_neighbours(self._pieces), self.loads, cap)
            self._count_before = count
            numbers = np.arange(groups, dtype=group.dtype)
            self._rng.shuffle(numbers)
            renumber(group, numbers)
            renumber(self.label, group)
            self.loads, self._first_mute = _sums(group, self.loads, groups, self.loads.dtype.type), groups
            if groups > _STALLED * count:
                return
        if self._is_judged:
            self._lowest_neighbours(self._pieces[:_JUDGED_BLOCKS])

    @property
    def _is_judged(self) -> bool:
        count = len(self.loads)
        return len(self.label) >= _JUDGED_SIZE * count and self._count_before >= _JUDGED_GROWTH * count

    def _lowest_neighbours(self, pieces: list[Selection]) -> Array:
        """For each cluster the lowest other one that it touches, or else the number of clusters."""
        source, count, entries, crossing = self._source, len(self.loads), 0, 0
        lowest = np.full(count, count, self.label.dtype)
        marks = [self.label, self._is_hub] if self._is_hub.any() else [self.label]
        blocks = source.each_block(
            partial(_neighbours_in, count, self._first_mute),
            by_rows=[mark[: source.shape[0]] for mark in marks],
            by_columns=[mark[first_column_node(source.shape) :] for mark in marks],
            pieces=pieces,
        )
        for done, (_, (clusters, neighbours, seen, apart)) in enumerate(blocks, 1):
            np.minimum.at(lowest, clusters, neighbours)
            entries, crossing = entries + seen, crossing + apart
            if (
                done == min(_JUDGED_BLOCKS, len(self._pieces))
                and self._is_judged
                and crossing > max(_STALLED * self._crossing, _HOPELESS) * entries
            ):
                raise NoStructureError
        self._crossing = crossing / max(entries, 1)
        return lowest


def renumber(ids: Array, numbers: Array) -> None:
    """ids[:] = numbers[ids]."""
    for part in stretches(len(ids)):
        ids[part] = numbers.take(ids[part])


def _survey(source: RowSource) -> tuple[Array, Array]:
    """The load of each node, and whether it is a hub."""
    (rows, columns), first = source.shape, first_column_node(source.shape)
    loads, uses = source.scratch.zeros(first + columns, index_type(columns)), np.zeros(columns, np.float32)
    for picked, (lengths, repeated, counts) in source.each_block(_lengths_and_repeats):
        loads[picked] = lengths
        uses[repeated] += counts
    is_hub = np.zeros(len(loads), bool)
    is_hub[first:] = uses > HUB_FACTOR * max(source.nnz / columns, 2)
    is_hub[:rows] |= loads[:rows] > HUB_FACTOR * max(source.nnz / rows, 2)
    return loads, is_hub


def _lengths_and_repeats(_: Selection, block: Csr) -> tuple[Array, Array, Array]:
    """A hub occurs again and again in a block, so the many columns that occur once needn't be counted."""
    columns, counts = np.unique(block.indices, return_counts=True)
    return np.diff(block.indptr), columns[counts > 1], counts[counts > 1].astype(np.float32)


def _shuffled_numbers(loads: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """A number for each node, and the first of those of mute nodes, which may name no neighbour."""
    numbers = np.arange(len(loads), dtype=index_type(len(loads)))
    is_mute = loads <= 1
    first_mute = len(loads) - int(np.count_nonzero(is_mute))
    label = np.empty_like(numbers)
    for members, theirs in ((~is_mute, numbers[:first_mute]), (is_mute, numbers[first_mute:])):
        rng.shuffle(theirs)
        label[members] = theirs
    return label, first_mute


def _neighbours_in(
    count: int, first_mute: int, _: Selection, block: Csr, *marks: Array
) -> tuple[Array, Array, int, int]:
    """Clusters with a neighbour each, the number of entries, and how many of those lie between clusters.

    `marks` are the labels of the rows and then of the columns, each with its hubs if there are any.
    """
    of_rows, of_columns = marks[: len(marks) // 2], marks[len(marks) // 2 :]
    lengths = np.diff(block.indptr)
    own, other = of_rows[0].repeat(lengths), of_columns[0].take(block.indices)
    apart = own != other
    crossing = int(np.count_nonzero(apart))
    if len(of_rows) > 1:  # hubs keep to each other
        apart &= of_rows[1].repeat(lengths) == of_columns[1].take(block.indices)
    mute = np.flatnonzero(apart & (other >= first_mute))
    filled = np.flatnonzero(lengths)
    lowest = np.minimum.reduceat(np.where(apart, other, count), block.indptr[filled])
    found = lowest < count
    clusters = np.concatenate((of_rows[0][filled[found]], other[mute]))
    return clusters, np.concatenate((lowest[found], own[mute])), block.nnz, crossing


def _groups(lowest: Array, loads: Array, cap: int) -> tuple[Array, int]:
    """The group that each cluster joins, and the number of groups. `lowest` is used up."""
    count = len(lowest)
    is_alone = lowest == count
    is_chosen = np.zeros(count + 1, bool)
    for part in stretches(count):
        is_chosen[lowest[part][lowest[part] < np.arange(part.start, part.stop)]] = True
    # One without a lower neighbour leads a group. If nobody has chosen it, it follows a higher one instead.
    parent, groups = lowest, 0
    for part in stretches(count):
        ids = np.arange(part.start, part.stop)
        is_alone[part] &= ~is_chosen[part]
        leaders = ids[(lowest[part] > ids) & is_chosen[part]]
        parent[leaders] = ~np.arange(groups, groups + len(leaders))
        groups += len(leaders)
    # Those that touch nothing go together in any order. Even empty ones take room.
    packed, mean_load = 0.0, int(loads.sum()) / count
    for part in stretches(count):
        loners = np.flatnonzero(is_alone[part]) + part.start
        sizes = np.clip(loads[loners], mean_load, cap)
        parent[loners] = ~(groups + ((packed + sizes.cumsum() - sizes) // cap).astype(np.int64))
        packed += sizes.sum()
    del is_alone, is_chosen
    group = np.empty_like(parent)
    for part in stretches(count):
        reached = parent[part].copy()
        climbing = np.flatnonzero(reached >= 0)
        while len(climbing):
            reached[climbing] = above = parent.take(reached[climbing])
            climbing = climbing[above >= 0]
        group[part] = ~reached
    return group, _split_heavy(group, int(group.max()) + 1, groups, parent, loads, cap)


def _split_heavy(group: Array, groups: int, led: int, parent: Array, loads: Array, cap: int) -> int:
    """Chop those of the first `led` groups that are over `cap`, keeping siblings together. The new count."""
    is_heavy = _sums(group, loads, groups, loads.dtype.type) > cap
    is_heavy[led:] = False
    members = np.concatenate(
        [np.flatnonzero(is_heavy.take(group[part])) + part.start for part in stretches(len(group))]
    )
    members = members[np.lexsort((np.where(parent[members] < 0, members, parent[members]), group[members]))]
    old, before = group[members], loads[members].cumsum() - loads[members]
    piece = (before - before[old.searchsorted(old)]) // cap
    later = piece > 0
    added = (later & (np.diff(piece, prepend=0) != 0)).cumsum()
    group[members[later]] = groups - 1 + added[later]
    return groups + int(added.max(initial=0))


def _sums(group: Array, loads: Array, groups: int, dtype: type[np.generic]) -> Array:
    sums = np.zeros(groups, dtype)
    for part in stretches(len(group)):
        np.add.at(sums, group[part], loads[part].astype(dtype, copy=False))
    return sums
