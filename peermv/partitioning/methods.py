"""The one entry to every method: checks the request, runs the method and times it."""

import time
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from peermv.arrays import Array, Csr
from peermv.checks import is_auto, whole_number
from peermv.choices import METHODS, SPEED_AWARE
from peermv.errors import InputError
from peermv.matrices.row_source import RowSource, as_source
from peermv.partitioning.balanced import balanced
from peermv.partitioning.checks import check_count, relative_speeds
from peermv.partitioning.clustered import clustered
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.hypergraph import hypergraph
from peermv.partitioning.measures import Partition
from peermv.partitioning.own import names_own_method, own_count, own_owners
from peermv.partitioning.paper_contiguous import fsnr, fsnz, gfsnr
from peermv.partitioning.paper_greedy import gfsnz, sorted_gfsnz
from peermv.partitioning.rcm import rcm
from peermv.partitioning.rows import loads_of

Method: TypeAlias = str | PathLike[str] | Array | Sequence[int] | Callable[[Csr, int, int], Any]


def cut(
    A: Csr | RowSource,
    k: int,
    method: Method,
    *,
    speeds: Sequence[float] | Array | None = None,
    seed: int = 0,
    nit: int | None = None,
) -> Partition:
    """Cut the rows of a canonical CSR matrix, or of a source, into `k` fragments.

    `method` is one of `METHODS`, or the user's own: an owner array, a file that holds one, a function
    `f(A, k, seed)` that returns one, or that function's name as `module:function`. `speeds` gives each
    fragment a share of the load in proportion. `nit` limits the steps of refinement, by default to one a row.
    """
    started, A = time.perf_counter(), as_source(A)
    name = builtin_name(method)
    count = check_count(k, len(A.prefix) - 1)
    seed = whole_number("The seed", seed, 0)
    nit = A.shape[0] if nit is None else whole_number("nit, the limit on refinement steps,", nit, 0)
    if speeds is not None and name not in SPEED_AWARE:
        raise InputError(
            f"{f'The method {name}' if name else 'Your own method'} can't take speeds. "
            f"Leave them out, or choose from: {', '.join(SPEED_AWARE)}."
        )
    if name is None:
        name, owner = own_owners(A, count, method, seed)
        partition = Partition(A, owner, count, name)
    else:
        partition = _run(name, A, relative_speeds(speeds, count), seed, nit)
    partition.seconds = time.perf_counter() - started
    return partition


def builtin_name(method: object) -> str | None:
    """The method as `METHODS` spells it, or None if it is the user's own. A misspelt name is refused."""
    if not isinstance(method, str):
        return None
    name = method.strip().lower().replace("_", "-")
    if name in METHODS:
        return name
    if name == "hypergraph":
        raise InputError(
            "The method hypergraph needs the package mtkahypar, which isn't installed and has no build "
            "for Windows on Arm. Use rcm or auto."
        )
    if names_own_method(method):
        return None
    raise InputError(
        f"Unknown method {method!r}. Choose from: auto, {', '.join(METHODS)}; "
        "or give your own, as a file of owners or as module:function."
    )


def owner_count(method: Method, rows: int) -> int | None:
    """How many fragments an owner array, or a file of one, has. Other methods make as many as are asked."""
    return None if is_auto(method) or builtin_name(method) else own_count(method, rows)


def _run(name: str, A: RowSource, speeds: Array, seed: int, nit: int) -> Partition:
    prefix, count, scratch = np.ascontiguousarray(A.prefix), len(speeds), A.scratch
    bounds: dict[str, Callable[[], Array]] = {
        "fsnr": lambda: fsnr(len(prefix) - 1, count),
        "gfsnr": lambda: gfsnr(prefix, count, seed, nit),
        "fsnz": lambda: fsnz(prefix, count, nit),
        "contiguous": lambda: contiguous(prefix, speeds, scratch),
    }
    if name == "clustered":
        if (owner := clustered(A, speeds, seed)) is not None:
            return Partition(A, owner, count, name)
        bounds[name] = bounds["contiguous"]
    if name in bounds:
        return Partition.of_ranges(A, bounds[name](), name)
    owners: dict[str, Callable[[], Array]] = {
        "gfsnz": lambda: gfsnz(loads_of(prefix, scratch), count, nit, scratch),
        "s-gfsnz": lambda: sorted_gfsnz(loads_of(prefix, scratch), count, nit, scratch),
        "balanced": lambda: balanced(prefix, speeds, nit, scratch),
        "rcm": lambda: rcm(A.whole(), speeds),
        "hypergraph": lambda: hypergraph(A.whole(), speeds, seed),
    }
    return Partition(A, owners[name](), count, name)
