"""Listing and cancelling the jobs of a whole network, from a member or from an observer."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from peermv.errors import InputError, NetworkError
from peermv.peer.job_registry import MOST_ENDED
from peermv.peer.node import Node
from peermv.protocol.fields import LONGEST_NAME
from peermv.protocol.job_control import Cancel, JobList, JobRecord, ListJobs
from peermv.protocol.messages import Describe, Description, Done, Member, Message
from peermv.protocol.rpc import PeerLostError, RefusedError
from peermv.protocol.world import PeerId

Answer = TypeVar("Answer", bound=Message)

ANSWER_WITHIN_S = 3.0  # enough for a detour through a relay
SHORTEST_ID = 4


async def members_known_to(node: Node, entry: PeerId) -> list[Member]:
    try:
        return (await node.channel.call(entry, Describe(with_members=True), Description)).members
    except (PeerLostError, RefusedError):
        raise NetworkError("The member that was asked about the network stopped answering.") from None


async def list_jobs(node: Node, members: Sequence[Member]) -> list[JobRecord]:
    """Running jobs, then waiting ones, then those that ended, the latest first."""
    return _merged([node.job_list(), *(await _job_lists(node, members)).values()])


async def cancel_job(node: Node, members: Sequence[Member], job_id: str) -> JobRecord:
    """Cancel the job whose id starts with `job_id`. Returns its record, unchanged if it had left nothing."""
    lists = await _job_lists(node, members)
    record = find_job(_merged([node.job_list(), *lists.values()]), job_id)
    if record.state in ("done", "failed") and not (record.detached or record.memory_bytes):
        return record
    if record.state != "cancelled":
        record = replace(record, state="cancelled", reason=f"by {node.settings.owner}"[:LONGEST_NAME])
    record = replace(record, activity="", memory_bytes=0, waiting_for=(), kept_until=None)
    node.cancel(record)
    for member in members:
        if member.id not in lists:  # it may only be slow
            node.channel.send(member.id, Cancel(record))
    await asyncio.gather(*(_ask(node, peer, Cancel(record), Done) for peer in lists))
    return record


def find_job(records: Sequence[JobRecord], job_id: str) -> JobRecord:
    """The one whose id starts with `job_id`."""
    start = str(job_id).strip().lower()
    if len(start) < SHORTEST_ID:
        raise InputError(f"Give at least the first {SHORTEST_ID} characters of the job's id, not {job_id!r}.")
    found = [record for record in records if record.id.startswith(start)]
    if not found:
        raise InputError(f"No member that answers knows a job {job_id!r}. `peermv jobs` lists them.")
    if len(found) > 1:
        raise InputError(f"The ids of {len(found)} jobs start with {job_id!r}. Give more of it.")
    return found[0]


def job_report(record: JobRecord) -> dict[str, Any]:
    """As JSON shows it. `id` repeats `job`."""
    fields = asdict(record) | {"waiting_for": list(record.waiting_for)}
    fields["ended_seconds_ago"] = fields.pop("ended_ago_s")
    return {"job": record.id} | fields


async def _job_lists(node: Node, members: Sequence[Member]) -> dict[PeerId, JobList]:
    others = [member for member in members if member.id != node.id]
    for member in others:
        node.rpc.delivery.introduce(member)
    answers = await asyncio.gather(*(_ask(node, member.id, ListJobs(), JobList) for member in others))
    return {member.id: answer for member, answer in zip(others, answers, strict=True) if answer is not None}


async def _ask(node: Node, peer: PeerId, request: Message, expected: type[Answer]) -> Answer | None:
    try:
        async with asyncio.timeout(ANSWER_WITHIN_S):
            return await node.channel.call(peer, request, expected)
    except (TimeoutError, PeerLostError, RefusedError):
        return None


def _merged(lists: Sequence[JobList]) -> list[JobRecord]:
    kept, served, ended = (defaultdict[str, list[JobRecord]](list) for _ in range(3))
    for one in lists:
        for by_id, records in ((kept, one.kept), (served, one.served), (ended, one.ended)):
            for record in records:
                by_id[record.id].append(record)
    merged = [_best_account(kept[job], served[job], ended[job]) for job in sorted({*kept, *served, *ended})]
    merged.sort(key=lambda one: (one.has_ended, one.ended_ago_s or 0, one.state, len(one.waiting_for)))
    past = [one.id for one in merged if not kept[one.id] and not served[one.id]]
    forgotten = set(past[MOST_ENDED:])
    return [one for one in merged if one.id not in forgotten]


def _best_account(kept: list[JobRecord], served: list[JobRecord], ended: list[JobRecord]) -> JobRecord:
    """A cancellation is final. Otherwise a job's keeper knows best, and its workers least."""
    finished = [one for one in ended if one.state == "done" or not served]
    if cancelled := [one for one in ended if one.state == "cancelled"]:
        best = cancelled[0]
    elif kept:
        best = _of_keepers(kept)
    elif finished:
        best = min(finished, key=lambda one: (one.state != "done", one.ended_ago_s or 0))
    else:
        best = max(served, key=lambda one: (one.state == "waiting", one.iterations))
        best = replace(best, peers=sum(one.memory_bytes > 0 for one in served))
    return replace(best, memory_bytes=sum(one.memory_bytes for one in served))


def _of_keepers(records: list[JobRecord]) -> JobRecord:
    """A store knows whether a detached job has ended, and its coordinator how far it has come."""
    stored = [one for one in records if one.detached]
    if over := [one for one in stored if one.has_ended]:
        return min(over, key=lambda one: one.state != "done")
    latest = max(records, key=lambda one: (not one.detached, one.iterations))
    return replace(latest, detached=True, kept_until=stored[0].kept_until) if stored else latest
