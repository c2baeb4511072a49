"""A user's own method: owners in an array or a file, or a function that returns them.

The function runs here, on the submitter. Only the owners that it returns go any further.
"""

import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.row_source import RowSource
from peermv.partitioning.measures import Partition
from peermv.scratch import each_stretch, stretches

FUNCTION_NAME = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<function>[^\W\d]\w*)")


def names_own_method(text: str) -> bool:
    """Whether `text` is meant as a file or a function, as opposed to a misspelt method."""
    return any(mark in text for mark in "./\\:") or Path(text).is_file()


def own_owners(A: RowSource, count: int, method: object, seed: int) -> tuple[str, Array]:
    """The method's name for reports, and the checked owner of each row."""
    if isinstance(method, str | os.PathLike):
        name = os.fsdecode(method)
        method = load_function(name, Path()) if _names_function(name) else _read_owners(Path(name))
    else:
        name = getattr(method, "__name__", type(method).__name__) if callable(method) else "owners"
    if callable(method):
        matrix = A.whole().copy()  # so that the job's matrix can't be spoiled
        with _running(name):
            method = method(matrix, count, seed)
    source = "The owner array" if name == "owners" else f"The owner array from {name}"
    return name, A.scratch.computed(np.array, _checked(method, A.shape[0], count, source), dtype=np.int32)


def own_count(method: object, rows: int) -> int | None:
    """How many fragments the owners in an array or a file form, or None for a function."""
    source = "The owner array"
    if isinstance(method, str | os.PathLike):
        name = os.fsdecode(method)
        if _names_function(name):
            return None
        method, source = _read_owners(Path(name)), f"{source} from {name}"
    return None if callable(method) else int(_checked(method, rows, None, source).max()) + 1


def load_function(name: str, folder: Path) -> Callable[..., Any]:
    """The function named `module:function` or `file.py:function`, looked for in `folder` first."""
    parts = FUNCTION_NAME.fullmatch(name)
    if parts is None:
        raise InputError(f"The method {name!r} is not of the form module:function.")
    module, function = parts.groups()
    path = (folder / module).resolve()
    with _running(name), _importing_from(path.parent):
        names = runpy.run_path(str(path)) if module.endswith(".py") else vars(importlib.import_module(module))
    found: object = names.get(function)
    if not callable(found):
        raise InputError(f"{module} has no function named {function!r}. Define {function}(A, k, seed) there.")
    return found


def _names_function(text: str) -> bool:
    return FUNCTION_NAME.fullmatch(text) is not None and not Path(text).is_file()


def _read_owners(path: Path) -> Array:
    from peermv.matrices.vectors import open_vectors

    if not path.exists():
        raise InputError(
            f"The method {str(path)!r} is neither an existing file of owners nor module:function."
        )
    owners = open_vectors(path)
    return owners.ravel() if 1 in owners.shape else owners  # on one line, or in one column


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """An installed command doesn't look for modules in the current folder, as `python` does."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))


@contextmanager
def _running(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The method {name} failed with {type(error).__name__}: {error}. "
            "It must be a function f(A, k, seed) that returns each row's fragment."
        ) from error


def _checked(owners: object, rows: int, count: int | None, source: str) -> Array:
    """The owners as a vector, of any type of number. With no `count`, the highest of them sets it."""
    rule = (
        f"It must give each of the {rows:,} rows a fragment from 0 {f'to {count - 1:,}' if count else 'up'}."
    )
    try:
        owner = np.asarray(owners.owner if isinstance(owners, Partition) else owners)
    except ValueError:  # a ragged list
        owner = np.asarray(None)
    if owner.ndim == 0 or owner.dtype.kind not in "biuf":
        raise InputError(f"{source} is not an array of numbers but a {type(owners).__name__}. {rule}")
    if owner.shape not in ((rows,), (rows, 1), (1, rows)):
        raise InputError(f"{source} has {' × '.join(f'{n:,}' for n in owner.shape)} entries. {rule}")
    owner = owner.reshape(-1)
    if min(each_stretch(np.min, owner)) == 1 and count in (None, max(each_stretch(np.max, owner))):
        raise InputError(f"{source} counts fragments from 1. {rule} Subtract 1.")
    count = count or 1 + int(
        max(each_stretch(lambda some: some.max(initial=0, where=some.astype(float) < rows), owner))
    )
    counts = np.zeros(count, np.int64)
    for part in stretches(rows):
        some = owner[part].astype(np.float64)
        (bad,) = (~((some >= 0) & (some < count) & (some == np.floor(some)))).nonzero()
        if len(bad):
            raise InputError(
                f"{source} puts row {part.start + bad[0]:,} in fragment {some[bad[0]]:.10g}. {rule}"
            )
        np.add.at(counts, some.astype(np.intp), 1)
    (empty,) = (counts == 0).nonzero()
    if len(empty):
        raise InputError(
            f"{source} leaves fragment {empty[0]:,} empty: it uses {count - len(empty):,} of {count:,}. "
            "Give every fragment a row, or ask for fewer fragments."
        )
    return owner
