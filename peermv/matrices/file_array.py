"""A long array in an open file, of which only a window is ever in memory or mapped."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from peermv.arrays import Array
from peermv.errors import InputError, JobError
from peermv.scratch import mapped, scratch_file, scratch_folder, stretches

WINDOW_ITEMS = 2**20


class ScratchError(InputError):
    """The disk can't take a scratch file."""


def closed_matrix() -> JobError:
    return JobError("This matrix is closed, and its rows are released. Distribute it again.")


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Tell a disk that fills up from a file that can't be read."""
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"Can't write a scratch file in {scratch_folder()}: {error.strerror or error}. "
            "Make room, or name another folder in TMPDIR."
        ) from None


class FileArray:
    """`length` items from the start of `file`, by default a new nameless one. It closes the file when freed.

    Any thread may read it. What is read is a copy.
    """

    def __init__(self, dtype: DTypeLike, file: IO[bytes] | None = None, length: int = 0) -> None:
        self.dtype, self._length = np.dtype(dtype), length
        with writing_scratch():
            self._file = file or scratch_file()
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, part: slice) -> Array:
        start, stop, _ = part.indices(self._length)
        items = np.empty(max(0, stop - start), self.dtype)
        unread = items.view(np.uint8).data
        with self._reading():
            self._file.seek(start * self.dtype.itemsize)
            while unread:
                if not (count := self._file.readinto(unread)):  # type: ignore[attr-defined]
                    raise InputError(f"The file {self._file.name} is cut short.")
                unread = unread[count:]
        return items

    def at(self, places: Array) -> Array:
        """The items at places that never descend. Only the pages that hold them are read."""
        items = np.empty(len(places), self.dtype)
        if len(places):
            edges = places.searchsorted(np.arange(int(places[0]), int(places[-1]) + 1, WINDOW_ITEMS))
            for start, stop in pairwise([*np.unique(edges).tolist(), len(places)]):
                first, last = int(places[start]), int(places[stop - 1])
                items[start:stop] = self.window(first, last + 1)[places[start:stop] - first]
        return items

    def window(self, start: int, stop: int) -> Array:
        """These items, mapped. The caller must not change them."""
        with self._reading():
            return mapped(self._file, (stop - start,), self.dtype, start * self.dtype.itemsize)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._lock:
            if self._file.closed:
                raise closed_matrix()
            yield

    def close(self) -> None:
        """A `window` that is still in use keeps the file."""
        with self._lock:
            self._file.close()

    def write(self, start: int, items: Array) -> None:
        unwritten = np.ascontiguousarray(items, self.dtype).view(np.uint8).data
        with self._lock, writing_scratch():
            self._file.seek(start * self.dtype.itemsize)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._file.flush()
        self._length = max(self._length, start + len(items))

    def append(self, items: Array) -> None:
        self.write(self._length, items)

    def clear(self) -> None:
        """Give its room on the disk back."""
        self._length = self._file.truncate(0)

    def astype(self, dtype: DTypeLike) -> "FileArray":
        """Itself if it has this type, or else a nameless copy."""
        if self.dtype == dtype:
            return self
        copy = FileArray(dtype)
        for part in stretches(self._length):
            copy.append(self[part])
        return copy


Stored: TypeAlias = Array | FileArray


def in_stretches(*arrays: Stored, start: int = 0) -> Iterator[list[Array]]:
    """The same items of all `arrays`, from `start` on, a stretch at a time."""
    for part in stretches(len(arrays[0]) - start):
        yield [array[start + part.start : start + part.stop] for array in arrays]
