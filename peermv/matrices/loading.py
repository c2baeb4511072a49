"""From what the user names, a file or a generator, to a matrix or a graph."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.heap import release_freed_memory
from peermv.matrices.canonical import as_csr, holds_integers
from peermv.matrices.dask_rows import DaskPeers
from peermv.matrices.entries import OpenProblem, Problem
from peermv.matrices.graphs import Edges, Graph, with_unit_weights
from peermv.matrices.limits import require_memory
from peermv.matrices.recipes import generate, generated_rows, names_generator
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.rows import Rows
from peermv.matrices.sources import Progress, Source, opened, spooled_or_held
from peermv.matrices.variables import Variable, choose_problem

T = TypeVar("T")
# The other formats of matrices count their rows from 1.
COUNTED_FROM_0 = ("npy", "zip", "PETSc")
STREAMED = ("Matrix Market", "PETSc", "tar", "table")


def load(source: str | os.PathLike[str], *, base: int | None = None, progress: Progress | None = None) -> Csr:
    """Read a matrix file, or run a generator such as "poisson2d:100".

    `base`, 0 or 1, says where an edge list's ids start. Without it they start at 1 if there is no 0 and every
    id from 1 to the largest occurs, and otherwise at 0. Other formats say where theirs start.
    `progress` is called now and then with the share of a file that has been read, rising to 1.

    >>> load("poisson2d:100").shape
    (10000, 10000)
    """
    return _load_problem(source, base, progress, with_rhs=False, may_spool=False).matrix.whole()


def open_rows(
    name: str | os.PathLike[str], *, base: int | None = None, progress: Progress | None = None
) -> RowSource:
    """Like `load`, but a large matrix isn't held in memory."""
    return _load_problem(name, base, progress, with_rhs=False, may_spool=True).matrix


def open_problem(
    name: str | os.PathLike[str], *, base: int | None = None, progress: Progress | None = None
) -> OpenProblem:
    """Like `load_problem`, but what is large isn't held in memory."""
    return _load_problem(name, base, progress, with_rhs=True, may_spool=True)


def source_of(
    A: Any,
    *,
    copy: bool,
    progress: Progress | None = None,
    dask_peers: DaskPeers | None = None,
    for_peers: bool = True,
) -> RowSource:
    """The rows of all that a user may give as a matrix. With `copy`, later edits of `A` don't reach them.

    Blocks on Dask that are meant `for_peers` need `dask_peers`.
    """
    if isinstance(A, RowSource):
        A.is_lent = True
        return A
    if isinstance(A, Rows):
        return A._open(progress, dask_peers, for_peers)
    if isinstance(A, str | os.PathLike):
        return open_rows(A, progress=progress)
    return RowsInMemory(as_csr(A, copy=copy), holds_integers=holds_integers(A))


def load_problem(
    source: str | os.PathLike[str], *, base: int | None = None, progress: Progress | None = None
) -> Problem:
    """Like `load`, with the right-hand side that the file carries, or None if it has none.

    Args:
        source: A file, or a generator such as "poisson2d:300".
        base: Where an edge list's ids start: 0 or 1.
        progress: Is called with the share of the file that has been read.

    >>> A, b = peermv.load_problem("system.rua")
    """
    matrix, rhs = _load_problem(source, base, progress, with_rhs=True, may_spool=False)
    return Problem(matrix.whole(), rhs)


def load_graph(
    source: str | os.PathLike[str],
    *,
    weighted: bool = True,
    base: int | None = None,
    progress: Progress | None = None,
) -> tuple[Csr, Array]:
    """A graph's adjacency matrix A and its nodes. A[i, j] weighs the edge from nodes[i] to nodes[j].

    An edge list's nodes are the ids that occur in it, ascending, or its names as they first occur. A matrix's
    nodes are all its rows, numbered as its file numbers them. With `weighted=False`, every edge has the
    weight 1, however often it is listed. `base=1` refuses an id of 0, and `progress` is as in `load`.

    >>> A, nodes = load_graph("poisson2d:2", weighted=False)
    >>> nodes.tolist()
    [0, 1, 2, 3]
    """
    graph = _load_graph(source, weighted, base, progress, may_spool=False)
    return graph.matrix.whole(), graph.nodes


def open_graph(
    source: str | os.PathLike[str], *, weighted: bool, base: int | None, progress: Progress | None
) -> Graph:
    """Like `load_graph`, but the edges of a large graph aren't held in memory."""
    return _load_graph(source, weighted, base, progress, may_spool=True)


def open_variables(source: Source, kind: str) -> AbstractContextManager[list[Variable]]:
    """The arrays of numbers in a MATLAB or Octave file."""
    from peermv.matrices import matlab, matlab_hdf5, octave

    if kind == "MATLAB 7.3":
        return matlab_hdf5.open_variables(source)
    return nullcontext(octave.read_variables(source) if kind == "Octave" else matlab.read_variables(source))


