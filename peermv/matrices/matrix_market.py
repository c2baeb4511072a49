"""Matrix Market: matrices and vectors, coordinate and array, in every field and symmetry."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.dialects import COMMENT, CONTENT, find_dialect
from peermv.matrices.entries import Entries, SpooledEntries, Symmetry, bad_diagonal
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.long_vectors import densify, fill, new_block, scratch_for
from peermv.matrices.row_source import RowSource
from peermv.matrices.sorting import is_large
from peermv.matrices.sources import LineError, Source
from peermv.matrices.tables import Records, TextTable, counted
from peermv.matrices.triplets import Triplets

BANNER = re.compile(r'^[ \t"]*%+[ \t]*MatrixMarket\W+(?:matrix|vector)\b', re.IGNORECASE | re.MULTILINE)
EXAMPLE_BANNER = "%%MatrixMarket matrix coordinate real general"
# What follows the indices on each line.
FIELDS = {
    "real": ["value"],
    "double": ["value"],
    "integer": ["value"],
    "unsigned-integer": ["value"],
    "complex": ["real part", "imaginary part"],
    "pattern": [],
}


@dataclass(frozen=True)
class MatrixMarketHeader:
    """What the banner and the size line declare.

    `count` is how many lines of entries follow.
    """

    is_vector: bool
    is_array: bool
    field: str
    symmetry: Symmetry
    shape: tuple[int, int]
    count: int

    @property
    def dtype(self) -> type:
        return complex if self.field == "complex" else float

    @property
    def indices(self) -> list[str]:
        return [] if self.is_array else ["index"] if self.is_vector else ["row", "column"]


def read_matrix(source: Source) -> RowSource:
    with Lines(source) as lines:
        return _read_entries(lines, _read_header(lines, source), source)


def read_dense(source: Source) -> Array:
    """The contents as a 2-D array, of integers if the file is an array of them."""
    with Lines(source) as lines:
        header = _read_header(lines, source)
        block = new_block(source, header.shape, header.dtype)
        if not header.is_array or header.symmetry != "general":
            return densify(_read_entries(lines, header, source), block)
        are_integers = header.field.endswith("integer")
        for part, run in _runs(lines, header, signed_zeros=True):
            values = _values(run, header)
            fill(block, part.start, values, by_columns=header.shape[1] > 1)
            are_integers = are_integers and bool(((np.abs(values) < 2**53) & (values % 1 == 0)).all())
    return scratch_for(source, block.size).copy(block, np.int64) if are_integers else block


def _read_header(lines: Lines, source: Source) -> MatrixMarketHeader:
    lines.skip_to(BANNER)
    banner = lines.take() or ""
    words = re.findall(r"[\w-]+", banner.lower().partition("matrixmarket")[2].partition("%")[0])
    if len(words) != 4:
        raise LineError(lines.number, f"The banner {quoted(banner)} must be like '{EXAMPLE_BANNER}'.")
    kind, layout, field, symmetry = words
    for what, word, choices in (
        ("format", layout, ["coordinate", "array"]),
        ("field", field, [name for name in FIELDS if FIELDS[name] or layout != "array"]),
        ("symmetry", symmetry, ["general"] if kind == "vector" else get_args(Symmetry)),
    ):
        if word not in choices:
            raise LineError(lines.number, f"The {what} {quoted(word)} isn't one of: {', '.join(choices)}.")
    is_vector, is_array = kind == "vector", layout == "array"
    names = (["length"] if is_vector else ["rows", "columns"]) + ([] if is_array else ["entries"])
    sizes = _read_sizes(lines, names)
    rows, columns = sizes[0], 1 if is_vector else sizes[1]
    if not is_array:
        count = sizes[-1]
    elif symmetry == "general":
        count = rows * columns
    else:
        count = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    source.require_bytes(2 * count, f"{count:,} entries")
    return MatrixMarketHeader(is_vector, is_array, field, cast(Symmetry, symmetry), (rows, columns), count)


def _read_sizes(lines: Lines, names: list[str]) -> list[int]:
    if not lines.skip_to(CONTENT):
        raise InputError(f"The file ends before its size line ({', '.join(names)}). It is cut short.")
    line = COMMENT.sub("", lines.take() or "")
    sizes = re.findall(r'[^\s,;|"]+', line)
    if len(sizes) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,18}", size) for size in sizes):
        raise LineError(
            lines.number,
            f"Expected the size line, with {counted(len(names), 'whole number')} ({', '.join(names)}), "
            f"but found {quoted(line)}.",
        )
    return [int(size) for size in sizes]


def _read_entries(lines: Lines, header: MatrixMarketHeader, source: Source) -> RowSource:
    declared = header.shape, header.count, header.field == "complex", header.symmetry
    spools = source.may_spool and is_large(header.shape, header.count, mirrored=header.symmetry != "general")
    entries = SpooledEntries(*declared, source.progress_of_sorting()) if spools else Entries(*declared)
    for part, run in _runs(lines, header):
        if header.is_array:
            rows, columns = _array_positions(part, header)
        else:
            rows = run.indices(0, "row index", 1, header.shape[0]) - 1
            columns = 0 * rows if header.is_vector else run.indices(1, "column index", 1, header.shape[1]) - 1
        batch = Triplets(rows, columns, _values(run, header))
        run.refuse_any(*bad_diagonal(batch, header.symmetry))
        entries.write(part.start, batch)
    return entries.to_rows()


def _runs(
    lines: Lines, header: MatrixMarketHeader, *, signed_zeros: bool = False
) -> Iterator[tuple[slice, Records]]:
    """Exactly the declared entries, in runs, each with its place among them."""
    names = header.indices + FIELDS[header.field]
    meaning = f"{counted(len(names), 'number')} ({', '.join(names)}) under a {header.field} banner"
    dialect = find_dialect(lines, one_column=len(names) == 1)
    table = TextTable(dialect, len(names), meaning, signed_zeros=signed_zeros)
    return table.read_exactly(lines, header.count, "entries")


def _values(run: Records, header: MatrixMarketHeader) -> Array:
    if header.field == "pattern":
        return np.ones(len(run.numbers))
    if header.field == "complex":
        return np.ascontiguousarray(run.numbers[:, -2:]).view(complex)[:, 0]
    return run.numbers[:, -1]


def _array_positions(part: slice, header: MatrixMarketHeader) -> tuple[Array, Array]:
    """Arrays run down the columns, and from the diagonal on if they store one triangle."""
    places, size = np.arange(part.start, part.stop), header.shape[0]
    if header.symmetry == "general":
        return places % size, places // size
    first_rows = np.arange(size) + (header.symmetry == "skew-symmetric")
    ends = np.cumsum(size - first_rows)
    columns = np.searchsorted(ends, places, side="right")
    return size - (ends[columns] - places), columns
