"""Equations in units of their own, as in S A, whose asymmetry would be mistaken for convection."""

import numpy as np

from peermv.arrays import Array, Csr
from peermv.linalg.rank_matrix import RankMatrix

_SAMPLED_ROWS = 3000
_LEAST_GAIN = 1.5  # in the asymmetry


async def balance_rows(A: RankMatrix) -> Array | None:
    """Divide each row by its diagonal and return the factors, if that makes A much more symmetric."""
    own = await A.processor.run_slow(min(A.seconds(20), 1e-3), _asymmetries, A)
    given, balanced = await A.communicator.start_sum(own)
    if not _LEAST_GAIN * balanced < given:
        return None
    return await A.processor.run_slow(A.seconds(3), _divide_rows, A)


def _asymmetries(A: RankMatrix) -> Array:
    """Of a diagonal block's magnitudes, as they are and with the rows divided."""
    first = max(0, A.height - _SAMPLED_ROWS) // 2
    sample = slice(first, min(A.height, first + _SAMPLED_ROWS))
    block = abs(A.rows.picked(sample).as_scipy(A.width)[:, sample])
    divided = Csr(block * _inverses(block.diagonal())[:, None])
    return np.array([_asymmetry(block), _asymmetry(divided)])


def _asymmetry(block: Csr) -> float:
    """Each pair counts by its ratio, so that the largest rows don't decide alone."""
    sums = Csr(block + block.T)
    sums.data = _inverses(sums.data)
    return float((abs(block - block.T) * sums).sum())


def _divide_rows(A: RankMatrix) -> Array:
    factors = _inverses(np.abs(A.diagonal()))
    A.rows.values[...] *= np.repeat(factors, np.diff(A.rows.starts))
    return factors


def _inverses(sizes: Array) -> Array:
    return 1 / np.where(sizes > np.finfo(np.float64).tiny, sizes, 1.0)