def _load_problem(
    source: str | os.PathLike[str],
    base: int | None,
    progress: Progress | None,
    *,
    with_rhs: bool,
    may_spool: bool,
) -> OpenProblem:
    def finish(contents: OpenProblem | Edges, _: int) -> OpenProblem:
        return OpenProblem(contents.to_matrix(base)) if isinstance(contents, Edges) else contents

    _check_base(base)
    return _load(source, progress, finish, may_spool, with_rhs=with_rhs)


def _load_graph(
    source: str | os.PathLike[str],
    weighted: bool,
    base: int | None,
    progress: Progress | None,
    *,
    may_spool: bool,
) -> Graph:
    def finish(contents: OpenProblem | Edges, first_row: int) -> Graph:
        if isinstance(contents, Edges):
            return contents.to_graph(base, weighted=weighted)
        matrix = contents.matrix
        rows, columns = matrix.shape
        if rows != columns:
            raise InputError(f"A graph needs a square matrix, and this is {rows:,} × {columns:,}.")
        require_memory(8 * rows, f"A list of {rows:,} nodes")
        nodes = np.arange(first_row, first_row + rows)
        return Graph(matrix if weighted else with_unit_weights(matrix), nodes, is_matrix=True)

    _check_base(base)
    return _load(source, progress, finish, may_spool, weighted=weighted)


def _check_base(base: int | None) -> None:
    if base is not None and not (isinstance(base, int | np.integer) and base in (0, 1)):
        raise InputError(f"base must be 0 or 1, not {base!r}.")


def _load(
    name: str | os.PathLike[str],
    progress: Progress | None,
    finish: Callable[[OpenProblem | Edges, int], T],
    may_spool: bool,
    *,
    with_rhs: bool = False,
    weighted: bool = True,
) -> T:
    """`finish` gets the contents and the number of a matrix's first row. Its refusals name the file too."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(
            f"Expected a file's name or a generator such as 'poisson2d:100', not {type(name).__name__}."
        )
    text = os.fspath(name)
    if re.match(r"(?:https?|ftp)://", text):
        raise InputError(f"{text} is a web address. Download the file, and name the copy.")
    if _is_generator(text):
        return finish(OpenProblem(generated_rows(text) if may_spool else RowsInMemory(generate(text))), 0)
    from peermv.matrices.sniffing import identify

    report = _rising(progress)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on ~nobody)
    with opened(path, report, may_spool=may_spool) as source:
        kind = identify(source)
        source.may_spool &= kind in STREAMED

        def read() -> T:
            contents = _read(source, kind, with_rhs, weighted)
            contents = OpenProblem.of(contents) if isinstance(contents, Problem) else contents
            return finish(contents, 0 if kind in COUNTED_FROM_0 else 1)

        result = spooled_or_held(source, read)
    if may_spool:
        release_freed_memory(collect=False)
    report(1.0)
    return result


def _is_generator(text: str) -> bool:
    return names_generator(text) and not os.path.isfile(text)  # noqa: PTH113 (Path's raises on overlong names)


def _read(source: Source, kind: str, with_rhs: bool, weighted: bool) -> Problem | OpenProblem | Edges:
    # Imported here because a peer needs none of the readers.
    from peermv.matrices import (
        archives,
        dimacs,
        edge_lists,
        harwell_boeing,
        matrix_market,
        metis,
        numpy_files,
        petsc,
    )

    match kind:
        case "Matrix Market":
            return OpenProblem(matrix_market.read_matrix(source))
        case "Harwell-Boeing":
            return harwell_boeing.read_problem(source, with_rhs=with_rhs)
        case "MATLAB" | "MATLAB 7.3" | "Octave":
            with open_variables(source, kind) as variables:
                return choose_problem(variables, with_rhs=with_rhs)
        case "PETSc":
            return petsc.read_problem(source, with_rhs=with_rhs)
        case "tar":
            return archives.read_problem(source, with_rhs=with_rhs)
        case "zip":
            return Problem(numpy_files.read_npz(source))
        case "npy":
            return Problem(as_csr(numpy_files.read_npy(source), copy=False))
        case "DIMACS":
            return dimacs.read_edges(source)
        case "METIS":
            return metis.read_edges(source)
    try:
        return edge_lists.read_edges(source, weighted=weighted)
    except InputError as refusal:
        # METIS has no mark of its own, but its counts and its symmetry can't hold by chance.
        try:
            return metis.read_edges(source)
        except InputError:
            raise refusal from None


def _rising(progress: Progress | None) -> Progress:
    """Readers seek back at times, which a progress bar shouldn't show."""
    furthest = 0.0

    def report(share: float) -> None:
        nonlocal furthest
        if progress and share > furthest:
            furthest = share
            progress(share)

    return report
