"""An array whose length shows only at the end of a file."""

import numpy as np

from peermv.arrays import Array
from peermv.matrices.file_array import FileArray, Stored
from peermv.matrices.limits import require_memory


class Growing:
    """1-D parts, which move to disk beyond `most_held` items, or are refused before memory runs out."""

    def __init__(self, most_held: int | None = None) -> None:
        self._most_held = most_held
        self._parts: list[Array] = []
        self._file: FileArray | None = None
        self._length = self._bytes = self._checked_bytes = 0

    def __len__(self) -> int:
        return self._length

    def append(self, part: Array) -> None:
        self._parts.append(part)
        self._length += len(part)
        self._bytes += part.nbytes
        if self._most_held is not None and self._length > self._most_held:
            self._spill()
        elif self._bytes > 1.1 * self._checked_bytes:
            require_memory(int(1.3 * self._bytes), "Reading on")
            self._checked_bytes = self._bytes

    def finish(self) -> Stored:
        if self._file is not None:
            return self._file
        whole = np.concatenate(self._parts)
        self._parts.clear()
        return whole

    def _spill(self) -> None:
        for part in self._parts:
            file = FileArray(part.dtype) if self._file is None else self._file
            self._file = file.astype(np.result_type(file.dtype, part.dtype))
            self._file.append(part)
        self._parts.clear()
