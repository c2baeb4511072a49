"""The one entry to every method: checks the request, runs the method and times it."""

import time
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from peermv.arrays import Array, Csr
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.measures import Partition
from peermv.partitioning.paper_contiguous import fsnr, fsnz, gfsnr

PAPER_METHODS = ("fsnr", "gfsnr", "fsnz", "gfsnz", "s-gfsnz")
SPEED_AWARE = ("contiguous", "balanced", "rcm", "hypergraph")
METHODS = PAPER_METHODS + SPEED_AWARE

Method: TypeAlias = str | PathLike[str] | Array | Sequence[int] | Callable[[Csr, int, int], Any]


def cut(A, k, method, *, speeds=None, seed=0, nit=None) -> Partition:
    started = time.perf_counter()
    rows = A.shape[0]
    nit = rows if nit is None else nit
    match method:
        case "fsnr":
            owner = fsnr(rows, k)
        case "gfsnr":
            owner = gfsnr(A.indptr, k, seed, nit)
        case "fsnz":
            owner = fsnz(A.indptr, k, nit)
        case "contiguous":
            owner = contiguous(A.indptr, np.ones(k) if speeds is None else np.asarray(speeds, float))
        case _:
            raise NotImplementedError(method)
    return Partition(A, owner, k, method, time.perf_counter() - started)
