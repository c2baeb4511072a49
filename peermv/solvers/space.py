"""What a solver may ask of the world, and what the world may ask of a solver.

The same solver runs on every peer of a job, each on its own rows, or once on the coordinator with all rows.
Every copy must make the same calls in the same order, so a branch may depend only on results of `start_sum`.
"""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, TypeVarTuple

import msgspec

from peermv.arrays import Array

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Space(Protocol):
    """One holder's rows of a square matrix. Vectors are contiguous, 1-D and in double precision."""

    size: int  # rows of the whole matrix
    row_ids: Array  # which of them are here
    threads: int
    compiled: bool  # whether these rows are enough to repay Numba
    # Lets a solver fuse the preconditioner into its own loops: `scaling` is Jacobi's inverse diagonal.
    preconditioner: str
    scaling: Array | None

    async def multiply(self, x: Array, out: Array) -> None:
        """out = A x, with one halo exchange."""

    async def multiply_transposed(self, x: Array, out: Array) -> None:
        """out = Aᵀ x, with one halo exchange."""

    async def precondition(self, r: Array, out: Array) -> None:
        """out = M⁻¹ r, with no exchange among peers."""

    def start_sum(self, values: Array) -> Awaitable[Array]:
        """Start adding a small array over all holders. Each gets the same bits when it awaits the result."""

    async def compute(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """Run local work that takes about `cost_s` on the reference machine."""

    async def prepare(self, function: Callable[[], object]) -> None:
        """Run work that may compile kernels. The peer keeps answering, and a simulation charges nothing."""


class State(msgspec.Struct):
    """All that a solver needs to go on elsewhere. Each vector's first axis runs over the holder's rows."""

    vectors: dict[str, Array] = {}
    scalars: dict[str, Array] = {}  # the same on every holder
    iteration: int = 0


class Solver(Protocol):
    """A state and a step. Every few steps at least, it sums something: that keeps the holders together."""

    iteration: int
    residual: float
    ending: str | None  # None while it runs; then "converged", or the cause of stopping

    async def start(self, state: State) -> None:
        """Begin, or resume, and recompute what `state` leaves out."""

    async def step(self) -> None: ...

    def state(self) -> State:
        """The state between two steps, or the result after the last. The caller copies it at once."""
