"""MATLAB's level 5 .mat files (save -v6 and -v7).

SciPy's reader trusts the sizes in the file and crashes on damaged ones, so the few kinds of element that a
sparse problem needs are parsed here. A file is a 128-byte header and a row of elements; an element is a type,
a length and that many bytes; an array is an element made of elements.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr, check_indices, check_pointers
from peermv.matrices.entries import Problem, as_rhs
from peermv.matrices.limits import require_memory, require_room_for_matrix
from peermv.matrices.sources import Source

MAGIC = b"MATLAB "
HEADER_BYTES = 128
ARRAY, COMPRESSED = 14, 15
NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
STRUCT_CLASS, SPARSE_CLASS, NUMBER_CLASSES = 2, 5, range(6, 16)
COMPLEX_FLAG, LOGICAL_FLAG = 0x800, 0x200
DAMAGED = "The MATLAB file is cut short or damaged."


@dataclass(frozen=True)
class Element:
    type: int
    data: memoryview
    order: str

    def numbers(self) -> Array:
        if self.type not in NUMBER_TYPES or len(self.data) % int(NUMBER_TYPES[self.type][1]):
            raise InputError(DAMAGED)
        return np.frombuffer(self.data, self.order + NUMBER_TYPES[self.type])

    def integers(self) -> Array:
        numbers = self.numbers()
        if numbers.dtype.kind == "f" or not len(numbers) or numbers.min() < 0:
            raise InputError(DAMAGED)
        return numbers

    def children(self) -> Iterator["Element"]:
        at = 0
        while at + 8 <= len(self.data):
            kind, size = struct.unpack_from(f"{self.order}II", self.data, at)
            if kind >> 16:  # up to four bytes share the tag's eight
                kind, size, start, end = kind & 0xFFFF, kind >> 16, at + 4, at + 8
            else:
                start, end = at + 8, at + 8 + size + -size % 8
            if start + size > min(end, len(self.data)):
                raise InputError(DAMAGED)
            yield Element(kind, self.data[start : start + size], self.order)
            at = end


class Variable:
    """An array whose contents are parsed only on request, and only once."""

    def __init__(self, element: Element) -> None:
        self._parts = element.children()
        self._flags = int(self._next().integers()[0])
        self.kind = self._flags & 0xFF
        self.shape: tuple[int, ...] = ()
        self.name = ""
        if self.kind in (STRUCT_CLASS, SPARSE_CLASS, *NUMBER_CLASSES):
            self.shape = tuple(self._next().integers()[:32].tolist())
            self.name = bytes(self._next().data[:64]).decode("ascii", "replace")

    def fields(self) -> dict[str, "Variable"]:
        """The fields A and b of a structure."""
        width, names = int(self._next().integers()[0]), self._next().data
        found = {}
        for start in range(0, len(names), max(width, 1)):
            name, element = bytes(names[start : start + width]).partition(b"\0")[0], self._next()
            if name in (b"A", b"b") and len(element.data):
                found[name.decode()] = Variable(element)
        return found

    def matrix(self) -> Csr:
        if self.kind != SPARSE_CLASS:
            return as_csr(self.dense(), copy=False)
        rows, columns = self._two_dimensions()
        indices, pointers = self._next().numbers(), self._next().integers()
        check_pointers(pointers, columns, len(indices), "column")
        count = int(pointers[-1])
        require_room_for_matrix(rows, columns, count, 16 if self._flags & COMPLEX_FLAG else 8)
        check_indices(indices[:count], rows, "row")
        parts = self._values(count), indices[:count].astype(np.int32), pointers.astype(np.int32)
        return as_csr(scipy.sparse.csc_array(parts, shape=(rows, columns)), copy=False)

    def dense(self) -> Array:
        rows, columns = self._two_dimensions()
        require_memory(32 * (rows * columns + rows), f"A block of {rows:,} × {columns:,} values")
        if self.kind == SPARSE_CLASS:
            return self.matrix().toarray()
        return self._values(rows * columns).reshape((rows, columns), order="F")

    def _two_dimensions(self) -> tuple[int, int]:
        if self.kind == STRUCT_CLASS or len(self.shape) != 2 or max(self.shape) >= 2**31:
            raise InputError("Problem.A and Problem.b must be 2-D arrays of numbers.")
        return self.shape[0], self.shape[1]

    def _values(self, count: int) -> Array:
        is_complex = bool(self._flags & COMPLEX_FLAG)
        parts = [self._stored_numbers(count) for _ in range(1 + is_complex)]
        values = np.empty((count, len(parts)))
        with np.errstate(invalid="ignore"):
            for at, part in enumerate(parts):
                values[:, at] = part
        return (values.view(complex) if is_complex else values)[:, 0]

    def _stored_numbers(self, count: int) -> Array:
        element = self._next()
        # MATLAB labels the single bytes of a logical sparse array as doubles.
        mislabelled = self._flags & LOGICAL_FLAG and len(element.data) < 8 * count and element.type == 9
        numbers = np.frombuffer(element.data, np.uint8) if mislabelled else element.numbers()
        if len(numbers) < count:
            raise InputError(DAMAGED)
        return numbers[:count]

    def _next(self) -> Element:
        element = next(self._parts, None)
        if element is None:
            raise InputError(DAMAGED)
        return element


def read_problem(source: Source, *, with_rhs: bool) -> Problem:
    problem: dict[str, Variable] = {}
    sparse: dict[str, Variable] = {}
    loose_rhs = None
    for variable in _variables(source):
        if variable.kind == STRUCT_CLASS:
            if variable.name == "Problem" and math.prod(variable.shape) == 1:
                problem = variable.fields()
        elif variable.name == "b":
            loose_rhs = variable
        elif variable.kind == SPARSE_CLASS:
            sparse[variable.name] = variable
    if "A" in problem:
        chosen, rhs = problem["A"], problem.get("b")
    elif not sparse and loose_rhs and loose_rhs.kind == SPARSE_CLASS:
        chosen, rhs = loose_rhs, None
    elif len(sparse) == 1:
        (chosen,) = sparse.values()
        rows = chosen.shape[0]
        fits = loose_rhs and (loose_rhs.shape[:1] == (rows,) or loose_rhs.shape == (1, rows))
        rhs = loose_rhs if fits else None
    elif sparse:
        raise InputError(f"It has several sparse variables, {list(sparse)[:10]}. Save the matrix alone.")
    else:
        raise InputError("It has neither Problem.A nor a sparse variable. Save A = sparse(A).")
    matrix = chosen.matrix()
    if not with_rhs or rhs is None or 0 in rhs.shape:
        return Problem(matrix)
    return Problem(matrix, as_rhs(rhs.dense(), matrix.shape[0]))


def _variables(source: Source) -> Iterator[Variable]:
    header = source.stream.read(HEADER_BYTES)
    if header.startswith(b"MATLAB 7.3"):
        raise InputError(
            "MATLAB 7.3 (HDF5) files aren't read. Save it with -v7, or use its Matrix Market form."
        )
    order = {b"IM": "<", b"MI": ">"}.get(header[126:])
    if order is None:
        raise InputError(DAMAGED)
    while tag := source.stream.read(8):
        kind, size = struct.unpack(f"{order}II", tag.ljust(8, b"\xff"))
        if kind not in (ARRAY, COMPRESSED) or size > source.max_bytes:
            raise InputError(DAMAGED)
        require_memory(size, "A variable")
        data = source.stream.read(size)
        if len(data) < size:
            raise InputError(DAMAGED)
        contents = _inflate(data, order) if kind == COMPRESSED else data
        source.report()
        if contents:
            yield Variable(Element(ARRAY, memoryview(contents), order))


def _inflate(data: bytes, order: str) -> bytes:
    """The contents of a compressed array, which may be no longer than its tag says."""
    inflater = zlib.decompressobj()
    kind, size = struct.unpack(f"{order}II", inflater.decompress(data, 8).ljust(8, b"\xff"))
    if kind != ARRAY:
        raise InputError(DAMAGED)
    require_memory(2 * size, "A compressed variable")
    contents = inflater.decompress(inflater.unconsumed_tail, size + 8)
    if len(contents) < size or not inflater.eof:
        raise InputError(DAMAGED)
    return contents
