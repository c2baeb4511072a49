"""Arrays that rest on this machine's disk, for a process that can't hold them.

Each is a plain NumPy array over a mapped file without a name. So nobody else can open it, and the system
frees it however the process ends. Its pages count as resident once touched, until `drop_pages`.
"""

import errno
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array, Selection
from peermv.errors import InputError
from peermv.heap import release_freed_memory
from peermv.machine import available_memory_bytes

T = TypeVar("T")

STRETCH_ENTRIES = 2**18
_SMALLEST_BYTES = 2**18  # each array on disk takes a descriptor
_TOUCHED_BYTES = 2**24
_LARGE_FILES = Path("/var/tmp")  # /tmp is often kept in memory

_maps: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()
_touched_bytes = 0


class NoDiskError(InputError):
    """The folder for scratch files lacks room."""

    def __init__(self, what: str, size_bytes: int) -> None:
        folder = scratch_folder()
        free_bytes = shutil.disk_usage(folder).free
        super().__init__(
            f"{what} needs about {size_bytes / 1e9:,.2f} GB in {folder}, which has "
            f"{free_bytes / 1e9:,.2f} GB free. Make room, or name another folder in TMPDIR."
        )


def scratch_folder() -> Path:
    if named := os.environ.get("TMPDIR"):
        return Path(named if os.access(named, os.W_OK) else tempfile.gettempdir())
    return _LARGE_FILES if os.access(_LARGE_FILES, os.W_OK) else Path(tempfile.gettempdir())


def require_disk(size_bytes: int, what: str) -> None:
    if size_bytes > shutil.disk_usage(scratch_folder()).free:
        raise NoDiskError(what, size_bytes)


def scratch_file() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0, prefix="peermv-", dir=scratch_folder())


def mapped(file: IO[bytes], shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> Array:
    """A part of an open file as an array, as writable as the file. It outlives its closing."""
    lead = offset % mmap.ALLOCATIONGRANULARITY
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not size_bytes:
        return np.empty(shape, dtype)
    access = mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_READ
    try:
        pages = mmap.mmap(file.fileno(), lead + size_bytes, access=access, offset=offset - lead)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(f"no addresses are left for {size_bytes:,} bytes") from None
        raise
    _maps[id(pages)] = pages
    return np.ndarray(shape, dtype, pages, lead)


def drop_pages() -> None:
    """Hand every mapped array's pages back to the system's cache. Their contents stay."""
    if sys.platform != "win32":
        for reference in _maps.valuerefs():
            if (pages := reference()) is not None:
                pages.madvise(mmap.MADV_DONTNEED)


def count_touched(size_bytes: int) -> None:
    """For work that may touch mapped arrays in many small steps."""
    global _touched_bytes
    _touched_bytes += size_bytes
    if _touched_bytes >= _TOUCHED_BYTES:
        _touched_bytes = 0
        drop_pages()


def stretches(length: int, width: int = 1) -> Iterator[slice]:
    """Slices that walk along vectors, or blocks of this `width`, in bounded memory."""
    step = max(1, STRETCH_ENTRIES // max(width, 1))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))
        count_touched(8 * min(length - start, step) * width)


def each_stretch(function: Callable[..., T], *arrays: Array) -> Iterator[T]:
    """`function` of the same rows of all `arrays`, a stretch at a time."""
    for rows in stretches(len(arrays[0]), math.prod(arrays[0].shape[1:])):
        yield function(*(array[rows] for array in arrays))


def put(out: Array, picked: Selection, values: Array) -> None:
    """out[picked] = values."""
    target = out[picked] if isinstance(picked, slice) else out
    for rows in stretches(len(values), math.prod(values.shape[1:])):
        target[rows if isinstance(picked, slice) else picked[rows]] = values[rows]


def take(array: Array, picked: Selection, out: Array) -> Array:
    """out[:] = array[picked]."""
    origin = array[picked] if isinstance(picked, slice) else array
    for rows in stretches(len(out), math.prod(out.shape[1:])):
        out[rows] = origin[rows if isinstance(picked, slice) else picked[rows]]
    return out


@dataclass(frozen=True)
class Scratch:
    """Where a job keeps its long arrays. Short ones stay in memory, as do any that the disk can't take."""

    on_disk: bool

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Array:
        shape = shape if isinstance(shape, tuple) else (shape,)
        size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        if self.on_disk and size_bytes >= _SMALLEST_BYTES:
            try:
                return _zeros_on_disk(shape, dtype, size_bytes)
            except OSError as error:
                if 2 * size_bytes > available_memory_bytes():
                    raise NoDiskError("A vector", size_bytes) from error
        return np.zeros(shape, dtype)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Array:
        return self.zeros(shape, dtype) if self.on_disk else np.empty(shape, dtype)

    def full(self, length: int, value: float) -> Array:
        vector = self.empty(length)
        put(vector, slice(None), np.broadcast_to(value, length))
        return vector

    def copy(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        return take(array, slice(None), self.empty(array.shape, dtype or array.dtype))

    def contiguous(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """`array` itself if it is."""
        return array if array.flags.c_contiguous and array.dtype == dtype else self.copy(array, dtype)

    def keep(self, array: Array) -> Array:
        """For an array in memory that would otherwise stay there for long."""
        return self.copy(array) if self.on_disk and array.nbytes >= _SMALLEST_BYTES else array

    def tidy(self) -> None:
        """After a step with long temporaries, give back what the process would hoard."""
        if self.on_disk:
            drop_pages()
            release_freed_memory(collect=False)

    def computed(
        self, function: Callable[..., Array], *vectors: Array, dtype: DTypeLike | None = None
    ) -> Array:
        """`function(*vectors)`, for one that works row by row."""
        if not self.on_disk:
            return np.asarray(function(*vectors), dtype)
        like = function(*(one[:0] for one in vectors))
        whole = self.empty((len(vectors[0]), *like.shape[1:]), like.dtype if dtype is None else dtype)
        for rows in stretches(len(whole), math.prod(like.shape[1:])):
            whole[rows] = function(*(one[rows] for one in vectors))
        return whole

    def picked(self, array: Array, picked: Selection) -> Array:
        """array[picked], which is a view for a slice."""
        if isinstance(picked, slice) or not self.on_disk:
            return array[picked]
        return take(array, picked, self.empty((len(picked), *array.shape[1:]), array.dtype))


IN_MEMORY, ON_DISK = Scratch(on_disk=False), Scratch(on_disk=True)


def in_memory_if_it_fits(array: Array) -> Array:
    """For a program's own use. A mapped array holds a descriptor, and is shared with forked children."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if id(base) in _maps and 2 * array.nbytes <= available_memory_bytes():
        return IN_MEMORY.copy(array)
    return array


def _zeros_on_disk(shape: tuple[int, ...], dtype: DTypeLike, size_bytes: int) -> Array:
    with scratch_file() as file:
        file.truncate(size_bytes)
        if sys.platform == "linux":  # fail here, rather than with SIGBUS on the first write
            os.posix_fallocate(file.fileno(), 0, size_bytes)
        return mapped(file, shape, dtype)
