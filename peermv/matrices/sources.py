"""Opening a file: bounded decompression, progress, and its name on every refusal."""

import gzip
import io
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from peermv.errors import InputError
from peermv.matrices.file_array import ScratchError
from peermv.matrices.limits import NoMemoryError, require_memory
from peermv.scratch import NoDiskError, scratch_file, scratch_folder

T = TypeVar("T")
Progress = Callable[[float], None]

HEAD_BYTES = 1 << 16
HELD_PIPE_BYTES = 1 << 24
# Gzipped text may expand to this size freely, and beyond it by this factor. Matrices expand 3 to 30 times.
FREE_EXPANSION_BYTES = 64 << 20
MAX_EXPANSION = 200
_READING_SHARE = 0.8


def between(progress: Progress, start: float, stop: float) -> Progress:
    """For a step that takes the whole from `start` to `stop`."""
    return lambda share: progress(min(stop, start + (stop - start) * share))


class LineError(InputError):
    """A refusal that points at a line, counted from 1."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class Source:
    """A file's decompressed bytes. `head` is their start, and there are at most `max_bytes` of them.

    With `may_spool`, a reader keeps what is large on disk.
    """

    name: str
    stream: IO[bytes]
    max_bytes: int
    share_read: Callable[[], float]
    progress: Progress
    may_spool: bool = False

    def __post_init__(self) -> None:
        self.head = self.stream.read(HEAD_BYTES)
        self.stream.seek(0)
        if not self.head:
            raise InputError("The file is empty.")

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def head_text(self) -> str:
        return self.head.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")

    def measure(self) -> int:
        """How many bytes there are. It takes a pass over a gzipped file."""
        return self.stream.seek(self.max_bytes)

    def report(self) -> None:
        self.progress(self.share_read())

    def progress_of_sorting(self) -> Progress:
        """Leave the last part of the progress to the work that follows the reading."""
        whole = self.progress
        self.progress = between(whole, 0, _READING_SHARE)
        return between(whole, _READING_SHARE, 1)

    def require_bytes(self, needed: int, declared: str) -> None:
        if needed > self.max_bytes:
            raise InputError(
                f"The header declares {declared}, more than a file of this size can hold. "
                "The file is cut short, or its header is wrong."
            )


def spooled_or_held(source: Source, read: Callable[[], T]) -> T:
    """`read()`, and again without spooling if the disk lacks room."""
    progress = source.progress
    try:
        return read()
    except (NoDiskError, ScratchError) as error:
        if not source.may_spool:
            raise
        lack = str(error)  # the error itself would keep the scratch files
    source.may_spool, source.progress = False, progress
    source.stream.seek(0)
    try:
        return read()
    except (NoMemoryError, MemoryError):
        raise InputError(f"{lack} There isn't enough memory to load it whole instead.") from None


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Turn what goes wrong while reading into a refusal that starts with `name`."""
    try:
        yield
    except LineError as error:
        raise InputError(f"{name}, line {error.line}: {error}") from None
    except (NoDiskError, ScratchError) as error:
        raise ScratchError(f"{name}: {error}") from None
    except NoMemoryError as error:
        raise NoMemoryError(f"{name}: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except EOFError:
        raise InputError(f"{name}: The compressed data is cut short. Download or copy it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name}: The compressed data is damaged ({error}). Copy it again.") from None
    except MemoryError:
        raise NoMemoryError(f"{name}: There isn't enough memory to read it.") from None
    except FileNotFoundError:
        raise InputError(f"{name}: No such file. Check its name and folder.") from None
    except OSError as error:
        raise InputError(f"{name}: Can't read it: {error.strerror or error}.") from None


@contextmanager
def opened(path: Path, progress: Progress | None = None, *, may_spool: bool = False) -> Iterator[Source]:
    with naming(path), _seekable(path, may_spool) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        gzipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream = io.BufferedReader(_BoundedGzip(file)) if gzipped else file
        if gzipped and size < FREE_EXPANSION_BYTES // 16:
            # Skipping is far quicker than parsing, so a small file that explodes is refused at once.
            stream.seek(FREE_EXPANSION_BYTES + 1)
            stream.seek(0)
        max_bytes = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * size) if gzipped else size
        report = progress or (lambda _: None)
        yield Source(path.name, stream, max_bytes, lambda: file.tell() / size, report, may_spool)
        while gzipped and stream.read(1 << 20):  # gzip's checksum is at the very end
            pass


def _seekable(path: Path, may_spool: bool) -> IO[bytes]:
    if "\0" in str(path):
        raise FileNotFoundError
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        return path.open("rb")
    if not stat.S_ISFIFO(mode):
        raise InputError(f"It is a {'folder' if stat.S_ISDIR(mode) else 'device'}. Name a file.")
    held = io.BytesIO()
    with path.open("rb") as pipe:
        while piece := pipe.read(HELD_PIPE_BYTES):
            require_memory(held.tell(), "Reading on from this pipe")
            held.write(piece)
            if may_spool and held.tell() > len(piece):
                if (file := _spooled_pipe(held, pipe)) is not None:
                    return file
                may_spool = False
    return held


def _spooled_pipe(held: io.BytesIO, pipe: IO[bytes]) -> IO[bytes] | None:
    """None if the disk lacks room. `held` then has all that was read."""
    with ExitStack() as on_failure:
        try:
            file = on_failure.enter_context(scratch_file())
        except OSError:
            return None
        piece = held.getvalue()
        held.seek(0)
        held.truncate()
        while piece:
            try:
                count = file.write(piece)
            except OSError:
                require_memory(file.tell(), f"{scratch_folder()} lacks room for this pipe, and holding it")
                file.seek(0)
                shutil.copyfileobj(file, held)
                held.write(piece)
                return None
            piece = piece[count:] or pipe.read(HELD_PIPE_BYTES)
        on_failure.pop_all()
    return io.BufferedRandom(cast(io.RawIOBase, file))


class _BoundedGzip(io.RawIOBase):
    """A gzip stream that refuses to expand without limit."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._gzip = gzip.GzipFile(fileobj=file, mode="rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._gzip.readinto(memoryview(buffer)[: 1 << 20])
        if self._gzip.tell() > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * self._file.tell()):
            raise InputError(
                f"It expands to more than {MAX_EXPANSION} times its size. If that is right, gunzip it first."
            )
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Skips by reading, so that the bound holds for skipped data too."""
        if whence == io.SEEK_END:
            raise InputError("This format can't be read through gzip. Gunzip it first.")
        target = offset + (self._gzip.tell() if whence == io.SEEK_CUR else 0)
        if target < self._gzip.tell():
            self._gzip.seek(0)
        while (ahead := target - self._gzip.tell()) > 0 and self.read(min(ahead, 1 << 20)):
            pass
        return self._gzip.tell()
