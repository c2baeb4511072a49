"""From a partition to its fragments' index sets, and from their holders to who sends what to whom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, distinct, ids_of, selection
from peermv.linalg.halo_plan import Ghosts, HaloPlan, consecutive_slices
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Partition
from peermv.scratch import put, stretches


@dataclass(frozen=True)
class FragmentIds:
    """A fragment's place in the whole matrix. Each array ascends."""

    rows: Selection
    own: Selection  # the columns whose entries of x live with it
    ghosts: Array  # the other columns that it reads
    own_is_used: Array | None  # None if all count as used


@dataclass(frozen=True, eq=False)
class Portion:
    """One worker's fragments in an epoch, as the coordinator sees them."""

    fragments: list[int]
    rows: Selection
    row_count: int
    own: Selection
    own_count: int
    plan: HaloPlan
    # For products through the coordinator, which carry only the entries of x that are read:
    used_own: Array | None  # positions among its own columns; None if it reads them all
    used_columns: Selection
    remote_columns: Array  # its neighbours' halos, one after another
    column_count: int  # used and remote

    def ids_among(self, length: int, rows: int) -> Selection:
        """Its entries of a vector of `length`, for a matrix of so many `rows`."""
        return self.rows if length == rows else self.own

    def emptied(self) -> "Portion":
        """Its fragments' numbers and its counts, without any ids."""
        none, ids = slice(0, 0), np.zeros(0, np.int32)
        plan = Ghosts(0, ids, ids, ids).plan([], {})
        return replace(
            self, rows=none, own=none, plan=plan, used_own=None, used_columns=none, remote_columns=ids
        )


