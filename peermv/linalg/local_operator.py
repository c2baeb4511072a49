"""A worker's fragments of a matrix, joined into one block of rows, with neighbours behind each product."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from peermv.arrays import Array, Selection, selection
from peermv.linalg.communicator import Communicator
from peermv.linalg.fragment import Fragment
from peermv.linalg.halo_plan import HaloPlan, consecutive_slices
from peermv.linalg.operator import Operator, Processor
from peermv.linalg.row_map import RowMap
from peermv.linalg.validation import require, require_indices


@dataclass(frozen=True)
class Part:
    """A fragment, and where its rows, its own columns and its ghosts are on this peer."""

    fragment: Fragment
    rows: slice
    columns: slice
    ghost_slots: Selection


class LocalOperator(Operator):
    """A product sends the halos, multiplies the own blocks while they travel, and then adds the ghosts.

    `number` tells it from the job's other operators.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        fragments: Sequence[Fragment],
        plan: HaloPlan,
        communicator: Communicator,
        processor: Processor,
        number: int = 0,
    ) -> None:
        require(fragments and len(plan.ghost_slots) == len(fragments), "list of fragments")
        self.row_map = self.column_map = RowMap(shape[0], _joined([one.row_ids for one in fragments]))
        if any(one.column_ids is not one.row_ids for one in fragments):
            self.column_map = RowMap(shape[1], _joined([one.column_ids for one in fragments]))
        self.plan, self.communicator, self.processor = plan, communicator, processor
        self._check(fragments)
        self.dtype = np.result_type(*(one.dtype for one in fragments))
        self.compiled = any(one.matrix.compiled for one in fragments)
        self.own_cost_s = sum(one.matrix.own_cost_s for one in fragments)
        self.ghost_cost_s = sum(one.matrix.ghost_cost_s for one in fragments)
        rows = consecutive_slices([len(one.row_ids) for one in fragments])
        columns = consecutive_slices([len(one.column_ids) for one in fragments])
        self.parts = list(map(Part, fragments, rows, columns, map(selection, plan.ghost_slots)))
        places = consecutive_slices([count for _, count in plan.receives], start=len(plan.local_ghosts))
        self._halos = {rank: place for (rank, _), place in zip(plan.receives, places, strict=True)}
        self._readers = [rank for rank, _ in plan.sends]
        self._number = number
        self._pool: Array = np.empty(0, bool)  # for the last kind of vector or block

    def _check(self, fragments: Sequence[Fragment]) -> None:
        plan = self.plan
        require(plan.pool_size <= sum(one.matrix.ghost_count for one in fragments), "halo sizes")
        for fragment, slots in zip(fragments, plan.ghost_slots, strict=True):
            require_indices(slots, plan.pool_size, "ghost slots")
            require(len(slots) == fragment.matrix.ghost_count, "ghost slots")
        for own_entries in (plan.local_ghosts, *(entries for _, entries in plan.sends)):
            require_indices(own_entries, len(self.column_map), "halo indices")

    async def prepare(self, dtype: np.dtype[Any]) -> None:
        require(dtype.char in "fdFD" and dtype == np.result_type(dtype, self.dtype), "vector type")
        for part in self.parts:
            if dtype not in part.fragment.prepared:
                await self.processor.run_slow(0.0, part.fragment.prepare, dtype)

    def diagonal(self) -> Array:
        return _joined([part.fragment.matrix.own_block.diagonal() for part in self.parts])

    def row_magnitudes(self) -> Array:
        return _joined([part.fragment.matrix.row_magnitudes() for part in self.parts])

    async def multiply_beside(self, x: Array, out: Array, other: Callable[[], Awaitable[object]]) -> None:
        await self._multiply(x, out, other)

    async def _multiply(
        self, x: Array, out: Array, other: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        pool, width = self._pool, 1 if x.ndim == 1 else x.shape[1]
        if x.dtype != pool.dtype or x.shape[1:] != pool.shape[1:]:
            await self.prepare(x.dtype)
            pool = self._pool = np.empty((self.plan.pool_size, *x.shape[1:]), x.dtype)
        sends = [(rank, x.take(entries) if x.ndim == 1 else x[entries]) for rank, entries in self.plan.sends]
        halos = self._start_exchange(sends, self._halos, x, is_adjoint=False)
        await self.processor.run(width * self.own_cost_s, self.multiply_own, x, out)
        if other:
            await other()
        for rank, halo in (await halos).items():
            pool[self._halos[rank]] = halo if x.ndim == 1 else halo.reshape(-1, width)
        if len(pool):
            await self.processor.run(width * self.ghost_cost_s, self.add_ghosts, x, pool, out)
        if self.communicator.tick():
            await self.communicator.roll_call()

    async def multiply_each(self, xs: Sequence[Array], outs: Sequence[Array]) -> None:
        await self.prepare(xs[0].dtype)
        count, pools = len(xs), np.empty((len(xs), self.plan.pool_size), xs[0].dtype)
        sends = [(rank, np.concatenate([x.take(entries) for x in xs])) for rank, entries in self.plan.sends]
        halos = self._start_exchange(sends, self._halos, pools.T, is_adjoint=False)
        await self.processor.run(count * self.own_cost_s, _for_each, self.multiply_own, xs, outs)
        for rank, halo in (await halos).items():
            pools[:, self._halos[rank]] = halo.reshape(count, -1)
        if pools.size:
            await self.processor.run(count * self.ghost_cost_s, _for_each, self.add_ghosts, xs, pools, outs)
        if self.communicator.tick():
            await self.communicator.roll_call()

    async def _multiply_adjoint(self, y: Array, out: Array) -> None:
        await self.prepare(y.dtype)
        for part in self.parts:
            if part.fragment.matrix.lacks_transposed(y.dtype):
                await self.processor.run_slow(0.0, part.fragment.matrix.prepare_transposed, y.dtype)
        cost_s = (self.own_cost_s + self.ghost_cost_s) * (1 if y.ndim == 1 else y.shape[1])
        pool = await self.processor.run(cost_s, self.multiply_own_adjoint, y, out)
        sends = [(rank, pool[place]) for rank, place in self._halos.items()]
        halos = await self._start_exchange(sends, self._readers, y, is_adjoint=True)
        for rank, entries in self.plan.sends:  # in a fixed order, for the same bits
            out[entries] += halos[rank].reshape(len(entries), *y.shape[1:])
        if self.communicator.tick():
            await self.communicator.roll_call()

    def _start_exchange(
        self, sends: list[tuple[int, Array]], sources: Any, like: Array, *, is_adjoint: bool
    ) -> Awaitable[dict[int, Array]]:
        signature = hash((self._number, is_adjoint, like.dtype.num, *like.shape[1:]))
        halos = self.communicator.start_exchange(sends, sources, signature)
        return self.processor.waiting("wait for halos", halos)

    def multiply_own(self, x: Array, out: Array) -> None:
        for part in self.parts:
            part.fragment.matrix.multiply_own(x[part.columns], out[part.rows])

    def add_ghosts(self, x: Array, pool: Array, out: Array) -> None:
        """`pool` already holds the neighbours' halos."""
        if len(self.parts) > 1:
            pool[: len(self.plan.local_ghosts)] = x[self.plan.local_ghosts]
        for part in self.parts:
            part.fragment.matrix.add_ghost(pool[part.ghost_slots], out[part.rows])

    def multiply_own_adjoint(self, y: Array, out: Array, conjugate: bool = True) -> Array:
        """Put this peer's part of Aᴴ y or Aᵀ y in `out`, and return the pool of its terms for the others."""
        local_ghosts = self.plan.local_ghosts
        pool = np.zeros((self.plan.pool_size, *y.shape[1:]), y.dtype)
        for part in self.parts:
            _, ghosts = part.fragment.matrix.multiply_transposed(y[part.rows], conjugate, out[part.columns])
            pool[part.ghost_slots] += ghosts
        out[local_ghosts] += pool[: len(local_ghosts)]
        return pool


def _for_each(function: Callable[..., None], *arguments: Iterable[Array]) -> None:
    for own in zip(*arguments, strict=True):
        function(*own)


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
