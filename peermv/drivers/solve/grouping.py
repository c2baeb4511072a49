"""One run in lockstep for the columns that order the same one, in groups that fit in the peers' memory."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import pairwise

from msgspec import structs

from peermv.arrays import Array
from peermv.coordinator.run_order import NoRoomError, Outcome, RunOrder
from peermv.drivers.residuals import ResidualCheck
from peermv.drivers.runner import Runner
from peermv.kernels.cost import product_seconds, vector_seconds
from peermv.linalg.vectors import as_block, as_columns
from peermv.planning.attempts import Attempt, AttemptMade
from peermv.preconditioners.descriptor import PreconditionerError, PreconditionerRoomError
from peermv.solvers import IN_LOCKSTEP, solver_named
from peermv.solvers.linear import LinearSpec
from peermv.solvers.lockstep import MOST_COLUMNS, LockstepSpec, progress_in, shortest_cycle
from peermv.solvers.requests import Request
from peermv.solvers.state import ANSWER, State

_BASES_BYTES = 2**33  # of a group's cycles on all peers together, which may well be one machine


def even_groups(count: int, most: int) -> list[slice]:
    """The fewest of at most so many."""
    groups = -(-count // most)
    return [slice(*ends) for ends in pairwise(count * one // max(groups, 1) for one in range(groups + 1))]


@dataclass(eq=False)
class _Wanted(Request):
    """The run that one column orders, and what has come of it."""

    check: ResidualCheck
    order: RunOrder
    spec: LinearSpec
    state: State
    stage: int
    made: int = 0  # iterations in groups that then had to be split
    product: Array | None = None  # A times the result's x

    @property
    def kind(self) -> Hashable:
        """The same for those that can run together."""
        order, spec = self.order, self.spec
        limits = spec.patience, spec.allowance, spec.restart, order.has_fallback
        return order.solver, spec.preconditioner, id(order.reordering), limits


class GroupedRuns:
    """Stands between the columns of one solve, which run `in_lockstep`, and their runner."""

    def __init__(self, runner: Runner) -> None:
        self.iterations = 0  # of all columns
        self.attempts: list[AttemptMade] = []
        self.keep_x: Callable[[dict[ResidualCheck, Array]], None] | None = None
        self._runner, self._summary = runner, runner.summary
        self._widths: dict[Hashable, int] = {}  # that may still fit, for each kind of run
        self._found_faulty: bool | None = None  # since the last runs

    async def iterate(
        self, check: ResidualCheck, order: RunOrder, state: State, stage: int
    ) -> tuple[Outcome, Array | None]:
        """As `Runner.iterate`, perhaps with A times the answer. `stage` counts the column's attempts."""
        assert isinstance(order.spec, LinearSpec)
        wanted = _Wanted(check, order, order.spec, state, stage)
        while wanted.result is None:
            await wanted
        return wanted.result, wanted.product

    async def drop_faulty_peers(self) -> bool:
        """One look serves all the columns that a faulty peer has spoiled."""
        if self._found_faulty is None:
            self._found_faulty = await self._runner.drop_faulty_peers()
        return self._found_faulty

    async def serve(self, requests: list[_Wanted]) -> None:
        """Columns at a later stage wait, since the others may join them. Peers keep one preconditioner."""
        first = min(requests, key=lambda one: one.stage)
        kind, self._found_faulty = first.kind, None
        waiting = [one for one in requests if one.kind == kind]
        self._widths.setdefault(kind, _widest(first))
        while waiting:
            group = waiting[even_groups(len(waiting), self._widths[kind])[0]]
            try:
                await (self._run_alone(group[0]) if len(group) == 1 else self._run_together(group))
            except (PreconditionerError, NoRoomError) as error:
                if len(group) == 1 or not isinstance(error, NoRoomError | PreconditionerRoomError):
                    for one in waiting:
                        one.error = error
                    self._note(first, started=False)
                    return
            else:
                self._note(first, started=True)
            if group[0].result is None:
                self._widths[kind] = -(-len(group) // 2)
            waiting = [one for one in waiting if one.result is None]

    def _note(self, wanted: _Wanted, *, started: bool) -> None:
        """Runs in a row of one solver and preconditioner are one attempt."""
        name = str(Attempt(wanted.order.solver, wanted.spec.preconditioner))
        if self.attempts and self.attempts[-1].name == name:
            started |= self.attempts.pop().started
        made = self.iterations - sum(attempt.iterations for attempt in self.attempts)
        self.attempts.append(AttemptMade(name, made, started))

    async def _run_alone(self, wanted: _Wanted) -> None:
        order, keep_x = wanted.order, self.keep_x
        if keep_x is not None:
            order = replace(order, keep_x=lambda x: keep_x({wanted.check: x}))
        outcome = await self._runner.iterate(order, wanted.state)
        self.iterations += outcome.iterations
        wanted.result = replace(outcome, iterations=wanted.made + outcome.iterations)

    async def _run_together(self, group: list[_Wanted]) -> None:
        """If they no longer fit after a loss, they have no result, and go on from their checkpoint."""
        runner, first, keep_x = self._runner, group[0].order, self.keep_x
        limits = [max(0, one.spec.last_iteration - one.state.iteration) for one in group]
        spec = LockstepSpec.of([one.spec for one in group], limits)

        def keep_block(x: Array) -> None:
            assert keep_x is not None
            keep_x({one.check: column for one, column in zip(group, x.T, strict=True)})

        order = replace(
            first,
            solver=first.solver + IN_LOCKSTEP,
            spec=structs.replace(spec, restart=_restart(group[0], len(group))),
            inputs={"b": await self._stacked([one.order.inputs["b"] for one in group])},
            keep_x=keep_block if keep_x else None,
            has_fallback=True,
            is_divisible=True,
        )
        start = State()
        if any(one.state for one in group):
            start[ANSWER] = await self._stacked([one.state.get(ANSWER, one.check.zero.x) for one in group])
        outcome = await runner.iterate(order, start)
        del order, start
        self.iterations += outcome.iterations
        x = outcome.state.get(ANSWER)
        answers = [None] * len(group) if x is None else await self._split(x)
        for one, answer, progress in zip(group, answers, progress_in(outcome.state, len(group)), strict=True):
            one.made += progress.iterations
            if answer is not None:
                one.state = State({ANSWER: answer}, one.state.iteration + progress.iterations)
            if not outcome.lacks_room:
                ending = outcome.ending if outcome.abandoned else progress.ending or outcome.ending
                one.result = Outcome(one.state, ending, one.made, progress.residual, outcome.abandoned)
        if x is not None and not outcome.lacks_room and not (source := self._summary.source).fits_whole:
            cost_s = len(group) * product_seconds(len(x), source.nnz, x.itemsize)
            products = await runner.compute(cost_s, self._summary.product, x)  # reads the rows only once
            for one, product in zip(group, await self._split(products), strict=True):
                one.product = product

    async def _stacked(self, vectors: list[Array]) -> Array:
        block = self._summary.scratch.empty((len(vectors[0]), len(vectors)), vectors[0].dtype)
        return await self._runner.compute(_copying_seconds(block), as_block, vectors, block)

    async def _split(self, block: Array) -> list[Array]:
        columns = self._summary.scratch.empty(block.shape[::-1], block.dtype)
        return list(await self._runner.compute(_copying_seconds(block), as_columns, block, columns))


def _copying_seconds(block: Array) -> float:
    return vector_seconds(block.size, 4, block.itemsize)


def _widest(wanted: _Wanted) -> int:
    if not solver_named(wanted.order.solver).cost.keeps_basis:
        return MOST_COLUMNS
    return max(1, min(MOST_COLUMNS, _basis_vectors(wanted) // shortest_cycle(wanted.spec)))


def _restart(wanted: _Wanted, width: int) -> int:
    return min(wanted.spec.restart, max(shortest_cycle(wanted.spec), _basis_vectors(wanted) // width))


def _basis_vectors(wanted: _Wanted) -> int:
    """That a group may keep. Each may have a preconditioned twin."""
    return _BASES_BYTES // (2 * wanted.check.b.nbytes)
