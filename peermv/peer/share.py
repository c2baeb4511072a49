"""A worker's fragments in one epoch, joined into one block of rows."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from peermv.arrays import Array
from peermv.peer.fragment import Fragment, require, require_indices
from peermv.peer.stopwatch import Stopwatch
from peermv.protocol.messages import Multiply, Wire
from peermv.solvers import Preconditioner, build_preconditioner


@dataclass(frozen=True)
class _Part:
    fragment: Fragment
    rows: slice
    own: slice
    ghost_slots: Array | slice


def _slices(lengths: list[int], start: int = 0) -> list[slice]:
    bounds = itertools.accumulate(lengths, initial=start)
    return [slice(first, last) for first, last in itertools.pairwise(bounds)]


def _as_slice_if_possible(slots: Array) -> Array | slice:
    first = int(slots[0]) if len(slots) else 0
    return slice(first, first + len(slots)) if np.all(np.diff(slots) == 1) else slots


class Share:
    def __init__(self, wire: Wire, fragments: list[Fragment], stopwatch: Stopwatch) -> None:
        self.wire = wire
        self.fragments = fragments
        self._stopwatch = stopwatch
        self.rows = sum(fragment.rows for fragment in fragments)
        self.own_count = sum(len(fragment.own_ids) for fragment in fragments)
        self.halos = _slices([one.receive_count for one in wire.neighbours], start=wire.local_ghosts.size)
        self.pool_size = self.halos[-1].stop if self.halos else wire.local_ghosts.size
        self._check()
        self.own_ids = np.concatenate([fragment.own_ids for fragment in fragments])
        self.dtype = np.result_type(*(fragment.dtype for fragment in fragments))
        self.own_cost_s = sum(fragment.matrix.own_cost_s for fragment in fragments)
        self.ghost_cost_s = sum(fragment.matrix.ghost_cost_s for fragment in fragments)
        self._parts = [
            _Part(fragment, rows, own, _as_slice_if_possible(slots))
            for fragment, rows, own, slots in zip(
                fragments,
                _slices([fragment.rows for fragment in fragments]),
                _slices([len(fragment.own_ids) for fragment in fragments]),
                wire.ghost_slots,
                strict=True,
            )
        ]

    def _check(self) -> None:
        wire = self.wire
        require(self.fragments and len(wire.ghost_slots) == len(self.fragments), "list of fragments")
        require(self.pool_size <= sum(fragment.ghost_count for fragment in self.fragments), "halo sizes")
        for fragment, slots in zip(self.fragments, wire.ghost_slots, strict=True):
            require_indices(slots, self.pool_size, "ghost slots")
            require(len(slots) == fragment.ghost_count, "ghost slots")
        for own_entries in (wire.local_ghosts, *(neighbour.send for neighbour in wire.neighbours)):
            require_indices(own_entries, self.own_count, "halo indices")
        if wire.used_own is not None:
            require_indices(wire.used_own, self.own_count, "used columns")

    def require_vectors(self, x: Array, length: int) -> None:
        require(x.ndim in (1, 2) and len(x) == length, "vector length")
        require(x.dtype == np.result_type(x.dtype, self.dtype), "vector type")

    async def prepare(self, dtype: np.dtype[np.generic]) -> None:
        for fragment in self.fragments:
            if dtype not in fragment.prepared:
                await self._stopwatch.run_slow(0.0, fragment.prepare, dtype)

    def multiply_own(self, x: Array, out: Array) -> None:
        for part in self._parts:
            part.fragment.matrix.multiply_own(x[part.own], out[part.rows])

    def add_ghosts(self, x: Array, pool: Array, out: Array) -> None:
        """`pool` already holds the neighbours' halos."""
        if len(self._parts) > 1:
            pool[: len(self.wire.local_ghosts)] = x[self.wire.local_ghosts]
        for part in self._parts:
            part.fragment.matrix.add_ghost(pool[part.ghost_slots], out[part.rows])

    def multiply_transposed(self, y: Array, out: Array, conjugate: bool = False) -> Array:
        """Put this share's part of Aᵀ y in `out`, and return the pool of what it adds to the neighbours'."""
        pool = np.zeros((self.pool_size, *y.shape[1:]), y.dtype)
        for part in self._parts:
            out[part.own], ghosts = part.fragment.matrix.multiply_transposed(y[part.rows], conjugate)
            pool[part.ghost_slots] += ghosts
        np.add.at(out, self.wire.local_ghosts, pool[: len(self.wire.local_ghosts)])
        return pool

    def answer(self, request: Multiply) -> Array:
        """One product for the coordinator."""
        x, used, local_count = request.x, self.wire.used_own, len(self.wire.local_ghosts)
        used_count = self.own_count if used is None else len(used)
        if request.operation in ("transposed", "adjoint"):
            self.require_vectors(x, self.rows)
            own = np.empty((self.own_count, *x.shape[1:]), x.dtype)
            pool = self.multiply_transposed(x, own, request.operation == "adjoint")
            return np.concatenate([own if used is None else own[used], pool[local_count:]], out=request.out)
        pool = np.empty((self.pool_size, *x.shape[1:]), x.dtype)
        if request.operation == "whole":
            self.require_vectors(x, len(x))
            own, pool[local_count:] = x[self.own_ids], x[self.wire.remote_ids]
        else:
            self.require_vectors(x, used_count + self.pool_size - local_count)
            own, pool[local_count:] = x[:used_count], x[used_count:]
            if used is not None:
                own = np.zeros((self.own_count, *x.shape[1:]), x.dtype)
                own[used] = x[:used_count]
        out = np.empty((self.rows, *x.shape[1:]), x.dtype) if request.out is None else request.out
        require((out.shape, out.dtype) == ((self.rows, *x.shape[1:]), x.dtype), "room for the answer")
        if x.ndim == 1:
            self.multiply_own(own, out)
            self.add_ghosts(own, pool, out)
            return out
        pool[:local_count] = own[self.wire.local_ghosts]
        for part in self._parts:
            out[part.rows] = part.fragment.matrix.multiply_block(own[part.own], pool[part.ghost_slots])
        return out

    async def preconditioner(
        self, name: str, symmetric: bool, dtype: np.dtype[np.generic]
    ) -> "SharePreconditioner":
        """Each fragment keeps its last preconditioner, through later solves and epochs."""
        require(all(part.rows == part.own for part in self._parts), "solve: the matrix isn't square")
        blocks = []
        for part in self._parts:
            fragment = part.fragment
            if fragment.preconditioner is None or fragment.preconditioner_key != (name, symmetric):
                build = partial(_build, fragment, name, symmetric)
                built = await self._stopwatch.run_slow(0.0, build)
                await self._stopwatch.run(built.build_cost_s, lambda: None)  # only now is its cost known
                fragment.preconditioner, fragment.preconditioner_key = built, (name, symmetric)
                fragment.preconditioner_dtype = None
            if fragment.preconditioner_dtype is not dtype:
                await self._stopwatch.run_slow(0.0, fragment.preconditioner.prepare, dtype)
                fragment.preconditioner_dtype = dtype
            blocks.append((part.rows, fragment.preconditioner))
        return SharePreconditioner(blocks)


def _build(fragment: Fragment, name: str, symmetric: bool) -> Preconditioner:
    return build_preconditioner(name, fragment.matrix.own_block, symmetric=symmetric)


class SharePreconditioner:
    def __init__(self, blocks: list[tuple[slice, Preconditioner]]) -> None:
        self._blocks = blocks
        self.cost_s = sum(block.cost_s for _, block in blocks)
        scalings = [block.scaling for _, block in blocks if block.scaling is not None]
        self.scaling = np.concatenate(scalings) if len(scalings) == len(blocks) else None

    def apply(self, r: Array, out: Array) -> None:
        for rows, block in self._blocks:
            block.apply(r[rows], out[rows])
