"""Products through the coordinator: it sends each worker entries of x, and gathers the partial results."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from peermv.arrays import Array
from peermv.coordinator.crew import Worker
from peermv.coordinator.layout import Share
from peermv.coordinator.ledger import Ledger
from peermv.coordinator.placement import Placement
from peermv.coordinator.together import together
from peermv.kernels.cost import vector_seconds
from peermv.protocol.messages import Failure, Multiply, Precondition, Product
from peermv.protocol.post import Channel, RefusedError
from peermv.protocol.world import Compute

T = TypeVar("T")
Operation: TypeAlias = Literal["plain", "transposed", "adjoint"]


class Star:
    def __init__(
        self,
        channel: Channel,
        placement: Placement,
        ledger: Ledger,
        compute: Compute,
        broadcast: bool,
    ) -> None:
        self._channel = channel
        self._placement = placement
        self._ledger = ledger
        self._compute = compute
        self._broadcast = broadcast

    async def multiply(self, x: Array, out: Array, operation: Operation = "plain") -> None:
        """out = A x, Aᵀ x or Aᴴ x, redone until every fragment has answered."""
        attempt = (
            self.multiply_once if operation == "plain" else partial(self._transposed, operation=operation)
        )
        await self._placement.persist(lambda: attempt(x, out))

    async def precondition(self, r: Array, out: Array, name: str, symmetric: bool) -> None:
        async def ask(worker: Worker, share: Share) -> None:
            request = Precondition(np.array(r[share.rows]), name, symmetric)
            out[share.rows] = await self._call(worker, request, None, share.row_count)

        placement = self._placement
        await placement.persist(
            lambda: together((ask(*one) for one in placement.shares.items()), placement.alarm)
        )

    async def multiply_once(self, x: Array, out: Array) -> None:
        whole = x.copy() if self._broadcast else None

        async def ask(worker: Worker, share: Share) -> None:
            room = self._buffer(worker, "y", share.row_count, x)
            if whole is None:
                part = self._buffer(worker, "x", share.column_count, x)
                request = Multiply(await self._copying(share, x, _gather, x, share, part), "plain", room)
            else:
                request = Multiply(whole, "whole", room)
            y = await self._call(worker, request, room, share.row_count)
            await self._copying(share, x, out.__setitem__, share.rows, y)

        await together((ask(*one) for one in self._placement.shares.items()), self._placement.alarm)

    async def _transposed(self, y: Array, out: Array, operation: Operation) -> None:
        async def ask(worker: Worker, share: Share) -> Array:
            part = self._placement.buffers.copy((worker, "y"), y[share.rows])
            room = self._buffer(worker, "x", share.column_count, y)
            return await self._call(worker, Multiply(part, operation, room), room, share.column_count)

        shares = self._placement.shares
        parts = await together((ask(*one) for one in shares.items()), self._placement.alarm)
        out[...] = 0
        for share, part in zip(shares.values(), parts, strict=True):  # in a fixed order, for the same bits
            await self._copying(share, y, _add_into, out, share, part)

    async def _copying(self, share: Share, like: Array, function: Callable[..., T], *args: object) -> T:
        entries = share.column_count * (like.shape[1] if like.ndim == 2 else 1)
        return await self._compute.run(vector_seconds(entries, 2, like.itemsize), function, *args)

    async def _call(
        self, worker: Worker, request: Multiply | Precondition, room: Array | None, length: int
    ) -> Array:
        product = await self._channel.call(worker.id, request, Product)
        self._ledger.add_usage(worker, product.usage)
        y = room if product.y is None else product.y
        if y is None or (y.shape, y.dtype) != ((length, *request.x.shape[1:]), request.x.dtype):
            raise RefusedError(worker.id, Failure("internal", "its answer has the wrong shape"))
        return y

    def _buffer(self, worker: Worker, role: str, length: int, like: Array) -> Array | None:
        return self._placement.buffers.get((worker, role), (length, *like.shape[1:]), like.dtype)


def _gather(x: Array, share: Share, out: Array | None) -> Array:
    return np.concatenate([x[share.used_columns], x[share.remote_columns]], out=out)


def _add_into(out: Array, share: Share, part: Array) -> None:
    used_count = share.column_count - len(share.remote_columns)
    out[share.used_columns] += part[:used_count]
    out[share.remote_columns] += part[used_count:]
