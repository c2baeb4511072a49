"""What one job costs a worker: its computing time, its messages to other workers, and its timeline."""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, TypeVarTuple

from peermv.linalg.delays import Chain
from peermv.protocol.messages import Open, Span, Usage
from peermv.protocol.world import PeerId, World

T = TypeVar("T")
Args = TypeVarTuple("Args")

_PARCELS = ("halo", "sum", "check")
MOST_SPANS = 20_000  # a worker and job; the timeline shows the start of a longer one


class WorkerMetrics:
    """The `Processor` of one job's operators, which keeps account of all that they do."""

    def __init__(
        self, world: World, coordinator: PeerId, opening: Open, threads: int, may_compile: bool
    ) -> None:
        self.threads, self.may_compile, self.timed = threads, may_compile, world.compute.timed
        self.clock = world.clock
        self.spans_left = MOST_SPANS if opening.trace else 0
        self.chain = Chain() if opening.emulated or not self.timed else None  # a real job counts no delays
        self.latest_run = 0
        self.preconditioner_s = 0.0
        self._compute = world.compute
        self._coordinator = coordinator
        self._computing_s = 0.0
        self._sent: dict[str, tuple[int, int]] = {}
        self._spans: list[Span] = []

    async def run(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        started_s = self.clock()
        result = await self._compute.run(cost_s, function, *args)
        self._computing_s += self.clock() - started_s
        if self.spans_left:
            self.note("compute", started_s)
        return result

    async def run_slow(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        started_s = self.clock()
        result = await self._compute.run_slow(cost_s, function, *args)
        self._computing_s += self.clock() - started_s
        self.note("prepare", started_s)
        return result

    def waiting(self, what: str, awaited: Awaitable[T]) -> Awaitable[T]:
        """`awaited`, with the time that is spent awaiting it put on the timeline."""
        return _Traced(self, what, awaited) if self.spans_left else awaited

    def note(self, what: str, since_s: float) -> None:
        if self.spans_left and (duration_s := self.clock() - since_s):
            self.spans_left -= 1
            self._spans.append((what, since_s, duration_s))

    def count_sent(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        if peer != self._coordinator or kind in _PARCELS:  # a detached job's coordinator is a worker too
            total_bytes, count = self._sent.get(kind, (0, 0))
            self._sent[kind] = total_bytes + size_bytes, count + 1

    def count_received(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        """Senders count, and the coordinator counts what is sent to it."""

    def take_usage(self) -> Usage:
        usage = Usage(self._computing_s, self._sent, self._spans)
        usage.run, usage.preconditioner_s = self.latest_run, self.preconditioner_s
        usage.delays = self.chain.delays if self.chain else 0
        self._computing_s, self._sent, self._spans, self.preconditioner_s = 0.0, {}, [], 0.0
        return usage


@dataclass
class _Traced(Generic[T]):
    """A wait that goes on the timeline."""

    metrics: WorkerMetrics
    what: str
    awaited: Awaitable[T]

    def __await__(self) -> Generator[Any, None, T]:
        started_s = self.metrics.clock()
        result = yield from self.awaited.__await__()
        self.metrics.note(self.what, started_s)
        return result
