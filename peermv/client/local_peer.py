"""The process of one local peer. It reads its orders from standard input, and lives while its parent does."""

import asyncio
import json
import os
import select
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from peermv.client.event_loop import PreciseLoop
from peermv.heap import share_one_heap

# Terminals and batch systems send these to a whole job. The parent decides whether they end it.
PARENTS_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
]
CHECK_PARENT_EVERY_S = 0.25
AWAIT_PARENTS_END_S = 1.0


def main() -> None:
    folder, parent = sys.argv[1], int(sys.argv[2])
    share_one_heap()
    sys.stdout = sys.stderr  # a user's function may print, and the parent's own output may be data
    for number in PARENTS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: _exit_terminated())
    line = sys.stdin.buffer.readline()
    if not line:
        _clean_up_and_exit(folder)
    threading.Thread(target=_end_with_parent, args=(folder, parent), daemon=True).start()
    if sys.platform != "win32":  # the parent held them back while this interpreter started
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [*PARENTS_SIGNALS, signal.SIGTERM])
    with asyncio.Runner(loop_factory=PreciseLoop) as runner:
        runner.run(_serve(json.loads(line), folder))


async def _serve(orders: dict[str, Any], folder: str) -> None:
    from peermv.client.nodes import Offer, start_node
    from peermv.client.serving import until_terminated
    from peermv.coordinator.options import Setting
    from peermv.links import LOCAL
    from peermv.peer.keeper.service import Storage
    from peermv.peer.keeper.store import Store
    from peermv.protocol.token import Token
    from peermv.solvers.own_code import AllowedCode

    token = Token.parse(orders["token"]) if orders["token"] else None
    setting = Setting(network=LOCAL, shares_cores=True)
    storage = Storage(Store(Path(folder) / "store"), setting) if folder else None
    offer = Offer(True, orders["threads"], orders["memory_bytes"], AllowedCode(any_code=True), storage)
    node = start_node(orders["listen"], token, offer)
    await node.join([orders["join"]], timeout_s=float("inf"))
    await until_terminated()
    await node.close()
    _exit_terminated()


def _exit_terminated() -> NoReturn:
    """The same signal may be about to end the parent, and then only its peers can remove the folder."""
    time.sleep(AWAIT_PARENTS_END_S)
    os._exit(0)


def _end_with_parent(folder: str, parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        if sys.platform == "win32":  # a pending read of standard input would hang the import of NumPy
            process.wait()
        else:  # the pipe tells at once, unless a forked child of the parent holds it open
            while process.status() != psutil.STATUS_ZOMBIE:
                if select.select([sys.stdin], [], [], CHECK_PARENT_EVERY_S)[0]:
                    break
    _clean_up_and_exit(folder)


def _clean_up_and_exit(folder: str) -> NoReturn:
    for _ in range(3 if folder else 0):  # a file may appear while the folder is being emptied
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
