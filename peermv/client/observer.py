"""Looking into a network without joining it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from peermv.client.bridge import Bridge
from peermv.peer.job_control import cancel_job, job_report, list_jobs, members_known_to
from peermv.peer.membership.status import gather_status
from peermv.peer.node import Node
from peermv.protocol.messages import Member

T = TypeVar("T")


class Observer:
    """Asks a network's members, whom it finds through one of `names`."""

    def __init__(self, bridge: Bridge, node: Node, names: list[str], contact_within_s: float) -> None:
        self._bridge, self._node, self._contact_within_s = bridge, node, contact_within_s
        self._given = self._names = names

    def status(self) -> dict[str, Any]:
        return self.ask(gather_status)

    def jobs(self) -> list[dict[str, Any]]:
        return [job_report(record) for record in self.ask(list_jobs)]

    def cancel(self, job_id: str) -> dict[str, Any]:
        return job_report(self.ask(lambda node, members: cancel_job(node, members, job_id)))

    def ask(self, question: Callable[[Node, list[Member]], Awaitable[T]]) -> T:
        """Any member that the last question found will do, should the first one die."""

        async def ask() -> T:
            entry = await self._node.joiner.find(self._names, self._contact_within_s)
            members = await members_known_to(self._node, entry)
            self._names = self._given + [member.address for member in members if member.address]
            return await question(self._node, members)

        return self._bridge.run(ask)
