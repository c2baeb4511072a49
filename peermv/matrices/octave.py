"""Octave's text format, which its `save` writes by default.

Each variable is a few lines such as "# name: A" and "# rows: 3", and then its values. A cell or a structure
is followed by its members, which are written as variables too.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.matrices.canonical import as_csr
from peermv.matrices.dialects import CONTENT, Dialect
from peermv.matrices.entries import Entries
from peermv.matrices.limits import require_room_for_block, require_room_for_matrix
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sources import LineError, Source
from peermv.matrices.tables import Records, TextTable, counted
from peermv.matrices.variables import PROBLEM_FIELDS, Variable

_NUMBERS = r"(?:sparse )?(?:float |u?int\d+ )?(?:complex )?(?:bool|(?:bool |diagonal )?matrix|scalar)"
NUMBER_TYPE = re.compile(_NUMBERS)
START = re.compile(
    r"(?:\s|[#%].*\n)*?[#%] *(?:Created by Octave|name: .*\n\s*[#%] *type: (?:global )?"
    rf"(?:{_NUMBERS}|(?:scalar )?struct|cell|(?:sq_)?string|(?:double_)?range|permutation matrix) *\n)"
)
NAME = re.compile(r"^[ \t]*[#%] *name: ", re.MULTILINE)
KEYWORD = re.compile(r"^[ \t]*[#%] *(\w+): *(.*)", re.MULTILINE)
CONTAINERS = ("struct", "scalar struct", "class", "function handle")
PAIR_MARKS = str.maketrans("(,)", "   ")
# These hold numbers, but not as a list of them.
PACKED_TYPES = {"range": "x(:)", "double_range": "x(:)", "permutation matrix": "sparse(x)"}


@dataclass(frozen=True)
class OctaveHeader:
    """What stands above a variable's values. `line` is the line of its name."""

    line: int
    name: str
    type: str
    shape: tuple[int, ...]
    sizes: dict[str, int]
    is_column_major: bool  # one value a line, and not one row

    @property
    def members(self) -> int:
        if self.type == "cell":
            return math.prod(self.shape)
        return self.sizes.get("length", 0) if self.type in CONTAINERS else 0


def read_variables(source: Source) -> list[Variable]:
    variables = []
    with Lines(source) as lines:
        for name, header in _visible(lines):
            is_sparse = "sparse" in header.type or "diagonal" in header.type
            if NUMBER_TYPE.fullmatch(header.type) or header.type in PACKED_TYPES:
                variables.append(Variable(name, header.shape, is_sparse, partial(_read, source, header)))
        if not lines.ends_with_line_break:
            raise LineError(lines.number, "The last line has no line break, so the file may be cut short.")
    return variables


def _visible(lines: Lines) -> Iterator[tuple[str, OctaveHeader]]:
    """The variables, and the fields of Problem that are read."""
    outer: list[int] = []  # how many members each open cell or structure has left
    in_problem = False
    while lines.skip_to(NAME):
        header = _read_header(lines)
        if not outer:
            in_problem = (header.name, header.type) == ("Problem", "scalar struct")
            yield header.name, header
        else:
            if in_problem and len(outer) == 1 and header.name in PROBLEM_FIELDS:
                yield f"Problem.{header.name}", header
            outer[-1] -= 1
        outer.append(header.members)
        while outer and not outer[-1]:
            outer.pop()


def _read_header(lines: Lines) -> OctaveHeader:
    line = lines.number + 1
    words: dict[str, str] = {}
    shape: tuple[int, ...] = ()
    while lines.skip_to() and (keyword := lines.match(KEYWORD)) and keyword[1] not in words:
        lines.take()
        words[keyword[1]] = keyword[2].strip()
        if words.get("type") == "function handle":  # its code stands above the count of what it captured
            lines.skip_to(KEYWORD)
        if keyword[1] == "ndims":
            shape = tuple(_whole(size, lines) for size in (lines.take() or "").split())
    sizes: dict[str, int] = {
        key: _whole(words[key], lines) for key in ("rows", "columns", "nnz", "length") if key in words
    }
    kind = words.get("type", "").removeprefix("global ")
    if "rows" in sizes and "columns" in sizes:
        shape = sizes["rows"], sizes["columns"]
    elif kind in PACKED_TYPES:
        shape = (2, 2) if "matrix" in kind else (1, 2)  # enough to be chosen, and refused by name
    elif not kind or ("matrix" in kind and not shape and NUMBER_TYPE.fullmatch(kind)):
        raise LineError(
            line, "This variable's header lacks its type or its size. It is cut short or damaged."
        )
    return OctaveHeader(line, words["name"], kind, shape or (1, 1), sizes, "ndims" in words)


