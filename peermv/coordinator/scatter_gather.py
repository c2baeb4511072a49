"""Products through the coordinator: it sends each worker entries of x, and gathers the partial results."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from peermv.arrays import Array
from peermv.coordinator.decomposition import Portion
from peermv.coordinator.deployment import Deployment
from peermv.coordinator.job_metrics import JobMetrics
from peermv.coordinator.tasks import gather_or_cancel
from peermv.coordinator.worker_pool import WorkerRecord
from peermv.kernels.cost import vector_seconds
from peermv.protocol.messages import Failure, Multiply, Precondition, Product
from peermv.protocol.rpc import Channel, RefusedError
from peermv.protocol.world import Compute
from peermv.scratch import Scratch, count_touched, put, take

T = TypeVar("T")
Operation: TypeAlias = Literal["plain", "transposed", "adjoint"]


BLOCK_BYTES_A_PEER = 2**25  # a wider block goes in batches of columns
_COPIES_OF_A_BATCH = 8  # on a worker: x and y as they travel and are computed, and those of the batch before


class ScatterGather:
    """Products and preconditioner steps on whole vectors."""

    def __init__(
        self,
        channel: Channel,
        deployment: Deployment,
        metrics: JobMetrics,
        compute: Compute,
        broadcast: bool,
    ) -> None:
        self._channel = channel
        self._deployment = deployment
        self._metrics = metrics
        self._compute = compute
        self._broadcast = broadcast

    @property
    def _scratch(self) -> Scratch:
        return self._deployment.partition.source.scratch

    async def multiply(self, x: Array, operation: Operation = "plain", out: Array | None = None) -> Array:
        """A x, Aᵀ x or Aᴴ x, redone until every fragment has answered. `x` has the product's type."""
        if out is None:
            length = self._deployment.partition.source.shape[operation != "plain"]
            out = self._scratch.empty((length, *x.shape[1:]), x.dtype)
        attempt = self._plain if operation == "plain" else partial(self._transposed, operation=operation)
        await self._deployment.persist(
            partial(attempt if x.ndim == 1 else partial(self._in_batches, attempt), x, out)
        )
        return out

    async def _in_batches(
        self, attempt: Callable[[Array, Array], Awaitable[None]], x: Array, out: Array
    ) -> None:
        deployment, width = self._deployment, x.shape[1]
        for worker, portion in deployment.portions.items():
            length = max(portion.row_count, len(x) if self._broadcast else portion.column_count)
            room_bytes = min(BLOCK_BYTES_A_PEER, deployment.spare_bytes(worker) // _COPIES_OF_A_BATCH)
            width = max(1, min(width, room_bytes // (length * x.itemsize)))
        for first in range(0, x.shape[1], width):
            await attempt(x[:, first : first + width], out[:, first : first + width])

    async def precondition(self, r: Array, out: Array, name: str, symmetric: bool) -> None:
        async def ask(worker: WorkerRecord, portion: Portion) -> None:
            request = Precondition(np.array(r[portion.rows]), self._deployment.version, name, symmetric)
            out[portion.rows] = await self._call(worker, request, None, portion.row_count)

        deployment = self._deployment
        await deployment.persist(
            lambda: gather_or_cancel((ask(*one) for one in deployment.portions.items()), deployment.alarm)
        )

    async def _plain(self, x: Array, out: Array) -> None:
        whole, version = x.copy() if self._broadcast else None, self._deployment.version

        async def ask(worker: WorkerRecord, portion: Portion) -> None:
            room = self._buffer(worker, "y", portion.row_count, x)
            if whole is None:
                part = self._buffer(worker, "x", portion.column_count, x)
                if part is None:
                    part = self._scratch.empty((portion.column_count, *x.shape[1:]), x.dtype)
                request = Multiply(
                    await self._copying(portion, x, _gather, x, portion, part), version, "plain", room
                )
            else:
                request = Multiply(whole, version, "whole", room)
            y = await self._call(worker, request, room, portion.row_count)
            await self._copying(portion, x, put, out, portion.rows, y)

        await gather_or_cancel(
            (ask(*one) for one in self._deployment.portions.items()), self._deployment.alarm
        )

    async def _transposed(self, y: Array, out: Array, operation: Operation) -> None:
        async def ask(worker: WorkerRecord, portion: Portion) -> Array:
            part = self._deployment.buffers.copy((worker, "y"), y[portion.rows])
            room = self._buffer(worker, "x", portion.column_count, y)
            return await self._call(
                worker, Multiply(part, self._deployment.version, operation, room), room, portion.column_count
            )

        portions = self._deployment.portions
        parts = await gather_or_cancel((ask(*one) for one in portions.items()), self._deployment.alarm)
        out[...] = 0
        for portion, part in zip(
            portions.values(), parts, strict=True
        ):  # in a fixed order, for the same bits
            await self._copying(portion, y, _add_into, out, portion, part)

    async def _copying(self, portion: Portion, like: Array, function: Callable[..., T], *args: object) -> T:
        entries = portion.column_count * (like.shape[1] if like.ndim == 2 else 1)
        return await self._compute.run(vector_seconds(entries, 2, like.itemsize), function, *args)

    async def _call(
        self, worker: WorkerRecord, request: Multiply | Precondition, room: Array | None, length: int
    ) -> Array:
        product = await self._channel.call(worker.id, request, Product)
        self._metrics.add_usage(worker, product.usage)
        y = room if product.y is None else product.y
        if y is None or (y.shape, y.dtype) != ((length, *request.x.shape[1:]), request.x.dtype):
            raise RefusedError(worker.id, Failure("internal", "its answer has the wrong shape"))
        return y

    def _buffer(self, worker: WorkerRecord, role: str, length: int, like: Array) -> Array | None:
        return self._deployment.buffers.get((worker, role), (length, *like.shape[1:]), like.dtype)


def _gather(x: Array, portion: Portion, out: Array) -> Array:
    used_count = portion.column_count - len(portion.remote_columns)
    take(x, portion.used_columns, out[:used_count])
    take(x, portion.remote_columns, out[used_count:])
    return out


def _add_into(out: Array, portion: Portion, part: Array) -> None:
    used_count = portion.column_count - len(portion.remote_columns)
    out[portion.used_columns] += part[:used_count]
    out[portion.remote_columns] += part[used_count:]
    count_touched(2 * part.nbytes)
