"""Peer processes on this machine, which talk through a private folder and end with their parent."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import zmq

from peermv.client.local_peer import PARENTS_SIGNALS
from peermv.client.nodes import SHARE_OF_MEMORY
from peermv.client.private_folder import make_private_folder
from peermv.machine import memory_limit_bytes, thread_environment, usable_cores
from peermv.protocol.token import Token

if TYPE_CHECKING:
    from peermv.simulator.faults import FaultEvent


class LocalPool:
    """The processes of a program's local peers, which are numbered from 1."""

    def __init__(self, count: int, threads: int | None) -> None:
        self.processes: dict[int, subprocess.Popen[bytes]] = {}  # the latest of each peer
        # ZeroMQ's IPC is unreliable on Windows, in the few builds that have it.
        self._folder = make_private_folder(count) if sys.platform != "win32" and zmq.has("ipc") else None
        # Without a folder, peers use loopback TCP, with a token that only they know.
        self.token = None if self._folder else Token.generate()
        self._numbers: dict[int, int] = {}  # by the id of the process that really is the peer
        self._threads = threads or max(1, usable_cores() // count)
        # The machine's memory is the only real limit, and survivors take over the share of the dead.
        self._memory_bytes = int(SHARE_OF_MEMORY * memory_limit_bytes())
        self._entry = ""
        self._sockets = itertools.count(1)
        self._suspensions: Counter[int] = Counter()  # a stall and an absence may overlap

    def address(self, number: int) -> str:
        return f"ipc://{self._folder.path}/{number}.socket" if self._folder else "127.0.0.1:0"

    def start(self, numbers: Iterable[int], entry: str) -> None:
        """Start new peers, or those again that were killed."""
        self._entry = entry
        environment = os.environ | thread_environment(self._threads)
        # The peers must import the same peermv as this process, and nothing from the working folder.
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [_import_root(), os.environ.get("PYTHONPATH")])
        )
        folder = str(self._folder.path) if self._folder else ""
        command = [sys.executable, "-P", "-m", "peermv.client.local_peer", folder, str(os.getpid())]
        for number in numbers:
            if number in self.processes:
                _collect(self.processes[number])
            self._suspensions[number] = 0
            with _signals_held_back():
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    bufsize=0,
                    env=environment,
                    # Out of reach of what is sent to the parent's group, so that they are left to clean up.
                    process_group=None if sys.platform == "win32" else 0,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
                self.processes[number] = process
            orders = {
                "listen": self.address(next(self._sockets)),
                "join": entry,
                "token": self.token and self.token.reveal(),
                "threads": self._threads,
                "memory_bytes": self._memory_bytes,
            }
            assert process.stdin is not None
            with suppress(OSError):  # it has ended already, which `reap` tells
                process.stdin.write(json.dumps(orders).encode() + b"\n")

    def number_of(self, pid: int) -> int:
        """In a virtual environment on Windows, a peer is the child of the launcher that was started."""
        if pid not in self._numbers:
            started = {process.pid: number for number, process in self.processes.items()}
            ancestor = pid
            with suppress(psutil.Error):
                while ancestor and ancestor not in started:
                    ancestor = psutil.Process(ancestor).ppid()
            if ancestor not in started:  # a newcomer that ended before anyone asked
                return max(self.processes)
            self._numbers[pid] = started[ancestor]
        return self._numbers[pid]

    def is_running(self, number: int) -> bool:
        """Whether a peer has neither ended nor been suspended."""
        process = self.processes[number]
        with suppress(psutil.Error):
            return process.poll() is None and psutil.Process(process.pid).status() != psutil.STATUS_STOPPED
        return False

    def reap(self) -> list[int]:
        """The exit statuses of the peers that have ended."""
        return [status for process in self.processes.values() if (status := process.poll()) is not None]

    def inflict(self, events: Iterator["FaultEvent"], start_s: float) -> None:
        """Carry out a schedule of faults on the running loop."""

        def strike(event: "FaultEvent") -> None:
            if event.kind in ("join", "restart"):
                self.start(event.peers, self._entry)
            elif event.kind == "crash":
                for number in event.peers:
                    self._apply("kill", number)
            else:
                for number in event.peers:
                    self._suspensions[number] += 1 if event.kind in ("stall", "vanish") else -1
                    self._apply("suspend" if self._suspensions[number] else "resume", number)
            self.inflict(events, start_s)

        if (event := next(events, None)) is not None:
            asyncio.get_running_loop().call_at(start_s + event.at_s, strike, event)

    def close(self) -> None:
        for number in self.processes:
            self._apply("kill", number)  # they hold nothing that needs saving, and one may be frozen
        for process in self.processes.values():
            _collect(process)
        if self._folder:
            self._folder.remove()

    def _apply(self, action: str, number: int) -> None:
        """Call a method of `psutil.Process` on a peer, and on its launcher if it has one."""
        process, family = self.processes[number], []
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [psutil.Process(process.pid)]
                if process.pid not in self._numbers:
                    family += family[0].children(recursive=True)
        for member in reversed(family):
            with suppress(psutil.NoSuchProcess):
                getattr(member, action)()


def _collect(process: subprocess.Popen[bytes]) -> None:
    """Wait for one that was killed."""
    process.wait()
    with suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()


@contextmanager
def _signals_held_back() -> Iterator[None]:
    """A process that starts meanwhile gets none of them until it is ready for them."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [*PARENTS_SIGNALS, signal.SIGTERM])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _import_root() -> str | None:
    """The folder that holds the package, unless a new interpreter looks there anyway."""
    root = Path(__file__).resolve().parents[2]
    return None if root.name in ("site-packages", "dist-packages") else str(root)
