"""What a preconditioner does for a solver, and what the rest of peermv knows of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.errors import JobError


class PreconditionerError(JobError):
    """This matrix has no such preconditioner, or it doesn't fit in a peer's memory."""


class PreconditionerRoomError(PreconditionerError):
    """It doesn't fit in the memory that a peer has to spare, and might with more."""


class Form(IntEnum):
    """What M⁻¹ is. Solvers fuse the first two into their own loops."""

    IDENTITY = 0
    DIAGONAL = 1
    GENERAL = 2


class Preconditioner(ABC):
    """One peer's part of M⁻¹, an approximate inverse of the matrix."""

    form = Form.GENERAL
    scaling: Array | None = None  # M⁻¹ itself, if it is diagonal
    nbytes = 0

    @abstractmethod
    async def apply(self, r: Array, out: Array) -> None:
        """out = M⁻¹ r. All peers call this together, so it may multiply and sum."""

    async def apply_each(self, rs: Sequence[Array], outs: Sequence[Array]) -> None:
        """The same for several right-hand sides. One that talks should send their messages as one."""
        for r, out in zip(rs, outs, strict=True):
            await self.apply(r, out)

    async def apply_and_project(self, rs: Array, outs: Array, onto: Array) -> Array | None:
        """`apply_each` for rows. It returns the total of outs ontoᴴ if that costs it no further delay."""
        await self.apply_each(list(rs), list(outs))
        return None

    def forget_columns(self) -> None:  # noqa: B027
        """Free what `apply_each` has kept for its next call."""

    def facts(self) -> dict[str, Any]:
        """Plain data for the report, as the leader knows it."""
        return {}


class FetchingPreconditioner(Preconditioner):
    """One that starts by fetching a linear function of r from other peers.

    A solver that will form r from several vectors may fetch for each of those while its own sum travels, and
    combine the results. That spares it a delay.
    """

    kept_fetches = 0  # results that a solver may hold; the same on all peers, and counted in `nbytes`

    @abstractmethod
    async def fetch(self, r: Array) -> Array: ...

    @abstractmethod
    async def apply_fetched(self, r: Array, fetched: Array, out: Array) -> None: ...

    async def fetch_each(self, rs: Sequence[Array]) -> list[Array]:
        return [await self.fetch(r) for r in rs]

    async def apply_fetched_each(
        self, rs: Sequence[Array], fetched: Sequence[Array], outs: Sequence[Array]
    ) -> None:
        for own in zip(rs, fetched, outs, strict=True):
            await self.apply_fetched(*own)

    async def apply(self, r: Array, out: Array) -> None:
        await self.apply_fetched(r, await self.fetch(r), out)

    async def apply_each(self, rs: Sequence[Array], outs: Sequence[Array]) -> None:
        await self.apply_fetched_each(rs, await self.fetch_each(rs), outs)


@dataclass(frozen=True)
class Demands:
    """What a run asks of the preconditioner that is built for it."""

    symmetric: bool  # the matrix is taken to be Hermitian, and M must be Hermitian and definite
    dtype: np.dtype[Any]  # of the vectors
    room_bytes: float = math.inf  # on this peer, while building too
    modes: Array | None = None  # this peer's rows of vectors that the matrix nearly annihilates, as columns
    earlier: Preconditioner | None = (
        None  # the same one for the values before an update, if all peers have it
    )
    shift: float = 0.0  # a share of the diagonal to add, so that it magnifies null vectors too


@dataclass(frozen=True)
class FragmentShape:
    """What the planner knows of a fragment. What it doesn't know is as in a 2-D mesh."""

    rows: int
    nnz: int
    words: float = 1.0  # doubles in a value
    bandwidth: float = math.inf
    separator: float = 0.0  # rows in a cut across the fragment
    coupling: float = 0.0  # the entries of x that cross between fragments, over all rows
    matrix_rows: int = 0
    diameter: float = math.inf  # of the whole mesh, in rows


@dataclass(frozen=True)
class Forecast:
    """Reference seconds for one fragment, besides messages."""

    build_s: float = 0.0
    apply_s: float = 0.0
    start_s: float = 0.0  # to load code, once on each peer
    iteration_share: float = 1.0  # of the iterations that Jacobi would take
    most_iterations: float = math.inf  # however large the mesh is
    build_delays: int = 0  # exchanges and sums that building waits for, one after another
    build_bytes: float = 0.0  # that a peer sends and receives, where that is much more than halos
    apply_bytes: float = 0.0
    build_joined_bytes: float = 0.0  # that all peers join by the route of the sums
    apply_joined_bytes: float = 0.0  # the same in a use, while the solver's own sum travels
    build_gathered_bytes: float = 0.0  # that one peer gets from all, or sends them
    apply_gathered_bytes: float = 0.0


@dataclass(frozen=True)
class PreconditionerDescriptor:
    """All that the planner, the wire and the command line know of a preconditioner."""

    name: str
    build: Callable[
        [Any, Demands], Awaitable[Preconditioner]
    ]  # from an `Operator`; all peers call it together
    forecast: Callable[[FragmentShape], Forecast] = lambda _: Forecast()
    form: Form = Form.GENERAL  # a general one is built from a `LocalOperator`
    exchanges: int = 0  # that one use waits for, one after another
    communicates: bool = True  # when it is built or used; then it can't serve the star baselines
    depends_on_cut: bool = False  # a better cut saves iterations, and a new cut restarts the solver
    solvers: tuple[str, ...] = ()  # that `auto` takes with it, if not the usual ones
    takes_modes: bool = False  # for a coarse problem, which makes it converge in few iterations or not at all
    fetches: bool = False  # it builds a `FetchingPreconditioner`
    column_vectors: int = 0  # that `apply_each` takes for each right-hand side
    column_share: float = 1.0  # of a use's work, for each of many right-hand sides
    suits_indefinite: bool = True
    automatic: bool = False  # whether `auto` weighs it
