"""What a call cost: bytes and messages by kind, each peer's time, and the timeline."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from peermv.coordinator.crew import Worker
from peermv.protocol.messages import Span, Usage
from peermv.protocol.world import PeerId

SUBMITTER = ""


@dataclass
class Account:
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


class Ledger:
    def __init__(self, clock: Callable[[], float], trace: bool) -> None:
        self.accounts: dict[PeerId, Account] = defaultdict(Account)
        self.recoveries = 0
        self.rebalances = 0
        self.spans: dict[PeerId, list[Span]] = defaultdict(list)  # on the submitter's clock
        self.on_recovery: Callable[[], None] | None = None
        self._clock = clock
        self._trace = trace

    def take_accounts(self) -> dict[PeerId, Account]:
        accounts, self.accounts = self.accounts, defaultdict(Account)
        return accounts

    def count_sent(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        self.accounts[SUBMITTER].add(kind, size_bytes, 1)

    def count_received(self, peer: PeerId, kind: str, size_bytes: int) -> None:
        self.accounts[peer].add(kind, size_bytes, 1)

    def add_usage(self, worker: Worker, usage: Usage) -> None:
        account = self.accounts[worker.id]
        account.computing_s += usage.computing_s
        for kind, (size_bytes, messages) in usage.sent.items():
            account.add(kind, size_bytes, messages)
        if usage.spans:
            self.spans[worker.id] += [
                (what, at_s - worker.clock_ahead_s, for_s) for what, at_s, for_s in usage.spans
            ]

    def count_recovery(self) -> None:
        self.recoveries += 1
        self.note("recovered", self._clock())
        if self.on_recovery is not None:
            self.on_recovery()

    def note(self, what: str, since_s: float) -> None:
        if self._trace:
            self.spans[SUBMITTER].append((what, since_s, self._clock() - since_s))

    def trace(self, workers: Iterable[Worker]) -> dict[str, Any]:
        """The timeline in the Trace Event format, which Perfetto opens: one process a peer."""
        origin_s = min((at_s for spans in self.spans.values() for _, at_s, _ in spans), default=0.0)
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
                for what, at_s, for_s in self.spans.get(peer, [])
            ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def totals_by_kind(accounts: Iterable[Account], column: int) -> dict[str, int]:
    """Bytes (column 0) or messages (column 1) of all peers."""
    totals: dict[str, int] = defaultdict(int)
    for account in accounts:
        for kind, sent in account.sent.items():
            totals[kind] += sent[column]
    return dict(sorted(totals.items()))
