"""What a call cost: bytes and messages by kind, delays, each peer's time, and the timeline."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from peermv.coordinator.worker_pool import WorkerRecord
from peermv.protocol.messages import Message, Span, Usage
from peermv.protocol.rpc import Answer, Channel
from peermv.protocol.world import PeerId

SUBMITTER = ""


@dataclass
class Account:
    """What one peer has spent."""

    computing_s: float = 0.0
    sent: dict[str, list[int]] = field(default_factory=dict)  # bytes and messages, by kind

    def add(self, kind: str, size_bytes: int, messages: int) -> None:
        totals = self.sent.setdefault(kind, [0, 0])
        totals[0] += size_bytes
        totals[1] += messages

    def summary(self, seconds: float, uplink_bytes_per_s: float) -> dict[str, Any]:
        """Sending is the time that its uplink was busy, which may overlap its computing."""
        size_bytes = sum(size for size, _ in self.sent.values())
        sending_s = min(size_bytes / uplink_bytes_per_s, seconds)
        return {
            "computing_seconds": self.computing_s,
            "sending_seconds": sending_s,
            "waiting_seconds": max(0.0, seconds - self.computing_s - sending_s),
            "bytes_sent": size_bytes,
            "messages_sent": sum(count for _, count in self.sent.values()),
            "bytes_by_kind": {kind: size for kind, (size, _) in sorted(self.sent.items())},
            "messages_by_kind": {kind: count for kind, (_, count) in sorted(self.sent.items())},
        }


@dataclass(frozen=True)
class CallCosts:
    """What one call, or the set-up, took."""

    seconds: float = 0.0
    accounts: dict[PeerId, Account] = field(default_factory=dict)
    recovered_at: list[int] = field(default_factory=list)  # the iteration of each recovery
    rebalances: int = 0
    preconditioner_s: float = 0.0  # spent on building them
    preconditioner_facts: dict[str, Any] = field(default_factory=dict)  # of the last
    delays: int = 0
    redone_iterations: int = 0

    @property
    def recoveries(self) -> int:
        return len(self.recovered_at)

    @property
    def bytes_by_kind(self) -> dict[str, int]:
        return self._totals(0)

    @property
    def messages_by_kind(self) -> dict[str, int]:
        return self._totals(1)

    def of_peer(self, worker: WorkerRecord | None, uplink_bytes_per_s: float) -> dict[str, Any]:
        """None is the submitter."""
        account = self.accounts.get(worker.id if worker else SUBMITTER, Account())
        return account.summary(self.seconds, uplink_bytes_per_s)

    def _totals(self, column: int) -> dict[str, int]:
        totals: dict[str, int] = defaultdict(int)
        for account in self.accounts.values():
            for kind, sent in account.sent.items():
                totals[kind] += sent[column]
        return dict(sorted(totals.items()))


@dataclass
class _SharedWork:
    """What workers do side by side in one run, so that the slowest counts. The baselines' run is 0."""

    run: int = 0
    preconditioner_s: float = 0.0
    delays: int = 0


class JobMetrics:
    """Adds up the costs of the call that is under way."""

    def __init__(self, clock: Callable[[], float], trace: bool) -> None:
        self.request_delays = 0  # the longest chain of the coordinator's requests and their answers
        self.redone_iterations = 0
        self.preconditioner_facts: dict[str, Any] = {}
        self._shared = [_SharedWork()]
        self._accounts: dict[PeerId, Account] = defaultdict(Account)
        self._spans: dict[PeerId, list[Span]] = defaultdict(list)  # on the submitter's clock
        self._recovered_at: list[int] = []
        self._rebalances = self._delays_before = 0
        self._iteration: Callable[[], int] = int
        self._clock = clock
        self._trace = trace

    @property
    def recoveries(self) -> int:
        return len(self._recovered_at)

    def begin_call(self, iteration: Callable[[], int]) -> None:
        self._accounts, self._iteration = defaultdict(Account), iteration
        self._delays_before = self.request_delays

    def end_call(self, started_s: float) -> CallCosts:
        costs = CallCosts(
            self._clock() - started_s,
            self._accounts,
            self._recovered_at,
            self._rebalances,
            sum(work.preconditioner_s for work in self._shared),
            self.preconditioner_facts,
            self.request_delays - self._delays_before + sum(work.delays for work in self._shared),
            self.redone_iterations,
        )
        self._shared, self.preconditioner_facts, self.redone_iterations = [_SharedWork()], {}, 0
        self._accounts, self._recovered_at, self._rebalances = defaultdict(Account), [], 0
        return costs

    def add_own_computing(self, seconds: float) -> None:
        self._accounts[SUBMITTER].computing_s += seconds

    def begin_run(self, run: int) -> None:
        self._shared.append(_SharedWork(run))

    def count_rebalance(self) -> None:
        self._rebalances += 1

    def count_sent(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        self._accounts[SUBMITTER].add(kind, size_bytes, 1)

    def count_received(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        self._accounts[peer].add(kind, size_bytes, 1)

    def add_usage(self, worker: WorkerRecord, usage: Usage) -> None:
        account = self._accounts[worker.id]
        account.computing_s += usage.computing_s
        for kind, (size_bytes, messages) in usage.sent.items():
            account.add(kind, size_bytes, messages)
        if usage.run == (work := self._shared[-1]).run:  # a peer that was away may tell of an earlier one
            work.preconditioner_s = max(work.preconditioner_s, usage.preconditioner_s)
            work.delays = max(work.delays, usage.delays)
        if usage.spans:
            self._spans[worker.id] += [
                (what, at_s - worker.clock_ahead_s, for_s) for what, at_s, for_s in usage.spans
            ]

    def count_recovery(self) -> None:
        self._recovered_at.append(self._iteration())
        self.begin_run(0)
        self.note("recovered", self._clock())

    def note(self, what: str, since_s: float) -> None:
        if self._trace:
            self._spans[SUBMITTER].append((what, since_s, self._clock() - since_s))

    def trace(self, workers: Iterable[WorkerRecord]) -> dict[str, Any]:
        """The timeline in the Trace Event format, which Perfetto opens: one process a peer."""
        origin_s = min((at_s for spans in self._spans.values() for _, at_s, _ in spans), default=0.0)
        tracks = [(SUBMITTER, 0, "submitter")]
        tracks += [
            (one.id, one.host, f"peer {one.host} ({one.member.hostname}, {one.id})") for one in workers
        ]
        events: list[dict[str, Any]] = []
        for peer, host, name in tracks:
            where = {"pid": host + 1, "tid": host + 1}
            events.append({"ph": "M", "name": "process_name", **where, "args": {"name": name}})
            events += [
                {"ph": "X", "name": what, **where, "ts": (at_s - origin_s) * 1e6, "dur": for_s * 1e6}
                for what, at_s, for_s in self._spans.get(peer, [])
            ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}


class CountingChannel(Channel):
    """A coordinator's channel that counts delays. A request waits for all that were answered before it."""

    _meter: JobMetrics

    async def call(self, peer: PeerId, message: Message, expected: type[Answer]) -> Answer:
        metrics, calling = self._meter, super().call(peer, message, expected)
        del message  # a fragment is freed as it is acknowledged
        delays = metrics.request_delays + 2 * (peer != self._rpc.delivery.id)
        answer = await calling
        metrics.request_delays = max(metrics.request_delays, delays)
        return answer
