"""Vectors as text or CSV: one row a line, one column a vector."""

import re
from collections.abc import Callable

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices import long_vectors
from peermv.matrices.dialects import MAX_TITLE_LINES, MISSING, TextLayout, find_layout, without_comments
from peermv.matrices.file_array import FileArray
from peermv.matrices.growing import Growing
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sources import LineError, Source
from peermv.matrices.tables import TextTable, counted
from peermv.scratch import Scratch, each_stretch, stretches

ROW_NUMBER_NAME = re.compile(r"i|id|idx|index|row|node|vertex|no\.?|nr\.?|unnamed: 0")
COMPLEX_NAMES = (["re", "im"], ["real", "imag"], ["real", "imaginary"])
NOT_AN_INTEGER = re.compile(r"[.eEdDij]")


def read_block(source: Source) -> Array:
    """The table as a 2-D array, of integers if every value is written as one."""
    empty_lines: list[int] = []

    def note_empty_cells(first_line: int, text: str) -> str:
        if '""' in text and len(empty_lines) <= MAX_TITLE_LINES:
            empty_lines.extend(at for at, line in enumerate(text.split("\n"), first_line) if line == '""')
        return text

    with Lines(source, note_empty_cells) as lines:
        layout = find_layout(lines, maybe_one_column=True)
        filled = layout.filled_columns
        columns = filled[:1] + [at for at in filled[1:] if not _holds_remarks(layout, at)]
        meaning = f"{counted(layout.width, 'field')}, as above"
        table = TextTable(
            layout.dialect, layout.width, meaning, columns, complex_cells=True, signed_zeros=True
        )
        gathered = Growing(long_vectors.HELD_VALUES if source.may_spool else None)
        integers = not layout.dialect.decimal_comma
        for run in table.read(lines):
            gathered.append(run.numbers.ravel())
            integers = integers and not NOT_AN_INTEGER.search(without_comments(run.text))
    # In a single column, "" is how a missing value is written. To skip it would shift the rest.
    if layout.width == 1 and (missing := [line for line in empty_lines if line > layout.header_line]):
        raise LineError(missing[0], "A cell is empty. Write 0 for a zero.")
    values = gathered.finish()
    block = (values.window(0, len(values)) if isinstance(values, FileArray) else values).reshape(
        -1, len(columns)
    )
    scratch = long_vectors.scratch_for(source, block.size)
    names = [layout.names[at] for at in columns] if layout.names else []
    numbering = [
        at for at, name in enumerate(names) if ROW_NUMBER_NAME.fullmatch(name) or (at, name) == (0, "")
    ]
    if numbering and len(names) > 1:
        _require_in_order(block, numbering[0], names.pop(numbering[0]))
        block = _converted(block, lambda rows: np.delete(rows, numbering[0], axis=1), scratch)
    if names in COMPLEX_NAMES:
        return _converted(block, lambda rows: rows[:, :1] + 1j * rows[:, 1:], scratch)
    if integers and all(each_stretch(lambda rows: np.abs(rows).max() < 2**53, block)):
        return scratch.copy(block, np.int64)
    return block


def _converted(block: Array, convert: Callable[[Array], Array], scratch: Scratch) -> Array:
    first = convert(block[:1])
    converted = scratch.empty((len(block), first.shape[1]), first.dtype)
    for rows in stretches(*block.shape):
        converted[rows] = convert(block[rows])
    return converted


def _holds_remarks(layout: TextLayout, column: int) -> bool:
    """Whether a named column has words and nothing that might be meant as a number."""
    cells = list(filter(None, layout.cells(column))) if layout.names else []
    return bool(cells) and all(
        cell[0].isalpha() and not MISSING.fullmatch(cell) and layout.dialect.number(cell) is None
        for cell in cells
    )


def _require_in_order(block: Array, column: int, name: str) -> None:
    first = block[0, column]
    if first not in (0, 1) or any(
        (block[rows, column] != first + np.arange(rows.start, rows.stop)).any()
        for rows in stretches(*block.shape)
    ):
        raise InputError(
            f"The column {quoted(name)} seems to number the rows, but it doesn't count up from 0 or 1. "
            "Sort the rows by it, or rename it if it is a vector."
        )
