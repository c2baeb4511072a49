"""The jobs that a node coordinates, as job control sees them."""

from peermv.coordinator.job import Job
from peermv.protocol.job_control import JobRecord


class OwnJobs:
    """A `JobKeeper` over a node's open jobs."""

    def __init__(self, jobs: dict[str, Job]) -> None:
        self._jobs = jobs

    def records(self) -> list[JobRecord]:
        return [job.status() for job in self._jobs.values()]

    def cancel(self, record: JobRecord) -> None:
        for job in [job for job in self._jobs.values() if job.identity.id == record.id]:
            job.cancel(record.reason)

    async def vacate_idle(self, program: str) -> None:
        for job in [job for job in self._jobs.values() if job.identity.program == program]:
            await job.vacate_if_idle()
