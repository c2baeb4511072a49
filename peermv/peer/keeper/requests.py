"""What any member answers about detached jobs, whether it keeps them, submits one, or does neither."""

from collections.abc import Iterator
from contextlib import contextmanager

from peermv.errors import Error
from peermv.matrices.callers import Caller, current_caller
from peermv.peer.job_registry import JobRegistry
from peermv.peer.keeper.intake import Intake
from peermv.peer.keeper.service import KeeperService
from peermv.peer.keeper.transfer import Fetch
from peermv.protocol.detached import Copies, FilePiece, FindCopies, Keep, Kept, Read
from peermv.protocol.messages import Done, Failure
from peermv.protocol.world import PeerId


class DetachedRequests:
    """Serves the requests of `protocol/detached.py`."""

    def __init__(
        self,
        keeper: KeeperService | None,
        registry: JobRegistry,
        memory_bytes: int,
        machine: str,
        takes_code: bool,
    ) -> None:
        self._keeper, self._intake = keeper, keeper and Intake(keeper, registry)
        self._memory_bytes, self._machine, self._takes_code = memory_bytes, machine, takes_code
        self._offered: dict[str, tuple[Fetch, list[Exception], Caller | None]] = {}

    def resume(self) -> None:
        """Go on with the stored jobs. Call it once the peer has joined its network."""
        if self._keeper:
            self._keeper.start()

    async def close(self) -> None:
        if self._keeper:
            await self._keeper.close()

    @contextmanager
    def offering(self, job: str, fetch: Fetch) -> Iterator[list[Exception]]:
        """Let a keeper read the job that is being submitted. Yields the errors that its source raises."""
        self._offered[job] = fetch, [], current_caller.get()
        try:
            yield self._offered[job][1]
        finally:
            del self._offered[job]

    async def find(self, _: PeerId, request: FindCopies) -> Copies:
        keeper = self._keeper
        return Copies(
            copies=keeper.copies(request.jobs) if keeper else [],
            free_bytes=keeper.free_bytes if keeper else None,
            memory_bytes=self._memory_bytes,
            coordinated=keeper.coordinated if keeper else 0,
            machine=self._machine,
            takes_code=self._takes_code,
            is_new=keeper is not None and keeper.is_new,
        )

    def reconsider(self, *_: object) -> Done:
        if self._keeper:
            self._keeper.review_soon()
        return Done()

    async def keep(self, source: PeerId, request: Keep) -> Kept | Failure:
        return (
            await self._intake.keep(source, request) if self._intake else Failure("input", "it has no store")
        )

    async def read(self, _: PeerId, request: Read) -> FilePiece | Failure:
        if request.job not in self._offered:
            return await self._intake.read(request) if self._intake else Failure("no job")
        fetch, errors, caller = self._offered[request.job]
        before = current_caller.set(caller)  # this task isn't part of the call that offers the job
        try:
            return FilePiece(await fetch(request.file, request.offset))
        except (Error, KeyError, MemoryError, OSError) as error:
            errors.append(error)
            return Failure("input", str(error))
        finally:
            current_caller.reset(before)
