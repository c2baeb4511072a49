"""Vectors and blocks of vectors, in and out."""

import csv
import gzip
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from peermv.arrays import Array
from peermv.atomic import check_writable, replacing
from peermv.errors import InputError
from peermv.matrices.canonical import floating_type
from peermv.matrices.loading import open_variables
from peermv.matrices.long_vectors import down_the_columns, first_row_not_finite, scratch_for
from peermv.matrices.sources import Progress, Source, opened, spooled_or_held
from peermv.scratch import count_touched, each_stretch
from peermv.spreadsheets import as_cell_text

SEPARATORS = {".txt": " ", ".dat": " ", "": " ", ".csv": ",", ".tsv": "\t"}
SUFFIXES = (".npy", ".mtx", *filter(None, SEPARATORS))
PIECE_VALUES = 1 << 16


def read_vectors(
    path: str | os.PathLike[str], *, rows: int | None = None, progress: Progress | None = None
) -> Array:
    """A vector (1-D), or a block with one vector a column (2-D). Integers stay integers.

    Args:
        path: The file.
        rows: How many rows it must have. A single row of so many values is taken for a vector.
        progress: Is called with the share of the file that has been read.

    >>> b = peermv.read_vectors("b.csv", rows=A.shape[0])
    """
    return _read_checked(path, rows, progress, may_spool=False)


def open_vectors(
    path: str | os.PathLike[str], *, rows: int | None = None, progress: Progress | None = None
) -> Array:
    """Like `read_vectors`, but long vectors go to a scratch file. Theirs may change while a job runs."""
    return _read_checked(path, rows, progress, may_spool=True)


