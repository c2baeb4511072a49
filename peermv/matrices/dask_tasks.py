"""What runs on Dask's workers for a matrix whose blocks are there. Dask itself is imported only on use."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr, Selection, csr_view
from peermv.errors import InputError
from peermv.matrices.block_facts import BlockFacts, checksum, facts_of, of_type, shifted
from peermv.matrices.canonical import as_csr, holds_integers
from peermv.matrices.row_source import rows_of, stacked
from peermv.matrices.terms import Terms, added_up, some_of
from peermv.matrices.triplets import Triplets

# Values, columns, pointers and the block's checksum. Dask knows the size of a tuple, and sends it uncopied.
Stored: TypeAlias = tuple[Array, Array, Array, int]

_REACH_WITHIN_S = 120.0
_ASK_EVERY_S = 0.2

hosts: dict[str, Any] = {}  # by the secret name of an `on_dask` network: a Dask worker of this process


class BlockMovedError(Exception):
    """No Dask worker has the block now. The submitter can wait for it, and knows if that is in vain."""


class Outline(NamedTuple):
    """What is known of a block before its place in the matrix is."""

    shape: tuple[int, int]
    holds_integers: bool


class Excerpt(NamedTuple):
    """Some rows of one of the user's blocks, counted from its first."""

    number: int
    checksum: int
    rows: Selection


class Window(NamedTuple):
    """The parts of a vector that some rows read. Unless one is here, a task gives each."""

    length: int
    starts: list[int]
    entries: Array | None = None


class StagedRows(msgspec.Struct, frozen=True):
    """Where a peer inside a Dask worker finds a fragment's rows, in order. It is only names and numbers."""

    network: str
    blocks: list[tuple[str, int, int]]  # Dask's key, and the number and the checksum of the user's block
    columns: int
    dtype: Literal["f", "d", "F", "D"]

    def pieces(self) -> Iterator[Csr]:
        if (worker := hosts.get(self.network)) is None:
            raise InputError("Only the peers that on_dask started can fetch blocks from Dask.")
        return (self._fetched(worker, *block) for block in self.blocks)

    def _fetched(self, worker: Any, key: str, number: int, expected: int) -> Csr:
        stored = asyncio.run_coroutine_threadsafe(_fetch(worker, key), worker.loop.asyncio_loop).result()
        whole = Excerpt(number, expected, slice(0, len(stored[2]) - 1))
        return _taken(whole, stored, self.columns, np.dtype(self.dtype))


async def _fetch(worker: Any, key: str) -> Any:
    """Straight from a worker that has it. A client would be one more thing to leave behind."""
    from distributed.utils_comm import gather_from_workers

    deadline_s = time.monotonic() + _REACH_WITHIN_S
    while key not in worker.data:
        holders = await worker.scheduler.who_has(keys=[key])
        found, *_ = await gather_from_workers(holders, rpc=worker.rpc)
        if key in found:
            return found[key]
        await asyncio.sleep(_ASK_EVERY_S)
        if not holders[key]:
            raise BlockMovedError
        if time.monotonic() > deadline_s:
            raise ConnectionError(f"the Dask worker {holders[key][0]} doesn't hand over a block")
    return worker.data[key]


def outline(number: int, given: Any) -> Outline:
    if not (scipy.sparse.issparse(given) or isinstance(given, np.ndarray)):
        raise InputError(
            f"Block {number} is a {type(given).__name__}, not a SciPy sparse matrix or an array."
        )
    block: Any = given
    if block.ndim != 2:
        raise InputError(f"Block {number} has shape {block.shape}, and needs two dimensions.")
    return Outline(block.shape, holds_integers(block))


def checked(number: int, start: int, given: Any) -> Stored:
    """It shares the arrays of a block that is canonical already."""
    try:
        block = as_csr(given, copy=False, first_row=start)
    except InputError as refusal:
        raise InputError(f"Block {number} can't be used. {refusal}") from None
    return block.data, block.indices, block.indptr, checksum(block)


