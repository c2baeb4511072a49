"""Sparse matrix-vector products and solvers on a peer-to-peer network."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from peermv.errors import Error, InputError, JobError, NetworkError

if TYPE_CHECKING:
    from peermv.matrices import load
    from peermv.partitioning import Partition

# Loaded on first use, so that a peer and `--help` import only what they need.
_HOMES = {
    "load": "peermv.matrices",
    "Partition": "peermv.partitioning",
    "partition": "peermv.planning",
}

__all__ = ["Error", "InputError", "JobError", "NetworkError", "Partition", "load"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'peermv' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
