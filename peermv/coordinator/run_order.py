"""What a driver asks a job to run, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from peermv.arrays import Array, Csr
from peermv.errors import ShortageError
from peermv.matrices.flipped_rows import Flip
from peermv.preconditioners.descriptor import PreconditionerRoomError
from peermv.solvers.descriptor import Spec
from peermv.solvers.state import State


class NoRoomError(ShortageError):
    """A solver doesn't fit in some peer's memory, even at its smallest."""


class CrowdedOutError(PreconditionerRoomError):
    """A run or its preconditioner doesn't fit now, and might once other jobs have ended."""


@dataclass(frozen=True)
class Reordering:
    """The job's row i becomes row `places[i]` of a stand-in, whose row j has `lengths[j]` entries."""

    places: Array
    lengths: Array


@dataclass(frozen=True)
class Flipping:
    """The job's matrix is flipped into a stand-in, whose row j has `lengths[j]`, before any reordering."""

    flip: Flip
    lengths: Array


@dataclass(frozen=True)
class RunOrder:
    """A solver by name, and the whole vectors and further matrices that it only reads."""

    solver: str
    spec: Spec
    inputs: Mapping[str, Array] = field(default_factory=dict)
    matrices: Mapping[str, Csr] = field(default_factory=dict)
    keep_x: Callable[[Array], None] | None = None  # is given the current x now and then, and may be slow
    modes: Array | None = None  # for building the preconditioner
    reordering: Reordering | None = None  # the same one for each version of the matrix's values
    row_sums: str = ""  # an input that is A times ones, which the workers make themselves
    has_fallback: bool = False  # then it raises `CrowdedOutError`, rather than wait for others' memory
    is_divisible: bool = False  # the driver can order smaller runs, so this one must leave some room over
    flipping: Flipping | None = None

    @property
    def stand_in_lengths(self) -> Array | None:
        """The entries in each row of the matrix that takes the job's place, if one does."""
        last_step = self.reordering or self.flipping
        return last_step.lengths if last_step else None


@dataclass(frozen=True)
class Outcome:
    """How a run ended."""

    state: State  # whole vectors, in the matrix's order
    ending: str  # the solver's own word, or why the job gave up
    iterations: int  # made in this run, redone ones included
    residual: float  # the solver's last estimate
    abandoned: bool = False  # no peer with room is left, and `state` is the last checkpoint
    lacks_room: bool = False  # it was abandoned, but there are peers, on which a smaller run might fit
