"""Repeated products on the peers."""

import warnings
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.checks import whole_number
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.arguments import require_square, solver_vectors
from peermv.drivers.runner import Runner
from peermv.errors import JobError
from peermv.matrices.long_vectors import first_row_not_finite
from peermv.scratch import put
from peermv.solvers.descriptor import MAX_ITERATIONS, Spec
from peermv.solvers.state import ANSWER, State


async def power(runner: Runner, x: Any, count: int) -> Array:
    """Aᵏ x in double precision, for a vector or each column of a block."""
    rows = require_square(runner.summary, "A power")
    count = min(whole_number("The power", count), MAX_ITERATIONS)
    scratch = runner.summary.scratch
    x = solver_vectors("x", x, rows, scratch)
    result = scratch.copy(x.reshape(rows, -1), np.result_type(runner.summary.dtype, x))
    for column in result.T if count else ():
        outcome = await runner.iterate(RunOrder("power", Spec(last_iteration=count)), State({ANSWER: column}))
        if outcome.abandoned:
            raise JobError(outcome.ending)
        put(column, slice(None), outcome.state[ANSWER])
    if first_row_not_finite(result) is not None:
        message = f"A^{count} x overflowed: it holds infinity or NaN. Scale the matrix, or lower the power."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return result.reshape(x.shape)
