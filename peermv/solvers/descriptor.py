"""What the rest of peermv knows of a solver."""

import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from peermv.kernels.cost import UNFUSED_PASSES, dense_seconds, vector_seconds
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Form

MAX_ITERATIONS = 2**53

Iterations = Annotated[int, msgspec.Meta(ge=0, le=MAX_ITERATIONS)]
Tolerance = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
Seed = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of one run, as plain values that cross the wire. A solver's own spec adds to these."""

    rtol: Tolerance = 0.0
    last_iteration: Iterations = MAX_ITERATIONS  # counted like `State.iteration`, which need not start at 0
    patience: Iterations = MAX_ITERATIONS  # iterations that may pass without the residual halving
    allowance: Iterations = MAX_ITERATIONS  # it ends once the rest seems to need more iterations than these
    preconditioner: str = "none"

    @property
    def form(self) -> Form:
        return preconditioner_named(self.preconditioner).form


S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Workspace:
    """The most that a run holds on a peer: its inputs, temporaries and copies for checkpoints included."""

    vectors: int
    width: int = 1  # of the widest block that it multiplies
    dense: int = 0  # numbers in the small matrices that every peer keeps
    summed: int = 0  # numbers in its largest sum, which each partner sends


@dataclass(frozen=True)
class IterationCost:
    """What one iteration of a linear solver takes."""

    passes: tuple[float, float, float]  # over a vector, for each `Form` of preconditioner
    products: int = 1  # each with one use of the preconditioner, and one sum
    overlapped: bool = False  # the sum travels during the product
    keeps_basis: bool = False  # it also projects on the vectors since its last restart
    handicap: float = 1.0  # on its time when `auto` compares, for what it loses in convergence or accuracy

    def vector_seconds(self, rows: int, itemsize: int, form: Form, basis: int, *, fused: bool) -> float:
        """Reference seconds of an iteration's work on vectors, with `basis` of them kept on average."""
        projecting_s = 2 * dense_seconds(rows, basis, 2, itemsize) if self.keeps_basis else 0.0
        passes = self.passes[form] * (1 if fused else UNFUSED_PASSES)
        return projecting_s + vector_seconds(rows, passes, itemsize)


@dataclass(frozen=True)
class SolverDescriptor(Generic[S]):
    """All that the planner, the wire and the command line know of a solver.

    Every peer runs `iterate(A, state, *, spec, M, **inputs)`, an async generator that yields the residual
    once an iteration. `M` is the preconditioner, and `inputs` are vectors and operators that it only reads.
    """

    name: str
    iterate: Callable[..., AsyncIterator[Any]]
    spec: type[S]
    workspace: Callable[[S], Workspace]
    symmetric: bool = False  # it needs a Hermitian matrix, and a Hermitian and definite preconditioner
    shift: float = 0.0  # for `Demands`, if it looks for null vectors
    smaller: Callable[[S], S | None] = lambda _: None  # the next spec to try when memory is short
    cost: IterationCost = IterationCost(passes=(10, 12, 12))
    automatic: bool = False  # whether `auto` weighs it
