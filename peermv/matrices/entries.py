"""From a file's entries to a matrix: the rules of symmetric storage, shared by the text formats."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr
from peermv.matrices.limits import index_type, require_room_for_matrix
from peermv.matrices.long_vectors import first_row_not_finite
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.matrices.sorting import require_room_to_sort, sorted_rows, sorted_runs
from peermv.matrices.sources import Progress, between
from peermv.matrices.triplets import TripletFiles, Triplets, summed
from peermv.scratch import stretches

Symmetry = Literal["general", "symmetric", "skew-symmetric", "hermitian"]


class Problem(NamedTuple):
    """A matrix, and the right-hand side that its file carries: 1-D, or 2-D if there are several."""

    matrix: Csr
    rhs: Array | None = None


class OpenProblem(NamedTuple):
    """A `Problem` of which either part may rest on disk."""

    matrix: RowSource
    rhs: Array | None = None

    @classmethod
    def of(cls, problem: Problem) -> "OpenProblem":
        return cls(RowsInMemory(problem.matrix), problem.rhs)


class Entries:
    """Room for `count` entries, indexed from 0, and for their mirror images. The reader fills them in."""

    def __init__(self, shape: tuple[int, int], count: int, is_complex: bool, symmetry: Symmetry) -> None:
        _require_square(shape, symmetry)
        room = count if symmetry == "general" else 2 * count
        require_room_for_matrix(*shape, room, 16 if is_complex else 8)
        self.shape, self.count, self.symmetry = shape, count, symmetry
        self.rows = np.empty(room, index_type(*shape))
        self.columns = np.empty(room, index_type(*shape))
        self.values = np.empty(room, complex if is_complex else float)

    def write(self, start: int, entries: Triplets) -> None:
        part = slice(start, start + len(entries.rows))
        self.rows[part], self.columns[part], self.values[part] = entries

    def bad_diagonal(self, part: slice) -> tuple[Array, str]:
        return bad_diagonal(self._part(part), self.symmetry)

    def to_csr(self) -> Csr:
        used = self.count
        if self.symmetry != "general":
            self._require_one_of_each_pair(self.rows[: self.count], self.columns[: self.count])
            for part in stretches(self.count):
                images = _mirror_images(self._part(part), self.symmetry)
                self.write(used, images)
                used += len(images.rows)
        return as_csr(summed(self._part(slice(used)), self.shape), copy=False)

    def to_rows(self) -> RowSource:
        return RowsInMemory(self.to_csr())

    def _part(self, part: slice) -> Triplets:
        return Triplets(self.rows, self.columns, self.values).picked(part)

    def _require_one_of_each_pair(self, rows: Array, columns: Array) -> None:
        below, above = rows > columns, rows < columns
        if not (below.any() and above.any()):
            return
        lower = Csr((below[below], (rows[below], columns[below])), shape=self.shape)
        upper = Csr((above[above], (columns[above], rows[above])), shape=self.shape)
        twice = lower.multiply(upper).tocoo()
        if twice.nnz:
            raise _both_triangles(self.symmetry, int(twice.row[0]), int(twice.col[0]))


class SpooledEntries:
    """Like `Entries`, on disk."""

    def __init__(
        self, shape: tuple[int, int], count: int, is_complex: bool, symmetry: Symmetry, progress: Progress
    ) -> None:
        _require_square(shape, symmetry)
        dtype = complex if is_complex else float
        require_room_to_sort(shape, count if symmetry == "general" else 2 * count, dtype, listed=count)
        self._shape, self._symmetry, self._progress = shape, symmetry, progress
        self.listed = TripletFiles(index_type(*shape), dtype)

    def write(self, start: int, entries: Triplets) -> None:
        self.listed.write(start, entries)

    def to_rows(self) -> RowSource:
        progress = self._progress
        if self._symmetry != "general" and self._is_in_both_triangles():
            self._require_one_of_each_pair(between(progress, 0, 0.4))
            progress = between(progress, 0.4, 1)
        return sorted_rows(self._batches, self._shape, self.listed.values.dtype, progress, self.listed.clear)

    def _batches(self) -> Iterator[Triplets]:
        for batch in self.listed.read():
            yield batch
            if self._symmetry != "general":
                yield _mirror_images(batch, self._symmetry)

    def _is_in_both_triangles(self) -> bool:
        sides = np.greater, np.less
        return all(
            any(side(rows, columns).any() for rows, columns, _ in self.listed.read()) for side in sides
        )

    def _require_one_of_each_pair(self, progress: Progress) -> None:
        def folded() -> Iterator[Triplets]:
            """Into the lower triangle. An entry from below counts as 1, and one from above as 1j."""
            for rows, columns, _ in self.listed.read():
                sides = np.where(rows > columns, np.complex64(1), np.complex64(1j))
                yield Triplets(np.maximum(rows, columns), np.minimum(rows, columns), sides)

        for run in sorted_runs(folded, self._shape, progress):
            if (twice := (run.values.real > 0) & (run.values.imag > 0)).any():
                raise _both_triangles(self._symmetry, *run.position(int(twice.argmax())))


def bad_diagonal(entries: Triplets, symmetry: Symmetry) -> tuple[Array, str]:
    """Which of these entries the symmetry forbids, and why."""
    if symmetry == "skew-symmetric":
        forbidden, rule = entries.values != 0, "a skew-symmetric matrix must have a zero diagonal."
    elif symmetry == "hermitian":
        forbidden, rule = entries.values.imag != 0, "a Hermitian matrix must have a real diagonal."
    else:
        return np.zeros(0, bool), ""
    return forbidden & (entries.rows == entries.columns), rule


def _mirror_images(entries: Triplets, symmetry: Symmetry) -> Triplets:
    images = entries.picked(entries.rows != entries.columns).transposed()
    if symmetry != "symmetric":
        reflect = np.negative if symmetry == "skew-symmetric" else np.conjugate
        reflect(images.values, out=images.values)
    return images


def _require_square(shape: tuple[int, int], symmetry: Symmetry) -> None:
    if symmetry != "general" and shape[0] != shape[1]:
        raise InputError(f"A {symmetry} matrix must be square, and this is {shape[0]:,} × {shape[1]:,}.")


def _both_triangles(symmetry: Symmetry, row: int, column: int) -> InputError:
    return InputError(
        f"A {symmetry} file stores one triangle, but this has both ({row + 1}, {column + 1}) and "
        f"({column + 1}, {row + 1}). If it holds the whole matrix, declare it general (unsymmetric)."
    )


def as_rhs(values: Array, rows: int) -> Array:
    """A carried right-hand side, checked against its matrix."""
    if values.shape == (1, rows):
        values = values.T
    if len(values) != rows:
        raise InputError(f"The right-hand side has {len(values):,} rows, and the matrix has {rows:,}.")
    if first_row_not_finite(values) is not None:
        raise InputError("The right-hand side has a value that isn't finite.")
    return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)
