"""Values as standard files and back: one JSON file, and a .npy file for each array in it.

In the JSON, an object with a single key that starts with `$` stands for what JSON lacks. Stores keep these
files, so a tag never changes its meaning.
"""

import hashlib
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr, csr_view
from peermv.drivers.arguments import RowSums
from peermv.errors import InputError
from peermv.matrices import as_csr
from peermv.matrices.recipes import generated_rows
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.protocol.detached import Bundle, StoredFile
from peermv.scratch import count_touched, each_stretch

PIECE_BYTES = 2**22
LARGEST_WHOLE_BYTES = 2**27  # beyond it, a coordinator plans without the whole pattern at once
_LONGEST_HEADER_BYTES = 4096

Pieces: TypeAlias = Callable[[], Iterator[bytes]]  # a file's contents from their start


@dataclass(frozen=True)
class Packed:
    """A bundle whose files are made from the values each time that they are read."""

    files: Bundle
    pieces: dict[str, Pieces]


class _StoredRows(RowsInMemory):
    """A matrix whose arrays, if they are large, are mapped from a store's files."""

    @property
    def fits_whole(self) -> bool:
        return self.csr_bytes <= LARGEST_WHOLE_BYTES


def pack(value: object) -> Packed:
    """Reads every array once, for its checksum. None may change afterwards."""
    packer = _Packer()
    text = json.dumps(packer.tagged(value), allow_nan=False, indent=1).encode()
    packer.add(".json", lambda: (text[at : at + PIECE_BYTES] for at in range(0, len(text), PIECE_BYTES)))
    *arrays, index = packer.files.values()
    return Packed((index, *arrays), packer.pieces)


class _Packer:
    """Collects the files of one bundle."""

    def __init__(self) -> None:
        self.files: dict[str, StoredFile] = {}
        self.pieces: dict[str, Pieces] = {}

    def add(self, suffix: str, pieces: Pieces) -> str:
        checksum, size_bytes = hashlib.sha256(), 0
        for piece in pieces():
            checksum.update(piece)
            size_bytes += len(piece)
        name = checksum.hexdigest() + suffix
        self.files[name], self.pieces[name] = StoredFile(name, size_bytes), pieces
        return name

    def tagged(self, value: Any) -> object:
        match value.item() if isinstance(value, np.generic) else value:
            case float() as number if not math.isfinite(number):
                return {"$float": repr(number)}
            case None | bool() | int() | float() | str() as plain:
                return plain
            case complex() as number:
                return {"$complex": self.tagged([number.real, number.imag])}
            case bytes() as data:
                return {"$bytes": self._array(np.frombuffer(data, np.uint8))}
            case np.ndarray() as array if array.dtype.kind in "biufc":
                return {"$array": self._array(array)}
            case np.ndarray() as names if names.dtype.kind in "OUT" and names.ndim == 1:
                return {"$names": [str(name) for name in names]}
            case list() as items:
                return [self.tagged(item) for item in items]
            case tuple() as items:
                return {"$tuple": self.tagged(list(items))}
            case dict() as mapping if all(isinstance(key, str) and key[:1] != "$" for key in mapping):
                return {key: self.tagged(item) for key, item in mapping.items()}
            case dict() as mapping:
                return {"$dict": self.tagged([list(pair) for pair in mapping.items()])}
            case RowSums():
                return {"$row_sums": None}
            case RowSource() as source:
                return {"$generator": source.recipe} if source.recipe else {"$rows": self._csr(source)}
            case matrix if scipy.sparse.issparse(matrix):
                return {"$csr": self._csr(RowsInMemory(as_csr(matrix, copy=False)))}
        raise InputError(f"A detached job can't store a value of type {type(value).__name__}.")

    def _array(self, array: Array) -> str:
        return self.add(".npy", partial(_npy_pieces, array.shape, array.dtype, lambda: [array]))

    def _csr(self, source: RowSource) -> dict[str, object]:
        index = np.dtype(np.int32 if max(source.nnz, *source.shape) < 2**31 else np.int64)

        def entries(part: str, dtype: np.dtype[Any]) -> str:
            def blocks() -> Iterator[Array]:
                return (getattr(block, part)[: block.nnz] for _, block in source.blocks())

            return self.add(".npy", partial(_npy_pieces, (source.nnz,), dtype, blocks))

        def starts() -> Iterator[Array]:
            yield np.zeros(1, index)
            before = 0
            for _, block in source.blocks():
                yield block.indptr[1:].astype(index) + before
                before += int(block.nnz)

        return {
            "shape": [int(size) for size in source.shape],
            "indptr": self.add(".npy", partial(_npy_pieces, (source.shape[0] + 1,), index, starts)),
            "indices": entries("indices", index),
            "data": entries("data", source.dtype),
        }


def _npy_pieces(
    shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Callable[[], Iterable[Array]]
) -> Iterator[bytes]:
    """The .npy file of the array that consists of `blocks`, one below the other."""
    dtype, header = dtype.newbyteorder("<"), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    pending = header.getvalue()  # goes with the first numbers, so that a small file is one piece
    step = max(1, PIECE_BYTES // max(1, dtype.itemsize * math.prod(shape[1:])))
    for block in map(np.atleast_1d, blocks()):
        for start in range(0, len(block) if block.size else 0, step):
            yield pending + block[start : start + step].astype(dtype, copy=False).tobytes()
            pending = b""
            count_touched(min(block.nbytes, PIECE_BYTES))
    if pending:
        yield pending


def unpack(bundle: Bundle, contents: Callable[[str], Array]) -> Any:
    """The value that was packed. `contents` gives a file's bytes, of which the arrays are views."""

    def array(name: str) -> Array:
        if name not in {file.name for file in bundle}:
            raise ValueError(f"the bundle has no file {name!r}")
        return _array_in(contents(name))

    def csr(parts: dict[str, Any]) -> Csr:
        return _checked_csr(parts["shape"], *(array(parts[name]) for name in ("indptr", "indices", "data")))

    readers: dict[str, Callable[[Any], object]] = {
        "$float": float,
        "$complex": lambda parts: complex(*parts),
        "$bytes": lambda name: array(name).tobytes(),
        "$array": array,
        "$names": lambda names: np.array(names, object),
        "$tuple": tuple,
        "$dict": dict,
        "$row_sums": lambda _: RowSums(),
        "$generator": generated_rows,
        "$rows": lambda parts: _StoredRows(csr(parts)),
        "$csr": csr,
    }

    def untagged(mapping: dict[str, Any]) -> object:
        tag = next(iter(mapping), "")
        return readers[tag](mapping[tag]) if tag in readers else mapping

    return json.loads(contents(bundle[0].name).tobytes(), object_hook=untagged)


def _array_in(npy: Array) -> Array:
    header = io.BytesIO(npy[:_LONGEST_HEADER_BYTES].tobytes())
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return npy[header.tell() :].view(dtype).reshape(shape)


def _checked_csr(shape: list[int], indptr: Array, indices: Array, data: Array) -> Csr:
    """Kernels trust the indices."""
    rows, columns = shape
    is_whole = len(indptr) == rows + 1 and indptr[0] == 0 and indptr[-1] == len(indices) == len(data)
    if not is_whole or any(each_stretch(lambda start, end: (end < start).any(), indptr[:-1], indptr[1:])):
        raise ValueError("a matrix's rows don't match its entries")
    if not all(each_stretch(lambda some: 0 <= some.min() <= some.max() < columns, indices)):
        raise ValueError("a matrix has entries outside its columns")
    return csr_view(data, indices, indptr, columns)
