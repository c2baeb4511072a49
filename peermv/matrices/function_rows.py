"""Rows that a user's function makes, one range at a time and as often as they are needed."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse

from peermv.arrays import Csr, Selection, span_of
from peermv.errors import InputError
from peermv.matrices.block_facts import RowsInBlocks, checksum, described, facts_of, of_type, shifted
from peermv.matrices.callers import on_callers_thread
from peermv.matrices.canonical import as_csr, floating_type, holds_integers
from peermv.matrices.row_source import (
    BLOCK_ENTRIES,
    BLOCK_ROWS,
    SAMPLED_ENTRIES,
    RowsInMemory,
    RowSource,
    rows_of,
    stacked,
)
from peermv.matrices.sources import Progress
from peermv.matrices.spool import spooled
from peermv.scratch import require_disk

RowFunction = Callable[[int, int], Any]

_FIRST_ROWS = 64
_FIRST_ENTRIES = 2**24  # if the first rows were full
_GROWTH = 4
_USUAL_ROWS = 2**16  # few, since long rows may follow short ones
_USUAL_BLOCKS = 2**12

_turns: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()  # by function
_finding_turn = threading.Lock()


def function_rows(
    shape: tuple[int, int], function: RowFunction, block_rows: int | None, progress: Progress | None
) -> RowSource:
    """Make the first pass. A small matrix is kept, and its function isn't called again."""
    source = FunctionRows(shape, function)
    kept = source.first_pass(block_rows, progress)
    if not source.fits_whole:
        return source
    kept = [of_type(block, source.dtype) for block in kept]
    return RowsInMemory(stacked(kept, shape[1], source.dtype), holds_integers=source.holds_integers)


class FunctionRows(RowsInBlocks):
    """Asks only for the ranges of the first pass, and refuses any that has changed since."""

    def __init__(self, shape: tuple[int, int], function: RowFunction) -> None:
        self._begin(shape)
        self._function = function
        self._checksums: list[int] = []
        self._last: tuple[int, Csr] | None = None  # neighbouring fragments share a block
        self._spool: RowSource | None = None
        with _finding_turn:  # several matrices may have one function
            self._turn = _turns.setdefault(id(getattr(function, "__self__", function)), threading.RLock())

    def first_pass(self, block_rows: int | None, progress: Progress | None) -> list[Csr]:
        """Returns the blocks if they are few enough to keep."""
        (height, width), start, kept = self.shape, 0, list[Csr]()
        count = max(1, min(_FIRST_ROWS, _FIRST_ENTRIES // width))
        most = min(max(_USUAL_ROWS, height // _USUAL_BLOCKS), BLOCK_ROWS)
        while start < height:
            rows = slice(start, min(start + (block_rows or count), height))
            block, is_integer = self._call(rows)
            self._add(facts_of(rows, block, is_integer, self.stride, SAMPLED_ENTRIES))
            self._checksums.append(checksum(block))
            if self.fits_whole:
                kept.append(block)
            else:
                kept.clear()
            start = rows.stop
            count = max(1, min(_GROWTH * count, count * BLOCK_ENTRIES // max(block.nnz, 1), most))
            if progress:
                progress(start / height)
        return kept

    def rows(self, picked: Selection) -> Csr:
        self._require_open()
        if not isinstance(picked, slice) and self._spool is None:
            on_callers_thread(self._start_spool)
        if (spool := self._spool) is not None:
            return spool.rows(picked)
        blocks = []
        for piece in self.pieces(picked):
            number = self._number_of(span_of(piece).start)
            block = on_callers_thread(partial(self._block, number))
            blocks.append(rows_of(block, shifted(piece, self._bounds[number])))
        return stacked(blocks, self.shape[1], self.dtype)

    def free(self) -> None:
        super().free()
        spool, self._spool, self._last = self._spool, None, None
        if spool is not None:
            spool.free()

    def _start_spool(self) -> None:
        """Each fragment of scattered rows would otherwise cost a pass of calls."""
        with self._turn:
            if self._spool is None:
                require_disk(self.csr_bytes, "Keeping the rows for a cut that isn't contiguous")
                blocks = (block for _, block in self.blocks())
                self._spool, self._last = spooled(blocks, self.shape, self.dtype), None
        if self._is_closed:  # by another thread, meanwhile
            self.free()

    def _block(self, number: int) -> Csr:
        rows = slice(*self._bounds[number : number + 2])
        with self._turn:
            if (last := self._last) is None or last[0] != number:
                block, _ = self._call(rows)
                if checksum(block) != self._checksums[number]:
                    raise InputError(
                        f"{_call_text(rows)} gave other entries than the first time. It must always give the "
                        "same: seed any randomness with `start`, and announce new values with D.update."
                    )
                self._last = last = number, of_type(block, self.dtype)
            return last[1]

    def _call(self, rows: slice) -> tuple[Csr, bool]:
        """A canonical copy, since the function may use its arrays again, and whether it held integers."""
        with self._turn:
            try:
                given = self._function(rows.start, rows.stop)
            except Exception as error:
                raise InputError(f"{_call_text(rows)} raised {type(error).__name__}: {error}") from error
            try:
                return _checked(given, rows, self.shape[1]), holds_integers(given)
            except InputError as refusal:
                raise InputError(f"{_call_text(rows)} gave a block that can't be used. {refusal}") from None


def _call_text(rows: slice) -> str:
    return f"The function of Rows, called as f({rows.start}, {rows.stop}) for {described(rows)},"


def _checked(given: Any, rows: slice, columns: int) -> Csr:
    shape = rows.stop - rows.start, columns
    if not scipy.sparse.issparse(given) and not isinstance(given, np.ndarray):
        raise InputError(f"Expected a SciPy sparse matrix or a 2-D array, not {type(given).__name__}.")
    sparse: Any = given
    if sparse.shape != shape:
        raise InputError(f"Its shape is {sparse.shape}, and those rows with all columns have shape {shape}.")
    if scipy.sparse.issparse(given) and not sparse.nnz:  # spares a mostly empty matrix the checks of each row
        return Csr(shape, dtype=floating_type(sparse.dtype))
    return as_csr(given, copy=True, first_row=rows.start)
