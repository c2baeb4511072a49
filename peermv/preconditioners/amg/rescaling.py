"""Unknowns in units of their own, as in S A S, where the vector that A nearly annihilates isn't constant.

That vector is found by relaxing D^-½. With rows and columns multiplied by it, the constant serves again.
"""

import numpy as np

from peermv.arrays import Array
from peermv.linalg.rank_matrix import RankMatrix
from peermv.linalg.sparse_rows import SparseRows
from peermv.preconditioners.amg.phases import is_nearly_real

_SAMPLED_ROWS = 10_000
# A mesh's rows add up to zero or more, but for a few at its boundary. These are shares of the diagonal.
_SLIGHT_DEFICIT, _GROSS_DEFICIT = 1e-3, 0.5
_BOUNDARY_SHARE = 0.03  # of the rows
_SWEEPS, _DAMPING = 16, 0.8
_LEAST_KEPT = 0.5  # of an entry in a sweep, since positive couplings could take it below zero
_LEAST_GAIN = 4  # in the squared residual, over the constant's


async def rescale(A: RankMatrix) -> Array | None:
    """Turn A into V A V and return V, unless the constant is about as good. No diagonal entry is negative."""
    has_signs = await is_nearly_real(A)
    sampled, slight, gross = await A.communicator.start_sum(
        await A.processor.run_slow(min(A.seconds(10), 1e-3), _deficits, A, has_signs)
    )
    if not gross and slight <= _BOUNDARY_SHARE * sampled:
        return None
    diagonal = await A.processor.run_slow(A.seconds(1), lambda: A.diagonal().real)
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    couplings = (await A.processor.run_slow(0.0, _as_real, A, has_signs)).as_scipy(A.width)

    async def residual(vector: Array) -> Array:
        whole = await A.with_ghosts(vector)
        return await A.processor.run(A.seconds(1.5), lambda: couplings @ whole / diagonal)

    vector = diagonal**-0.5
    for _ in range(_SWEEPS):
        vector = np.maximum(vector - _DAMPING * await residual(vector), _LEAST_KEPT * vector)
    # The cap keeps a few rows, whose entries have dwindled, from deciding for all.
    shares = [np.abs(await residual(one) / one) for one in (vector, np.ones(A.height))]
    squares = [np.square(np.minimum(one, 1.0)).sum() for one in shares]
    own, constants, unfit = await A.communicator.start_sum(np.array([*squares, (~(vector > 0)).sum()]))
    if unfit or not _LEAST_GAIN * own < constants:
        return None
    await A.processor.run_slow(A.seconds(5), _multiply_both_sides, A, await A.with_ghosts(vector))
    return vector


def _deficits(A: RankMatrix, has_signs: bool) -> Array:
    """Of a sample: how many rows there are, and how many add up to slightly and to far below zero."""
    picked = np.arange(0, A.height, 1 + A.height // _SAMPLED_ROWS)
    rows = A.rows.picked(picked)
    row = rows.row_of_each_entry()
    is_diagonal = rows.columns == picked[row]
    values = _couplings(rows.values, is_diagonal, has_signs)
    sums, diagonal = (np.bincount(row, one, len(picked)) for one in (values, values * is_diagonal))
    counts = [np.count_nonzero(sums < -share * diagonal) for share in (_SLIGHT_DEFICIT, _GROSS_DEFICIT)]
    return np.array([len(picked), *counts])


def _as_real(A: RankMatrix, has_signs: bool) -> SparseRows:
    rows = A.rows
    if rows.values.dtype.kind == "f":
        return rows
    return rows._replace(values=_couplings(rows.values, rows.columns == rows.row_of_each_entry(), has_signs))


def _couplings(values: Array, is_diagonal: Array, has_signs: bool) -> Array:
    """The aggregates follow the phases of a matrix that is far from real, so only its magnitudes count."""
    return np.ascontiguousarray(values.real) if has_signs else np.where(is_diagonal, 1, -1) * np.abs(values)


def _multiply_both_sides(A: RankMatrix, factors: Array) -> None:
    values = A.rows.values
    values *= np.repeat(factors[: A.height], np.diff(A.rows.starts))
    values *= factors[A.rows.columns]
