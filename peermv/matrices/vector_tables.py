"""Vectors as text or CSV: one row a line, one column a vector."""

import re

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.dialects import find_layout
from peermv.matrices.lines import Lines
from peermv.matrices.sources import Source
from peermv.matrices.tables import Growing, Table, counted

ROW_NUMBER_NAME = re.compile(r"|i|id|idx|index|row|node|vertex|no\.?|nr\.?|unnamed: 0")
COMPLEX_NAMES = (["re", "im"], ["real", "imag"], ["real", "imaginary"])
NOT_AN_INTEGER = re.compile(r"[.eEdDij]")


def read_block(source: Source) -> Array:
    """The table as a 2-D array, of integers if every value is written as one."""
    with Lines(source) as lines:
        layout = find_layout(lines, maybe_one_column=True)
        columns = layout.filled_columns
        meaning = f"{counted(layout.width, 'field')}, as above"
        table = Table(layout.dialect, layout.width, meaning, columns, complex_cells=True, signed_zeros=True)
        gathered, integers = Growing(), not layout.dialect.decimal_comma
        for run in table.read(lines):
            gathered.append(run.numbers)
            integers = integers and not NOT_AN_INTEGER.search(run.text)
    block = gathered.finish()
    names = [layout.names[at] for at in columns] if layout.names else []
    if len(names) > 1 and ROW_NUMBER_NAME.fullmatch(names[0]):
        block, names = _without_row_numbers(block), names[1:]
    if names in COMPLEX_NAMES:
        return block[:, :1] + 1j * block[:, 1:]
    return block.astype(np.int64) if integers and np.abs(block).max() < 2**53 else block


def _without_row_numbers(block: Array) -> Array:
    numbers = block[:, 0]
    if numbers[0] not in (0, 1) or (np.diff(numbers) != 1).any():
        raise InputError(
            "The header says that the first column numbers the rows, but it doesn't count up from 0 or 1. "
            "Sort the rows by it, or rename it if it is a vector."
        )
    return block[:, 1:]
