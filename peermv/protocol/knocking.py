"""A plain connection to a peer's listener, to see whether its process runs.

The system accepts it even for a frozen process. But only a running one sends the start of ZeroMQ's greeting,
and it does so from a thread that doesn't need Python's interpreter lock.
"""

import asyncio
import socket
import sys

ANSWER_WITHIN_S = 4.0
GREETING_START = b"\xff"


async def at_port(host: str, port: int) -> bool:
    return await _greets(socket.AF_INET6 if ":" in host else socket.AF_INET, (host, port))


async def at_path(path: str) -> bool:
    return sys.platform != "win32" and await _greets(socket.AF_UNIX, path)


async def _greets(family: socket.AddressFamily, address: tuple[str, int] | str) -> bool:
    loop = asyncio.get_running_loop()
    try:
        with socket.socket(family) as connection:
            connection.setblocking(False)
            async with asyncio.timeout(ANSWER_WITHIN_S):
                await loop.sock_connect(connection, address)
                return await loop.sock_recv(connection, 1) == GREETING_START
    except OSError:
        return False
