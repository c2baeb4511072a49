"""The runs of a call so far, from which another coordinator can make the same call and skip what is done.

A driver that is called again orders the same runs. Each one that the journal knows is answered from it, or
goes on from its checkpoint. So no driver has to know that it can be taken up.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from peermv.arrays import Array
from peermv.coordinator.job import Job
from peermv.coordinator.run_order import Outcome, RunOrder
from peermv.coordinator.worker_pool import NoPeersError
from peermv.drivers.runner import JobRunner
from peermv.kernels.cost import vector_seconds
from peermv.protocol.packets import VERSION
from peermv.scratch import stretches
from peermv.solvers.linear import LinearSpec
from peermv.solvers.state import ANSWER, SavedState, State

_LIMITS = ("last_iteration", "patience", "allowance", "limits")  # they follow the peers, not the state


@dataclass(frozen=True)
class Entry:
    """A run that has ended, or the checkpoint of one that hasn't."""

    problem: str  # tells the inputs of runs apart
    state: SavedState
    iterations: int  # made in this run
    ending: str | None = None
    residual: float = 0.0


class JournaledRunner(JobRunner):
    """A runner that keeps a journal, and follows the one that an earlier runner `saved`."""

    def __init__(self, job: Job, saved: Mapping[str, Any] | None = None) -> None:
        super().__init__(job)
        self.multiply = job.products.multiply
        self._earlier = {
            key: Entry(**(fields | {"state": SavedState(**fields["state"])}))
            for key, fields in (saved or {}).items()
        }
        self._ended: dict[str, Entry] = {}
        self._current: tuple[str, str, int] | None = None  # its key, its problem, and its first iteration

    async def iterate(self, order: RunOrder, state: State) -> Outcome:
        """A job without peers raises `NoPeersError`, since it can wait for more."""
        entries = sum(np.size(one) for one in (*order.inputs.values(), *state.values()) if _is_array(one))
        key, problem = await self.compute(vector_seconds(entries, 8), _names_of, order, state)
        entry = self._earlier.get(key)
        if entry and entry.ending is not None:
            self._ended[key] = self._earlier.pop(key)  # a run that is ordered again was found faulty
            self._job.progress.made += entry.iterations
            return Outcome(State.of(entry.state), entry.ending, entry.iterations, entry.residual)
        start = State.of(entry.state) if entry else self._nearest_start(order, problem, state)
        skipped = start.iteration - state.iteration
        self._job.progress.made += skipped
        self._current = key, problem, state.iteration
        try:
            outcome = await super().iterate(order, start)
        finally:
            self._current = None
        if outcome.lacks_room and order.is_divisible:
            return replace(outcome, iterations=outcome.iterations + skipped)
        if outcome.abandoned:
            raise NoPeersError(outcome.ending)
        outcome = replace(outcome, iterations=outcome.iterations + skipped)
        self._earlier = self._others_than(problem)
        self._ended[key] = Entry(
            problem, outcome.state.saved(), outcome.iterations, outcome.ending, outcome.residual
        )
        return outcome

    def _nearest_start(self, order: RunOrder, problem: str, state: State) -> State:
        """Other peers may call for another solver or preconditioner, which can use the x so far."""
        same = [one for one in self._earlier.values() if one.problem == problem]
        if not (isinstance(order.spec, LinearSpec) and same and ANSWER in same[-1].state.vectors):
            return state
        return State({ANSWER: same[-1].state.vectors[ANSWER]}, state.iteration)

    def _others_than(self, problem: str) -> dict[str, Entry]:
        return {key: entry for key, entry in self._earlier.items() if entry.problem != problem}

    async def saved(self) -> tuple[dict[str, Any], int]:
        """The journal as plain values, and the iterations that it holds."""
        entries, current = self._earlier | self._ended, self._current
        if current and (state := await self._job.last_checkpoint()) and current is self._current:
            key, problem, first = current
            if state.iteration > first:
                running = Entry(problem, state, state.iteration - first)
                entries = self._others_than(problem) | self._ended | {key: running}
        plain = {
            key: vars(entry) | {"state": msgspec.structs.asdict(entry.state)}
            for key, entry in entries.items()
        }
        return plain, sum(entry.iterations for entry in entries.values())


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _names_of(order: RunOrder, state: State) -> tuple[str, str]:
    """Of this very run, and of its problem. Another protocol may mean something else by a state."""
    start, is_linear = state.saved(), isinstance(order.spec, LinearSpec)
    free = _LIMITS if is_linear else (*_LIMITS, "preconditioner")
    spec = {name: value for name, value in msgspec.structs.asdict(order.spec).items() if name not in free}
    settings = [VERSION, order.solver, spec, start.scalars, start.iteration]
    problem = _checksum(b"", order.inputs)
    key = _checksum(problem.encode() + msgspec.msgpack.encode(settings), start.vectors)
    return key, problem if is_linear else key


def _checksum(head: bytes, arrays: Mapping[str, Array]) -> str:
    checksum = hashlib.sha256(head)
    for name in sorted(arrays):
        checksum.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        for rows in stretches(len(arrays[name])):
            checksum.update(arrays[name][rows].tobytes())
    return checksum.hexdigest()
