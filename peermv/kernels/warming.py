"""Filling Numba's disk cache ahead of the first job."""

import numpy as np
import scipy.sparse

from peermv.arrays import Csr
from peermv.kernels.blocks import split_compiled
from peermv.kernels.formats import csr, plan_format
from peermv.kernels.product import CompiledProduct


def warm_up() -> None:
    """Compile every kernel that `auto` can pick for a real matrix in double precision."""
    tiled = [Csr(scipy.sparse.block_diag([np.ones((size, size))] * 12)) for size in (2, 3, 4)]
    own, ghost = split_compiled(tiled[0], 12)
    plans = [plan_format(name, own, threads=1) for name in ("csr", "stencil", "dia", "bnd", "sell")]
    plans += [csr.plan_adding(ghost), *(plan_format("bsr", block, threads=1) for block in tiled)]
    for plan in plans:
        product = CompiledProduct(own, plan, threads=1)
        product.prepare(own.dtype)
        product.transposed()(np.empty(0), np.empty(0))
