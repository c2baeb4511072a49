"""What a solver may ask of a matrix, wherever its rows are."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar, TypeVarTuple

import numpy as np

from peermv.arrays import Array, checked_vectors, product_type
from peermv.linalg.communicator import Communicator
from peermv.linalg.row_map import RowMap

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Processor(Protocol):
    """Where one peer's own work runs. `cost_s` is its predicted time on the reference machine."""

    threads: int
    timed: bool  # whether a stopwatch may feed decisions; never in a simulation
    may_compile: bool  # whether the peer has memory to spare for Numba

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T: ...

    async def run_slow(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """For work that may take far longer, such as compiling. The peer keeps answering meanwhile."""

    def waiting(self, what: str, awaited: Awaitable[T]) -> Awaitable[T]:
        """`awaited`, with the time spent on it put on the timeline."""


class Operator(ABC):
    """One peer's view of a matrix. A product takes entries by `column_map` and gives them by `row_map`.

    Products take a vector, or a block with one vector in each column, and cost one exchange either way.
    With `out`, both arrays have the product's type, and their columns are contiguous.
    """

    row_map: RowMap
    column_map: RowMap
    communicator: Communicator
    processor: Processor
    dtype: np.dtype[Any]
    compiled: bool  # whether these rows are enough to repay Numba
    in_lockstep = False  # whether other right-hand sides wait for all that this one does

    @property
    def shape(self) -> tuple[int, int]:
        """Of the whole matrix."""
        return self.row_map.size, self.column_map.size

    async def multiply(self, x: Array, out: Array | None = None) -> Array:
        """A x"""
        if out is None:
            x, out = self._operands(x, self.column_map, self.row_map)
        await self._multiply(x, out)
        return out

    async def multiply_each(self, xs: Sequence[Array], outs: Sequence[Array]) -> None:
        """outs[i] = A xs[i], in one exchange, for vectors that lie apart and have the product's type."""
        products = await self.multiply(np.stack(xs, axis=1))
        for out, product in zip(outs, products.T, strict=True):
            out[:] = product

    async def multiply_beside(self, x: Array, out: Array, other: Callable[[], Awaitable[object]]) -> None:
        """out = A x, and `other`, whose messages may travel at the same time."""
        await self._multiply(x, out)
        await other()

    async def multiply_adjoint(self, y: Array, out: Array | None = None) -> Array:
        """Aᴴ y, which for a real matrix is Aᵀ y"""
        if out is None:
            y, out = self._operands(y, self.row_map, self.column_map)
        await self._multiply_adjoint(y, out)
        return out

    def start_sum(self, values: Array) -> Awaitable[Array]:
        """Start adding a small array over all peers. Each gets the same bits when it awaits the result."""
        return self.processor.waiting("wait for a sum", self.communicator.start_sum(values))

    async def sum(self, values: Any) -> Any:
        """A number or a small array, added over all peers. Every peer gets the same bits."""
        array = np.asarray(values)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"A sum takes a number or an array of numbers, not {type(values).__name__}.")
        wide = {"f": np.float64, "c": np.complex128}.get(array.dtype.kind, np.int64)
        return (await self.start_sum(array.astype(wide, copy=False)))[()]

    @abstractmethod
    def diagonal(self) -> Array:
        """This peer's part of a square matrix's."""

    @abstractmethod
    def row_magnitudes(self) -> Array:
        """Each of this peer's rows' sum of absolute values, in a new array."""

    @abstractmethod
    async def _multiply(self, x: Array, out: Array) -> None: ...

    @abstractmethod
    async def _multiply_adjoint(self, y: Array, out: Array) -> None: ...

    def _operands(self, x: Array, takes: RowMap, gives: RowMap) -> tuple[Array, Array]:
        if type(x) is np.ndarray and x.dtype == self.dtype and x.shape == takes.ids.shape and x.flags.carray:
            return x, np.empty(len(gives.ids), x.dtype)
        x = checked_vectors("This peer's part of a product's vector", x, len(takes))
        x = np.require(x, product_type(self.dtype, x.dtype), ("C", "A", "W") if x.ndim == 1 else ("A", "W"))
        return x, np.empty((len(gives), *x.shape[1:]), x.dtype, "C" if x.flags.c_contiguous else "F")
