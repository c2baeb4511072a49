"""Carrying out a detached job from its stored files, on the keeper that leads it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from peermv.checks import is_auto
from peermv.coordinator.job import Job
from peermv.coordinator.options import JobOptions, Setting
from peermv.coordinator.worker_pool import NoPeersError
from peermv.errors import Error, InputError, JobError, ShortageError
from peermv.links import LinkModel
from peermv.matrices.row_source import RowSource
from peermv.partitioning.methods import builtin_name
from peermv.peer.keeper.kept_job import KeptJob
from peermv.peer.keeper.store import DamageError, StoreError
from peermv.protocol.job_control import JobIdentity
from peermv.protocol.world import World

if TYPE_CHECKING:  # an idle peer needs no drivers
    from peermv.drivers.journal import JournaledRunner

log = logging.getLogger("peermv")

SHORTEST_SAVING_GAP_S = 1.0
SAVING_GAP_IN_COSTS = 20
MIRRORING_GAP_IN_COSTS = 4  # it is mostly waiting, which doesn't hold the solver up
RETRY_AFTER_S = 10.0
MOST_SETBACKS = 20  # or a job that kills its coordinator would go round the network for ever

Distribute: TypeAlias = Callable[[RowSource, JobOptions, Setting, JobIdentity], Awaitable[Job]]


class Coordination:
    """One keeper's spell as the coordinator of one job. `is_first` if no other can have come before it."""

    def __init__(
        self, kept: KeptJob, world: World, distribute: Distribute, setting: Setting, *, is_first: bool
    ) -> None:
        self.obstacle = ""  # why the job can't run just now
        self._job: Job | None = None
        self._kept, self._world, self._distribute, self._setting = kept, world, distribute, setting
        self._is_first = is_first

    @property
    def is_under_way(self) -> bool:
        return self._job is not None and self._job.progress.made > 0

    async def run(self) -> None:
        """Returns once the job has ended, or its copy here has proved damaged."""
        kept = self._kept
        try:
            if not self._is_first:
                self._take_over()
            while not await self._attempt():
                self._is_first = False
                await asyncio.sleep(RETRY_AFTER_S)
        except DamageError as error:
            kept.note_damage(error)
        except StoreError as error:
            kept.fail(JobError(f"The result can't be kept on {kept.hostname}, since {error}."))
        except Error as error:
            kept.fail(error)
        except Exception as error:
            kept.fail(JobError(f"Its coordinator on {kept.hostname} failed with {error!r}."))

    def _take_over(self) -> None:
        manifest = self._kept.manifest
        if manifest.setbacks >= MOST_SETBACKS:
            raise JobError(
                f"It lost {MOST_SETBACKS + 1} coordinators in a row before any reached a checkpoint. "
                "It may be what ends them: see the peers' logs, and whether they ran out of memory."
            )
        log.info("took up job %s at iteration %d", manifest.id, manifest.iterations)
        self._kept.amend(takeovers=manifest.takeovers + 1, setbacks=manifest.setbacks + 1)

    async def _attempt(self) -> bool:
        """False if the peers lack room. It had room once, so those that are away may bring that back."""
        from peermv.drivers.kinds import KINDS

        kept, job = self._kept, None
        inputs = await kept.load(kept.manifest.inputs)
        if kept.manifest.kind not in KINDS:
            raise JobError(f"The peermv on {kept.hostname} knows no job {kept.manifest.kind!r}. Upgrade it.")
        options, setting = _without_code(JobOptions(**inputs["options"])), self._setting
        if inputs["links"] and setting.world == "real":
            setting = replace(setting, world="emulated", network=msgspec.convert(inputs["links"], LinkModel))
        identity = JobIdentity(kept.id, kept.manifest.owner, kept.id)
        try:
            job = await self._distribute(inputs["matrix"], options, setting, identity)
            self._job, self.obstacle = job, ""
            outcome = await self._perform(job, inputs["arguments"])
        except (ShortageError, NoPeersError) as error:
            if self._is_first and isinstance(error, ShortageError):
                raise
            self.obstacle = str(error)
            return False
        finally:
            self._job = None
            if job is not None:
                job.close()
        converged = outcome["result"].get("converged", True)
        await kept.finish(outcome | {"notes": inputs["notes"]}, job.progress.made, converged=converged)
        return True

    async def _perform(self, job: Job, arguments: dict[str, Any]) -> dict[str, Any]:
        from peermv.drivers.journal import JournaledRunner
        from peermv.drivers.kinds import KINDS, findings

        manifest = self._kept.manifest
        kind, runner = KINDS[manifest.kind], JournaledRunner(job, await self._journal())
        saving = asyncio.create_task(self._keep_checkpoints(runner))
        try:
            result = await job.perform(manifest.kind, lambda: kind.driver(runner, **arguments))
        except Error:
            await self._kept.verify()  # damage may be the cause
            raise
        finally:
            saving.cancel()
        await self._kept.verify()
        report: dict[str, Any] = job.report() | {"job": manifest.id, "takeovers": manifest.takeovers}
        report["recoveries"] += manifest.takeovers
        costs = {name: report[name] for name in ("seconds", "recoveries") if hasattr(result, name)}
        result = replace(result, **costs)
        return {"result": vars(result), "report": report | findings(kind, result)}

    async def _journal(self) -> dict[str, Any] | None:
        kept = self._kept
        try:
            return await kept.load(kept.manifest.checkpoint) if kept.manifest.checkpoint else None
        except DamageError as error:
            log.warning("Job %s starts from its beginning, since %s.", kept.id, error)
            kept.amend(checkpoint=(), iterations=0)
            return None

    async def _keep_checkpoints(self, runner: "JournaledRunner") -> None:
        kept, clock, gap_s = self._kept, self._world.clock, 0.0
        while True:
            await asyncio.sleep(max(SHORTEST_SAVING_GAP_S, gap_s))
            started_s = clock()
            journal, iterations = await runner.saved()
            with suppress(StoreError, DamageError):  # the job goes on, with the checkpoint before
                if iterations:
                    await kept.save_checkpoint(journal, iterations)
            gap_s = SAVING_GAP_IN_COSTS * (clock() - started_s)
            await kept.mirrored()
            gap_s = max(gap_s, MIRRORING_GAP_IN_COSTS * kept.take_mirroring_s())


def _without_code(options: JobOptions) -> JobOptions:
    """Any other text would name a file or a module on this machine."""
    if isinstance(options.method, str) and not (is_auto(options.method) or builtin_name(options.method)):
        raise InputError(
            "A user's own method runs only on its submitter, and a job may store only its owners."
        )
    return options
