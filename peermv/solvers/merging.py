"""The matrix and the preconditioner as a column in lockstep sees them: a use waits for the others'."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.linalg import Operator
from peermv.linalg.halo_plan import consecutive_slices
from peermv.preconditioners.descriptor import FetchingPreconditioner, Form, Preconditioner
from peermv.solvers.requests import Request


class _ColumnUse(Request):
    """One column's `arguments`, for a function that takes a sequence in place of each."""

    def __init__(self, function: Callable[..., Awaitable[Any]], *arguments: Array) -> None:
        self.function, self.arguments = function, arguments


class _MergedSum(Request):
    """The sums of one type that the columns start in one round."""

    pending: Awaitable[Array]

    def __init__(self) -> None:
        self.terms: list[Array] = []


class _OwnSum:
    """One column's part of those."""

    def __init__(self, merged: _MergedSum, values: Array) -> None:
        self._merged, self._place, self._shape = merged, len(merged.terms), values.shape
        merged.terms.append(values.flatten())

    def __await__(self) -> Generator[Any, None, Array]:
        if self._merged.result is None:
            yield self._merged
        total: Array = self._merged.result[self._place].reshape(self._shape)
        return total


class MergingOperator(Operator):
    """The products of one round take one exchange, and its sums one sum."""

    in_lockstep = True

    def __init__(self, A: Operator) -> None:
        self.row_map, self.column_map, self.dtype, self.compiled = (
            A.row_map,
            A.column_map,
            A.dtype,
            A.compiled,
        )
        self.communicator, self.processor = A.communicator, A.processor
        self._A = A
        self._unstarted: dict[np.dtype[Any], _MergedSum] = {}

    def diagonal(self) -> Array:
        return self._A.diagonal()

    def row_magnitudes(self) -> Array:
        return self._A.row_magnitudes()

    def start_sum(self, values: Array) -> Awaitable[Array]:
        if values.dtype not in self._unstarted:
            self._unstarted[values.dtype] = _MergedSum()
        return _OwnSum(self._unstarted[values.dtype], values)

    async def _multiply(self, x: Array, out: Array) -> None:
        await (_ColumnUse(self._A.multiply_each, x, out) if x.ndim == 1 else self._A.multiply(x, out))

    async def _multiply_adjoint(self, y: Array, out: Array) -> None:
        await self._A.multiply_adjoint(y, out)

    async def serve(self, requests: list[Request]) -> None:
        """Sums start first and are awaited last, so they travel during the rest."""
        for merged in self._unstarted.values():
            merged.pending = self._A.start_sum(np.concatenate(merged.terms))
        self._unstarted = {}
        uses: dict[Callable[..., Awaitable[Any]], list[_ColumnUse]] = {}
        for request in requests:
            if isinstance(request, _ColumnUse):
                uses.setdefault(request.function, []).append(request)
        for function, alike in uses.items():
            results = await function(*zip(*(use.arguments for use in alike), strict=True))
            for use, result in zip(alike, results or (), strict=False):
                use.result = result
        for request in requests:
            if isinstance(request, _MergedSum) and request.result is None:
                totals, places = await request.pending, consecutive_slices(list(map(len, request.terms)))
                request.result = [totals[place] for place in places]


class _MergingPreconditioner(Preconditioner):
    """Its uses in one round are one use."""

    def __init__(self, M: Preconditioner) -> None:
        self._M = M

    async def apply(self, r: Array, out: Array) -> None:
        await _ColumnUse(self._M.apply_each, r, out)


class _MergingFetcher(FetchingPreconditioner):
    """The same for one that fetches."""

    def __init__(self, M: FetchingPreconditioner) -> None:
        self._M, self.kept_fetches = M, M.kept_fetches

    async def fetch(self, r: Array) -> Array:
        fetched: Array = await _ColumnUse(self._M.fetch_each, r)
        return fetched

    async def apply_fetched(self, r: Array, fetched: Array, out: Array) -> None:
        await _ColumnUse(self._M.apply_fetched_each, r, fetched, out)


def merging(M: Preconditioner) -> Preconditioner:
    """A diagonal one sends nothing, and so has nothing to merge."""
    if isinstance(M, FetchingPreconditioner):
        return _MergingFetcher(M)
    return _MergingPreconditioner(M) if M.form == Form.GENERAL else M
