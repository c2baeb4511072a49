"""NumPy's .npy and SciPy's .npz, read without pickle and with their sizes checked first."""

import math
import warnings
import zipfile
from typing import IO, Any

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.matrices.canonical import as_csr, check_pointers, floating_type
from peermv.matrices.limits import require_memory, require_room_for_matrix
from peermv.matrices.long_vectors import fill, scratch_for
from peermv.matrices.sources import Source

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK\x03\x04"
PIECE_BYTES = 1 << 22


def read_npy(source: Source) -> Array:
    return _read_array(source.stream, source.max_bytes, source)


def read_npz(source: Source) -> Csr:
    try:
        with zipfile.ZipFile(source.stream) as archive:
            return _read_sparse(archive, source)
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        EOFError,
        NotImplementedError,
        RuntimeError,
        ValueError,
        OverflowError,
    ) as error:
        raise InputError(f"The archive is cut short or damaged ({error!s:.80}).") from None


def _read_array(stream: IO[bytes], max_bytes: int, source: Source) -> Array:
    shape, fortran_order, dtype = _read_header(stream)
    if dtype.hasobject:
        raise InputError("It holds pickled Python objects, which are never loaded. Save an array of numbers.")
    size_bytes = math.prod(shape) * dtype.itemsize
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise InputError(f"The values must be real or complex numbers, and they have type {dtype}.")
    if size_bytes > max_bytes or not all(0 <= size < 2**40 for size in shape) or len(shape) > 3:
        raise InputError(
            f"The header declares shape {shape}, which the file can't hold. It is cut short or damaged."
        )
    scratch, native = scratch_for(source, math.prod(shape)), dtype.newbyteorder("=")
    is_in_order = not fortran_order or math.prod(shape) in shape
    if not scratch.on_disk:
        require_memory(2 * size_bytes, f"An array of shape {shape}")
    try:
        array = scratch.empty(shape, native)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"The header declares the impossible shape {shape}.") from None
    step = max(1, PIECE_BYTES // dtype.itemsize)
    for start in range(0, array.size, step):
        wanted = min(step, array.size - start) * dtype.itemsize
        piece = stream.read(wanted)
        if len(piece) < wanted:
            raise InputError(f"It ends inside its array of shape {shape}. It is cut short.")
        fill(array, start, np.frombuffer(piece, dtype), by_columns=not is_in_order)
        source.report()
    if stream.read(1):
        raise InputError(f"There is more data after its array of shape {shape}. Save one array in a file.")
    return array


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = npy.read_magic(stream)
            return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)
    except InputError:
        raise
    except Exception:  # the header is a Python literal, and NumPy passes on whatever parsing it raises
        raise InputError("The .npy header is cut short or damaged.") from None


def _read_sparse(archive: zipfile.ZipFile, source: Source) -> Csr:
    names = archive.namelist()
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError("It is a spreadsheet or another office document. Save it as CSV.")
    if not any(name.endswith(".npy") for name in names):
        raise InputError("It is a ZIP archive. Unpack it, and name the file inside.")

    def member(name: str) -> Array:
        if f"{name}.npy" not in names:
            raise InputError(f"It isn't a sparse matrix saved by scipy.sparse.save_npz: it has no {name!r}.")
        info = archive.getinfo(f"{name}.npy")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("The archive is damaged, or compressed in a way that NumPy doesn't write.")
        with archive.open(info) as stream:
            return _read_array(stream, info.file_size, source)

    def integers(name: str) -> Array:
        array = member(name)
        if array.dtype.kind not in "iu":
            raise InputError(f"Its {name!r} must be integers, and have type {array.dtype}.")
        return array

    layout, sizes, data = member("format").astype(str).item(), integers("shape"), member("data")
    if sizes.shape != (2,) or sizes.min() < 0:
        raise InputError(f"A matrix has two dimensions, and this has shape {sizes.tolist()}.")
    shape = int(sizes[0]), int(sizes[1])
    require_room_for_matrix(*shape, data.size, floating_type(data.dtype).itemsize)
    data = data.astype(floating_type(data.dtype), copy=False)
    parts: Any
    if layout == "coo":
        parts = (
            data,
            tuple(integers("coords")) if "coords.npy" in names else (integers("row"), integers("col")),
        )
    elif layout == "dia":
        offsets = integers("offsets")
        if offsets.size and max(-int(offsets.min()), int(offsets.max())) > max(shape):
            raise InputError("A diagonal's offset is out of range.")
        parts = data, offsets
    elif layout in ("csr", "csc", "bsr"):
        indices, pointers = integers("indices"), integers("indptr")
        check_pointers(pointers, pointers.size - 1, indices.size, "column" if layout == "csc" else "row")
        if pointers[-1] != indices.size:
            raise InputError(f"Its pointers cover {pointers[-1]:,} entries, and it holds {indices.size:,}.")
        parts = data, indices, pointers
    else:
        raise InputError(f"The sparse format {layout[:20]!r} isn't one of: csr, csc, coo, bsr, dia.")
    try:
        matrix = getattr(scipy.sparse, f"{layout}_array")(parts, shape=shape)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"Its arrays don't make a {layout} matrix: {error!s:.120}.") from None
    return as_csr(matrix, copy=False)
