"""Compressed sparse rows. The kernel reads the block's own arrays, so there is nothing to convert."""

from collections.abc import Callable
from functools import partial
from typing import Any

from peermv.arrays import Array, Csr
from peermv.jit import kernel
from peermv.kernels.blocks import GhostBlock, csr_bytes
from peermv.kernels.sketch import scipy_seconds
from peermv.kernels.storage import FormatPlan, Stored, as_unsigned, unsigned

_AGAINST_SCIPY = 0.82


def plan(block: Csr) -> FormatPlan:
    nbytes = csr_bytes(block)
    stored = Stored(_multiply, _arguments(block), block.indptr)
    return FormatPlan(nbytes, _AGAINST_SCIPY * scipy_seconds(block), lambda: stored)


def plan_adding(ghost: GhostBlock) -> FormatPlan:
    """For a kernel that adds to the rows that have ghosts."""
    stored = Stored(
        _add,
        (as_unsigned(ghost.rows), *_arguments(ghost.entries)),
        ghost.entries.indptr,
        transposed=_spread_rows,
    )
    return FormatPlan(stored.nbytes, plan(ghost.entries).product_s, lambda: stored)


def transposed_product(block: Csr) -> Callable[[Array, Array], None]:
    """out += blockᵀ y, for the formats that have no kernel of their own for it."""
    return partial(_spread, *_arguments(block))


def _arguments(block: Csr) -> tuple[Array, Array, Array]:
    return as_unsigned(block.indptr), as_unsigned(block.indices), block.data


@kernel(fastmath={"contract"})
def _multiply(
    first: int, last: int, starts: Array, columns: Array, values: Array, x: Array, out: Array
) -> None:
    zero: Any = out.dtype.type(0)
    one, two, three, four = unsigned(1), unsigned(2), unsigned(3), unsigned(4)
    for row in range(unsigned(first), unsigned(last)):
        k, end = unsigned(starts[row]), unsigned(starts[row + one])
        even = odd = zero
        while k + four <= end:
            even += values[k] * x[columns[k]]
            odd += values[k + one] * x[columns[k + one]]
            even += values[k + two] * x[columns[k + two]]
            odd += values[k + three] * x[columns[k + three]]
            k += four
        if k + two <= end:
            even += values[k] * x[columns[k]]
            odd += values[k + one] * x[columns[k + one]]
            k += two
        if k < end:
            even += values[k] * x[columns[k]]
        out[row] = even + odd


@kernel(fastmath={"contract"})
def _add(
    first: int, last: int, rows: Array, starts: Array, columns: Array, values: Array, x: Array, out: Array
) -> None:
    for i in range(unsigned(first), unsigned(last)):
        total = out[rows[i]]
        for k in range(starts[i], starts[i + unsigned(1)]):
            total += values[k] * x[columns[k]]
        out[rows[i]] = total


@kernel(fastmath={"contract"})
def _spread_row(k: Any, end: Any, columns: Array, values: Array, factor: Any, out: Array) -> None:
    """A row's columns differ, so two loads may go before their stores."""
    one, two = unsigned(1), unsigned(2)
    while k + two <= end:
        first, second = columns[k], columns[k + one]
        sums = out[first] + values[k] * factor, out[second] + values[k + one] * factor
        out[first], out[second] = sums
        k += two
    if k < end:
        out[columns[k]] += values[k] * factor


@kernel(fastmath={"contract"})
def _spread(starts: Array, columns: Array, values: Array, y: Array, out: Array) -> None:
    for row in range(unsigned(len(y))):
        _spread_row(unsigned(starts[row]), unsigned(starts[row + unsigned(1)]), columns, values, y[row], out)


@kernel(fastmath={"contract"})
def _spread_rows(rows: Array, starts: Array, columns: Array, values: Array, y: Array, out: Array) -> None:
    for i in range(unsigned(len(rows) if len(y) else 0)):
        _spread_row(unsigned(starts[i]), unsigned(starts[i + unsigned(1)]), columns, values, y[rows[i]], out)