def _whole(text: str, lines: Lines) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise LineError(lines.number, f"The size {quoted(text)} isn't a whole number.")
    return int(text)


def _read(source: Source, header: OctaveHeader) -> Array | Csr:
    if header.type in PACKED_TYPES:
        cure = PACKED_TYPES[header.type]
        raise LineError(
            header.line, f"A {header.type} is saved without its entries. Save {cure} instead of x."
        )
    if "sparse" in header.type:
        return _read_sparse(source, header)
    rows, columns = header.shape
    if "diagonal" in header.type:
        require_room_for_matrix(rows, columns, min(rows, columns))
        diagonal = _read_values(source, header, min(rows, columns), 1).ravel()
        places = np.arange(len(diagonal))
        return as_csr(scipy.sparse.coo_array((diagonal, (places, places)), shape=(rows, columns)), copy=False)
    require_room_for_block(rows, columns)
    if header.is_column_major:
        values = _read_values(source, header, rows * columns, 1).reshape(header.shape, order="F")
    else:
        values = _read_values(source, header, rows, columns)
    is_integer = "int" in header.type and (np.abs(values) < 2**53).all() and (values.real % 1 == 0).all()
    return values.real.astype(np.int64) if is_integer else values


def _read_sparse(source: Source, header: OctaveHeader) -> Csr:
    if "nnz" not in header.sizes:
        raise LineError(header.line, "This sparse matrix's header lacks its line '# nnz:'.")
    (rows, columns), count, is_complex = header.shape, header.sizes["nnz"], "complex" in header.type
    source.require_bytes(6 * count, f"{count:,} entries")
    entries = Entries((rows, columns), count, is_complex, "general")
    for part, run in _runs(source, header, count, 3 + is_complex):
        entries.rows[part] = run.indices(0, "row index", 1, rows) - 1
        entries.columns[part] = run.indices(1, "column index", 1, columns) - 1
        entries.values[part] = np.ascontiguousarray(run.numbers[:, 2:]).view(entries.values.dtype)[:, 0]
    return entries.to_csr()


def _read_values(source: Source, header: OctaveHeader, rows: int, columns: int) -> Array:
    source.require_bytes(2 * rows * columns, f"{rows * columns:,} values")
    is_complex = "complex" in header.type
    numbers = np.empty((rows, columns * (1 + is_complex)))
    for part, run in _runs(source, header, rows if columns else 0, numbers.shape[1]):
        numbers[part] = run.numbers
    return numbers.view(complex) if is_complex else numbers


def _runs(source: Source, header: OctaveHeader, count: int, width: int) -> Iterator[tuple[slice, Records]]:
    """Exactly the variable's `count` rows of numbers, in runs, each with its place among them."""
    ended = False

    def own_lines(first_line: int, text: str) -> str:
        """Blanks the lines of other variables, and spells (1,2) as two numbers."""
        nonlocal ended
        above = max(0, header.line + 1 - first_line)
        if ended or above > text.count("\n"):
            return "\n" * text.count("\n")
        text = text.split("\n", above)[-1]
        if "name:" in text and (following := NAME.search(text)):
            ended, text = True, text[: following.start()] + "\n" * text.count("\n", following.start())
        return "\n" * above + (text.translate(PAIR_MARKS) if "complex" in header.type else text)

    with Lines(source, own_lines) as lines:
        if header.is_column_major and lines.skip_to(CONTENT):
            lines.take()  # the shape
        yield from TextTable(Dialect(), width, counted(width, "number")).read_exactly(lines, count, "rows")
