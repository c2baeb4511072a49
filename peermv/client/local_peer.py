"""The process of one local peer. It reads its orders from standard input, and lives while that stays open."""

import asyncio
import json
import os
import shutil
import signal
import sys
import threading
import time
from typing import Any

CHECK_PARENT_EVERY_S = 0.5


def main() -> None:
    folder, parent = sys.argv[1], int(sys.argv[2])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt cancels the parent's call, not its peers
    line = sys.stdin.buffer.readline()
    if not line:
        _clean_up_and_exit(folder)
    threading.Thread(target=_outlive_nothing, args=(folder,), daemon=True).start()
    threading.Thread(target=_watch_parent, args=(folder, parent), daemon=True).start()
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(_serve(json.loads(line)))


async def _serve(orders: dict[str, Any]) -> None:
    from peermv.client.nodes import Offer, start_node
    from peermv.client.serving import until_terminated
    from peermv.protocol.token import Token

    token = Token.parse(orders["token"]) if orders["token"] else None
    node = start_node(orders["listen"], token, Offer(True, orders["threads"], orders["memory_bytes"]))
    await node.join([orders["join"]], timeout_s=float("inf"))
    await until_terminated()
    await node.close()
    os._exit(0)


def _outlive_nothing(folder: str) -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    _clean_up_and_exit(folder)


def _watch_parent(folder: str, parent: int) -> None:
    """A forked child of the parent may hold the pipe open after the parent's death."""
    while sys.platform == "win32" or os.getppid() == parent:
        time.sleep(CHECK_PARENT_EVERY_S)
    _clean_up_and_exit(folder)


def _clean_up_and_exit(folder: str) -> None:
    for _ in range(3):  # a file may appear while the folder is being emptied
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
