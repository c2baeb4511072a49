"""The jobs that a node coordinates, as job control sees them."""

from peermv.coordinator.job import Job
from peermv.protocol.job_control import JobIdentity, JobRecord


class OwnJobs:
    """A `JobKeeper` over a node's open jobs."""

    def __init__(self, submitter: str, jobs: dict[str, Job]) -> None:
        self.identities: dict[str, JobIdentity] = {}
        self._submitter, self._jobs = submitter, jobs

    def record(self, job: Job) -> JobRecord:
        identity, now = self.identities[job.id], job.status()
        return JobRecord(
            *(identity.id, identity.owner, "running", self._submitter, now.activity, now.rows, now.peers),
            *(now.iterations, now.residual, now.recoveries),
        )

    def records(self) -> list[JobRecord]:
        return [self.record(job) for job in self._jobs.values()]

    def cancel(self, record: JobRecord) -> None:
        for job in [job for job in self._jobs.values() if self.identities[job.id].id == record.id]:
            job.close()
