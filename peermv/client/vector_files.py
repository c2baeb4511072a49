"""The vectors and further matrices of a call that a program gives, or wants, as files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices import check_vector_path, load, open_vectors, write_vectors


def opened_if_named(value: Any, rows: int) -> Any:
    return open_vectors(value, rows=rows) if isinstance(value, str | os.PathLike) else value


def loaded_if_named(matrix: Any) -> Any:
    return load(matrix) if isinstance(matrix, str | os.PathLike) else matrix


def check_destination(out: Any, b: Any) -> None:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be a file's name, such as 'x.npy', and not a {type(out).__name__}.")
    path = Path(out).expanduser()
    check_vector_path(path)
    if isinstance(b, str | os.PathLike) and path.exists():
        given = Path(b).expanduser()
        if given.exists() and path.samefile(given):
            raise InputError(f"Writing x to {path} would destroy b. Name another file.")


def written(out: str | os.PathLike[str], x: Array) -> Array:
    """x, mapped from its file where the format allows."""
    path = Path(out).expanduser()
    write_vectors(path, x)
    if path.suffix.lower() != ".npy" or not path.is_file():
        return x
    mapped: Array = np.load(path, mmap_mode="r")
    return mapped
