"""How much of a shared store the other peers' jobs take."""

from contextlib import suppress
from pathlib import Path

from peermv.errors import InputError
from peermv.peer.keeper import manifest_file
from peermv.peer.keeper.shelves import job_folders


class DiskUsage:
    """Adds up a store's jobs, with the room set aside for their results. It rereads only changed ones."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._sizes: dict[tuple[Path, int, int], int] = {}

    def bytes_beside(self, own_shelf: Path | None) -> int:
        known, self._sizes = self._sizes, {}
        for shelf in self._store.glob("shelf-*"):
            for folder in job_folders(shelf) if shelf != own_shelf else ():
                with suppress(OSError):  # its peer has just moved or deleted it
                    status = folder.stat()
                    version = folder, status.st_mtime_ns, status.st_size
                    self._sizes[version] = known.get(version) or _job_bytes(folder)
        return sum(self._sizes.values())


def _job_bytes(folder: Path) -> int:
    reserved_bytes = 0
    with suppress(InputError):  # it is of a newer format
        if manifest := manifest_file.read_manifest(folder):
            reserved_bytes = manifest.result_bytes
    return reserved_bytes + sum(file.stat().st_size for file in folder.iterdir())
