"""Running a user's own iteration on the peers."""

import builtins
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.coordinator.job import Job
from peermv.coordinator.run_order import Outcome, RunOrder
from peermv.drivers.runner import Runner
from peermv.errors import InputError, IterationError, JobError
from peermv.linalg.plain_data import NotPlainError
from peermv.matrices import as_csr
from peermv.solvers.descriptor import MAX_ITERATIONS
from peermv.solvers.own import MATRIX_PREFIX, OwnIterationError, OwnSpec
from peermv.solvers.own_code import Function, named, pickled
from peermv.solvers.state import SavedState, State

LONGEST_NAME = 200


@dataclass(frozen=True)
class RunResult:
    """What `D.run` gives: the whole `state` as the function left it, and `iterations`, its count of yields.

    Iterations that were redone after a fault count twice. `value` is the last number that it yielded.
    """

    state: dict[str, Any] = field(repr=False)
    iterations: int
    value: float
    seconds: float = 0.0
    recoveries: int = 0


async def run_own(
    job: Job,
    function: Function,
    state: Any,
    parameters: dict[str, Any],
    most_iterations: int = MAX_ITERATIONS,
) -> RunResult:
    exchange, shape = job.options.exchange, job.summary.shape
    order, start = _checked_order(shape, exchange, job.takes_code, function, state, parameters)
    spec = msgspec.structs.replace(order.spec, last_iteration=most_iterations)
    return await _run(job.iterate, replace(order, spec=spec), start)


def stored_run(
    shape: tuple[int, int],
    exchange: str,
    takes_code: bool,
    /,
    function: Any = None,
    state: Any = None,
    **parameters: Any,
) -> dict[str, Any]:
    """The arguments of `run_stored`. The coordinator passes the function on, and never loads it."""
    order, start = _checked_order(shape, exchange, takes_code, function, state, parameters)
    return {
        "spec": msgspec.to_builtins(order.spec, builtin_types=[bytes]),
        "state": msgspec.structs.asdict(start.saved()),
        "matrices": dict(order.matrices),
    }


async def run_stored(runner: Runner, spec: Any, state: dict[str, Any], matrices: dict[str, Csr]) -> RunResult:
    order = RunOrder("own", msgspec.convert(spec, OwnSpec), matrices=matrices)
    return await _run(runner.iterate, order, State.of(SavedState(**state)))


def _checked_order(
    shape: tuple[int, int],
    exchange: str,
    takes_code: bool,
    function: Function,
    state: Any,
    parameters: dict[str, Any],
) -> tuple[RunOrder, State]:
    if exchange != "direct":
        raise InputError(f"Your own iteration needs the exchange direct, and this job's is {exchange}.")
    parameters = dict(parameters)
    _require_iteration(function, parameters)
    start = _checked_state(state, shape)
    matrices = {
        MATRIX_PREFIX + name: _checked_matrix(name, parameters.pop(name), shape)
        for name in list(parameters)
        if scipy.sparse.issparse(parameters[name])
    }
    numbers = sum(
        one.nbytes / 8 / len(one) for one in start.values() if isinstance(one, np.ndarray) and one.ndim
    )
    call = (pickled if takes_code else named)(function, parameters)
    return RunOrder("own", OwnSpec(call=call, vectors=max(1, math.ceil(numbers))), matrices=matrices), start


async def _run(
    iterate: Callable[[RunOrder, State], Awaitable[Outcome]], order: RunOrder, start: State
) -> RunResult:
    try:
        outcome = await iterate(order, start)
    except OwnIterationError as failure:
        raise _as_raised(str(failure)) from None
    if outcome.abandoned:
        error = JobError(f"{outcome.ending} This error's `state` is the last that was saved.")
        vars(error)["state"] = dict(outcome.state)
        raise error
    return RunResult(dict(outcome.state), outcome.iterations, outcome.residual)


def _require_iteration(function: Function, parameters: dict[str, Any]) -> None:
    if not inspect.isasyncgenfunction(function):
        raise InputError(
            "An iteration must be an async generator: `async def f(A, state, ...)` with a `yield`."
        )
    try:
        inspect.signature(function).bind("A", "state", **parameters)
    except TypeError as error:
        raise InputError(f"The iteration can't be called as f(A, state, **parameters): {error}.") from None


def _checked_state(given: Any, shape: tuple[int, int]) -> State:
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and len(name) <= LONGEST_NAME for name in given
    ):
        raise InputError('The state must be a dict with short names, such as {"x": np.zeros(n)}.')
    state = State(given)
    for name, value in given.items():
        if isinstance(value, np.ndarray) and value.ndim:
            state[name] = _checked_array(name, value, shape)
    try:
        state.saved()
    except NotPlainError as error:
        raise InputError(f"The state can't be sent to the peers: {error}.") from None
    return state


def _checked_array(name: str, array: Array, shape: tuple[int, int]) -> Array:
    if len(array) not in shape:
        lengths = " or ".join(f"{length:,}" for length in dict.fromkeys(shape))
        raise InputError(
            f"The state's array {name!r} has {len(array):,} rows, and needs {lengths} to be shared out. "
            "Pass what every peer needs whole as a parameter, or keep it in a list."
        )
    return np.asarray(array, array.dtype.newbyteorder("="))


def _checked_matrix(name: str, matrix: Any, shape: tuple[int, int]) -> Any:
    if not set(matrix.shape) <= set(shape):
        raise InputError(
            f"The matrix {name} has shape {matrix.shape}. Its rows and its columns must each be as many "
            f"as the rows or the columns of the distributed matrix, whose shape is {shape}."
        )
    return as_csr(matrix, copy=False)


def _as_raised(report: str) -> IterationError:
    """An error that `except` catches both as ours and as the built-in type that the function raised."""
    name, _, traceback = report.partition("\n")
    message, kind = f"The iteration failed on a peer.\n\n{traceback}".rstrip(), getattr(builtins, name, None)
    if (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and not issubclass(kind, (StopIteration, SyntaxError))
    ):
        with suppress(TypeError):  # some types take other arguments
            both: type[IterationError] = type(
                "IterationError", (IterationError, kind), {"__str__": Exception.__str__}
            )
            both.__module__ = "peermv"
            return both(message)
    return IterationError(message)
