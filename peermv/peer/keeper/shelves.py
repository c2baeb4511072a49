"""The numbered folders in a store. Each peer locks one, so that several can share a store or a volume."""

import itertools
import os
import sys
from collections.abc import Callable, Container, Iterator
from pathlib import Path

import platformdirs

from peermv.errors import InputError
from peermv.peer.keeper.homes import read_home
from peermv.protocol.token import Token

LOCK = "lock"


class Shelf:
    """A folder of jobs that is this process's until it is released or the process ends."""

    def __init__(self, path: Path) -> None:
        """Raises `BlockingIOError` if another peer has it."""
        self.path = path
        path.mkdir(mode=0o700, exist_ok=True)
        self._lock = os.open(path / LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _lock(self._lock)
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        os.close(self._lock)


def store_folder(named: Path | None, token: Token) -> Path | None:
    """None if no folder is named, and the user has no home that can be written."""
    if named is None:
        return _default_folder(token)
    folder = named.expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = "it isn't a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Can't keep jobs in {named}: {cause}. Give --store another folder.") from None
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"Can't keep jobs in {named}: it is read-only. Give --store another folder.")
    return folder


def _default_folder(token: Token) -> Path | None:
    """Each token has its own, so that a peer never takes jobs to the holders of another."""
    try:
        folder = platformdirs.user_data_path("peermv") / "stores" / token.derive("store").hex()[:16]
    except RuntimeError:  # no home
        return None
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))  # unlike Path's, it never raises
    return folder if nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK) else None


def job_folders(shelf: Path) -> list[Path]:
    return sorted(shelf.glob("[0-9a-f]" * 12))


def running_homes(store: Path, among: Container[str]) -> set[str]:
    """Those with which a peer has a shelf just now."""
    running = set()
    for path in store.glob("shelf-*"):
        if (home := read_home(path)) in among:
            try:
                Shelf(path).release()
            except BlockingIOError:
                running.add(home)
            except PermissionError:
                continue
    return running


def abandoned_shelves(store: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Shelf]:
    """Those that have no peer, and a job whose folder is wanted. Each is locked as it is reached."""
    for path in sorted(store.glob("shelf-*")):
        if any(map(is_wanted, job_folders(path))):
            try:
                yield Shelf(path)
            except (BlockingIOError, PermissionError):
                continue


def empty_shelf(store: Path) -> Shelf:
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            shelf = Shelf(store / f"shelf-{number}")
        except (BlockingIOError, PermissionError):
            if not os.access(store, os.W_OK):
                raise
            continue
        if not job_folders(shelf.path):
            break
        shelf.release()
    return shelf


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
