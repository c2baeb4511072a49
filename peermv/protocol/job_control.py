"""The messages by which jobs are listed, queued and cancelled. All go on the network's own channel."""

from typing import Annotated, Literal, TypeAlias

import msgspec

from peermv.linalg.parcels import Count, Tagged
from peermv.protocol.fields import Amount, Name

JobState: TypeAlias = Literal["waiting", "running", "done", "failed", "cancelled"]
UnixTime: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
Turn: TypeAlias = tuple[bool, Count, Name]  # the least is first: whether it holds nothing, a number, the job

TURN_LEASE_S = 8.0  # a place in line lapses unless it is claimed again, so a frozen submitter blocks nobody


class JobIdentity(msgspec.Struct, frozen=True, array_like=True):
    """What a job is listed and cancelled as. A detached job keeps it from one coordinator to the next."""

    id: Name
    owner: Name  # user@host
    program: Name  # shared by the jobs that can't end while one of them waits


class JobRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A job as `peermv jobs` lists it."""

    id: Name
    owner: Name
    state: JobState
    submitter: Name = ""  # the member that coordinates it
    activity: Name = ""
    rows: Count = 0
    peers: Count = 0
    iterations: Count = 0
    residual: float | None = None
    recoveries: Count = 0
    memory_bytes: Count = 0  # on its workers. A listing adds up what they say
    waiting_for: tuple[Name, ...] = ()  # ids of jobs
    reason: Name = ""  # why it failed, or who cancelled it
    detached: bool = False
    kept_until: UnixTime | None = None  # of a detached job's result
    ended_ago_s: Amount | None = None  # a duration, since members' clocks differ

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running")


class ListJobs(Tagged):
    """Asks a member for its `JobList`."""


class JobList(Tagged):
    """All that one member knows of jobs."""

    kept: list[JobRecord]  # that it coordinates or stores
    served: list[JobRecord]  # that it works on, each with its memory here
    ended: list[JobRecord]


class Ended(Tagged):
    """A job's last record, for members that outlive its submitter."""

    job: JobRecord


class Cancel(Tagged):
    """Frees all that the receiver has of a job, and keeps it from being opened there again."""

    job: JobRecord


class Claim(Tagged):
    """Replaces a job's claim on a worker's memory. The answer, if one is wanted, is `Tenants`."""

    job: Name  # as in its letters
    reserved_bytes: Count = 0  # to set aside now, all or nothing, what it already holds included
    turn: Turn | None = None  # if it waits
    wanted_bytes: Count = 0  # what it waits for


class Tenant(msgspec.Struct, array_like=True):
    """A job that is open on a worker."""

    job: Name
    identity: JobIdentity
    held_bytes: Count
    turn: Turn | None
    wanted_bytes: Count


class Tenants(Tagged):
    """A worker's memory for all jobs, and those jobs in the order of their arrival."""

    memory_bytes: Count
    jobs: list[Tenant]


JobControlMessage: TypeAlias = ListJobs | JobList | Ended | Cancel | Claim | Tenants
