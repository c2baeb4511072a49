"""One member's part in job control: what it lists, what it cancels, and what it remembers of ended jobs."""

from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec.structs import replace

from peermv.protocol.job_control import JobRecord

MOST_ENDED = 20
MOST_CANCELLED = 1024  # remembered for longer, since a frozen submitter may wake at any time


class JobKeeper(Protocol):
    """A part of a node that answers for jobs. Add it to `JobRegistry.keepers`."""

    def records(self) -> Iterable[JobRecord]: ...

    def cancel(self, record: JobRecord) -> None:
        """Stop and delete whatever it has of the job `record.id`. It is called for others' jobs too."""


class JobRegistry:
    """The jobs that a member keeps, and the last ones that ended."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.keepers: list[JobKeeper] = []
        self.cancelled: dict[str, JobRecord] = {}
        self._clock = clock
        self._ended: dict[str, tuple[JobRecord, float]] = {}

    def kept(self) -> list[JobRecord]:
        return [record for keeper in self.keepers for record in keeper.records()]

    def ended(self) -> list[JobRecord]:
        now_s = self._clock()
        return [replace(record, ended_ago_s=now_s - at_s) for record, at_s in self._ended.values()]

    def note_end(self, record: JobRecord) -> None:
        if record.id not in self.cancelled:
            self._ended.pop(record.id, None)
            self._ended[record.id] = record, self._clock()
            if len(self._ended) > MOST_ENDED:
                del self._ended[next(iter(self._ended))]

    def cancel(self, record: JobRecord) -> None:
        self.note_end(record)
        self.cancelled[record.id] = record
        if len(self.cancelled) > MOST_CANCELLED:
            del self.cancelled[next(iter(self.cancelled))]
        for keeper in self.keepers:
            keeper.cancel(record)
