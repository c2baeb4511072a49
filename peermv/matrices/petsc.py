"""PETSc's binary format: matrices and vectors, one after another, in big-endian numbers.

A matrix is its class id, rows, columns and entries, then each row's length, the column indices and the
values. A dense one has -1 for its entries, and its values row by row. A vector is its class id, length and
values. The class id shows the integers' size. Nothing states the values' size: it is the one at which the
objects fill the file. Complex singles and real quadruples fill it as doubles do, so only their bits tell.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr, check_indices
from peermv.matrices.entries import OpenProblem, SpooledEntries, as_rhs
from peermv.matrices.limits import index_type, require_room_for_block, require_room_for_matrix
from peermv.matrices.long_vectors import densify, fill, new_block
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.sorting import is_large
from peermv.matrices.sources import Source
from peermv.matrices.triplets import Triplets, summed
from peermv.scratch import stretches

MATRIX, VECTOR, INDEX_SET = 1211216, 1211214, 1211218
DENSE = -1
PIECE_VALUES = 1 << 18
MAX_OBJECTS = 10_000
_TELLING_HALVES = 24  # a double's second half passes for a moderate single one time in three


@dataclass(frozen=True)
class PetscObject:
    """A matrix or a vector. `start` is the first byte after its header. A vector's `entries` is DENSE."""

    is_vector: bool
    shape: tuple[int, int]
    entries: int
    start: int
    integer: np.dtype[Any]
    scalar: np.dtype[Any]

    @property
    def native(self) -> np.dtype[Any]:
        return self.scalar.newbyteorder("=")

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1] if self.entries == DENSE else self.entries

    @property
    def end(self) -> int:
        rows, columns = self.shape
        if self.entries == DENSE:
            return self.start + rows * columns * self.scalar.itemsize
        return (
            self.start + (rows + self.entries) * self.integer.itemsize + self.entries * self.scalar.itemsize
        )


def index_bytes(head: bytes) -> int | None:
    """The size of the file's integers, or None if it isn't PETSc's."""
    return next((size for size in (4, 8) if int.from_bytes(head[:size]) in (MATRIX, VECTOR, INDEX_SET)), None)


def read_problem(source: Source, *, with_rhs: bool) -> OpenProblem:
    """The matrix, and the vector that follows it, as PETSc's own examples store a system."""
    objects = list_objects(source)
    matrices = [stored for stored in objects if not stored.is_vector]
    if len(matrices) != 1:
        count = f"{len(matrices)} matrices. Save the matrix alone" if matrices else "no matrix"
        raise InputError(f"It is a PETSc binary file with {count}.")
    matrix = _read_matrix(source, matrices[0])
    following = objects[objects.index(matrices[0]) + 1 :]
    if not with_rhs or not following or following[0].shape[0] != matrix.shape[0]:
        return OpenProblem(matrix)
    return OpenProblem(matrix, as_rhs(_read_dense(source, following[0]), matrix.shape[0]))


def read_block(source: Source) -> Array:
    """The file's vectors as columns, or else its one matrix."""
    objects = list_objects(source)
    chosen = [stored for stored in objects if stored.is_vector] or objects
    is_block = all(stored.is_vector and stored.shape == objects[0].shape for stored in objects)
    if not chosen or (len(chosen) > 1 and not is_block):
        raise InputError(
            f"It is a PETSc binary file with {len(chosen)} objects that may be the vector. Save one."
        )
    if len(chosen) == 1 and chosen[0].entries == DENSE:
        return _read_dense(source, chosen[0])
    shape = chosen[0].shape[0], sum(stored.shape[1] for stored in chosen)
    block = new_block(source, shape, chosen[0].native)
    if chosen[0].entries != DENSE:
        return densify(_read_matrix(source, chosen[0]), block)
    for column, stored in enumerate(chosen):
        for part, values in _values(source, stored):
            fill(block, column * shape[0] + part.start, values, by_columns=True)
    return block


