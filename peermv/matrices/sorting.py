"""From entries in any order to spooled rows, in bounded memory.

The entries are dealt into buckets on disk, each a range of rows. A bucket that is too large to sort in memory
is dealt again, by columns once it is a single row. Dealing keeps the order, which decides how sums round.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices import row_source
from peermv.matrices.canonical import not_finite
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.sources import Progress, between
from peermv.matrices.spool import SpoolWriter
from peermv.matrices.triplets import TripletFiles, Triplets, joined, summed
from peermv.scratch import require_disk

Batches: TypeAlias = Callable[[], Iterable[Triplets]]  # gives the same entries at each call

BUCKET_ENTRIES = 2**19
MAX_SIDE = 2**36  # a pass over so many empty rows takes minutes
_BIN_BITS = 16
_FULL_BUCKETS = 127  # any two neighbours fill one, so a bucket's number fits in a byte


class SortedRun(NamedTuple):
    """Ascending rows and their CSR arrays. The first may continue the last row of the run before."""

    rows: Array
    indptr: Array
    indices: Array
    values: Array

    def position(self, entry: int) -> tuple[int, int]:
        return int(self.rows[self.indptr.searchsorted(entry, side="right") - 1]), int(self.indices[entry])


class _Extent(NamedTuple):
    """What one pass shows. `lowest` and `highest` have a row and a column."""

    entries: int
    lowest: list[int]
    highest: list[int]
    is_canonical: bool


def is_large(shape: tuple[int, int], count: int, *, mirrored: bool = False) -> bool:
    """Whether a matrix is worth spooling, of which a file lists `count` entries."""
    return count + max(*shape, count * mirrored) > row_source.SMALL_SIZE


def require_room_to_sort(shape: tuple[int, int], count: int, dtype: DTypeLike, *, listed: int = 0) -> None:
    """For `count` entries, of which `listed` are yet to be put on disk in the file's order."""
    what = f"A {shape[0]:,} × {shape[1]:,} matrix with {count:,} entries"
    if max(shape) > MAX_SIDE:
        raise InputError(f"{what} is over the limit of {MAX_SIDE:,} rows or columns.")
    index_bytes, value_bytes = np.dtype(index_type(*shape)).itemsize, np.dtype(dtype).itemsize
    triplet_bytes, groups = 2 * index_bytes + value_bytes, shape[0] // row_source.stride_for(shape[0])
    spool_bytes = count * (index_bytes + value_bytes + (groups < shape[0])) + 12 * groups
    require_disk(count * triplet_bytes + max(listed * triplet_bytes, spool_bytes), what)


def sorted_rows(
    batches: Batches,
    shape: tuple[int, int],
    dtype: DTypeLike,
    progress: Progress,
    discard: Callable[[], None] = lambda: None,
) -> RowSource:
    """The canonical matrix of these entries. `discard` is called as soon as they have been copied."""
    writer = SpoolWriter(shape, dtype)
    for run in sorted_runs(batches, shape, progress, discard):
        if not (finite := np.isfinite(run.values)).all():
            raise not_finite(*run.position(int(finite.argmin())), run.values[finite.argmin()])
        writer.add(*run)
    rows = writer.finish()
    return RowsInMemory(rows.whole()) if rows.fits_whole else rows


def sorted_runs(
    batches: Batches, shape: tuple[int, int], progress: Progress, discard: Callable[[], None] = lambda: None
) -> Iterator[SortedRun]:
    extent = _extent(batches())
    if extent.is_canonical:
        yield from map(_as_run, _reporting(batches(), extent.entries, progress))
    elif extent.entries <= BUCKET_ENTRIES:
        yield _sorted_in_memory(joined(list(batches())), extent, shape[1])
    elif extent.lowest == extent.highest:
        yield _as_run(_one_sum(batches()))
    else:
        buckets, edges = _dealt(batches, extent, index_type(*shape), between(progress, 0, 0.4))
        discard()
        for start, stop in pairwise(edges):
            part = between(progress, *(0.4 + 0.6 * edge / extent.entries for edge in (start, stop)))
            yield from sorted_runs(partial(buckets.read, start, stop), shape, part)
    progress(1.0)


