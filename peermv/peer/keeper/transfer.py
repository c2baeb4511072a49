"""Finding a job's copies, and moving its files in bounded pieces, which the receiver asks for and checks."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from peermv.arrays import Array
from peermv.peer.keeper.bundles import Packed
from peermv.peer.keeper.store import DamageError
from peermv.protocol.detached import Copies, FilePiece, FindCopies, Read, StoredFile
from peermv.protocol.messages import Member
from peermv.protocol.rpc import Channel, PeerLostError, RefusedError
from peermv.protocol.world import Compute, PeerId

DISK_BYTES_PER_S = 500e6  # with the checksum

Fetch: TypeAlias = Callable[
    [str, int], Awaitable[Array]
]  # from a file's name and an offset to the next piece


def disk_seconds(*files: StoredFile) -> float:
    return sum(file.size_bytes for file in files) / DISK_BYTES_PER_S


async def find_copies(channel: Channel, members: Iterable[Member], jobs: list[str]) -> dict[PeerId, Copies]:
    """It waits until each worker has answered or is lost, so that a slow leader isn't taken for none."""

    async def ask(peer: PeerId) -> Copies | None:
        try:
            return await channel.call(peer, FindCopies(jobs), Copies)
        except (PeerLostError, RefusedError):
            return None

    peers = [member.id for member in members if member.works]
    answers = await asyncio.gather(*map(ask, peers))
    return {peer: answer for peer, answer in zip(peers, answers, strict=True) if answer is not None}


def fetch_from(channel: Channel, peer: PeerId, job: str) -> Fetch:
    async def fetch(name: str, offset: int) -> Array:
        return (await channel.call(peer, Read(job, name, offset), FilePiece)).data

    return fetch


def fetch_packed(compute: Compute, packed: Packed) -> Fetch:
    """For one receiver at a time, which reads each file from its start."""
    readers: dict[str, Iterator[bytes]] = {}

    async def fetch(name: str, offset: int) -> Array:
        if not offset:
            readers[name] = packed.pieces[name]()
        return np.frombuffer(await compute.run_slow(0.0, lambda: next(readers[name], b"")), np.uint8)

    return fetch


async def copy_file(
    compute: Compute, file: StoredFile, fetch: Fetch, write: Callable[[memoryview], object]
) -> None:
    checksum, offset = hashlib.sha256(), 0

    def take(piece: memoryview) -> None:
        checksum.update(piece)
        write(piece)

    while offset < file.size_bytes:
        piece = await fetch(file.name, offset)
        offset += piece.nbytes
        if not piece.nbytes or offset > file.size_bytes:
            break
        await compute.run_slow(piece.nbytes / DISK_BYTES_PER_S, take, piece.data)
    if not file.name.startswith(checksum.hexdigest()):
        raise DamageError("its data changed while it was being sent")
