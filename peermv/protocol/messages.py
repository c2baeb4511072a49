"""Every message that peers exchange. docs/protocol.md says when each is sent."""

from functools import cache
from typing import Annotated, Literal, TypeAlias

import msgspec

from peermv.arrays import Array
from peermv.linalg.fragment import CsrArrays, Ids
from peermv.linalg.halo_plan import HaloPlan
from peermv.linalg.parcels import Check, Count, Halo, Sum, Tagged
from peermv.linalg.sum_routes import ALL_TO_ALL, SumRoute
from peermv.links import LinkModel
from peermv.matrices.dask_tasks import StagedRows
from peermv.matrices.flipped_rows import Flip
from peermv.protocol.crossings import Crossed, Crossing
from peermv.protocol.detached import DetachedMessage
from peermv.protocol.fields import Amount, Name
from peermv.protocol.job_control import JobControlMessage, JobIdentity
from peermv.solvers.state import SavedState

Condition: TypeAlias = Literal["alive", "silent", "crashed", "left"]
LOSSES = {"silent": "fell silent", "crashed": "ended", "left": "left"}
Span: TypeAlias = tuple[Name, float, float]  # what, from when, for how long


class Member(msgspec.Struct, frozen=True):
    """What the network knows of a peer. Only the peer itself raises `version`."""

    id: Name
    address: Name | None  # None if it can only dial out
    hostname: Name
    pid: int
    works: bool
    relay: Name | None = None  # a member that it keeps a connection to
    version: Count = 0
    condition: Condition = "alive"

    def __str__(self) -> str:
        text = f"{self.id} ({self.hostname}, {self.address or 'behind a relay'})"
        return "".join(filter(str.isprintable, text))


class Usage(msgspec.Struct, omit_defaults=True):
    """What a worker has spent since it last told the coordinator."""

    computing_s: Amount = 0.0
    sent: dict[Name, tuple[Count, Count]] = {}  # bytes and messages to other workers, by kind
    spans: list[Span] = []
    run: Count = 0  # its latest, which the next two are of
    preconditioner_s: Amount = 0.0  # spent on building one
    delays: Count = 0  # since the run began, where those are counted


class Done(Tagged):
    """The answer to a request that needs no other."""


class Failure(Tagged):
    """The answer to any request that can't be served."""

    cause: Literal[
        "input",
        "memory",
        "preconditioner",
        "preconditioner room",
        "function",
        "neighbour",
        "no job",
        "superseded",
        "internal",
    ]
    detail: str = ""


# Membership


class Join(Tagged):
    """A newcomer's request to become a member."""

    member: Member
    dialed: Name  # where the newcomer found the receiver


class Welcome(Tagged):
    """The answer to `Join`."""

    members: list[Member]
    reachable: bool  # whether dialing the newcomer back worked


class Changes(Tagged):
    """New records. A peer in `doubted` was given up elsewhere at that version, and answers with a higher."""

    members: list[Member]
    doubted: dict[Name, Count] = {}


class Digest(Tagged):
    """A hash of the sender's roster, by which two peers find that theirs differ."""

    value: Count


class Table(Tagged):
    """The sender's whole roster."""

    members: list[Member]
    wants_yours: bool = False


class Describe(Tagged):
    """Asks a peer for its `Description`."""

    with_members: bool = False


class Description(Tagged):
    """A peer's account of its resources and its jobs."""

    speed: Amount
    threads: Count
    memory_bytes: Count
    reserved_bytes: Count
    fragments: Count
    jobs_served: list[Name]
    members: list[Member]


# Setting up a job


class Open(Tagged):
    """Asks a peer to take on a job, or again for its room."""

    submitter: Member
    host: Count  # the worker's number in the job's network
    emulated: LinkModel | None = None
    measure: bool = False
    trace: bool = False
    identity: JobIdentity | None = None
    rows: Count = 0
    workers: Count = 0  # that the network had when the job began
    link_seed: Count = 0  # of the emulated losses and jitter


class Held(Tagged, tag="placed"):
    """A fragment that is ready on a worker."""

    version: Count  # of the matrix's values
    format: Name
    nbytes: Count


class Opened(Tagged):
    """What a worker offers to a job, and what it still holds of it."""

    speed: Amount
    threads: Count
    room_bytes: Count  # for this job, what it already holds included
    fragments: list[tuple[Count, Held]]
    clock_s: float
    machine: Name = ""  # empty if it has processors of its own
    takes_code: bool = False  # it is the user's own process
    is_warm: bool = False  # it has loaded the compiler


class Echo(Tagged):
    """Ballast that measures a link. The answer is an `Echo` of `answer_bytes`."""

    ballast: Array
    answer_bytes: Annotated[int, msgspec.Meta(ge=0, le=2**24)] = 0


class Measure(Tagged):
    """Asks a peer for its round trip to `hub`, and for its rate to each of `neighbours`."""

    hub: Member
    neighbours: Annotated[list[Member], msgspec.Meta(max_length=2)]
    most_bytes: Count  # of ballast in one echo


class Measured(Tagged):
    """What a `Measure` found. A member that didn't answer is left out."""

    round_trip_s: Amount | None
    bytes_per_s: dict[Name, Amount]


class RowsAhead(Tagged, tag="rows"):
    """A piece of a large fragment, which has `row_count` rows and `nnz` entries in all."""

    fragment: Count
    first_row: Count
    rows: CsrArrays
    row_count: Count
    nnz: Count
    keep: list[Count] | None = None  # as in `Place`


