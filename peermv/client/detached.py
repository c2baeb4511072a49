"""A job that the network has taken over, as a program holds it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from peermv.checks import nonnegative_number
from peermv.client.bridge import Bridge
from peermv.client.collection import Collector, state_of
from peermv.drivers.kinds import KINDS
from peermv.errors import JobError, NetworkError
from peermv.peer.job_control import cancel_job
from peermv.peer.node import Node
from peermv.protocol.detached import Manifest

T = TypeVar("T")


class DetachedJob:
    """A job that outlives this program. `Network.submit` and `Network.job` give one.

    `id` names it to any member, and `kind` is what it was submitted as.
    """

    def __init__(self, bridge: Bridge, node: Callable[[], Node], manifest: Manifest, copies: int = 0) -> None:
        self.id, self.kind = manifest.id, manifest.kind
        self.copies = copies  # how many members had it when `submit` returned
        self._bridge, self._node = bridge, node
        self._report: dict[str, Any] | None = None

    @property
    def state(self) -> str:
        """What it is now: "waiting", "running", "done", "failed" or "cancelled"."""
        return self._ask(lambda node: state_of(node, self.id))

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job, and give what the call of the same name on a distributed matrix gives.

        A job that failed raises its error, and a cancelled one `JobError`.

        Args:
            timeout: The most seconds to wait, after which it raises `TimeoutError` and the job goes on.

        >>> x = net.job("3f9a1c").result().x
        """
        outcome = self._collect(None if timeout is None else nonnegative_number("timeout", timeout))
        kind, fields = KINDS[self.kind], outcome["result"]
        if not kind.is_bare:
            return kind.result(**fields)
        if not fields.get("converged", True):
            raise JobError(f"Job {self.id} didn't converge: {fields['reason']}")
        return fields[kind.answer]

    def report(self) -> dict[str, Any]:
        """Wait for the job, and give its report. Times and traffic are those under its last coordinator.

        >>> job.report()["takeovers"]
        """
        return dict(self._report or self._collect(None)["report"])

    def cancel(self) -> None:
        """Stop the job, and delete all that the network keeps of it, its result too.

        >>> job.cancel()
        """
        if self.state != "cancelled":
            self._ask(lambda node: cancel_job(node, node.membership.others(), self.id))

    def __repr__(self) -> str:
        return f"<peermv.DetachedJob {self.id}: {self.kind}>"

    def _collect(self, timeout: float | None) -> dict[str, Any]:
        """The stored result, report and notes."""
        collector = Collector(self.id, has_ended=self._report is not None)
        while (outcome := self._ask(collector.look)) is None:
            if timeout is not None and collector.waited_s >= timeout:
                raise TimeoutError(f"Job {self.id} hasn't ended within {timeout:g} s. It goes on.")
        self.kind = collector.kind
        if self.kind not in KINDS:
            raise JobError(f"This peermv knows no job {self.kind!r}. Upgrade it.")
        self._report = outcome["report"]
        return outcome

    def _ask(self, question: Callable[[Node], Awaitable[T]]) -> T:
        async def ask() -> T:
            return await question(node)

        while True:
            node = self._node()
            try:
                answer = self._bridge.run(ask)
            except NetworkError:
                if node is self._node():
                    raise
            if node is self._node():  # or else a simulated submitter has crashed meanwhile
                return answer
