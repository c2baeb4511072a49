"""Rows that stay on the workers of a Dask cluster. Work on them goes there, as tasks."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from peermv.arrays import Array, Csr, Selection, count_of, span_of
from peermv.errors import InputError
from peermv.matrices import dask_tasks
from peermv.matrices.block_facts import RowsInBlocks, shifted
from peermv.matrices.dask_futures import Future, Futures
from peermv.matrices.dask_tasks import Excerpt, Outline, StagedRows, Window
from peermv.matrices.dask_transpose import Pile, transposed_blocks
from peermv.matrices.row_source import SAMPLED_ENTRIES
from peermv.matrices.sources import Progress
from peermv.matrices.terms import Terms, added_up, some_of
from peermv.scratch import count_touched

T = TypeVar("T")

_PIECE_ROWS = 2**17  # a task carries vectors of about this length, and Dask warns of 10 MB
_WIDEST_WINDOW = 3  # times a piece's rows; tasks share the stretches of wider ones
_MOST_TASKS = 32
_WIDEST_SUM = 1.25  # times its rows' share of the columns; a wider one is added to its neighbours first
_TERMS_A_SUM = 4


@dataclass(frozen=True)
class DaskPeers:
    """The peers that `on_dask` started."""

    client: Any
    network: str  # its secret name
    addresses: dict[str, str]  # of the peer in each Dask worker
    sources: WeakSet["DaskRows"] = field(default_factory=WeakSet)

    def release_blocks(self) -> None:
        for source in list(self.sources):
            source.free()


def require_dask_objects(blocks: Any) -> list[Any]:
    try:
        import distributed
        from dask.delayed import Delayed
    except ImportError:
        raise InputError('Rows.from_dask needs Dask: pip install "dask[distributed]".') from None
    if not isinstance(blocks, Iterable) or hasattr(blocks, "dask"):
        raise InputError("Rows.from_dask takes a list, with a future or a delayed object for each block.")
    if not (listed := list(blocks)):
        raise InputError("Rows.from_dask needs at least one block.")
    for number, block in enumerate(listed):
        if not isinstance(block, Delayed | distributed.Future):
            raise InputError(f"Block {number} is a {type(block).__name__}, not a future or a delayed object.")
    return listed


class DaskRows(RowsInBlocks):
    """Keeps a canonical form of each of the user's blocks on the cluster, until it is closed."""

    def __init__(self, blocks: Sequence[Any], peers: DaskPeers | None, progress: Progress | None) -> None:
        self._client, self._peers = _client_of(blocks, peers), peers
        self._given = list(blocks)  # scattered data lasts only while somebody refers to it
        self._futures = Futures(self._client)
        self._stretches_read: list[Array] = []  # by each piece
        if peers is not None:
            peers.sources.add(self)
        try:
            self._first_pass(progress or (lambda _: None))
        except BaseException:
            self.free()
            raise

    def _first_pass(self, progress: Progress) -> None:
        threads = self._client.nthreads()
        self._task_count = min(max(2, 2 * sum(threads.values())), _MOST_TASKS)
        given, count = self._computed(sorted(threads)), len(self._given)
        outlines: list[Outline] = []
        outlining = [
            self._futures.submit(partial(dask_tasks.outline, at), one) for at, one in enumerate(given)
        ]
        for number, future in enumerate(outlining):
            outlines.append(self._futures.result(future, [number]))
            progress(0.8 * (number + 1) / count)
        self._starts = [0, *accumulate(outline.shape[0] for outline in outlines)]
        self._begin((self._starts[-1], _common_width(outlines)))
        if not all(self.shape):
            raise InputError(f"The blocks make a {self.shape[0]} × {self.shape[1]} matrix, which has no use.")
        self._stored, self._checksums, surveys = dict[int, Future](), dict[int, int](), dict[int, Future]()
        for number, (start, stop) in enumerate(pairwise(self._starts)):
            if pieces := [slice(at, min(at + _PIECE_ROWS, stop)) for at in range(start, stop, _PIECE_ROWS)]:
                self._stored[number] = self._futures.submit(
                    partial(dask_tasks.checked, number, start), given[number]
                )
                samples = min(-(-2 * SAMPLED_ENTRIES // count), SAMPLED_ENTRIES)
                sizes = self.stride, samples, _PIECE_ROWS
                survey = partial(dask_tasks.surveyed, number, pieces, outlines[number], *sizes)
                surveys[number] = self._futures.submit(survey, self._stored[number])
        for number, future in surveys.items():
            self._checksums[number], found = self._futures.result(future, [number])
            for facts, read in found:
                self._add(facts)
                self._stretches_read.append(read)
            progress(0.8 + 0.2 * self._starts[number + 1] / self.shape[0])
        self._futures.release(self._futures.held - set(self._stored.values()))

    def _computed(self, workers: list[str]) -> list[Future]:
        """Neighbouring delayed blocks are made on one worker, whose peer then needn't fetch them."""
        given = list(self._given)
        delayed = [number for number, block in enumerate(given) if not _is_future(block)]
        for place, group in groupby(delayed, lambda number: number * len(workers) // len(given)):
            numbers, where = list(group), {"workers": workers[place : place + 1], "allow_other_workers": True}
            futures = self._client.compute([given[number] for number in numbers], **where if workers else {})
            self._futures.held.update(futures)
            for number, future in zip(numbers, futures, strict=True):
                given[number] = future
        return given

    @property
    def fits_whole(self) -> bool:
        return False

    @property
    def is_elsewhere(self) -> bool:
        return True

    def free(self) -> None:
        super().free()
        self._given = []
        self._futures.close()

    def rows(self, picked: Selection) -> Csr:
        """They pass through this process."""
        if not count_of(picked):
            return Csr((0, self.shape[1]), dtype=self.dtype)
        [(_, block)] = self.each_block(_the_block, pieces=[picked])
        return block

    def each_block(
        self,
        function: Callable[..., T],
        *,
        by_rows: Sequence[Array] = (),
        by_columns: Sequence[Array] = (),
        pieces: Iterable[Selection] | None = None,
    ) -> Iterator[tuple[Selection, T]]:
        running: deque[tuple[Selection, Future]] = deque()
        shared: list[dict[int, Future]] = [{} for _ in by_columns]

        def oldest() -> tuple[Selection, T]:
            rows, future = running[0]
            result = self._futures.result(future, [excerpt.number for excerpt in self._excerpts(rows)])
            self._futures.release([running.popleft()[1]])
            count_touched(8 * count_of(rows) * (1 + len(by_rows) + len(by_columns)))
            return rows, result

        try:
            for rows in self.pieces() if pieces is None else pieces:
                running.append((rows, self._apply(function, rows, by_rows, by_columns, shared)))
                if len(running) >= self._task_count:
                    yield oldest()
            while running:
                yield oldest()
        finally:
            self._futures.release([future for _, future in running])
            self._futures.release([future for stretches in shared for future in stretches.values()])

    def terms_of_blocks(self, function: Callable[..., Terms], y: Array) -> Iterator[Terms]:
        """The workers add them up, so that about one term for each column comes here."""
        running: deque[tuple[slice, Future, Future | None]] = deque()  # rows, a count, and a finished sum
        sums: list[tuple[int, Future]] = []  # the branches of a tree so far, with their heights

        def join(count: int) -> None:
            heights, parts = zip(*sums[-count:], strict=True)
            sums[-count:] = [(heights[0] + 1, self._futures.submit(partial(added_up), *parts))]
            self._futures.release(parts)

        def oldest() -> Iterator[Terms]:
            rows, counting, total = running[0]
            numbers = range(
                bisect_right(self._starts, rows.start) - 1, bisect_right(self._starts, rows.stop - 1)
            )
            count = self._futures.result(counting, numbers)
            if total is not None:
                yield from self._gathered(total, count, numbers)
            self._futures.release([one for one in running.popleft()[1:] if one is not None])
            count_touched(8 * count_of(rows))

        try:
            for group in self._narrow_groups():
                for rows in group:
                    of_block = partial(dask_tasks.terms_within, self.reach(rows), function)
                    sums.append((0, self._apply(of_block, rows, [y], [], [])))
                    while len(sums) >= _TERMS_A_SUM and sums[-_TERMS_A_SUM][0] == sums[-1][0]:
                        join(_TERMS_A_SUM)
                    if (is_last := rows is group[-1]) and len(sums) > 1:
                        join(len(sums))
                    counting = self._futures.submit(partial(dask_tasks.term_count), sums[-1][1])
                    running.append(
                        (slice(group[0].start, rows.stop), counting, sums.pop()[1] if is_last else None)
                    )
                    if len(running) >= self._task_count:
                        yield from oldest()
            while running:
                yield from oldest()
        finally:
            self._futures.release([one for _, *futures in running for one in futures if one is not None])
            self._futures.release([future for _, future in sums])

    def _narrow_groups(self) -> list[list[slice]]:
        """Runs of pieces, each of which reaches few more columns than its share."""
        height, width = self.shape

        def is_narrow(start: int, stop: int, first: int, last: int) -> bool:
            return last - first <= _WIDEST_SUM * width * (stop - start) / height

        pieces = [slice(*pair) for pair in pairwise(self._bounds)]
        groups: list[tuple[int, int, int]] = []  # the number of the first piece, and the range of columns
        is_open = False
        for number, (rows, reach) in enumerate(zip(pieces, self._reaches, strict=True)):
            head, first, last = (number, reach.start, reach.stop) if reach.stop else (number, width, 0)
            while is_open or (rows is pieces[-1] and not is_narrow(pieces[head].start, height, first, last)):
                head, its_first, its_last = groups.pop()
                first, last, is_open = min(first, its_first), max(last, its_last), False
            groups.append((head, first, last))
            is_open = not is_narrow(pieces[head].start, rows.stop, first, last)
        return [pieces[start:stop] for start, stop in pairwise([*(head for head, *_ in groups), len(pieces)])]

    def _gathered(self, total: Future, count: int, numbers: Sequence[int]) -> Iterator[Terms]:
        """A sum of `count` terms, in parts of bounded length."""
        if count <= (most := _WIDEST_WINDOW * _PIECE_ROWS):
            yield self._futures.result(total, numbers)
            return
        for start in range(0, count, most):
            part = self._futures.submit(partial(some_of, slice(start, start + most)), total)
            try:
                yield self._futures.result(part, numbers)
            finally:
                self._futures.release([part])
            count_touched(8 * most)

    def _apply(
        self,
        function: Callable[..., T],
        rows: Selection,
        by_rows: Sequence[Array],
        by_columns: Sequence[Array],
        shared: list[dict[int, Future]],
    ) -> Future:
        excerpts, reach, windows = self._excerpts(rows), self.reach(rows), []
        needed = [self._stored[excerpt.number] for excerpt in excerpts]
        for vector, stretches in zip(by_columns, shared, strict=True):
            if count_of(reach) <= _WIDEST_WINDOW * count_of(rows):
                windows.append(Window(len(vector), [reach.start], vector[reach]))
                continue
            span = span_of(rows)
            read = self._stretches_read[self._number_of(span.start) : self._number_of(span.stop - 1) + 1]
            starts = [_PIECE_ROWS * int(number) for number in np.unique(np.concatenate(read))]
            for start in starts:
                if start not in stretches:  # a task, because scattered data would be lost with its worker
                    stretches[start] = self._futures.submit(
                        partial(np.asarray, vector[start : start + _PIECE_ROWS])
                    )
                    count_touched(8 * _PIECE_ROWS)
            windows.append(Window(len(vector), starts))
            needed += [stretches[start] for start in starts]
        own = [vector[rows] for vector in by_rows]
        task = partial(dask_tasks.applied, function, rows, excerpts, self.shape[1], self.dtype, own, windows)
        return self._futures.submit(task, *needed)

    @contextmanager
    def staged(self, picked: Selection) -> Iterator[Callable[[], StagedRows]]:
        """Keeps these rows ready for a peer to fetch. The function waits until they are, and says where."""
        assert self._peers is not None
        network, futures, excerpts = self._peers.network, dict[int, Future](), self._excerpts(picked)

        def ready() -> StagedRows:
            for excerpt in excerpts:
                number, stored = excerpt.number, self._stored[excerpt.number]
                is_whole = count_of(excerpt.rows) == self._starts[number + 1] - self._starts[number]
                task = partial(dask_tasks.excerpted, excerpt, self.shape[1])
                futures[number] = stored if is_whole else self._futures.submit(task, stored)
            for number, future in futures.items():
                self._futures.wait_for(future, [number])
            blocks = [(futures[one.number].key, one.number, one.checksum) for one in excerpts]
            letter: Any = self.dtype.char
            return StagedRows(network, blocks, self.shape[1], letter)

        try:
            yield ready
        finally:
            self._futures.release(
                [one for number, one in list(futures.items()) if one is not self._stored[number]]
            )

    def flipped(self, transposed: bool, conjugated: bool) -> "DaskRows":
        """Of a square matrix, in the same blocks of rows. Only the workers see the entries."""
        spans = {number: slice(*self._starts[number : number + 2]) for number in self._stored}
        size, whole = self.shape[0], {number: self._excerpts(rows)[0] for number, rows in spans.items()}
        if transposed:
            piles = [
                Pile(
                    self._stored[at],
                    self.reach(rows),
                    partial(dask_tasks.entries_in, whole[at], rows.start, size),
                )
                for at, rows in spans.items()
            ]
            finish = partial(dask_tasks.transposed, size, self.dtype, conjugated)
            blocks = transposed_blocks(self._futures, piles, list(spans.values()), finish)
        else:
            blocks = [
                self._futures.submit(partial(dask_tasks.conjugate_of, whole[number], size), stored)
                for number, stored in self._stored.items()
            ]
        try:
            return DaskRows(blocks, self._peers, None)
        finally:
            self._futures.release(blocks)

    def middle_rows(self) -> dict[str, float]:
        assert self._peers is not None
        holders = self._client.who_has(list(self._stored.values()))
        spans = defaultdict[str, list[list[int]]](list)
        for number, future in self._stored.items():
            for worker in self._peers.addresses.keys() & holders.get(future.key, ()):
                spans[self._peers.addresses[worker]].append(self._starts[number : number + 2])
        return {
            peer: float(np.average(np.mean(own, axis=1), weights=np.diff(own)[:, 0]))
            for peer, own in spans.items()
        }

    def _excerpts(self, picked: Selection) -> list[Excerpt]:
        span, starts, excerpts = span_of(picked), self._starts, []
        for number in range(bisect_right(starts, span.start) - 1, bisect_right(starts, span.stop - 1)):
            start, stop = max(starts[number], span.start), min(starts[number + 1], span.stop)
            rows: Selection = slice(start, stop)
            if not isinstance(picked, slice):
                ends = np.array([start - 1, stop - 1], picked.dtype)
                rows = picked[slice(*picked.searchsorted(ends, side="right"))]
            if count_of(rows):
                excerpts.append(Excerpt(number, self._checksums[number], shifted(rows, starts[number])))
        return excerpts

    def _require_open(self) -> None:
        self._futures.require_open()


def _is_future(block: Any) -> bool:
    import distributed

    return isinstance(block, distributed.Future)


def _client_of(blocks: Sequence[Any], peers: DaskPeers | None) -> Any:
    import distributed

    client_class: Any = distributed.Client
    clients = {block.client for block in blocks if _is_future(block)} | ({peers.client} if peers else set())
    if len(clients) > 1:
        raise InputError("The blocks' futures, and on_dask, must all use one Dask client.")
    try:
        return clients.pop() if clients else client_class.current()
    except ValueError:
        raise InputError("Delayed blocks need a dask.distributed.Client. Start one first.") from None


def _common_width(outlines: Sequence[Outline]) -> int:
    width = outlines[0].shape[1]
    for number, outline in enumerate(outlines):
        if outline.shape[1] != width:
            raise InputError(
                f"Block {number} has {outline.shape[1]:,} columns, and block 0 has {width:,}. "
                "Each block holds some rows, with all the matrix's columns."
            )
    return width


def _the_block(_: Selection, block: Csr) -> Csr:
    return block