def list_objects(source: Source) -> list[PetscObject]:
    size, integer = source.measure(), np.dtype(f">i{index_bytes(source.head)}")
    for scalar in (">f8", ">c16"):
        objects = _walk(source, size, integer, np.dtype(scalar))
        if objects is not None:
            return objects
    # Half of a file's doubles would pass for all of its singles, so those aren't read.
    if _walk(source, size, integer, np.dtype(">f4")) is not None:
        raise InputError(
            "The PETSc binary file is in single precision, which isn't read, or it is cut short."
        )
    raise InputError(
        "The PETSc binary file is cut short or damaged, or holds more than matrices and vectors."
    )


def _walk(
    source: Source, size: int, integer: np.dtype[Any], scalar: np.dtype[Any]
) -> list[PetscObject] | None:
    """The objects, if with such values they end where the file does."""
    objects: list[PetscObject] = []
    at, step = 0, integer.itemsize
    for _ in range(MAX_OBJECTS + 1):
        if at >= size:
            return objects if at == size else None
        source.stream.seek(at)
        kind, rows, columns, entries = np.frombuffer(
            source.stream.read(4 * step).ljust(4 * step, b"\x80"), integer
        ).tolist()
        if kind == MATRIX and min(rows, columns) >= 0 and entries >= DENSE:
            objects.append(PetscObject(False, (rows, columns), entries, at + 4 * step, integer, scalar))
        elif kind == VECTOR and rows >= 0:
            objects.append(PetscObject(True, (rows, 1), DENSE, at + 2 * step, integer, scalar))
        elif kind != INDEX_SET or rows < 0:
            return None
        at = at + (2 + rows) * step if kind == INDEX_SET else objects[-1].end
    raise InputError(f"The PETSc binary file has more than the limit of {MAX_OBJECTS:,} objects.")


def _read_matrix(source: Source, stored: PetscObject) -> RowSource:
    if source.may_spool and is_large(stored.shape, stored.count):
        return _spool(source, stored)
    if stored.entries == DENSE:
        require_room_for_block(*stored.shape)
        return RowsInMemory(
            as_csr(_read_into(np.empty(stored.shape, stored.native), source, stored), copy=False)
        )
    return RowsInMemory(as_csr(_read_sparse(source, stored), copy=False))


def _spool(source: Source, stored: PetscObject) -> RowSource:
    """Reads the sections one after another, since a gzipped file can go back only by starting again."""
    is_complex, progress = stored.scalar.kind == "c", source.progress_of_sorting()
    entries = SpooledEntries(stored.shape, stored.count, is_complex, "general", progress)
    listed = entries.listed
    if stored.entries == DENSE:
        for part, values in _values(source, stored):
            places = np.flatnonzero(values)
            rows, columns = np.divmod(places + part.start, stored.shape[1])
            listed.write(len(listed), Triplets(rows, columns, values[places]))
        return entries.to_rows()
    for part, ends in _row_ends(source, stored):
        first = len(listed.rows)
        for run in stretches(int(ends[-1]) - first):
            lengths = np.diff((ends - first).clip(run.start, run.stop), prepend=run.start)
            listed.rows.append(np.repeat(np.arange(part.start, part.stop), lengths))
    for _, columns in _columns(source, stored):
        listed.columns.append(columns)
    for _, values in _values(source, stored):
        listed.values.append(values)
    return entries.to_rows()


def _read_dense(source: Source, stored: PetscObject) -> Array:
    return _read_into(new_block(source, stored.shape, stored.native), source, stored)


def _read_into(block: Array, source: Source, stored: PetscObject) -> Array:
    for part, values in _values(source, stored):
        fill(block, part.start, values)
    return block