class Place(Tagged, tag="fragment"):
    """A fragment, with the whole matrix's columns. Its rows are here, ahead, in a recipe or on Dask."""

    fragment: Count
    version: Count
    nnz: Count
    row_ids: Ids
    format: Name
    products: Count
    column_ids: Ids | None = None  # of its own part of x, unless the matrix is square
    rows: CsrArrays | None = None
    recipe: Name = ""  # a generator's text
    staged: StagedRows | None = None
    keep: list[Count] | None = None  # if given, the job's other fragments are freed first


class Values(Tagged):
    """New values for a fragment that the worker holds: those in its own columns, and then the others."""

    fragment: Count
    version: Count
    data: Array
    format: Name
    products: Count


class Partner(msgspec.Struct, array_like=True):
    """How to reach another worker of the epoch."""

    rank: Count
    member: Member
    host: Count


class Connect(Tagged):
    """Names the partners ahead of `Wire`, so that the connections open while the fragments travel."""

    hosts: dict[Name, Count]  # each one's number in the job's network


class Wire(Tagged):
    """Starts an epoch: which fragments the worker multiplies, and whom it talks to."""

    shape: tuple[Count, Count]
    fragments: list[Count]
    plan: HaloPlan | None = None  # None if it holds nothing
    rank: Count = 0
    peers: Count = 1
    sums: SumRoute = ALL_TO_ALL
    partners: list[Partner] = []
    used_own: Array | None = None  # the own entries that `Multiply` carries, if not all
    remote_ids: Array | None = None  # for broadcast: the columns of the neighbours' halos


class Wired(Tagged):
    """The worker's last run, and the iteration that it had reached."""

    run: Count
    reached: Count
    usage: Usage


class Locate(Tagged):
    """Asks the coordinator for workers that `Wire` didn't name."""

    ranks: list[Count]


class Located(Tagged):
    """The answer to `Locate`."""

    partners: list[Partner]


class Inquire(Tagged):
    """Asks the coordinator whether its job still exists."""


class Close(Tagged):
    """Frees the job."""


# Products through the coordinator


ProductKind: TypeAlias = Literal["plain", "whole", "transposed", "adjoint"]


class Multiply(Tagged, tag="x"):
    """`x` is the used own entries and then the halos, or (`whole`) all of x. A block has two axes."""

    x: Array
    version: Count
    operation: ProductKind = "plain"
    out: Array | None = None  # shared memory to put the answer in


class Precondition(Tagged):
    """One use of a preconditioner, for a solver that runs on the coordinator."""

    x: Array
    version: Count
    preconditioner: Name
    symmetric: bool


class Product(Tagged, tag="y"):
    """The answer to `Multiply` or `Precondition`. `y` is None if it is in shared memory."""

    y: Array | None
    usage: Usage


# Iterations on the peers. Their halos and sums are the parcels of `linalg`.


class Run(Tagged):
    """Runs a solver from `state` to its end. Vectors and matrices hold the worker's own rows."""

    run: Count
    version: Count
    solver: Name
    spec: bytes  # in the type that the solver's descriptor names
    inputs: dict[Name, Array]
    state: SavedState
    progress_every_s: Amount
    preconditioner_run: Count  # the run that built the preconditioner; all keep it, or all build it
    earlier_run: Count = 0  # the run that built it for earlier values, if all still have that one
    modes: Array | None = None  # for building it
    row_sums: Name = ""  # an input that the workers make themselves, as A times ones
    matrices: dict[Name, tuple[Count, CsrArrays]] = {}  # more operators: the whole's rows, and the own
    row_places: Array | None = None  # where each own row goes in a stand-in, if that is to be built
    flip: Flip = Flip()  # of the matrix, for that stand-in and before its rows move
    stand_in_entries: Count = 0  # that it then gets


class Progress(Tagged):
    """The residuals of the leader's latest iterations."""

    run: Count
    iterations: list[Count]
    residuals: list[float]


class Compiled(Tagged):
    """The leader has compiled one more kernel for a preconditioner."""


class Save(Tagged):
    """Asks the leader for a checkpoint of all workers."""

    run: Count
    ticket: Count


class Checkpoint(Tagged):
    """One worker's part of a checkpoint."""

    run: Count
    ticket: Count
    state: SavedState
    usage: Usage


class Finished(Tagged, tag="result"):
    """The answer to `Run`."""

    state: SavedState
    ending: str
    residual: float
    progress: Progress
    usage: Usage
    facts: bytes = b""  # the leader's of the preconditioner, packed


class Rejoin(Tagged):
    """Asks for the answer to `Run` again, after messages may have been lost. The run goes on meanwhile."""

    run: Count


class Stop(Tagged):
    """Ends a run and all before it, and frees its result."""

    run: Count


Message: TypeAlias = (
    Done
    | Failure
    | Join
    | Welcome
    | Changes
    | Digest
    | Table
    | Describe
    | Description
    | Open
    | Opened
    | Echo
    | Measure
    | Measured
    | RowsAhead
    | Place
    | Values
    | Held
    | Connect
    | Wire
    | Wired
    | Locate
    | Located
    | Inquire
    | Close
    | Multiply
    | Precondition
    | Product
    | Run
    | Halo
    | Sum
    | Check
    | Progress
    | Compiled
    | Save
    | Checkpoint
    | Finished
    | Rejoin
    | Stop
    | Crossing
    | Crossed
    | JobControlMessage
    | DetachedMessage
)


def kind_of(message: Tagged) -> str:
    return _kind_of_type(type(message))


@cache
def _kind_of_type(kind: type[Tagged]) -> str:
    return str(kind.__struct_config__.tag)
