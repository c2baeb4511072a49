"""How quick a fragment's own arithmetic is, in the format that it would get."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from peermv.kernels import FragmentMatrix
from peermv.kernels.choice import repays_numba
from peermv.kernels.cost import NUMBA_LOAD_S, product_seconds
from peermv.partitioning import Partition
from peermv.planning.layout import Layout


@dataclass(frozen=True)
class Arithmetic:
    """By default that of a fragment that stays in CSR, under SciPy and NumPy."""

    product_ratio: float = 1.0  # to `product_seconds`
    fused: bool = False  # whether a solver's vector updates are compiled


def guess_arithmetic(layout: Layout, products: int) -> Arithmetic:
    """From the sizes alone, which tell whether the heaviest peer compiles, but not which format it gets."""
    heaviest = int(layout.nnz.argmax())
    rows, nnz = int(layout.rows[heaviest]), int(layout.nnz[heaviest])
    product_s = product_seconds(rows, nnz, layout.itemsize)
    return Arithmetic(fused=repays_numba(nnz, product_s, products, timed=False))


def probe_arithmetic(partition: Partition, products: int | None) -> Arithmetic:
    """Give the heaviest fragment its format, if so many products might repay one. No stopwatch is used."""
    heaviest, A = int(partition.loads.argmax()), partition.source
    plain_s = product_seconds(int(partition.row_counts[heaviest]), partition.max_load, A.dtype.itemsize)
    if products is None or not A.fits_whole or products * plain_s < NUMBA_LOAD_S / 10:
        return Arithmetic()
    rows = A.joined(partition.fragment_rows[heaviest])
    own = partition.column_owner == heaviest
    is_ghost = np.zeros(A.shape[1], dtype=bool)
    is_ghost[rows.indices] = True
    columns = np.concatenate((np.flatnonzero(own), np.flatnonzero(is_ghost & ~own)))
    fragment = FragmentMatrix(
        csr_array(rows[:, columns]), int(own.sum()), products=products, threads=1, timed=False
    )
    return Arithmetic((fragment.own_cost_s + fragment.ghost_cost_s) / plain_s, fragment.compiled)
