"""Transposing blocks on Dask's workers.

A task for each pair of blocks would swamp the scheduler where there are many. So the entries are dealt out
by their columns in rounds, each of which takes a few tasks a block.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

from peermv.arrays import Csr
from peermv.matrices import dask_tasks
from peermv.matrices.dask_futures import Future, Futures
from peermv.matrices.triplets import Triplets

T = TypeVar("T")

_WAYS = 4  # in which a round splits the columns


class Pile(NamedTuple):
    """About a block's worth of entries on a worker."""

    future: Future
    reach: slice  # columns that hold them all
    pick: Callable[..., Triplets] = dask_tasks.entries_among  # takes some columns, and the future's result


def transposed_blocks(
    futures: Futures, piles: Sequence[Pile], spans: Sequence[slice], finish: Callable[..., Csr]
) -> list[Future]:
    """`finish(span, *the entries in those columns)` for each of the adjoining `spans`."""
    blocks: list[Future] = []
    for group in _runs(spans, _WAYS):
        wanted = slice(group[0].start, group[-1].stop)
        parts = [
            Pile(futures.submit(partial(pile.pick, wanted), pile.future), pile.reach)
            for pile in piles
            if pile.reach.start < wanted.stop and wanted.start < pile.reach.stop
        ]
        if len(group) == 1:
            blocks.append(futures.submit(partial(finish, wanted), *(part.future for part in parts)))
        else:
            joined = [_joined(futures, run) for run in _runs(parts, len(group))]
            blocks += transposed_blocks(futures, joined, group, finish)
            futures.release({pile.future for pile in joined} - {part.future for part in parts})
        futures.release(part.future for part in parts)  # Dask then drops each as soon as it is read
    return blocks


def _joined(futures: Futures, parts: Sequence[Pile]) -> Pile:
    if len(parts) == 1:
        return parts[0]
    reach = slice(min(part.reach.start for part in parts), max(part.reach.stop for part in parts))
    return Pile(futures.submit(partial(dask_tasks.joined), *(part.future for part in parts)), reach)


def _runs(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """Of about equal length, and none empty."""
    bounds = sorted({len(items) * number // most for number in range(most + 1)})
    return [items[start:stop] for start, stop in pairwise(bounds)]
