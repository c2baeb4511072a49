"""Telling a step of a user's function that silences its peer from a fault, which a restart would cure."""

from peermv.coordinator.worker_pool import WorkerPool
from peermv.protocol.contact import LEASE_S, SILENCE_LIMIT_S
from peermv.solvers.own import OwnIterationError

SILENCES_TO_BLAME = 2


class LongSteps:
    """Ends a run in which one peer is lost to silence again and again, and no checkpoint comes between.

    That takes a peer that can't be knocked on, or a step that outlasts the lease.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._iteration = -1
        self._silences_before = pool.silences.copy()

    def check(self, iteration: int) -> None:
        """Call it before each attempt, with the iteration from which that starts."""
        if iteration != self._iteration:
            self._iteration, self._silences_before = iteration, self._pool.silences.copy()
        for peer, count in (self._pool.silences - self._silences_before).items():
            if count >= SILENCES_TO_BLAME:
                cause = (
                    f"Peer {self._pool.known[peer].member} fell silent each time that the run went on from "
                    f"iteration {iteration:,}. A step probably holds Python's interpreter lock for over "
                    f"{SILENCE_LIMIT_S:g} s on a peer that can't be dialed, or {LEASE_S / 60:g} min on any. "
                    "Split that call, or use one that releases the lock."
                )
                raise OwnIterationError.of(TimeoutError(cause))
