"""Telling a detached job's input files again, edited or renamed, without giving keepers their names."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path


def roles_by_digest(inputs: Iterable[tuple[str, object]]) -> dict[str, str]:
    """From roles, each with what was given for it. Those that name no file are left out."""
    paths = ((role, given) for role, given in inputs if isinstance(given, str | os.PathLike))
    return {digest: role for role, path in paths for digest in _digests(Path(path))}


def role_of_file(path: Path, roles: Mapping[str, str]) -> str | None:
    return next(filter(None, map(roles.get, _digests(path))), None)


def _digests(path: Path) -> list[str]:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (as the readers do; Path's raises on ~nobody)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on too long a name)
        return []
    status = path.stat()
    traits = str(path.resolve()), (status.st_ino, status.st_size, status.st_mtime_ns)
    return [hashlib.sha256(ascii(trait).encode()).hexdigest() for trait in traits]
