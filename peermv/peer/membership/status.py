"""What `peermv status` shows: every member's own account of itself, gathered without joining."""

import asyncio
from typing import Any

from peermv.peer.job_control import ANSWER_WITHIN_S, job_report, list_jobs
from peermv.peer.node import Node
from peermv.protocol.messages import Describe, Description, Member
from peermv.protocol.rpc import PeerLostError, RefusedError


async def gather_status(node: Node, members: list[Member]) -> dict[str, Any]:
    asking = asyncio.gather(*(_ask(node, member) for member in members))
    accounts, records = await asyncio.gather(asking, list_jobs(node, members))
    peers, jobs = [], [job_report(record) for record in records]
    for member, (description, round_trip_s) in zip(members, accounts, strict=True):
        peer = {name: getattr(member, name) for name in ("id", "address", "hostname", "pid", "works")}
        peer |= {"relay": None if member.address else member.relay, "round_trip_seconds": round_trip_s}
        for name in ("speed", "threads", "memory_bytes", "reserved_bytes", "fragments"):
            peer[name] = getattr(description, name, None)
        peers.append(peer | {"jobs": description.jobs_served if description else []})
    return {"peers": sorted(peers, key=lambda peer: (peer["hostname"], peer["id"])), "jobs": jobs}


async def _ask(node: Node, member: Member) -> tuple[Description | None, float | None]:
    """Asks twice, since the first answer also waits for a connection."""
    node.rpc.delivery.introduce(member)
    try:
        async with asyncio.timeout(ANSWER_WITHIN_S):
            await node.channel.call(member.id, Describe(), Description)
            started_s = node.world.clock()
            return await node.channel.call(member.id, Describe(), Description), node.world.clock() - started_s
    except (TimeoutError, PeerLostError, RefusedError):
        return None, None