def _extent(batches: Iterable[Triplets]) -> _Extent:
    count, lowest, highest = 0, [MAX_SIDE] * 2, [0, 0]
    is_canonical, last = True, (-1, -1)
    for rows, columns, _ in batches:
        if not len(rows):
            continue
        count += len(rows)
        for axis, ids in enumerate((rows, columns)):
            lowest[axis], highest[axis] = (
                min(lowest[axis], int(ids.min())),
                max(highest[axis], int(ids.max())),
            )
        if is_canonical:
            follows = (rows[1:] > rows[:-1]) | ((rows[1:] == rows[:-1]) & (columns[1:] > columns[:-1]))
            is_canonical = last < (int(rows[0]), int(columns[0])) and bool(follows.all())
            last = int(rows[-1]), int(columns[-1])
    return _Extent(count, lowest, highest, is_canonical)


def _dealt(
    batches: Batches, extent: _Extent, index: DTypeLike, progress: Progress
) -> tuple[TripletFiles, list[int]]:
    """The entries bucket by bucket, and where each bucket starts and the last one stops."""
    axis = int(extent.lowest[0] == extent.highest[0])
    lowest = extent.lowest[axis]
    shift = max(0, (extent.highest[axis] - lowest).bit_length() - _BIN_BITS)
    counts = np.zeros(2**_BIN_BITS, np.int64)
    for batch in _reporting(batches(), extent.entries, between(progress, 0, 0.2)):
        counts += np.bincount((batch[axis].astype(np.intp) - lowest) >> shift, minlength=len(counts))
    bucket_of, edges = _buckets(counts, max(BUCKET_ENTRIES, -(-extent.entries // _FULL_BUCKETS)))
    buckets, ends = TripletFiles(index, batch.values.dtype), edges[:-1]
    for batch in _reporting(batches(), extent.entries, between(progress, 0.2, 1)):
        numbers = bucket_of[(batch[axis].astype(np.intp) - lowest) >> shift]
        order = numbers.argsort(kind="stable")
        dealt, start = batch.picked(order), 0
        for bucket, size in enumerate(np.bincount(numbers).tolist()):
            if size:
                buckets.write(ends[bucket], dealt.picked(slice(start, start + size)))
                ends[bucket] += size
                start += size
    return buckets, edges


def _buckets(counts: Array, most: int) -> tuple[Array, list[int]]:
    """Each bin's bucket, and the buckets' edges among the entries. Only a lone bin has over `most`."""
    before, bucket_of = np.append(0, counts.cumsum()), np.empty(len(counts), np.uint8)
    edges, first = [0], 0
    while first < len(counts):
        stop = max(first + 1, int(before.searchsorted(before[first] + most, side="right")) - 1)
        bucket_of[first:stop] = len(edges) - 1
        edges.append(int(before[stop]))
        first = stop
    return bucket_of, edges


def _sorted_in_memory(entries: Triplets, extent: _Extent, columns: int) -> SortedRun:
    first, last = extent.lowest[0], extent.highest[0]
    if last - first < 2 * len(entries.rows):
        rows, places = np.arange(first, last + 1), entries.rows - first
    else:
        rows, places = np.unique(entries.rows.astype(np.int64), return_inverse=True)
    block = summed(entries._replace(rows=places), (len(rows), columns))
    return SortedRun(rows, block.indptr, block.indices, block.data)


@np.errstate(over="ignore", invalid="ignore")
def _one_sum(batches: Iterable[Triplets]) -> Triplets:
    """Of entries that all have the same place."""
    total: list[Triplets] = []
    for batch in batches:
        terms = joined([*total, batch])
        total = [terms._replace(values=terms.values.cumsum()).picked(slice(-1, None))]
    return total[0]


def _as_run(canonical: Triplets) -> SortedRun:
    rows = canonical.rows
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    return SortedRun(rows[starts].astype(np.int64), np.append(starts, len(rows)), *canonical[1:])


def _reporting(batches: Iterable[Triplets], count: int, progress: Progress) -> Iterator[Triplets]:
    done = 0
    for batch in batches:
        if len(batch.rows):
            yield batch
            done += len(batch.rows)
            progress(done / count)
