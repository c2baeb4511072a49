"""Fitting a run into the memory that its workers have to spare."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from peermv.coordinator.admission import Admission
from peermv.coordinator.decomposition import Portion
from peermv.coordinator.deployment import Deployment, TryAgainError
from peermv.coordinator.run_order import CrowdedOutError, NoRoomError, RunOrder
from peermv.coordinator.waiting_line import BytesByPeer, WaitingLine
from peermv.coordinator.worker_pool import WorkerPool, WorkerRecord
from peermv.links import format_bytes
from peermv.planning.workload import fragment_sizes, run_bytes
from peermv.preconditioners.descriptor import Form
from peermv.protocol.messages import Failure
from peermv.protocol.rpc import RefusedError
from peermv.solvers import solver_named
from peermv.solvers.descriptor import Spec

WORTH_WAITING = 1.1  # a preconditioner waits only if other jobs' end would give it so many times the room


class RunRoom:
    """Finds the memory for runs and their preconditioners, and waits for what other jobs hold."""

    def __init__(self, pool: WorkerPool, deployment: Deployment, admission: Admission) -> None:
        self._pool, self._deployment, self._admission = pool, deployment, admission

    async def fitted_spec(self, order: RunOrder, itemsize: int) -> Spec:
        """The order's spec, or a smaller one. Raises `TryAgainError` after a wait."""
        portions = self._deployment.portions
        held = {one: self._pool.room_bytes(one.id) - self._deployment.spare_bytes(one) for one in portions}

        def fit(room: BytesByPeer) -> tuple[Spec, BytesByPeer]:
            spare = {worker: room[worker.id] - held[worker] for worker in portions}
            spec, needed = _fitted(
                order, portions, spare, self._deployment.partition.source.shape[0], itemsize
            )
            return spec, {
                worker.id: held[worker] + size for worker, size in zip(portions, needed, strict=True)
            }

        with suppress(NoRoomError):
            if fit(self._room())[0] is order.spec:
                return order.spec
        await self._pool.ask_for_room()  # other jobs may have ended
        with suppress(NoRoomError):
            return fit(self._room())[0]
        if order.has_fallback:
            fit((await self._look()).most_room)  # raises if it never could
            raise CrowdedOutError("Other jobs hold the memory that this needs")
        await self._wait(lambda room: fit(room)[1])
        raise TryAgainError

    async def on_preconditioner_refused(self, order: RunOrder, cause: str) -> None:
        """Raises `TryAgainError` once there is more room, if other jobs may be why it lacks room.

        Only building a preconditioner shows its size. So it waits for twice the room, or for all there is.
        """
        line = await self._look()
        most, free = line.most_room, line.free_room
        had = {peer: min(size, free[peer]) for peer, size in self._room().items()}
        if all(most[peer] <= WORTH_WAITING * size for peer, size in had.items()):
            return
        if order.has_fallback:
            raise CrowdedOutError(cause)
        nearly_all = {peer: int(most[peer] / WORTH_WAITING) + 1 for peer in had}
        wanted = {peer: max(size, min(2 * size, nearly_all[peer])) for peer, size in had.items()}

        def demand(room: BytesByPeer) -> BytesByPeer:
            if any(room[peer] < size for peer, size in wanted.items()):
                raise NoRoomError(f"{cause}.")
            return wanted

        await self._wait(demand)
        raise TryAgainError

    def _room(self) -> BytesByPeer:
        return {worker.id: self._pool.room_bytes(worker.id) for worker in self._deployment.portions}

    async def _look(self) -> WaitingLine:
        line = await self._admission.look()
        self._require_holders(line.free_room)
        return line

    def _require_holders(self, room: BytesByPeer) -> None:
        """One that is missing ends the epoch."""
        for worker in self._deployment.portions:
            if worker.id not in room:
                raise RefusedError(worker.id, Failure("superseded"))

    async def _wait(self, needs_of: Callable[[BytesByPeer], BytesByPeer]) -> None:
        """It may give its fragments up meanwhile, so they must fit too."""
        deployment = self._deployment
        sizes = fragment_sizes(deployment.partition)
        least = {
            one.id: sum(sizes[at] for at in portion.fragments) for one, portion in deployment.portions.items()
        }

        async def demand(room: BytesByPeer) -> BytesByPeer:
            self._require_holders(room)
            needs = needs_of(room)
            if any(room[peer] < size for peer, size in least.items()):
                raise NoRoomError("The matrix no longer fits on its peers.")
            return {peer: max(size, least[peer]) for peer, size in needs.items()}

        await self._admission.acquire(demand, deployment.vacate)


def _fitted(
    order: RunOrder,
    portions: Mapping[WorkerRecord, Portion],
    spare_bytes: Mapping[WorkerRecord, int],
    rows: int,
    itemsize: int,
) -> tuple[Spec, list[int]]:
    """The order's spec or the largest smaller one that fits on every worker, and what it takes on each.

    A solver that can shrink leaves some room over, and half of it to a preconditioner that needs any.
    """
    solver, spec = solver_named(order.solver), order.spec
    entries = [_entries_of(order, portion, rows) for portion in portions.values()]
    spare = np.array([max(spare_bytes[worker], 1) for worker in portions])
    while True:
        workspace = solver.workspace(spec)
        needed = [
            run_bytes(
                workspace,
                max(one.row_count, one.own_count),
                one.plan.entries_moved,
                len(portions),
                itemsize,
                more,
            )
            for one, more in zip(portions.values(), entries, strict=True)
        ]
        shares = needed / spare
        tightest, smaller = int(shares.argmax()), solver.smaller(spec)
        can_shrink = smaller is not None or order.is_divisible
        if shares[tightest] <= (1 if not can_shrink else 0.5 if spec.form == Form.GENERAL else 0.8):
            return spec, needed
        if smaller is None:
            raise NoRoomError(
                f"This needs {format_bytes(needed[tightest])} on peer {list(portions)[tightest].member}, "
                f"which has {format_bytes(spare[tightest])} to spare. "
                "Add peers, or start them with a larger --memory."
            )
        spec = smaller


def _entries_of(order: RunOrder, portion: Portion, rows: int) -> int:
    lengths = [np.diff(matrix.indptr) for matrix in order.matrices.values()]
    lengths += [] if order.stand_in_lengths is None else [order.stand_in_lengths]
    return sum(int(one[portion.ids_among(len(one), rows)].sum()) for one in lengths)
