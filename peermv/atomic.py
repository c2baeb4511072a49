"""Writing a file so that readers see the old one or the whole new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from peermv.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse a destination before any work is spent on its contents."""
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"Can't write {path}: it is a folder. Name a file.")
    if not folder.is_dir():
        raise InputError(f"Can't write {path}: the folder {folder} doesn't exist.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Can't write {path}: the folder {folder} is read-only.")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` if the block ends well, and vanishes otherwise."""
    if path.exists() and not path.is_file():  # a pipe or a device must be written to, not replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
