"""The fragments that a worker holds for one job, and all the memory that the job takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from peermv.kernels.cost import build_seconds, receiving_seconds
from peermv.linalg import Processor
from peermv.linalg.fragment import Fragment
from peermv.linalg.validation import require
from peermv.links import format_bytes
from peermv.peer.worker.building import GatheredRows, placed_fragment, updated_fragment
from peermv.planning import fragment_bytes
from peermv.protocol.messages import Held, Place, RowsAhead, Values


class MissingFragmentError(Exception):
    """The coordinator counts on a fragment, or on values of one, that aren't here."""


class _Arriving(NamedTuple):
    """The fragment whose rows are being sent ahead."""

    key: int
    rows: GatheredRows
    itemsize: int
    reserved_bytes: int


class Holdings:
    """A fragment reserves room for a usual solve at once. A run reserves any more while it lasts."""

    def __init__(self, processor: Processor, free_bytes: Callable[[], int]) -> None:
        self.fragments: dict[int, Fragment] = {}
        self.preconditioner_bytes = 0
        self._processor = processor
        self._free_bytes = free_bytes  # of the peer's memory, after all jobs' reservations
        self._versions: dict[int, int] = {}
        self._working_bytes = 0
        self._arriving: _Arriving | None = None

    @property
    def reserved_bytes(self) -> int:
        fragments = self.fragments.values()
        derived_bytes = sum(one.nbytes for fragment in fragments for one in fragment.derived.values())
        used_bytes = (
            self._fragments_bytes + max(derived_bytes, self.preconditioner_bytes) + self._working_bytes
        )
        arriving_bytes = self._arriving.reserved_bytes if self._arriving else 0
        return max(used_bytes, sum(map(_usual_bytes, fragments))) + arriving_bytes

    @property
    def room_bytes(self) -> int:
        """The most that this job could take."""
        return self._free_bytes() + self.reserved_bytes

    @property
    def spare_bytes(self) -> int:
        """What is left of that for a run and its preconditioner."""
        return self.room_bytes - self._fragments_bytes

    @property
    def _fragments_bytes(self) -> int:
        return sum(fragment.nbytes for fragment in self.fragments.values())

    def held(self, key: int) -> Held:
        return Held(self._versions[key], self.fragments[key].matrix.format, self.fragments[key].nbytes)

    def require_version(self, version: int) -> None:
        """Old and new values never meet in a product, whatever a fault has left behind."""
        if any(held != version for held in self._versions.values()):
            raise MissingFragmentError("a fragment has other values")

    def keep_only(self, keys: list[int]) -> None:
        self.fragments = {key: self.fragments[key] for key in keys if key in self.fragments}
        self._versions = {key: self._versions[key] for key in self.fragments}
        self._arriving = None

    def forget_derived(self) -> None:
        for fragment in self.fragments.values():
            fragment.derived.clear()

    @contextmanager
    def working(self, size_bytes: int) -> Iterator[None]:
        self._working_bytes += size_bytes
        try:
            yield
        finally:
            self._working_bytes -= size_bytes

    def receive(self, piece: RowsAhead) -> None:
        rows = piece.rows.checked()
        if not piece.first_row:
            self._take_out(piece.fragment)
            self._arriving, itemsize = None, rows.dtype.itemsize
            needed_bytes = self._make_room(piece.row_count, 0, piece.nnz, itemsize)
            gathered = GatheredRows(piece.row_count, piece.nnz, rows.shape[1], rows.dtype)
            self._arriving = _Arriving(piece.fragment, gathered, itemsize, needed_bytes)
        gathered = self._arrived(piece.fragment).rows
        require(piece.first_row == gathered.filled_rows, "order of rows")
        gathered.add(rows)

    def _arrived(self, key: int) -> _Arriving:
        if self._arriving is None or self._arriving.key != key:
            raise MissingFragmentError("a fragment's first rows are missing")
        return self._arriving

    async def place(self, request: Place) -> Held:
        self._take_out(request.fragment)
        gathered, itemsize = None, 8 if request.rows is None else request.rows.data.itemsize
        if request.staged is not None:
            itemsize = np.dtype(request.staged.dtype).itemsize
        elif request.rows is None and not request.recipe:
            _, gathered, itemsize, _ = self._arrived(request.fragment)
        self._arriving = None
        columns = 0 if request.column_ids is None else request.column_ids.count
        sizes = request.row_ids.count, columns, request.nnz, itemsize
        extra_s = receiving_seconds(request.nnz, generated=bool(request.recipe))
        return await self._build(request, *sizes, partial(placed_fragment, gathered), extra_s)

    async def update(self, request: Values) -> Held:
        if (old := self._take_out(request.fragment)) is None:
            raise MissingFragmentError("a fragment is missing")
        old.derived.clear()
        sizes = len(old.row_ids), len(old.column_ids), old.matrix.nnz, request.data.itemsize
        return await self._build(request, *sizes, partial(updated_fragment, old), 0.0)

    def _take_out(self, key: int) -> Fragment | None:
        self._versions.pop(key, None)
        return self.fragments.pop(key, None)

    def _make_room(self, rows: int, columns: int, nnz: int, itemsize: int) -> int:
        """Returns what a fragment of this size reserves."""
        needed_bytes = fragment_bytes(rows, nnz, itemsize, columns)
        if needed_bytes > self._free_bytes():
            self.forget_derived()
        if needed_bytes > (free_bytes := self._free_bytes()):
            raise MemoryError(
                f"a fragment needs {format_bytes(needed_bytes)}; {format_bytes(free_bytes)} is free"
            )
        return needed_bytes

    async def _build(
        self,
        request: Place | Values,
        rows: int,
        columns: int,
        nnz: int,
        itemsize: int,
        build: Callable[..., Fragment],
        extra_s: float,
    ) -> Held:
        needed_bytes = self._make_room(rows, columns, nnz, itemsize)
        format_room_bytes = self._free_bytes() - needed_bytes + nnz * (itemsize + 4) + rows * 4
        with self.working(self.reserved_bytes - self._fragments_bytes + needed_bytes):
            self.fragments[request.fragment] = await self._processor.run_slow(
                build_seconds(rows, nnz) + extra_s, build, request, self._processor, format_room_bytes
            )
        self._versions[request.fragment] = request.version
        return self.held(request.fragment)


def _usual_bytes(fragment: Fragment) -> int:
    rows, columns = len(fragment.row_ids), len(fragment.column_ids)
    return fragment_bytes(rows, fragment.matrix.nnz, fragment.dtype.itemsize, columns)
