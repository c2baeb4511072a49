"""A user's own iteration, run like any other solver."""

import asyncio
import math
import numbers
import traceback
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.kernels.cost import vector_seconds
from peermv.linalg import Operator
from peermv.linalg.parcels import Count
from peermv.solvers.descriptor import SolverDescriptor, Spec, Workspace
from peermv.solvers.interrupts import Interrupt
from peermv.solvers.monitor import MAXITER
from peermv.solvers.own_code import AllowedCode, Named, Pickled
from peermv.solvers.state import State
from peermv.solvers.stepper import Stepper

MATRIX_PREFIX = "matrix "  # of an input that becomes the parameter with the rest of its name
CHECK_EVERY_S = 1.0
_PASSES_A_SLICE = 3  # over a vector: what a simulation charges for the code between two awaits
_PACKAGE = Path(__file__).parents[1]
_YIELD, _RETURN = range(2)
_REAL = float, numbers.Real  # the first is quick to test


class OwnSpec(Spec, frozen=True, kw_only=True):
    """`vectors` is what the state's arrays amount to."""

    call: Pickled | Named
    vectors: Count


class OwnIterationError(Exception):
    """What a user's function raised: the nearest built-in type's name, and then the traceback."""

    @classmethod
    def of(cls, error: BaseException) -> "OwnIterationError":
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame for frame in report.stack if not Path(frame.filename).is_relative_to(_PACKAGE)
        ]
        builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        text = "".join(report.format())[-50_000:].encode(errors="backslashreplace").decode()
        return cls(f"{builtin.__name__}\n{text}")


class StalledError(Exception):
    """A step was interrupted to free the event loop. The run must start again from its checkpoint."""


class PeerMatrix:
    """A distributed matrix as a user's own iteration sees it on one peer.

    `shape` is the whole matrix's. `rows` and `columns` say which entries of A x and of x are on this peer.
    Every peer must make the same calls in the same order.
    """

    def __init__(self, operator: Operator, stepper: Stepper) -> None:
        self.shape, self.dtype = operator.shape, operator.dtype
        self.rows, self.columns = _read_only(operator.row_map.ids), _read_only(operator.column_map.ids)
        self._operator, self._stepper = operator, stepper

    def multiply(self, x: Array) -> Coroutine[Any, Any, Array]:
        """This peer's rows of A x, given its entries of `x`, a vector or a block of columns.

        >>> r = b - await A.multiply(x)
        """
        return self._stepper.in_turn(self._operator.multiply(x))

    def multiply_adjoint(self, y: Array) -> Coroutine[Any, Any, Array]:
        """This peer's entries of Aᴴ y, given its rows of `y`, a vector or a block of columns.

        >>> gradient = await A.multiply_adjoint(await A.multiply(x) - b)
        """
        return self._stepper.in_turn(self._operator.multiply_adjoint(y))

    def sum(self, values: Any) -> Coroutine[Any, Any, Any]:
        """`values`, a number or a small array, added over all peers. Every peer gets the same bits.

        >>> norm = np.sqrt(await A.sum(r @ r))
        """
        return self._stepper.in_turn(self._operator.sum(values))

    def __matmul__(self, x: object) -> NoReturn:
        raise TypeError("A product waits for other peers. Write `await A.multiply(x)` in place of `A @ x`.")

    def diagonal(self) -> Array:
        """This peer's part of a square matrix's diagonal.

        >>> x += r / A.diagonal()
        """
        if self.shape[0] != self.shape[1]:
            raise ValueError("Only a square matrix's diagonal lives with its rows.")
        return self._operator.diagonal()


async def own(
    A: Operator, state: State, *, M: object, spec: OwnSpec, allowed: AllowedCode, **matrices: Operator
) -> AsyncIterator[float]:
    communicator = A.communicator
    try:
        function, parameters = await A.processor.run_slow(0.0, allowed.load, spec.call)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise OwnIterationError.of(error) from None
    slice_s = vector_seconds(len(A.row_map), _PASSES_A_SLICE, max(8, A.dtype.itemsize))
    stepper = Stepper(A.processor, getattr(function, "__qualname__", ""), slice_s)
    for name, matrix in matrices.items():
        parameters[name.removeprefix(MATRIX_PREFIX)] = PeerMatrix(matrix, stepper)
    state.update({name: value.copy() for name, value in state.items() if isinstance(value, np.ndarray)})
    watch, steps = asyncio.create_task(_watch(A)), None
    try:
        steps = function(PeerMatrix(A, stepper), state, **parameters)
        while state.iteration < spec.last_iteration:
            try:
                value = await stepper.advance(anext(steps))
            except StopAsyncIteration:
                break
            communicator.mark(_YIELD)
            yield float(value) if isinstance(value, _REAL) else math.nan
        else:
            state.ending = MAXITER
        communicator.mark(_RETURN)
        await A.sum(0)  # a peer that returns alone must not leave the others waiting
    except GeneratorExit:
        raise
    except Interrupt:
        raise StalledError from None
    except BaseException as error:
        if (
            isinstance(error, asyncio.CancelledError)
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            raise
        raise OwnIterationError.of(error) from None
    finally:
        watch.cancel()
        stepper.close(steps)


async def _watch(A: Operator) -> None:
    while True:
        await asyncio.sleep(CHECK_EVERY_S)
        await A.communicator.check_if_stalled()


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


# The state as it came, in use and in two checkpoints, and as many temporaries again.
DESCRIPTOR = SolverDescriptor("own", own, OwnSpec, lambda spec: Workspace(5 * spec.vectors))