def surveyed(
    number: int,
    pieces: Sequence[slice],
    found: Outline,
    stride: int,
    samples: int,
    stretch: int,
    stored: Stored,
) -> tuple[int, list[tuple[BlockFacts, Array]]]:
    """The checksum, and each piece's facts and the numbers of the stretches of columns that it reads."""
    if len(stored[2]) - 1 != found.shape[0] or stored[1].max(initial=0) >= found.shape[1]:
        raise _changed(number)
    block, start = csr_view(*stored[:3], found.shape[1]), pieces[0].start
    surveys = []
    for rows in pieces:
        piece = rows_of(block, shifted(rows, start))
        read = np.flatnonzero(np.bincount(piece.indices // stretch))
        facts = facts_of(rows, piece, found.holds_integers, stride, samples)
        surveys.append((facts, read.astype(np.min_scalar_type(read.max(initial=0)))))
    return stored[3], surveys


def excerpted(excerpt: Excerpt, columns: int, stored: Stored) -> Stored:
    rows = _taken(excerpt, stored, columns, stored[0].dtype)
    return rows.data, rows.indices, rows.indptr, excerpt.checksum


def conjugate_of(excerpt: Excerpt, columns: int, stored: Stored) -> Csr:
    return _taken(excerpt, stored, columns, stored[0].dtype).conj()


def entries_in(excerpt: Excerpt, first_row: int, columns: int, wanted: slice, stored: Stored) -> Triplets:
    """A block's entries in the `wanted` columns."""
    part = _taken(excerpt, stored, columns, stored[0].dtype)[:, wanted].tocoo()
    return Triplets(part.row + np.int64(first_row), part.col + np.int64(wanted.start), part.data)


def entries_among(wanted: slice, entries: Triplets) -> Triplets:
    return entries.picked((wanted.start <= entries.columns) & (entries.columns < wanted.stop))


def joined(*parts: Triplets) -> Triplets:
    return Triplets(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def transposed(width: int, dtype: np.dtype[Any], conjugated: bool, wanted: slice, *parts: Triplets) -> Csr:
    """The `wanted` rows of the transpose, from all the entries in those columns."""
    shape = (wanted.stop - wanted.start, width)
    if not parts:
        return Csr(shape, dtype=dtype)
    rows, columns, values = joined(*parts)
    values = (values.conj() if conjugated else values).astype(dtype, copy=False)
    return Csr((values, (columns - wanted.start, rows)), shape=shape)


def applied(
    function: Callable[..., Any],
    rows: Selection,
    excerpts: Sequence[Excerpt],
    columns: int,
    dtype: np.dtype[Any],
    by_rows: Sequence[Array],
    windows: Sequence[Window],
    *results: Any,
) -> Any:
    """`results` are the excerpts' blocks, and then the stretches of the windows."""
    given = iter(results)
    block = stacked([_taken(excerpt, next(given), columns, dtype) for excerpt in excerpts], columns, dtype)
    return function(rows, block, *by_rows, *[_widened(window, given) for window in windows])


def _widened(window: Window, results: Iterator[Array]) -> Array:
    """Pages that stay zero take no memory."""
    parts = [next(results) for _ in window.starts] if window.entries is None else [window.entries]
    vector = np.zeros((window.length, *parts[0].shape[1:]), parts[0].dtype)
    for start, part in zip(window.starts, parts, strict=True):
        vector[start : start + len(part)] = part
    return vector


def terms_within(reach: slice, function: Callable[..., Terms], rows: slice, block: Csr, y: Array) -> Terms:
    """Without repeats, and without the zeros outside the block's columns."""
    places, terms = found = function(rows, block, y)
    if isinstance(places, slice):
        return some_of(slice(max(reach.start - places.start, 0), max(reach.stop - places.start, 0)), found)
    return added_up((places, terms))


def term_count(terms: Terms) -> int:
    return len(terms[1])


def _taken(excerpt: Excerpt, stored: Stored, columns: int, dtype: np.dtype[Any]) -> Csr:
    if stored[3] != excerpt.checksum:
        raise _changed(excerpt.number)
    return of_type(rows_of(csr_view(*stored[:3], columns), excerpt.rows), dtype)


def _changed(number: int) -> InputError:
    return InputError(
        f"Dask computed block {number} again, and it has other entries than the first time. "
        "Its task must always give the same: seed any randomness."
    )
