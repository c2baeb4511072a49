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

from peermv.arrays import Array, Csr
from peermv.errors import InputError
from peermv.partitioning.measures import Partition

FUNCTION_NAME = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<function>[^\W\d]\w*)")


def names_own_method(text: str) -> bool:
    """Whether `text` is meant as a file or a function, as opposed to a misspelt method."""
    return os.path.isfile(text) or any(mark in text for mark in "./\\:")  # noqa: PTH113 (never raises)


def own_owners(A: Csr, count: int, method: object, seed: int) -> tuple[str, Array]:
    """The method's name for reports, and the checked owner of each row."""
    if isinstance(method, str | os.PathLike):
        name = os.fsdecode(method)
        if (parts := FUNCTION_NAME.fullmatch(name)) and not Path(name).is_file():
            with _running(name), _importing_from(Path(parts["module"]).resolve().parent):
                owners = _find_function(parts["module"], parts["function"])(A.copy(), count, seed)
        else:
            owners = _read_owners(Path(name))
    elif callable(method):
        name = getattr(method, "__name__", type(method).__name__)
        with _running(name):
            owners = method(A.copy(), count, seed)  # a copy, so that the job's matrix can't be spoiled
    else:
        name, owners = "owners", method
    source = "The owner array" if owners is method else f"The owner array from {name}"
    return name, _checked(
        owners.owner if isinstance(owners, Partition) else owners, A.shape[0], count, source
    )


def _read_owners(path: Path) -> Array:
    from peermv.matrices import read_vectors

    if not path.exists():
        raise InputError(
            f"The method {str(path)!r} is neither an existing file of owners nor module:function."
        )
    return read_vectors(path)


def _find_function(module: str, function: str) -> Callable[..., Any]:
    names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    found: object = names.get(function)
    if not callable(found):
        raise InputError(f"{module} has no function named {function!r}. Define {function}(A, k, seed) there.")
    return found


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


def _checked(owners: object, rows: int, count: int, source: str) -> Array:
    rule = f"It must give each of the {rows:,} rows a fragment from 0 to {count - 1:,}."
    try:
        owner = np.asarray(owners)
    except ValueError:  # a ragged list
        owner = np.asarray(None)
    if owner.ndim == 0 or owner.dtype.kind not in "biuf":
        raise InputError(f"{source} is not an array of numbers but a {type(owners).__name__}. {rule}")
    if owner.shape not in ((rows,), (rows, 1), (1, rows)):
        raise InputError(f"{source} has {' × '.join(f'{n:,}' for n in owner.shape)} entries. {rule}")
    owner = owner.ravel()
    if owner.min() == 1 and owner.max() == count:
        raise InputError(f"{source} counts fragments from 1. {rule} Subtract 1.")
    (bad,) = (~((owner >= 0) & (owner < count) & (owner == np.floor(owner)))).nonzero()
    if len(bad):
        raise InputError(
            f"{source} puts row {bad[0]:,} in fragment {owner[bad[0]]:g}, "
            f"but the number of fragments is {count:,}. {rule}"
        )
    owner = owner.astype(np.int32)
    (empty,) = (np.bincount(owner, minlength=count) == 0).nonzero()
    if len(empty):
        raise InputError(
            f"{source} leaves fragment {empty[0]:,} empty: it uses {count - len(empty):,} of {count:,}. "
            "Give every fragment a row, or ask for fewer fragments."
        )
    return owner
