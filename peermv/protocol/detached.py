"""The messages about detached jobs, and a job's manifest. All go on the network's own channel."""

from typing import Annotated, Literal, TypeAlias

import msgspec

from peermv.arrays import Array
from peermv.linalg.parcels import Count, Tagged
from peermv.protocol.fields import Name
from peermv.protocol.job_control import JobState, UnixTime

KEPT_FOR_S = 30 * 24 * 3600.0
ID_LENGTH = 12

# Both become names in a store.
JobId: TypeAlias = Annotated[str, msgspec.Meta(pattern=rf"\A[0-9a-f]{{{ID_LENGTH}}}\Z")]
FileName: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\.(json|npy)\Z")]


class StoredFile(msgspec.Struct, frozen=True):
    """A file whose name is the SHA-256 of its contents."""

    name: FileName
    size_bytes: Count


Bundle: TypeAlias = tuple[StoredFile, ...]  # a JSON file, and then the arrays that it names


class Manifest(msgspec.Struct, frozen=True):
    """One moment of a detached job. Stores keep it as JSON, so a new field needs a default."""

    id: JobId
    owner: Name
    kind: Name
    rows: Count
    inputs: Bundle = ()  # until it ends
    checkpoint: Bundle = ()
    result: Bundle = ()
    result_bytes: Count = 0  # set aside until it ends
    state: Literal["unfinished", "done", "failed", "cancelled"] = "unfinished"
    iterations: Count = 0  # at the checkpoint, or at the end
    takeovers: Count = 0
    setbacks: Count = 0  # takeovers since the last checkpoint
    error: Name = ""  # the class of the error that it failed with
    reason: str = ""  # that error's message, who cancelled it, or that it didn't converge
    ended_at: UnixTime | None = None

    @property
    def files(self) -> Bundle:
        return tuple(dict.fromkeys(self.inputs + self.checkpoint + self.result))

    @property
    def needed_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files) + self.result_bytes

    @property
    def listed_state(self) -> JobState:
        """Like any job, one that didn't converge is listed as failed. It still has its result."""
        if self.state == "unfinished":
            return "waiting"
        return "failed" if self.state == "done" and self.reason else self.state

    def has_same_end(self, other: "Manifest") -> bool:
        return (self.state, self.ended_at) == (other.state, other.ended_at)

    def ended(self, state: Literal["done", "failed", "cancelled"], at: float, **fields: object) -> "Manifest":
        emptied = {"inputs": (), "checkpoint": (), "result": (), "result_bytes": 0}
        return msgspec.structs.replace(self, **(emptied | fields), state=state, ended_at=at)


class Copy(msgspec.Struct, frozen=True):
    """What one keeper has of a job."""

    manifest: Manifest
    leads: bool = False
    standby: Name = ""  # the member that the leader has given this manifest to
    damage: str = ""
    age_s: Annotated[float, msgspec.Meta(ge=0)] = 0.0  # it ended at least so long ago


class FindCopies(Tagged):
    """Asks a member what it keeps of the jobs with these ids, or starts of ids."""

    jobs: list[Name]


class Copies(Tagged):
    """The answer to `FindCopies`, with what the member offers to a new job."""

    copies: list[Copy]
    free_bytes: Count | None  # in its store, if it has one
    memory_bytes: Count
    coordinated: Count  # how many detached jobs it runs
    machine: Name
    takes_code: bool
    is_new: bool  # it has only just started, so others may be about to


class Keep(Tagged):
    """Asks a member to `Read` the files that it lacks from the sender, and to store the job."""

    manifest: Manifest
    hands_over: bool = False  # from the submitter: the receiver is to lead, and to find a standby


class Kept(Tagged):
    """The answer to `Keep`."""

    manifest: Manifest
    copies: Count  # after a hand-over, how many members have the job


class Reconsider(Tagged):
    """Tells a keeper that its role in some job has changed, so that it looks for the copies again."""


class Read(Tagged):
    """Asks for the next piece of a job's file."""

    job: JobId
    file: FileName
    offset: Count


class FilePiece(Tagged):
    """The answer to `Read`."""

    data: Array


DetachedMessage: TypeAlias = FindCopies | Copies | Keep | Kept | Reconsider | Read | FilePiece