def _read_checked(
    path: str | os.PathLike[str], rows: int | None, progress: Progress | None, *, may_spool: bool
) -> Array:
    name = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on ~nobody)
    with opened(name, progress, may_spool=may_spool) as source:
        array = spooled_or_held(source, partial(_read, source))
        if array.ndim not in (1, 2):
            raise InputError(f"Expected a vector or a 2-D block of vectors, but it has shape {array.shape}.")
        dtype = array.dtype if array.dtype.kind in "iu" else floating_type(array.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            array = scratch_for(source, array.size).contiguous(array, dtype)
        if (row := first_row_not_finite(array)) is not None:
            raise InputError(f"Row {row} (counting from 0) has a value that isn't finite.")
        return array if rows is None else _with_rows(array, rows)


def check_vector_path(path: str | os.PathLike[str]) -> None:
    """Refuse a destination that `write_vectors` would refuse, before the work is done."""
    _suffix(Path(path))
    check_writable(Path(path))


def write_vectors(path: str | os.PathLike[str], array: Array) -> None:
    """Write vectors atomically, so that every value reads back exactly.

    Args:
        path: The file. Its suffix names the format: .npy, .mtx, .txt, .csv or .tsv.
        array: A vector, or a block with one vector a column.

    >>> peermv.write_vectors("x.npy", result.x)
    """
    path, array = Path(path), np.asarray(array)
    check_vector_path(path)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufc":
        raise InputError(
            f"Can't write {path}: an array of {array.dtype} with shape {array.shape} isn't vectors."
        )
    suffix = _suffix(path)
    with writing(path) as out:
        if suffix == ".npy":
            header = np.lib.format.header_data_from_array_1_0(array)
            np.lib.format.write_array_header_1_0(out, header)
            write_bytes(out, array.T if header["fortran_order"] else array)
            return
        block = array if array.ndim == 2 else array[:, None]
        # "1,5" would be one number in half the world, so only a single column is written as integers.
        are_integers = block.dtype.kind in "iu" and block.shape[1] <= 1
        dtype = block.dtype if are_integers else np.dtype(complex if block.dtype.kind == "c" else float)
        texts = _matrix_market(block, dtype) if suffix == ".mtx" else _table(block, dtype, SEPARATORS[suffix])
        for text in texts:
            out.write(text.encode())


def write_bytes(out: IO[bytes], array: Array) -> None:
    """Its values in C order, a stretch at a time."""
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    for piece in each_stretch(np.ascontiguousarray, array):
        out.write(piece.reshape(-1).view(np.uint8).data)


def write_node_values(path: Path, nodes: Array, values: Array, heading: str) -> None:
    """Write a CSV row for each node. A name that starts like a formula gets an apostrophe, and stays text."""
    with writing(path) as out:
        out.write(f"node,{heading}\n".encode())
        for start in range(0, len(nodes), PIECE_VALUES):
            part, text = slice(start, start + PIECE_VALUES), io.StringIO()
            names = nodes[part].tolist()
            if nodes.dtype.kind == "U":
                names = [as_cell_text(name) for name in names]
            csv.writer(text, lineterminator="\n").writerows(zip(names, values[part].tolist(), strict=True))
            out.write(text.getvalue().encode())


def is_csv_path(path: Path) -> bool:
    return _suffix(path) == ".csv"


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Atomically, and compressed if the name ends in .gz."""
    zipped = path.suffix.lower() == ".gz"
    with (
        replacing(path) as file,
        gzip.GzipFile("", "wb", 1, file, mtime=0) if zipped else nullcontext(file) as out,
    ):
        yield cast(IO[bytes], out)


def _read(source: Source) -> Array:
    # Imported here because a peer needs none of the readers.
    from peermv.matrices import matrix_market, numpy_files, petsc, variables, vector_tables
    from peermv.matrices.sniffing import identify, refuse_hypre_vector

    match identify(source):
        case "npy":
            return numpy_files.read_npy(source)
        case "Matrix Market":
            block = matrix_market.read_dense(source)
        case "MATLAB" | "MATLAB 7.3" | "Octave" as kind:
            with open_variables(source, kind) as found:
                block = variables.choose_vectors(found)
        case "PETSc":
            block = petsc.read_block(source)
        case "table":
            refuse_hypre_vector(source)
            block = vector_tables.read_block(source)
        case kind:
            what = "ZIP archive, such as .npz or .xlsx" if kind == "zip" else f"{kind} file"
            raise InputError(f"It is a {what}. Save vectors as .npy, .mat, Matrix Market, text or CSV.")
    return block[:, 0] if block.shape[1] == 1 else block


def _with_rows(array: Array, rows: int) -> Array:
    if len(array) == rows:
        return array
    if array.shape == (1, rows):
        return array.reshape(rows)
    cure = ""
    if array.shape[1:] == (rows,):
        cure = " Each vector must be a column: transpose it."
    elif len(array) == rows + 1 and np.array_equal(np.ravel(array[0]), np.arange(array[0].size)):
        cure = " If the first line is column numbers, as pandas writes, remove it."
    raise InputError(f"It has {len(array):,} rows, and the matrix needs {rows:,}.{cure}")


def _suffix(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix and suffix not in SUFFIXES:
        raise InputError(f"Can't write {path}: its name must end in one of {', '.join(SUFFIXES)}.")
    return suffix


def _matrix_market(block: Array, dtype: np.dtype[Any]) -> Iterator[str]:
    field = {"c": "complex", "f": "real"}.get(dtype.kind, "integer")
    yield f"%%MatrixMarket matrix array {field} general\n{block.shape[0]} {block.shape[1]}\n"
    for piece in down_the_columns(block):
        parts = piece.astype(dtype).view(np.float64 if field == "complex" else dtype).reshape(len(piece), -1)
        yield from _table(parts, parts.dtype, " ")


def _table(block: Array, dtype: np.dtype[Any], separator: str) -> Iterator[str]:
    spell: Any = _spell_complex if dtype.kind == "c" else repr
    step = max(1, PIECE_VALUES // max(1, block.shape[1]))
    for start in range(0, len(block), step):
        piece = block[start : start + step].astype(dtype, copy=False)
        yield "".join(separator.join(map(spell, row)) + "\n" for row in piece.tolist())
        count_touched(piece.nbytes)


def _spell_complex(number: complex) -> str:
    return f"{number.real!r}{number.imag:+}j"
