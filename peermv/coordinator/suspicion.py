"""Suspecting a silent worker long before delivery gives it up, so that its work moves early.

A worker is suspected when all of this holds:

- A call is waiting, and its work shows no progress.
- The worker has answered no probe and no knock for as long as `patience_s` allows.
- At least half of the workers do answer. Otherwise the fault is more likely on our side.

A user may fix the patience instead. If that outlasts delivery's own, the run stops when the worker is given
up, but its fragments move only once the patience is over.

Nothing that was sent to a suspect is dropped, and it stays a member. Time is counted in rounds of our own
loop, so a coordinator that was itself held up suspects nobody.
"""

import asyncio
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from peermv.coordinator.worker_pool import SETTLE_S, WorkerPool, WorkerRecord
from peermv.links import LinkModel
from peermv.protocol.contact import PROBES_A_SECOND
from peermv.protocol.world import PeerId

ROUND_S = 0.25
ROUNDS_TO_STALL = 2  # without progress, before the probes begin
PROBE_BYTES = 200
PROBES_SHARE_OF_A_LINK = 0.02
LEAST_PATIENCE_S = 1.0  # TCP can resend a packet twice in this time
CROWDED_PATIENCE_S = 2.5  # for workers that share a machine, and so may wait for its cores
PATIENCE_IN_ANSWERS = 2


def patience_s(slowest_answer_s: float, moving_s: float, is_crowded: bool) -> float:
    """How long a worker may leave probes unanswered.

    `moving_s` is the time that its fragments take on its links. A false alarm would cost that much, and a
    probe may have to queue behind that much.
    """
    least_s = CROWDED_PATIENCE_S if is_crowded else LEAST_PATIENCE_S
    return least_s + PATIENCE_IN_ANSWERS * slowest_answer_s + moving_s


@dataclass
class _Silence:
    """How long a worker has shown no sign of life since `last_sign`."""

    last_sign: int
    seconds: float = 0.0
    knocks: int = 0


class Detector:
    """Watches one job's workers while a call waits for them."""

    def __init__(
        self,
        pool: WorkerPool,
        network_of: Callable[[Sequence[WorkerRecord]], LinkModel],
        held_bytes: Callable[[], Counter[PeerId]],
        on_suspect: Callable[[PeerId], None],
        fixed_patience_s: float | None,
    ) -> None:
        self._fixed_s = fixed_patience_s
        self._least_s = min(LEAST_PATIENCE_S, fixed_patience_s or math.inf)
        self._awaited_until_s: dict[PeerId, float] = {}
        self._pool, self._delivery = pool, pool.delivery
        self._network_of, self._held_bytes, self._on_suspect = network_of, held_bytes, on_suspect
        self._timer: asyncio.TimerHandle | None = None
        self._waiting = 0
        self._stalled_rounds = 0
        self._silences: dict[WorkerRecord, _Silence] = {}
        self._settling_s = 0.0  # after most were silent, they come back one by one

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.note_progress()
        self._waiting += 1
        if self._timer is None:  # it outlasts the call, as a new one for each small product would slow it
            self._timer = asyncio.get_running_loop().call_later(ROUND_S, self._round, ROUND_S)
        try:
            yield
        finally:
            self._waiting -= 1

    def note_progress(self) -> None:
        """All holders have done a step."""
        self._stalled_rounds, self._settling_s = 0, 0.0
        self._silences.clear()

    def on_given_up(self, worker: WorkerRecord) -> None:
        """A holder has left the pool for its silence."""
        if self._fixed_s is not None:
            silent_s = self._silences.get(worker, _Silence(0)).seconds
            self._awaited_until_s[worker.id] = asyncio.get_running_loop().time() + self._fixed_s - silent_s

    async def await_the_silent(self) -> None:
        """Return when each holder that was given up is back, has ended, or has used up a fixed patience."""
        clock, until_s = asyncio.get_running_loop().time, self._awaited_until_s
        while any(clock() < due_s and self._pool.is_awaited(peer) for peer, due_s in until_s.items()):
            await asyncio.sleep(ROUND_S)
        until_s.clear()

    def _round(self, since_last_s: float) -> None:
        self._timer = None
        if not self._waiting:
            return
        self._stalled_rounds += 1
        workers, next_s, suspects = list(self._pool.workers.values()), ROUND_S, []
        if self._stalled_rounds >= ROUNDS_TO_STALL and len(workers) > 1:
            network = self._network_of(workers)
            next_s = _probing_gap_s(network, len(workers))
            self._probe(workers, since_last_s)
            suspects = self._suspects(workers, network, since_last_s)
        self._timer = asyncio.get_running_loop().call_later(next_s, self._round, next_s)
        for worker in suspects:
            self._on_suspect(worker.id)

    def _probe(self, workers: list[WorkerRecord], since_last_s: float) -> None:
        earlier, self._silences = self._silences, {}
        for worker in workers:
            contact, silence = self._delivery.contact(worker.id), earlier.get(worker)
            if silence is None or contact.last_sign > silence.last_sign:
                silence = _Silence(contact.last_sign)
            else:
                silence.seconds += since_last_s
            self._silences[worker] = silence
            self._delivery.probe(worker.id)
            if silence.seconds >= self._least_s / 2:
                silence.knocks += 1
                self._delivery.knock(worker.id)

    def _suspects(
        self, workers: list[WorkerRecord], network: LinkModel, since_last_s: float
    ) -> list[WorkerRecord]:
        silences = [self._silences[worker] for worker in workers]
        round_trips_s = [2 * network.latency_s(0, at + 1) for at in range(len(workers))]
        overdue_s = [one.seconds - due_s for one, due_s in zip(silences, round_trips_s, strict=True)]
        self._settling_s -= since_last_s
        if max(overdue_s) < self._least_s:
            return []
        if statistics.median_low(overdue_s) >= self._least_s / 2:
            self._settling_s = SETTLE_S
        if self._settling_s > 0:
            return []
        contacts = [self._delivery.contact(worker.id) for worker in workers]
        usual_answer_s = statistics.median_low(contact.slowest_answer_s for contact in contacts)
        machines, held_bytes = Counter(worker.machine for worker in workers), self._held_bytes()
        suspects = []
        for at, (worker, contact) in enumerate(zip(workers, contacts, strict=True)):
            if silences[at].knocks < 2:
                continue  # the first has had no time to be answered
            if self._delivery.expects_long_steps and not contact.can_be_knocked_on:
                continue  # nothing tells a long step of a user's function from a silence
            rate = min(network.host(at + 1).uplink_bytes_per_s, network.bytes_per_s(0, at + 1))
            allowed_s = self._fixed_s or patience_s(
                max(contact.slowest_answer_s, usual_answer_s, round_trips_s[at]),
                held_bytes[worker.id] / rate,
                is_crowded=bool(worker.machine) and machines[worker.machine] > 1,
            )
            if silences[at].seconds >= allowed_s and overdue_s[at] > 0:
                suspects.append(worker)
        return suspects


def _probing_gap_s(network: LinkModel, workers: int) -> float:
    own = network.host(0)
    bytes_per_s = PROBES_SHARE_OF_A_LINK * min(own.uplink_bytes_per_s, own.downlink_bytes_per_s)
    return max(ROUND_S, workers / PROBES_A_SECOND, workers * PROBE_BYTES / bytes_per_s)
