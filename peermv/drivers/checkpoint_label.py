"""A checkpoint on disk: a standard file of vectors, with a comment that says which problem it belongs to."""

import gzip
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.long_vectors import down_the_columns
from peermv.matrices.vectors import SEPARATORS, write_bytes, writing
from peermv.scratch import stretches

VERSION = 1
_HEAD_BYTES = 512
_NPY_PREFIX_BYTES = 10  # the magic string, the version and the header's length


@dataclass(frozen=True)
class Label:
    """The fingerprints of a checkpoint's problem, and whether a program has been handed its solution."""

    matrix: int
    b: int
    delivered: bool = False

    def __str__(self) -> str:
        state = "delivered" if self.delivered else "kept"
        return f"peermv checkpoint {VERSION} {self.matrix:016x} {self.b:016x} {state}"


def read_label(path: Path) -> Label | None:
    """None if the file has none, or can't be read."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return None
    if (version := re.search(rb"[#%] peermv checkpoint (\d+) ", head)) and int(version[1]) > VERSION:
        raise InputError(f"{path} is a checkpoint of a newer peermv. Upgrade, or name another file.")
    found = re.search(rb"[#%] peermv checkpoint 1 ([0-9a-f]{16}) ([0-9a-f]{16}) (kept|delivered)", head)
    return Label(int(found[1], 16), int(found[2], 16), found[3] == b"delivered") if found else None


def write_labelled(path: Path, x: Array, label: Label) -> None:
    """Write x atomically, in the format that the suffix names."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with writing(path) as out:
        if suffix == ".npy":
            _write_npy(out, x, label)
        else:
            _write_text(out, x.reshape(len(x), -1), label, suffix)


def _write_npy(out: Any, x: Array, label: Label) -> None:
    """The header is a Python literal, so it may end in a comment."""
    fields = np.lib.format.header_data_from_array_1_0(x) | {"fortran_order": False}
    header = f"{fields} # {label}"
    header += " " * (-(_NPY_PREFIX_BYTES + len(header) + 1) % np.lib.format.ARRAY_ALIGN) + "\n"
    out.write(np.lib.format.magic(1, 0) + struct.pack("<H", len(header)) + header.encode())
    write_bytes(out, x)


def _write_text(out: Any, block: Array, label: Label, suffix: str) -> None:
    rows, columns = block.shape
    is_complex = block.dtype.kind == "c"
    if suffix == ".mtx":
        field = "complex" if is_complex else "real"
        out.write(f"%%MatrixMarket matrix array {field} general\n% {label}\n{rows} {columns}\n".encode())
        for piece in down_the_columns(block):
            np.savetxt(out, piece[:, None], "%.16e %.16e" if is_complex else "%.16e")
    else:
        out.write(f"# {label}\n".encode())
        line = SEPARATORS[suffix].join(["%.16e%+.16ej" if is_complex else "%.16e"] * columns)
        for part in stretches(rows, columns):
            np.savetxt(out, block[part], line)