def _read_sparse(source: Source, stored: PetscObject) -> Csr:
    (rows, columns), count = stored.shape, stored.entries
    require_room_for_matrix(rows, columns, count, stored.scalar.itemsize)
    pointers = np.zeros(rows + 1, index_type(rows, columns, count))
    indices, values = np.empty(count, pointers.dtype), np.empty(count, stored.native)
    for array, pieces in ((pointers[1:], _row_ends), (indices, _columns), (values, _values)):
        for part, piece in pieces(source, stored):
            array[part] = piece
    matrix = Csr((values, indices, pointers), shape=stored.shape)
    if matrix.has_canonical_format:
        return matrix
    return summed(Triplets(matrix.tocoo().row, indices, values), stored.shape)


def _row_ends(source: Source, stored: PetscObject) -> Iterator[tuple[slice, Array]]:
    """In pieces, how many entries there are up to the end of each row."""
    count, done = stored.entries, 0
    damaged = InputError(
        f"The PETSc matrix is damaged: its rows' lengths don't add up to its {count:,} entries."
    )
    for part, lengths in _pieces(source, stored.start, stored.shape[0], stored.integer):
        ends = done + lengths.astype(np.int64).clip(0, count + 1).cumsum()
        if lengths.min() < 0 or (done := int(ends[-1])) > count:
            raise damaged
        yield part, ends
    if done != count:
        raise damaged


def _columns(source: Source, stored: PetscObject) -> Iterator[tuple[slice, Array]]:
    start = stored.start + stored.shape[0] * stored.integer.itemsize
    for part, piece in _pieces(source, start, stored.entries, stored.integer):
        check_indices(piece, stored.shape[1], "column")
        yield part, piece


def _values(source: Source, stored: PetscObject) -> Iterator[tuple[slice, Array]]:
    """In pieces. Another precision is refused after the last."""
    count = stored.count
    step, sampled = 1 + count // PIECE_VALUES, [np.zeros(0, stored.native)]
    for part, piece in _pieces(source, stored.end - count * stored.scalar.itemsize, count, stored.scalar):
        sampled.append(piece[-part.start % step :: step].astype(stored.native))
        yield part, piece
    sample = np.concatenate(sampled)
    is_complex = stored.scalar.kind == "c"
    if _are_quadruples(sample) if is_complex else _are_complex_singles(sample):
        precision = "quadruple" if is_complex else "complex single"
        raise InputError(f"The PETSc binary file seems to be in {precision} precision, which isn't read.")


def _are_complex_singles(doubles: Array) -> bool:
    bits = doubles.view(np.uint64)
    bits = bits[bits << 33 != 0]
    halves = bits.astype(np.uint32)
    sizes = np.abs(halves.view(np.float32))
    if not ((sizes > 1e-20) & (sizes < 1e8)).all():
        return False
    # Doubles that are nearly equal, or share their last digits, count once.
    return min(len(np.unique(bits >> 32)), len(np.unique(halves >> 20))) >= _TELLING_HALVES


def _are_quadruples(pairs: Array) -> bool:
    """Their long exponent crowds the real parts around 2, and their last digits make wild imaginary ones."""
    sizes = np.unique(np.abs(pairs.real[pairs.real != 0]))
    if pairs.imag.any():
        return bool(
            sizes.size and sizes[0] > 0.01 and sizes[-1] < 100 and not np.abs(pairs.imag).max() < 1e70
        )
    are_short = not (sizes.view(np.uint64) << 48).any()
    return bool(are_short and sizes.size > 1 and sizes[0] >= 1.5 and sizes[-1] < 3)


def _pieces(source: Source, start: int, count: int, dtype: np.dtype[Any]) -> Iterator[tuple[slice, Array]]:
    """The `count` numbers from byte `start` on, in bounded pieces, each with its place among them."""
    for first in range(0, count, PIECE_VALUES):
        part = slice(first, min(count, first + PIECE_VALUES))
        source.stream.seek(start + first * dtype.itemsize)
        yield part, np.frombuffer(source.stream.read((part.stop - first) * dtype.itemsize), dtype)
        source.report()
