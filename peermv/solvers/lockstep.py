"""Any solver of A x = b, for a block of right-hand sides.

Each column has its own copy of the solver, with its own coefficients and its own end, so zero and dependent
columns need no care. The copies make each iteration together, and share its messages (`merging`).
The state holds their vectors of one name as a block, and every column's iteration counts as one.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple, cast

import msgspec
import numpy as np
from msgspec import structs

from peermv.arrays import Array
from peermv.kernels.cost import vector_seconds
from peermv.kernels.panels import panel_width
from peermv.linalg import Operator
from peermv.linalg.vectors import as_block, as_columns, zero_vectors
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Preconditioner
from peermv.solvers import IN_LOCKSTEP
from peermv.solvers.descriptor import (
    MAX_ITERATIONS,
    Iterations,
    Positive,
    SolverDescriptor,
    Tolerance,
    Workspace,
)
from peermv.solvers.linear import LinearSpec
from peermv.solvers.merging import MergingOperator, merging
from peermv.solvers.monitor import CONVERGED
from peermv.solvers.requests import in_lockstep
from peermv.solvers.state import ANSWER, Lazy, State

MOST_COLUMNS = 32  # in one run
_PROGRESS = "progress"  # in the state
_BLOCK_COPIES = 7  # for each column: b and the first x as they come, and a state while it is stacked
_SHORTEST_SHARED_CYCLE = 30


class Column(msgspec.Struct, frozen=True):
    """The fields of a `LinearSpec` that follow from one right-hand side."""

    rtol: Tolerance
    b_norm: Positive
    b_scale: Positive
    least_row: Tolerance
    weighted_b_norm: Positive


class LockstepSpec(LinearSpec, frozen=True, kw_only=True):
    """The input "b" and the state's "x" are blocks. The inherited fields serve all columns."""

    columns: Annotated[list[Column], msgspec.Meta(min_length=1, max_length=MOST_COLUMNS)]
    limits: list[Iterations]  # of each column's iterations

    @classmethod
    def of(cls, specs: list[LinearSpec], limits: list[int]) -> "LockstepSpec":
        columns = [Column(*(getattr(spec, name) for name in Column.__struct_fields__)) for spec in specs]
        spec = cls(**structs.asdict(specs[0]), columns=columns, limits=limits)
        return structs.replace(spec, last_iteration=min(sum(limits), MAX_ITERATIONS))

    def of_column(self, number: int) -> LinearSpec:
        shared = LinearSpec(**{name: getattr(self, name) for name in LinearSpec.__struct_fields__})
        own = structs.asdict(self.columns[number])
        return structs.replace(shared, **own, last_iteration=self.limits[number])


class ColumnProgress(NamedTuple):
    """What a state holds of one column besides its vectors."""

    iterations: int = 0
    residual: float = 1.0
    ending: str | None = None
    vector_names: tuple[str, ...] = (ANSWER,)
    scalars: tuple[tuple[str, Any], ...] = ()


def progress_in(state: State, columns: int) -> list[ColumnProgress]:
    return [ColumnProgress(*one) for one in state.get(_PROGRESS, [()] * columns)]


async def lockstep(
    solver: SolverDescriptor[LinearSpec],
    A: Operator,
    state: State,
    *,
    b: Array,
    M: Preconditioner,
    spec: LockstepSpec,
) -> AsyncIterator[float]:
    columns, shared_A, shared_M = _column_states(state, b.shape[1]), MergingOperator(A), merging(M)
    copying_s = vector_seconds(b.size, 4, b.itemsize)
    own_b = await A.processor.run(copying_s, as_columns, b, zero_vectors(b.shape[1], len(b), b.dtype))
    state.replace_with({_PROGRESS: Lazy(lambda: list(map(_progress_of, columns)))})
    made: list[float] = []

    async def iterate(column: State, steps: AsyncIterator[float]) -> None:
        """One iteration, and if that is the last, the solver's finish."""
        async for residual in steps:
            column.iteration, column.residual = column.iteration + 1, residual
            made.append(residual)
            if column.ending is None:
                return
        column.ending = column.ending or CONVERGED

    def stacked(name: str) -> Array:
        values = [column.get(name, np.broadcast_to(0.0, len(b))) for column in columns]
        vectors = [one.compute() if isinstance(one, Lazy) else one for one in values]
        return as_block(vectors, np.empty(b.shape, b.dtype))

    async with AsyncExitStack() as cleanup:
        cleanup.callback(M.forget_columns)
        running = []
        for number, column in enumerate(columns):
            if column.ending is None:
                steps = solver.iterate(
                    shared_A, column, b=own_b[number], M=shared_M, spec=spec.of_column(number)
                )
                cleanup.push_async_callback(cast(AsyncGenerator[float], steps).aclose)
                running.append((column, steps))
        while running:
            await in_lockstep([iterate(*one) for one in running], shared_A.serve)
            running = [(column, steps) for column, steps in running if column.ending is None]
            for name in sorted({name for column in columns for name in _vector_names(column)} - state.keys()):
                state[name] = Lazy(partial(stacked, name))
            if not running:
                state.ending = next((one.ending for one in columns if one.ending != CONVERGED), CONVERGED)
            state.residual = max(column.residual for column in columns)
            for _ in made:
                yield state.residual
            made.clear()
    x = await A.processor.run(copying_s, stacked, ANSWER)
    state.replace_with({ANSWER: x, _PROGRESS: list(map(_progress_of, columns))})


def _column_states(state: State, count: int) -> list[State]:
    columns = []
    for number, progress in enumerate(progress_in(state, count)):
        vectors = {name: state[name][:, number] for name in progress.vector_names if name in state}
        columns.append(column := State(vectors | dict(progress.scalars), progress.iterations))
        column.residual, column.ending = progress.residual, progress.ending
    return columns


def _vector_names(column: State) -> tuple[str, ...]:
    return tuple(name for name, value in column.items() if isinstance(value, np.ndarray | Lazy))


def _progress_of(column: State) -> ColumnProgress:
    names = _vector_names(column)
    scalars = tuple(item for item in column.items() if item[0] not in names)
    return ColumnProgress(column.iteration, float(column.residual), column.ending, names, scalars)


def shortest_cycle(spec: LinearSpec) -> int:
    """In a block. Only with a coarse problem are cycles short anyway; otherwise fewer columns lose less."""
    has_coarse_problem = preconditioner_named(spec.preconditioner).takes_modes
    return min(spec.restart, _SHORTEST_SHARED_CYCLE) if has_coarse_problem else spec.restart


def for_blocks(solver: SolverDescriptor[LinearSpec]) -> SolverDescriptor[LockstepSpec]:
    def workspace(spec: LockstepSpec) -> Workspace:
        one, count = solver.workspace(spec), len(spec.columns)
        preconditioner = preconditioner_named(spec.preconditioner)
        fetches = spec.restart if preconditioner.fetches and solver.cost.keeps_basis else 0
        vectors = count * (one.vectors + _BLOCK_COPIES + fetches)
        vectors += panel_width(count) * preconditioner.column_vectors
        return Workspace(vectors, count * one.width, count * one.dense, count * one.summed)

    def smaller(spec: LockstepSpec) -> LockstepSpec | None:
        is_long = spec.restart > shortest_cycle(spec)
        return cast(LockstepSpec | None, solver.smaller(spec)) if is_long else None

    return replace(
        cast(SolverDescriptor[LockstepSpec], solver),
        name=solver.name + IN_LOCKSTEP,
        iterate=partial(lockstep, solver),
        spec=LockstepSpec,
        workspace=workspace,
        smaller=smaller,
    )
