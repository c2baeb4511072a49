"""One peer's detached jobs on disk. docs/jobs.md describes the format.

A job is a folder. Its files are written first, and replacing its manifest then switches to them, so a crash
at any moment leaves the old job or the new one.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from peermv.arrays import Array
from peermv.atomic import replacing
from peermv.errors import InputError, JobError
from peermv.links import format_bytes
from peermv.peer.keeper import homes, manifest_file
from peermv.peer.keeper.bundles import PIECE_BYTES, unpack
from peermv.peer.keeper.homes import may_share_network, read_home, write_home
from peermv.peer.keeper.manifest_file import read_copy, read_manifest, write_manifest
from peermv.peer.keeper.shelves import Shelf, abandoned_shelves, empty_shelf, job_folders, running_homes
from peermv.peer.keeper.usage import DiskUsage
from peermv.protocol.detached import Bundle, Copy, Manifest, StoredFile
from peermv.scratch import mapped

SMALLEST_MAPPED_BYTES = 2**24
MANIFEST_BYTES = 4096
_FINALITY = ("unfinished", "failed", "done", "cancelled")


class StoreError(JobError):
    """A store is full, or can't be written."""


class DamageError(JobError):
    """A stored file is missing, or isn't what was stored."""


class Store:
    """The jobs on one shelf of the folder `path`. Nothing is created until the first job comes.

    Without `limit_bytes`, all shelves together take up to half the free space. `homes.py` explains `home`.
    """

    def __init__(self, path: Path, limit_bytes: int | None = None, home: str = "") -> None:
        self.path, self._home = path, home
        self.borrowed: dict[str, str] = {}  # the jobs here that have another home
        self._may_have_moved = False
        self._usage = DiskUsage(path)
        self._limit_bytes = limit_bytes
        self._shelf: Shelf | None = None
        self._manifests: dict[str, Manifest] = {}
        self._claimed_bytes: dict[str, int] = {}

    def open(self) -> list[Copy]:
        """Take a shelf that a peer has left, if there is one, and return its jobs."""
        try:
            self._may_have_moved = self._home not in map(read_home, self._all_folders())
            own = abandoned_shelves(self.path, lambda job: read_home(job) == self._home)
            self._shelf = next(own, None) or next(abandoned_shelves(self.path, self._adoptable()), None)
            if self._shelf is None and self.has_jobs_elsewhere():
                self._shelf = empty_shelf(self.path)  # which shows their borrower that this peer is back
            if self._shelf is not None:
                with suppress(InputError):  # a full disk must not hide the jobs
                    write_home(self._shelf.path, self._home)
            folders = job_folders(self._shelf.path) if self._shelf else []
            return [copy for folder in folders if (copy := self._opened(folder))]
        except OSError as error:
            raise InputError(
                f"Can't open the store {self.path}: {error}. Give --store another folder."
            ) from None

    def _all_folders(self) -> list[Path]:
        return [folder for shelf in self.path.glob("shelf-*") for folder in job_folders(shelf)]

    def _adoptable(self) -> Callable[[Path], bool]:
        """A test of a job's folder. A peer that runs with the job's own home comes first."""
        others = set(map(read_home, self.path.glob("shelf-*"))) - {self._home, ""}
        running = running_homes(self.path, others)

        def is_adoptable(folder: Path) -> bool:
            home = read_home(folder)
            return home not in running and (self._may_have_moved or may_share_network(home, self._home))

        return is_adoptable

    def has_jobs_elsewhere(self) -> bool:
        """Whether a job of this home is on a shelf of another."""
        return bool(self._home) and any(
            read_home(folder) == self._home != read_home(folder.parent)
            for folder in self._all_folders()
            if self._shelf is None or folder.parent != self._shelf.path
        )

    def wanted_back(self) -> set[str]:
        """The borrowed jobs whose own peer is back."""
        with self._explaining():
            running = running_homes(self.path, set(self.borrowed.values())) if self.borrowed else set()
        return {job for job, home in self.borrowed.items() if home in running}

    def hand_back(self, job: str) -> None:
        """Leave the job on a shelf of its own, for that peer to adopt."""
        with self._explaining():
            shelf = empty_shelf(self.path)
            try:
                (shelf.path / homes.NAME).unlink(missing_ok=True)
                self._folder(job).rename(shelf.path / job)
            finally:
                shelf.release()
        self.remove(job)

    def duplicates(self) -> set[str]:
        """The jobs here that are also on a shelf whose peer hasn't come back."""
        left = set()
        with self._explaining():
            for shelf in abandoned_shelves(self.path, self._adoptable()):
                try:
                    left |= {folder.name for folder in job_folders(shelf.path)}
                finally:
                    shelf.release()
        return left & self._manifests.keys()

    def adopt(self, is_sound: Mapping[str, bool]) -> list[Copy]:
        """Move in what fits of the jobs on such shelves. Of duplicates, the better copy stays.

        `is_sound` says that of the copy here. A duplicate that it doesn't name is left alone.
        """
        adopted = []
        with self._explaining():
            is_adoptable = self._adoptable()
            for shelf in abandoned_shelves(self.path, is_adoptable):
                try:
                    folders = filter(is_adoptable, job_folders(shelf.path))
                    adopted += [one for at in folders if (one := self._adopted(at, is_sound.get(at.name)))]
                finally:
                    shelf.release()
        self._may_have_moved = False
        return adopted

    def _adopted(self, folder: Path, is_own_sound: bool | None) -> Copy | None:
        manifest = read_manifest(folder)
        if own := self._manifests.get(folder.name):
            if is_own_sound is None:
                return None
            lead = _FINALITY.index(manifest.state) - _FINALITY.index(own.state) if manifest else 0
            if is_own_sound and lead <= 0:
                shutil.rmtree(folder)
                return None
            # The other copy is unchecked, so it never replaces a sound one that has files.
            if manifest is None or (is_own_sound and own.files and manifest.state != "cancelled"):
                return None
            self.remove(own.id)
        elif folder.name in self._claimed_bytes or (manifest and not self._can_adopt(manifest)):
            return None
        return self._opened(folder.rename(self._folder(folder.name)))

    def _can_adopt(self, manifest: Manifest) -> bool:
        """The default limit has counted the job already."""
        return self._limit_bytes is None or manifest.needed_bytes <= self.free_bytes

    def _opened(self, folder: Path) -> Copy | None:
        path, damage = folder / manifest_file.NAME, ""
        if not path.exists():  # it never arrived whole
            shutil.rmtree(folder)
            return None
        if copy := read_copy(folder):
            manifest = copy.manifest
        else:
            manifest = Manifest(folder.name, "unknown", "unknown", 0).ended("failed", path.stat().st_mtime)
            damage = f"{path} is damaged"
        self._manifests[manifest.id] = manifest
        if (home := read_home(folder)) not in (self._home, ""):
            self.borrowed[manifest.id] = home
        if damage:  # its files stay, in case the fault was in reading
            self._claimed_bytes[manifest.id] = sum(file.stat().st_size for file in folder.iterdir())
        else:
            self.sweep(manifest.id)
        return copy or Copy(manifest, damage=damage)

    def close(self) -> None:
        if self._shelf is not None:
            self._shelf.release()
            self._shelf = None

    @property
    def free_bytes(self) -> int:
        claimed_bytes = sum(self._claimed_bytes.values())
        try:
            on_disk = shutil.disk_usage(
                next(at for at in (self.path, *self.path.parents) if at.exists())
            ).free
        except OSError:
            return 0
        if (limit_bytes := self._limit_bytes) is None:
            claimed_bytes += self._usage.bytes_beside(self._shelf.path if self._shelf else None)
            limit_bytes = (on_disk + claimed_bytes) // 2
        return max(0, min(limit_bytes - claimed_bytes, on_disk))

    def make_room(self, new: Manifest) -> None:
        """Claim the room for `new` beside the job's present files, until the next `commit` or `sweep`."""
        old = self._manifests.get(new.id)
        files = {*new.files, *(old.files if old else ())}
        needed_bytes = sum(file.size_bytes for file in files) + new.result_bytes + MANIFEST_BYTES
        room_bytes = self.free_bytes + self._claimed_bytes.get(new.id, 0)
        if needed_bytes > room_bytes:
            raise StoreError(
                f"its store {self.path} is full: the job needs {format_bytes(needed_bytes)}, "
                f"and there is room for {format_bytes(room_bytes)}"
            )
        self._claimed_bytes[new.id] = needed_bytes

    @contextmanager
    def adding(self, job: str, file: StoredFile) -> Iterator[BinaryIO]:
        """Yield a draft that becomes the file if the block ends well."""
        with self._explaining():
            self._folder(job).mkdir(mode=0o700, exist_ok=True)
            with replacing(self._folder(job) / file.name, 0o600) as draft:
                yield draft

    def flush(self, draft: BinaryIO) -> None:
        """The slow part of adding a file, for another thread to do."""
        draft.flush()
        os.fsync(draft.fileno())

    def commit(self, manifest: Manifest) -> None:
        """Make `manifest`, whose files have been added, what a restart finds."""
        with self._explaining():
            folder = self._folder(manifest.id)
            for file in manifest.files:  # a cancellation, say, may have swept them away meanwhile
                (folder / file.name).stat()
            folder.mkdir(mode=0o700, exist_ok=True)
            if manifest.id not in self._manifests:
                write_home(folder, self._home)
            _sync_names(folder)
            write_manifest(folder, manifest)
            for changed in (folder, folder.parent, self.path):
                _sync_names(changed)
        self._manifests[manifest.id] = manifest
        self.sweep(manifest.id)

    def save_age(self, manifest: Manifest, age_s: float) -> None:
        if self._manifests.get(manifest.id) == manifest:
            with self._explaining():
                write_manifest(self._folder(manifest.id), manifest, age_s)

    def remove(self, job: str) -> None:
        self.borrowed.pop(job, None)
        self._manifests.pop(job, None)
        self.sweep(job)

    def sweep(self, job: str) -> None:
        """Delete all of the job that its manifest doesn't name."""
        manifest = self._manifests.get(job)
        self._claimed_bytes.pop(job, None)
        if self._shelf is None:
            return
        folder, kept = self._folder(job), set()
        if manifest is not None:
            self._claimed_bytes[job] = manifest.needed_bytes + MANIFEST_BYTES
            kept = {manifest_file.NAME, homes.NAME, *(file.name for file in manifest.files)}
        # The manifest goes first, or a crash would leave one without its files.
        for path in sorted(folder.glob("*"), key=lambda path: path.name != manifest_file.NAME):
            if path.name not in kept:
                with suppress(OSError):  # Windows keeps a file that is still mapped
                    path.unlink()
        if manifest is None:
            with suppress(OSError):
                folder.rmdir()

    def is_sound(self, job: str, file: StoredFile) -> bool:
        try:
            with (self._folder(job) / file.name).open("rb") as stream:
                return file.name.startswith(hashlib.file_digest(stream, "sha256").hexdigest())
        except OSError:
            return False

    def verify(self, job: str, files: Bundle) -> None:
        for file in files:
            if not self.is_sound(job, file):
                raise self._damage(job, file.name)

    def piece(self, job: str, name: str, offset: int) -> bytes:
        try:
            with (self._folder(job) / name).open("rb") as stream:
                stream.seek(offset)
                return stream.read(PIECE_BYTES)
        except OSError:
            raise self._damage(job, name) from None

    def load(self, job: str, bundle: Bundle) -> Any:
        """The value in a bundle. Its large arrays are mapped, so `verify` it again after using them."""

        def contents(name: str) -> Array:
            path = self._folder(job) / name
            if (size_bytes := path.stat().st_size) < SMALLEST_MAPPED_BYTES:
                return np.fromfile(path, np.uint8)
            with path.open("r+b") as file:  # compiled kernels take only writable arrays, and write to none
                return mapped(file, (size_bytes,), np.uint8)

        self.verify(job, bundle)
        return unpack(bundle, contents)

    def _damage(self, job: str, name: str) -> DamageError:
        return DamageError(f"{self._folder(job) / name} is damaged or missing")

    def _folder(self, job: str) -> Path:
        if self._shelf is None:
            self._shelf = empty_shelf(self.path)
            write_home(self._shelf.path, self._home)
        return self._shelf.path / job

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            raise StoreError(f"its store {self.path} can't be written: {cause.strerror or cause}") from error


def _sync_names(folder: Path) -> None:
    """A file's name is safe from a power cut only once its folder is."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # some file systems can't
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
