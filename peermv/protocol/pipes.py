"""Halos and sums between workers on one machine, through named pipes in their private folder.

A ZeroMQ message passes two I/O threads and the event loop, which outlasts a small fragment's product.
Here it is one write and one read. The pipes belong to one epoch, so nothing stale is ever in them.
"""

import asyncio
import os
import select
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from peermv.errors import InputError
from peermv.linalg.parcels import Check, Halo, Parcel, Sum
from peermv.protocol.world import PeerId

# On macOS a named pipe holds only 8 KB, and the event loop may never hear of a longer write.
AVAILABLE = sys.platform == "linux"
HEADER = struct.Struct("<BcxxIqqqq")  # kind, NumPy's type code, digest, run, step, ticket, bytes of values
KINDS: tuple[type[Parcel], ...] = (Halo, Sum, Check)
USUAL_CAPACITY_BYTES = 2**16
LARGEST_CAPACITY_BYTES = 2**20
SPIN_S = 0.0005  # waking from sleep can take as long as a neighbour lags
SLEEP_MS = 2
LOOP_TURN_EVERY_S = 0.004


def _open_pipe(path: Path, cleanup: ExitStack) -> int:
    """For both reading and writing, which never blocks. A neighbour that has moved on may just remove it."""
    cleanup.callback(path.unlink, missing_ok=True)
    while True:
        with suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            cleanup.callback(os.close, descriptor)
            return descriptor


class _Line:
    """The two pipes to one neighbour."""

    def __init__(self, peer: PeerId, reading: int, writing: int, capacity_bytes: int) -> None:
        self.peer = peer
        self.reading, self.writing = reading, writing
        if sys.platform == "linux" and capacity_bytes > USUAL_CAPACITY_BYTES:
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(self.writing, fcntl.F_SETPIPE_SZ, min(capacity_bytes, LARGEST_CAPACITY_BYTES))
        self.unsent: deque[memoryview] = deque()
        self.header = bytearray(HEADER.size)
        self.unread = memoryview(self.header)
        self.message: Parcel | None = None  # whose values are being read


class Pipes:
    """One worker's pipes to all its neighbours."""

    def __init__(
        self,
        stem: Path,
        own_id: PeerId,
        halo_lengths: Mapping[PeerId, int],
        deliver: Callable[[PeerId, Parcel], None],
    ) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._poller = select.poll()
        self._lines: dict[PeerId, _Line] = {}
        self._by_descriptor: dict[int, _Line] = {}
        self._turn_due_s = 0.0
        self._cleanup = ExitStack()
        for peer, length in halo_lengths.items():
            try:
                reading = _open_pipe(Path(f"{stem}-{peer}-{own_id}"), self._cleanup)
                writing = _open_pipe(Path(f"{stem}-{own_id}-{peer}"), self._cleanup)
            except OSError as error:  # its neighbours use their pipes, so this worker can't do without
                self.close()
                raise InputError(
                    f"Local peers can't make their pipes in {stem.parent}: {error.strerror}. "
                    "Make room there, or start fewer peers."
                ) from None
            line = self._lines[peer] = _Line(peer, reading, writing, 32 * length)
            self._by_descriptor |= {line.reading: line, line.writing: line}
            self._poller.register(line.reading, select.POLLIN)
            self._loop.add_reader(line.reading, self._read, line)

    def reaches(self, peer: PeerId) -> bool:
        return peer in self._lines

    def send(self, peer: PeerId, message: Parcel) -> int:
        """Returns the size in bytes. The values keep their type, and arrive flat."""
        line, values = self._lines[peer], message.values.ravel()
        kind, code = KINDS.index(type(message)), values.dtype.char.encode()
        header = HEADER.pack(
            kind, code, message.digest, message.run, message.step, message.ticket, values.nbytes
        )
        size_bytes, written = HEADER.size + values.nbytes, 0
        if not line.unsent:
            try:
                written = os.writev(line.writing, (header, values.data))
            except BlockingIOError:
                written = 0
            if written == size_bytes:
                return size_bytes
            self._poller.register(line.writing, select.POLLOUT)
            self._loop.add_writer(line.writing, self._write, line)
        for part in (memoryview(header), values.view(np.uint8).data):
            if written < len(part):
                line.unsent.append(part[written:])
            written = max(0, written - len(part))
        return size_bytes

    def wait_briefly(self) -> bool:
        """Serve the pipes outside the event loop, and say whether anything moved."""
        poll = self._poller.poll
        events = poll(0)
        if not events:
            spin_until_s = time.perf_counter() + SPIN_S
            while not (events := poll(0)) and time.perf_counter() < spin_until_s:
                os.sched_yield()
        for descriptor, _ in events or (events := poll(SLEEP_MS)):
            line = self._by_descriptor[descriptor]
            self._read(line) if descriptor == line.reading else self._write(line)
        return bool(events)

    def loop_is_starved(self) -> bool:
        """True every few milliseconds: the caller must then give the event loop a turn."""
        now_s = time.perf_counter()
        if now_s < self._turn_due_s:
            return False
        self._turn_due_s = now_s + LOOP_TURN_EVERY_S
        return True

    def close(self) -> None:
        for line in self._lines.values():
            self._loop.remove_reader(line.reading)
            self._loop.remove_writer(line.writing)
        self._cleanup.close()
        self._lines = {}

    def _write(self, line: _Line) -> None:
        if not line.unsent:  # a read has finished it since the poll
            return
        with suppress(BlockingIOError):
            while line.unsent:
                line.unsent[0] = line.unsent[0][os.write(line.writing, line.unsent[0]) :]
                if not line.unsent[0]:
                    line.unsent.popleft()
            self._poller.unregister(line.writing)
            self._loop.remove_writer(line.writing)

    def _finish_writing(self, line: _Line) -> None:
        """A neighbour whose long halo has just come awaits ours, and would sit out our next computation."""
        room = select.poll()
        room.register(line.writing, select.POLLOUT)
        while line.unsent and room.poll(SLEEP_MS):
            self._write(line)

    def _read(self, line: _Line) -> None:
        """Read up to the end of one message."""
        while True:
            if line.unread:
                try:
                    line.unread = line.unread[os.readv(line.reading, (line.unread,)) :]
                except BlockingIOError:
                    return
                if line.unread:
                    return
            if (message := line.message) is not None:
                line.message, line.unread = None, memoryview(line.header)
                if message.values.nbytes > LARGEST_CAPACITY_BYTES // 2:
                    self._finish_writing(line)
                self._deliver(line.peer, message)
                return
            kind, code, digest, run, step, ticket, size_bytes = HEADER.unpack(line.header)
            buffer = np.empty(size_bytes, np.uint8)
            line.message = KINDS[kind](run, step, digest, buffer.view(code), ticket)
            line.unread = buffer.data
