"""Checks that run before anything large is allocated."""

import numpy as np

from peermv.errors import InputError
from peermv.machine import available_memory_bytes

# Asking the system costs more than an allocation below this size.
UNCHECKED_BYTES = 8 << 20
# Every job holds a few vectors, so a matrix whose vectors can't fit is of no use even if it is empty.
BYTES_PER_ROW_OR_COLUMN = 16


class NoMemoryError(InputError):
    """Something wouldn't fit in this process's memory."""


def index_type(*sizes: int) -> type[np.int32] | type[np.int64]:
    return np.int32 if max(sizes) <= np.iinfo(np.int32).max else np.int64


def require_memory(needed_bytes: int, what: str) -> None:
    if needed_bytes <= UNCHECKED_BYTES:
        return
    available = available_memory_bytes()
    if needed_bytes > available:
        raise NoMemoryError(
            f"{what} needs about {_gigabytes(needed_bytes)} of memory, "
            f"and {_gigabytes(available)} is available."
        )


def require_room_for_matrix(rows: int, columns: int, entries: int, itemsize: int = 8) -> None:
    """Refuse a matrix that can't be held twice: as it arrives, and in compressed rows."""
    index_bytes = np.dtype(index_type(rows, columns, entries)).itemsize
    require_memory(
        entries * (3 * index_bytes + 2 * itemsize) + (rows + columns) * BYTES_PER_ROW_OR_COLUMN,
        f"A {rows:,} × {columns:,} matrix with {entries:,} entries",
    )


def require_room_for_block(rows: int, columns: int) -> None:
    require_memory(32 * (rows * columns + rows + columns), f"A block of {rows:,} × {columns:,} values")


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count < 10**18 else "a billion GB or more"
