"""The generators that can make any range of their rows without the others."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from peermv.arrays import Array, Csr, Selection, csr_view, span_of
from peermv.matrices.limits import index_type
from peermv.matrices.row_source import (
    BLOCK_ENTRIES,
    BLOCK_ROWS,
    SAMPLED_ENTRIES,
    RowSource,
    stacked,
    stride_for,
)
from peermv.scratch import stretches


class GeneratedRows(RowSource):
    """A square matrix within `bandwidth` of its diagonal, with at most `longest_row` entries in a row."""

    def __init__(self, size: int, nnz: int, bandwidth: int, longest_row: int) -> None:
        self.shape, self.dtype, self.nnz = (size, size), np.dtype(np.float64), nnz
        self.stride, self.longest_row = stride_for(size), longest_row
        self._bandwidth = bandwidth

    @abstractmethod
    def _entries_before(self, rows: Array) -> Array: ...

    @abstractmethod
    def _range(self, start: int, stop: int) -> Csr: ...

    @cached_property
    def prefix(self) -> Array:  # type: ignore[override]
        prefix = self.scratch.empty(-(-self.shape[0] // self.stride) + 1, index_type(self.nnz))
        for part in stretches(len(prefix)):
            rows = np.arange(part.start, part.stop) * self.stride
            prefix[part] = self._entries_before(np.minimum(rows, self.shape[0]))
        return prefix

    def rows(self, picked: Selection) -> Csr:
        if isinstance(picked, slice):
            return self._range(picked.start, picked.stop)
        spans = ((ids, span_of(ids)) for ids in self.pieces(picked))
        blocks = [self._range(span.start, span.stop)[np.asarray(ids) - span.start] for ids, span in spans]
        return stacked(blocks, self.shape[1], self.dtype)

    def block_end(self, start: int) -> int:
        return min(start + max(1, min(BLOCK_ROWS, BLOCK_ENTRIES // self.longest_row)), self.shape[0])

    def reach(self, picked: Selection) -> slice:
        rows = span_of(picked)
        return slice(max(0, rows.start - self._bandwidth), min(rows.stop + self._bandwidth, self.shape[1]))

    def sample(self) -> tuple[Array, Array]:
        """All rows are taken to be like one in the middle."""
        rng, size = np.random.default_rng(0), self.shape[0]
        middle = min(size // 2 + self._bandwidth // 2, size - 1)
        rows = np.sort(rng.integers(size, size=SAMPLED_ENTRIES))
        offsets = rng.choice(self._range(middle, middle + 1).indices, len(rows)) - middle
        return rows, (rows + offsets).clip(0, size - 1)

    def _from_diagonals(self, start: int, offsets: Array, values: Array, present: Array) -> Csr:
        """Row `start + i` has `values[i, d]` in column `start + i + offsets[d]` wherever `present[i, d]`."""
        narrow, stop = index_type(self.shape[0] + self._bandwidth, present.size), start + len(present)
        columns = (np.arange(start, stop, dtype=narrow)[:, None] + offsets.astype(narrow))[present]
        data = np.broadcast_to(values, present.shape)[present]
        return csr_view(data, columns, self._indptr(start, stop).astype(narrow), self.shape[1])

    def _indptr(self, start: int, stop: int) -> Array:
        before = self._entries_before(np.arange(start, stop + 1))
        indptr: Array = before - before[0]
        return indptr


class FivePoint(GeneratedRows):
    """Finite volumes on a square grid, with zero on its boundary.

    Without a seed it is the Laplacian. With one, each cell face's coefficient is log-uniform in 0.1..10.
    """

    def __init__(self, side: int, seed: int | None = None) -> None:
        super().__init__(side**2, side * (5 * side - 4), side, min(2 * side - 1, 5))
        self._side, self._seed = side, seed

    def _entries_before(self, rows: Array) -> Array:
        side = self._side
        down, along = np.divmod(rows, side)
        lines = side * _neighbours_before(down, side) + down * (2 * side - 2)
        before: Array = lines + along * (_neighbours(down, side) - 1) + _neighbours_before(along, side)
        return before

    def _range(self, start: int, stop: int) -> Csr:
        side = self._side
        down, along = np.divmod(np.arange(start, stop), side)
        present = np.stack([down > 0, along > 0, along >= 0, along < side - 1, down < side - 1], axis=-1)
        values = np.array([-1.0, -1.0, 4.0, -1.0, -1.0])
        if self._seed is not None:
            # The faces across the lines of the grid are drawn first, and then side + 1 along each line.
            north, south = self._faces(start, stop - start), self._faces(start + side, stop - start)
            places = np.arange(stop - start) + (down - down[0])
            faces = self._faces(side * (side + 1) + start + int(down[0]), int(places[-1]) + 2)
            west, east = faces[places], faces[places + 1]
            values = np.stack([-north, -west, north + south + west + east, -east, -south], axis=-1)
        return self._from_diagonals(start, np.array([-side, -1, 0, 1, side]), values, present)

    def _faces(self, first: int, count: int) -> Array:
        assert self._seed is not None
        return 10 ** _uniform(self._seed, first, count)


class TwentySevenPoint(GeneratedRows):
    """The Laplacian of a cubic grid: 26 on the diagonal, -1 to each neighbour."""

    def __init__(self, side: int) -> None:
        super().__init__(side**3, (3 * side - 2) ** 3, side**2 + side + 1, min(side, 3) ** 3)
        self._side = side

    def _entries_before(self, rows: Array) -> Array:
        side, line = self._side, 3 * self._side - 2
        plane, down, along = self._places(rows)
        in_plane = line * _neighbours_before(down, side) + _neighbours(down, side) * _neighbours_before(
            along, side
        )
        before: Array = line**2 * _neighbours_before(plane, side) + _neighbours(plane, side) * in_plane
        return before

    def _range(self, start: int, stop: int) -> Csr:
        side, steps = self._side, np.array([-1, 0, 1])
        # Along each axis a point is inside, first, last, or both.
        inside = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
        plane, down, along = ((at == 0) + 2 * (at == side - 1) for at in self._places(np.arange(start, stop)))
        present = np.kron(np.kron(inside, inside), inside).take(16 * plane + 4 * down + along, axis=0)
        offsets = (steps[:, None, None] * side + steps[:, None]) * side + steps
        return self._from_diagonals(
            start, offsets.ravel(), np.where(np.arange(27) == 13, 26.0, -1.0), present
        )

    def _places(self, rows: Array) -> tuple[Array, Array, Array]:
        lines, along = np.divmod(rows, self._side)
        plane, down = np.divmod(lines, self._side)
        return plane, down, along


class Banded(GeneratedRows):
    """Every entry within `half_width` of the diagonal, uniform in -1..1."""

    def __init__(self, size: int, half_width: int, seed: int) -> None:
        half = min(half_width, size - 1)
        super().__init__(size, size * (2 * half + 1) - half * (half + 1), half, min(2 * half + 1, size))
        self._seed = seed

    def _entries_before(self, rows: Array) -> Array:
        half = self._bandwidth
        left, right = np.maximum(half - rows, 0), np.maximum(rows + half - self.shape[0], 0)
        cut_off = (half * (half + 1) - left * (left + 1) + right * (right + 1)) // 2
        before: Array = (2 * half + 1) * rows - cut_off
        return before

    def _range(self, start: int, stop: int) -> Csr:
        indptr = self._indptr(start, stop)
        narrow = index_type(self.shape[0], int(indptr[-1]))
        first = np.maximum(np.arange(start, stop) - self._bandwidth, 0)
        columns = np.repeat((first - indptr[:-1]).astype(narrow), np.diff(indptr))
        columns += np.arange(indptr[-1], dtype=narrow)
        values = _uniform(self._seed, int(self._entries_before(np.array(start))), len(columns))
        return csr_view(values, columns, indptr.astype(narrow), self.shape[1])


def _neighbours(place: Array, side: int) -> Array:
    """Of a point on a line, itself included."""
    count: Array = 3 - (place == 0) - (place == side - 1)
    return count


def _neighbours_before(place: Array, side: int) -> Array:
    count: Array = 3 * place - (place > 0) - (place == side)
    return count


def _uniform(seed: int, first: int, count: int) -> Array:
    """A stretch of the numbers in -1..1 that `default_rng(seed)` draws one after another."""
    return np.random.Generator(np.random.PCG64(seed).advance(first)).uniform(-1, 1, count)