class Decomposition:
    """The index sets of a partition's fragments. Those of a contiguous cut have no entry for each row."""

    def __init__(self, partition: Partition, exchange: str = "direct") -> None:
        source, owns = partition.source, partition.fragment_columns
        self.partition, self._scratch = partition, source.scratch
        self._index_type = index_type(*source.shape)
        self._is_square = source.shape[0] == source.shape[1]

        def used(rows: Selection, own: Selection) -> Array | None:
            if not self._is_square:  # a column is with the fragment that reads it most
                return self._scratch.picked(partition.is_read, own)
            # Finding the unread entries of x takes a pass, which pays only if every product carries x.
            return None if exchange == "direct" else _used(source, rows, own, marks)

        marks = np.zeros(source.shape[1], bool)
        self.fragments = [
            FragmentIds(rows, own, ghosts, used(rows, own))
            for rows, own, ghosts in zip(partition.fragment_rows, owns, partition.ghosts, strict=True)
        ]
        self._scratch.tidy()
        self._starts = np.array([own.start if isinstance(own, slice) else -1 for own in owns])
        self._position: Array | None = None  # of each column, among its owner's own
        if (self._starts < 0).any():
            self._position = self._scratch.empty(source.shape[1], self._index_type)
            for own in owns:
                put(self._position, own, ids_of(slice(0, count_of(own))))

    def free(self) -> None:
        """Keep only the cut."""
        self.fragments, self._position = [], None
        self.partition._forget_index_sets()

    def values(self, number: int) -> Array:
        """A fragment's values as a worker keeps them: those in its own columns, and then the others."""
        source = self.partition.source
        values = source.scratch.empty(int(self.partition.loads[number]), source.dtype)
        ids, filled, others = self.fragments[number], 0, []
        for piece in source.pieces(ids.rows):
            rows = source.rows(piece)
            if isinstance(ids.own, slice):
                is_own = (rows.indices >= ids.own.start) & (rows.indices < ids.own.stop)
            else:
                is_own = self.partition.column_owners_of(rows.indices) == number
            put(values, slice(filled, filled := filled + int(np.count_nonzero(is_own))), rows.data[is_own])
            others.append(source.scratch.keep(rows.data[~is_own]))
        for part in others:
            put(values, slice(filled, filled := filled + len(part)), part)
        return values

    def portions(self, holdings: Sequence[Sequence[int]]) -> list[Portion]:
        """`holdings[rank]` lists a worker's fragments."""
        holder, offset = np.empty((2, len(self.fragments)), self._index_type)
        for rank, numbers in enumerate(holdings):
            holder[list(numbers)] = rank
            lengths = [count_of(self.fragments[number].own) for number in numbers]
            offset[list(numbers)] = list(accumulate(lengths[:-1], initial=0))
        portions, sends = [], [list[tuple[int, Array]]() for _ in holdings]
        for rank, numbers in enumerate(holdings):
            ghosts = self._ghosts(rank, numbers, holder, offset)
            for source, entries in ghosts.wanted.items():
                sends[source].append((rank, self._scratch.keep(entries)))
            portions.append(self._portion(numbers, ghosts))
            del ghosts
            self._scratch.tidy()
        for portion, its_sends in zip(portions, sends, strict=True):
            portion.plan.sends = its_sends
        return portions

    def _ghosts(self, rank: int, numbers: Sequence[int], holder: Array, offset: Array) -> Ghosts:
        ids, *more = (self.fragments[number].ghosts for number in numbers)
        if more:
            ids = distinct(np.concatenate([ids, *more]), self.partition.source.shape[1])
        holders, places = np.empty((2, len(ids)), self._index_type)
        for part in stretches(len(ids)):
            columns = ids[part]
            owners = self.partition.column_owners_of(columns)
            positions = columns - self._starts[owners] if self._position is None else self._position[columns]
            holders[part], places[part] = holder[owners], offset[owners] + positions
        return Ghosts(rank, ids, holders, places)

    def _portion(self, numbers: Sequence[int], ghosts: Ghosts) -> Portion:
        fragments, keep = [self.fragments[number] for number in numbers], self._scratch.keep
        plan = ghosts.plan([ids.ghosts for ids in fragments], {})
        plan.ghost_slots = list(map(keep, plan.ghost_slots))
        rows = self._joined([ids.rows for ids in fragments])
        own = rows if self._is_square else self._joined([ids.own for ids in fragments])
        used = None
        if flags := [ids.own_is_used for ids in fragments if ids.own_is_used is not None]:
            is_used = np.concatenate(flags)
            is_used[plan.local_ghosts] = True
            used = None if is_used.all() else keep(np.flatnonzero(is_used).astype(self._index_type))
        return Portion(
            fragments=list(numbers),
            rows=rows,
            row_count=count_of(rows),
            own=own,
            own_count=count_of(own),
            plan=plan,
            used_own=used,
            used_columns=own if used is None else selection(keep(ids_of(own)[used])),
            remote_columns=keep(ghosts.remote_ids),
            column_count=count_of(own if used is None else used) + len(ghosts.remote_ids),
        )

    def _joined(self, parts: Sequence[Selection]) -> Selection:
        ranges = [part for part in parts if isinstance(part, slice)]
        if len(ranges) == len(parts) and all(one.stop == other.start for one, other in pairwise(ranges)):
            return slice(ranges[0].start, ranges[-1].stop)
        if len(parts) == 1:
            return parts[0]
        lengths = [count_of(part) for part in parts]
        ids = self._scratch.empty(sum(lengths), self._index_type)
        for place, part in zip(consecutive_slices(lengths), parts, strict=True):
            put(ids, place, ids_of(part))
        return ids


def _used(source: RowSource, rows: Selection, own: Selection, marks: Array) -> Array:
    """Which of its own columns a fragment reads."""
    marks[own] = False
    for _, columns in source.each_block(_columns_read, pieces=source.pieces(rows)):
        marks[columns] = True
    is_used: Array = marks[own].copy()
    return is_used


def _columns_read(_: Selection, block: Csr) -> Array:
    return distinct(block.indices, block.shape[1])
