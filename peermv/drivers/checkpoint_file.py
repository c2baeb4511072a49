"""The file that keeps a solve's x. It never replaces another problem's work, and never ends the solve."""

import logging
import math
import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.drivers.arguments import require_square, solver_vectors
from peermv.drivers.checkpoint_label import Label, read_label, write_labelled
from peermv.drivers.flipped_product import flipped_product
from peermv.errors import InputError
from peermv.matrices import check_vector_path, open_vectors
from peermv.matrices.fingerprint import fingerprint, fingerprint_of
from peermv.matrices.flipped_rows import NO_FLIP, Flip
from peermv.matrices.row_source import RowSource
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import each_stretch, stretches

log = logging.getLogger("peermv")

_returned: dict[Path, Label] = {}  # the last solve that this process has finished with each file
_announced: set[Path] = set()  # so that a loop of solves gets one notice


class CheckpointFile(os.PathLike[str]):
    """Where the solve of A x = b keeps x. Making one refuses a file that holds anything else of value.

    `in_program` says that the caller is handed x, so that the file is never the only copy of a solution.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        A: RowSource,
        b: Any,
        *,
        in_program: bool = True,
        flip: Flip = NO_FLIP,
    ) -> None:
        check_vector_path(path)
        b = solver_vectors("b", b, require_square(A, "A solve"))
        self._name = os.fspath(path)
        self._path = Path(path).absolute()
        self._label = _label_of(A, flip, b)
        self._in_program = in_program
        self._lock = threading.Lock()
        self._is_finished = self._has_warned = False
        self._shape = b.shape
        self._holds_own_x = False
        if self._path.is_file() and self._path.stat().st_size:
            self._require_replaceable(A, flip, b)
        _returned.pop(self._path, None)

    def __fspath__(self) -> str:
        return self._name

    def saved_start(self) -> Array | None:
        """The x that the file holds for this problem, which a fresh start would destroy."""
        if not self._holds_own_x:
            return None
        x = open_vectors(self._path, rows=self._shape[0])
        if x.size != math.prod(self._shape):  # columns of zeros leave no mark in a label
            return None
        log.warning("Going on from %s. To start afresh, delete it.", self._name)
        return x.reshape(self._shape)

    def write(self, x: Array) -> None:
        with self._lock:
            if not self._is_finished:  # a write that waited in a thread must not undo the last
                self._try_writing(x, self._label)

    def finish(self, x: Array, converged: bool) -> None:
        """Write the x that the solve returns."""
        with self._lock:
            self._is_finished = True
            self._try_writing(x, replace(self._label, delivered=converged and self._in_program))
        _returned[self._path] = self._label

    def _try_writing(self, x: Array, label: Label) -> None:
        try:
            write_labelled(self._path, x, label)
        except (InputError, OSError) as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("The checkpoint wasn't saved, which doesn't affect the solve. %s", error)

    def _require_replaceable(self, A: RowSource, flip: Flip, b: Array) -> None:
        found, own = read_label(self._path), self._label
        cure = "Name another checkpoint file, or delete this one. It can still be the x0 of any solve."
        self._holds_own_x = found is None or (found.matrix, found.b) == (own.matrix, own.b)
        if found is None:
            if not _holds_progress(self._path, A, flip, b):
                raise InputError(
                    f"{self._name} exists, and doesn't look like a checkpoint of this problem. {cure}"
                )
            log.warning(
                "%s doesn't name its problem. It fits this one, and is now its checkpoint.", self._name
            )
        elif not self._holds_own_x:
            is_next_in_loop = _returned.get(self._path) == found and found.matrix == own.matrix
            if not (self._in_program and (found.delivered or is_next_in_loop)):
                part = "right-hand side" if found.matrix == own.matrix else "matrix"
                raise InputError(
                    f"{self._name} is the checkpoint of another problem: its {part} differs. {cure}"
                )
            if self._path not in _announced:
                _announced.add(self._path)
                log.warning(
                    "Replacing %s, the checkpoint of another problem, whose solve has ended.", self._name
                )


def mention_foreign_start(x0: Path, A: RowSource, b: Array, flip: Flip = NO_FLIP) -> None:
    """Another problem's checkpoint may be a good start, or a mix-up."""
    found = read_label(x0) if x0.is_file() else None
    if found and replace(found, delivered=False) != _label_of(A, flip, b):
        log.warning("%s is the checkpoint of another problem, so it serves only as a first guess.", x0)


def _label_of(A: RowSource, flip: Flip, b: Array) -> Label:
    """A solve with the transpose is another problem."""
    mark = flip.transposed + 2 * (flip.conjugated and A.dtype.kind == "c")
    return Label(fingerprint_of(A) ^ mark, fingerprint(b))


@np.errstate(all="ignore")
def _holds_progress(path: Path, A: RowSource, flip: Flip, b: Array) -> bool:
    """Whether a file without a label holds an x that a solver may have reached for this problem."""
    try:
        x = open_vectors(path, rows=len(b)).reshape(len(b), -1)
    except InputError:
        return False
    b = b.reshape(len(b), -1)
    if x.shape != b.shape:
        return False
    columns = range(b.shape[1])
    return any(_is_progress(A, flip, x, b, one) for one in columns) or not any(each_stretch(np.any, x))


def _is_progress(A: RowSource, flip: Flip, x: Array, b: Array, column: int) -> bool:
    size = max(each_stretch(lambda rows: np.abs(rows[:, column]).max(), b))
    own_x = A.scratch.empty(len(x), np.result_type(x, size))
    for rows in stretches(*x.shape):
        own_x[rows] = x[rows, column] / size

    def inner_products(own_x: Array, b: Array, product: Array) -> Array:
        own_b = b[:, column] / size
        residual = own_b - product
        pairs = (residual, residual), (own_b, own_b), (own_x, residual), (own_x, own_b)
        return np.array([np.vdot(*pair) for pair in pairs])

    product = flipped_product(MatrixSummary(A), flip, own_x)
    rr, bb, xr, xb = np.abs(np.sum(list(each_stretch(inner_products, own_x, b, product)), axis=0))
    is_closer_than_zero = np.sqrt(rr) < 0.999 * np.sqrt(bb)
    # CG's residual may grow for a long time, but it stays about orthogonal to x.
    return bool(is_closer_than_zero or xr < 0.25 * xb)
