"""Getting fragments and their values onto workers, with a bounded amount on its way at any time."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import ExitStack, aclosing
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

from peermv.arrays import Selection, count_of
from peermv.coordinator.decomposition import Decomposition
from peermv.coordinator.options import JobOptions
from peermv.kernels.cost import product_seconds
from peermv.linalg.fragment import CsrArrays, Ids
from peermv.matrices.dask_rows import DaskRows
from peermv.matrices.row_source import RowsInMemory
from peermv.protocol.messages import Done, Held, Place, RowsAhead, Values
from peermv.protocol.rpc import Channel, RefusedError
from peermv.protocol.world import Compute, PeerId

T = TypeVar("T")
Args = TypeVarTuple("Args")
OnStage: TypeAlias = Callable[[str, float], None]  # takes what is being done, and the share that is done
Call: TypeAlias = Coroutine[Any, Any, None]
Request: TypeAlias = RowsAhead | Place | Values

MOST_SLOWDOWN = 16
PIECES_ON_THEIR_WAY = 8


class Upload:
    """For one cut, whose fragment f has the key `first_key + f`, and one version of its values."""

    def __init__(
        self,
        channel: Channel,
        compute: Compute,
        options: JobOptions,
        decomposition: Decomposition,
        first_key: int,
        version: int,
    ) -> None:
        self.on_stage: OnStage | None = None
        self._channel, self._compute, self._options = channel, compute, options
        self._partition, self._decomposition = decomposition.partition, decomposition
        self._first_key, self._version = first_key, version
        self._slots = asyncio.Semaphore(PIECES_ON_THEIR_WAY)
        self._sent_entries = self._built_fragments = 0

    async def send(
        self, peer: PeerId, keys: list[int], held: dict[int, Held], then: Callable[[], Call] | None
    ) -> None:
        """Send all that `peer` lacks of these fragments, and bring `held` up to date.

        `then` makes a call that follows them without waiting for their answers.
        """
        calls: deque[asyncio.Task[None]] = deque()
        staging = ExitStack()  # keeps on Dask what the peer is to fetch
        try:
            await self._queue(peer, keys, held, calls, staging)
            if then is not None:
                calls.append(asyncio.create_task(then()))
            for call in calls:
                await call
        finally:
            staging.close()
            for call in calls:
                if not call.cancel() and not call.cancelled():
                    call.exception()  # it follows from the first
            self._partition.source.scratch.tidy()

    async def _queue(
        self,
        peer: PeerId,
        keys: list[int],
        held: dict[int, Held],
        calls: deque[asyncio.Task[None]],
        staging: ExitStack,
    ) -> None:
        keep: list[int] | None = list(held)
        for key in [key for key in keys if key not in held or held[key].version != self._version]:
            async with aclosing(self._requests(key, staging, only_values=key in held)) as requests:
                async for request in requests:
                    if not isinstance(request, Values):
                        request.keep, keep = keep, None
                    calls.append(asyncio.create_task(self._call(peer, request, held)))
                    if isinstance(request, RowsAhead):
                        calls[-1].add_done_callback(lambda _: self._slots.release())
                    del request
                    while calls and calls[0].done():
                        calls.popleft().result()

    async def _requests(self, key: int, staging: ExitStack, *, only_values: bool) -> AsyncGenerator[Request]:
        number, partition, options = key - self._first_key, self._partition, self._options
        ids, source, nnz = (
            self._decomposition.fragments[number],
            partition.source,
            int(partition.loads[number]),
        )
        # A slow peer's small fragment takes as long as the largest, so a better format repays as well there.
        slowdown = min(partition.max_load / max(nnz, 1), MOST_SLOWDOWN)
        products = max(options.products, int(options.products * slowdown))
        if only_values and source.is_uploaded:
            cost_s = 3 * product_seconds(0, nnz)
            values = await self._run(cost_s, self._decomposition.values, number)
            yield Values(key, self._version, values, options.format, products)
            return
        column_ids = None if ids.own is ids.rows else Ids.of(ids.own)
        place = Place(key, self._version, nnz, Ids.of(ids.rows), options.format, products, column_ids)
        if source.recipe is not None:
            place.recipe = source.recipe
        elif isinstance(source, DaskRows):
            place.staged = await self._run(0.0, staging.enter_context(source.staged(ids.rows)))
        elif not source.is_large or (
            source.fits_whole and isinstance(ids.rows, slice)
        ):  # a view costs nothing
            place.rows = await self._read(ids.rows, nnz)
        else:
            first_row, row_count = 0, count_of(ids.rows)
            for piece in source.pieces(ids.rows):
                await self._slots.acquire()
                try:
                    rows = await self._read(piece, nnz * count_of(piece) // row_count)
                except BaseException:
                    self._slots.release()
                    raise
                yield RowsAhead(key, first_row, rows, row_count, nnz)
                first_row += count_of(piece)
                del rows
        yield place

    async def _read(self, rows: Selection, nnz: int) -> CsrArrays:
        cost_s = 0.0 if isinstance(rows, slice) else 2 * product_seconds(0, nnz)
        return CsrArrays.of(await self._run(cost_s, self._partition.source.rows, rows))

    async def _run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """Nothing tells how long a disk or a user's function takes."""
        is_at_hand = isinstance(self._partition.source, RowsInMemory)
        return await (self._compute.run if is_at_hand else self._compute.run_slow)(cost_s, function, *args)

    async def _call(self, peer: PeerId, request: Request, held: dict[int, Held]) -> None:
        if isinstance(request, RowsAhead):
            await self._channel.call(peer, request, Done)
            self._sent_entries += len(request.rows.data)
            self._tell("Uploading", self._sent_entries / max(self._partition.source.nnz, 1))
            return
        try:
            held[request.fragment] = await self._channel.call(peer, request, Held)
        except RefusedError:
            held.pop(request.fragment, None)  # the worker gave it up to make room for the new one
            raise
        self._built_fragments += 1
        self._tell("Building", self._built_fragments / self._partition.count)

    def _tell(self, stage: str, share: float) -> None:
        if self.on_stage is not None:
            self.on_stage(stage, min(share, 1.0))
