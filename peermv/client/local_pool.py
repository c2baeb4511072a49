"""Peer processes on this machine, which talk through a private folder and end with their parent."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import zmq

from peermv.client.nodes import SHARE_OF_MEMORY
from peermv.machine import memory_limit_bytes, thread_environment, usable_cores
from peermv.protocol.token import Token

if TYPE_CHECKING:
    from peermv.simulator.faults import FaultEvent

LONGEST_SOCKET_FOLDER = 60  # a socket's whole path is limited to about 100 bytes


def _private_folder() -> Path:
    """In memory where the system has such a place, since vectors pass through it."""
    places = [place for place in ("/dev/shm", tempfile.gettempdir(), "/tmp") if os.access(place, os.W_OK)]
    short = [place for place in places if len(os.fsencode(place)) <= LONGEST_SOCKET_FOLDER]
    return Path(tempfile.mkdtemp(prefix="peermv-", dir=short[0] if short else None))


class LocalPool:
    def __init__(self, count: int, threads: int | None) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.folder = _private_folder()
        # Where ZeroMQ has no IPC, peers use loopback TCP, with a token that only they know.
        self.token = None if zmq.has("ipc") else Token.generate()
        self._threads = threads or max(1, usable_cores() // count)
        # The machine's memory is the only real limit, and survivors take over the share of the dead.
        self._memory_bytes = int(SHARE_OF_MEMORY * memory_limit_bytes())
        self._entry = ""

    def address(self, number: int) -> str:
        return "127.0.0.1:0" if self.token else f"ipc://{self.folder}/{number}.socket"

    def start(self, count: int, entry: str) -> None:
        self._entry = entry
        environment = os.environ | thread_environment(self._threads)
        # The peers must import the same peermv as this process, and nothing from the working folder.
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [_import_root(), os.environ.get("PYTHONPATH")])
        )
        command = [sys.executable, "-P", "-m", "peermv.client.local_peer", str(self.folder), str(os.getpid())]
        for _ in range(count):
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                env=environment,
                # Out of reach of what is sent to the parent's group, so that they are left to clean up.
                process_group=None if sys.platform == "win32" else 0,
            )
            self.processes.append(process)
            orders = {
                "listen": self.address(len(self.processes)),
                "join": entry,
                "token": self.token and self.token.reveal(),
                "threads": self._threads,
                "memory_bytes": self._memory_bytes,
            }
            assert process.stdin is not None
            process.stdin.write(json.dumps(orders).encode() + b"\n")

    def number_of(self, pid: int) -> int:
        return 1 + [process.pid for process in self.processes].index(pid)

    def reap(self) -> list[int]:
        """The exit statuses of the peers that have ended."""
        return [status for process in self.processes if (status := process.poll()) is not None]

    def inflict(self, events: Iterator["FaultEvent"], start_s: float) -> None:
        """Carry out a schedule of faults on the running loop."""

        def strike(event: "FaultEvent") -> None:
            if event.kind == "join":
                self.start(len(event.peers), self._entry)
            else:
                for process in (self.processes[number - 1] for number in event.peers):
                    if process.poll() is None:
                        action = {"crash": "kill", "stall": "suspend", "resume": "resume"}[event.kind]
                        getattr(psutil.Process(process.pid), action)()
            self.inflict(events, start_s)

        if (event := next(events, None)) is not None:
            asyncio.get_running_loop().call_at(start_s + event.at_s, strike, event)

    def close(self) -> None:
        for process in self.processes:
            process.kill()  # they hold nothing that needs saving, and one may be frozen
        for process in self.processes:
            process.wait()
            with suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _import_root() -> str | None:
    """The folder that holds the package, unless a new interpreter looks there anyway."""
    root = Path(__file__).resolve().parents[2]
    return None if root.name in ("site-packages", "dist-packages") else str(root)
