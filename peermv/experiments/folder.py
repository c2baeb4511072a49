"""The `--out` folder. It remembers finished cells, and changes no file that it didn't write itself.

One SQLite file holds each cell's outcome under a fingerprint of all that shaped it, and the digest of each
file written. SQLite keeps it whole through a crash, and keeps a second run out.
"""

import hashlib
import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from peermv.atomic import replacing
from peermv.errors import InputError
from peermv.experiments.cells import FAILED, CellOutcome

JOURNAL = "progress.sqlite"
APPLICATION_ID = int.from_bytes(b"pmvx")
MOST_DEATHS = 2

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS outcomes (fingerprint TEXT PRIMARY KEY, outcome TEXT);
CREATE TABLE IF NOT EXISTS unfinished (fingerprint TEXT);
CREATE TABLE IF NOT EXISTS files (name TEXT, digest TEXT, PRIMARY KEY (name, digest));
CREATE TABLE IF NOT EXISTS publisher (versions TEXT);
"""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Folder:
    """An experiment's folder, whose journal keeps each finished cell."""

    def __init__(self, path: Path, journal: sqlite3.Connection) -> None:
        self.path = path
        self._journal = journal

    def finished(self) -> dict[str, CellOutcome]:
        """By fingerprint. Failures aren't kept, so the next run tries them again."""
        rows = self._journal.execute("SELECT fingerprint, outcome FROM outcomes")
        return {fingerprint: CellOutcome(**json.loads(outcome)) for fingerprint, outcome in rows}

    def forget_cells(self) -> None:
        self._journal.executescript("DELETE FROM outcomes; DELETE FROM unfinished;")

    def record(self, fingerprint: str, run: Callable[[], CellOutcome]) -> CellOutcome:
        """Run a cell and keep its outcome. One that keeps killing the process fails without running."""
        key = (fingerprint,)
        (deaths,) = self._journal.execute(
            "SELECT count(*) FROM unfinished WHERE fingerprint = ?", key
        ).fetchone()
        if deaths >= MOST_DEATHS:
            reason = (
                f"The process died {deaths} times in this cell, perhaps out of memory. --fresh tries again."
            )
            return CellOutcome(FAILED, reason=reason)
        self._journal.execute("INSERT INTO unfinished VALUES (?)", key)
        try:
            outcome = run()
        finally:
            self._journal.execute("DELETE FROM unfinished WHERE fingerprint = ?", key)
        if outcome.status != FAILED:
            self._journal.execute("REPLACE INTO outcomes VALUES (?, ?)", (*key, json.dumps(asdict(outcome))))
        return outcome

    def check_free(self, names: Iterable[str]) -> None:
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name):
                raise _in_the_way(self.path / name)

    def set_aside_unless_by(self, versions: Mapping[str, str]) -> Path | None:
        """Move what other versions published into a new subfolder, since these can't make it again."""
        publisher = (json.dumps(versions, sort_keys=True),)
        if self._journal.execute("SELECT versions FROM publisher").fetchone() == publisher:
            return None
        aside = None
        if theirs := [path for path in self.path.iterdir() if self._is_ours(path.name)]:
            numbered = (self.path / f"earlier-{number}" for number in itertools.count(1))
            aside = next(path for path in numbered if not os.path.lexists(path))
            aside.mkdir()
            for path in theirs:
                path.rename(aside / path.name)
        self._journal.execute("REPLACE INTO publisher (rowid, versions) VALUES (1, ?)", publisher)
        return aside

    def publish(self, files: Mapping[str, bytes]) -> None:
        """Write these files, and remove what earlier runs wrote beside them."""
        self.check_free(files)
        for name, content in files.items():
            # Noted first, so that a crash never leaves a file of ours that looks like the user's.
            self._journal.execute(
                "REPLACE INTO files VALUES (?, ?)", (name, hashlib.sha256(content).hexdigest())
            )
            with replacing(self.path / name) as file:
                file.write(content)
        for path in self.path.iterdir():
            if path.name not in files and self._is_ours(path.name):
                path.unlink()

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        digests = [
            row[0] for row in self._journal.execute("SELECT digest FROM files WHERE name = ?", (name,))
        ]
        return bool(digests) and path.is_file() and not path.is_symlink() and file_digest(path) in digests


@contextmanager
def open_folder(path: Path) -> Iterator[Folder]:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder {path}: {error.strerror}. Choose another --out.") from error
    is_new = not os.path.lexists(path / JOURNAL)
    try:
        with closing(sqlite3.connect(path / JOURNAL, timeout=0, isolation_level=None)) as journal:
            journal.execute("PRAGMA locking_mode = EXCLUSIVE")
            if not is_new and journal.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise _in_the_way(path / JOURNAL)
            journal.executescript(SCHEMA + "BEGIN EXCLUSIVE; COMMIT;")
            yield Folder(path, journal)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"Another experiment is running in {path}. Wait, or choose another --out."
            ) from error
        raise InputError(
            f"Can't keep progress in {path / JOURNAL}: {error}. Choose another --out."
        ) from error


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} would be overwritten, but peermv didn't write it or it has been changed since. "
        "Move it, or choose another --out."
    )
