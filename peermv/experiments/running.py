"""Running a study's cells, those that an earlier run finished aside, and writing what came of them."""

import hashlib
import json
import logging
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import peermv
from peermv.experiments import report
from peermv.experiments.cells import AXES, Cell, CellRun
from peermv.experiments.effort import estimate_cells
from peermv.experiments.folder import JOURNAL, Folder, open_folder
from peermv.experiments.inputs import digest_files
from peermv.experiments.jobs import Workbench
from peermv.experiments.study import Finding, Study
from peermv.experiments.sweep import COMPANIONS, Sweep
from peermv.experiments.tables import Result
from peermv.machine import usable_cores

log = logging.getLogger("peermv")

LIBRARIES = ("peermv", "numpy", "scipy", "numba", "mtkahypar")


class Task(NamedTuple):
    """A cell that is still to run."""

    sweep: Sweep
    cell: Cell
    fingerprint: str
    estimate_s: float


class StudyProgress(NamedTuple):
    """How far a study has come."""

    done: int
    total: int
    left_s: float
    current: str


class Conclusion(NamedTuple):
    """What a finished study found and wrote."""

    results: list[Result]
    findings: list[Finding]
    files: list[Path]  # the report first


class Experiment:
    """A checked study. Making one reads each matrix once, and runs and writes nothing."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._workbench = Workbench()
        self._versions = _versions()
        self.tasks = [
            Task(sweep, cell, self._fingerprint(sweep, cell), estimate_s)
            for sweep in study.sweeps
            for cell, estimate_s in estimate_cells(sweep, self._workbench).items()
        ]

    def inputs(self) -> set[Path]:
        """The files of matrices and owners: the only inputs that an earlier run may have written."""
        named = [
            item for sweep in self.study.sweeps for axis in sweep.inputs.values() for item in axis.values()
        ]
        return {item.value for item in named if isinstance(item.value, Path)}

    def outputs(self, out: Path) -> list[Path]:
        return [out / name for name in (*report.file_names(self.study), JOURNAL)]

    @contextmanager
    def open(self, out: Path, *, fresh: bool = False) -> Iterator[Folder]:
        with open_folder(out) as folder:
            folder.check_free(report.file_names(self.study))
            if fresh:
                folder.forget_cells()
            yield folder

    def pending(self, folder: Folder) -> list[Task]:
        finished = folder.finished()
        return [task for task in self.tasks if task.fingerprint not in finished]

    def run(self, folder: Folder, watch: Callable[[StudyProgress], None] = lambda _: None) -> Conclusion:
        outcomes = folder.finished()
        pending = self.pending(folder)
        left_s, expected_s, started = sum(task.estimate_s for task in pending), 0.0, time.monotonic()
        for done, task in enumerate(pending, start=len(self.tasks) - len(pending)):
            # The estimate gives way to the measured pace as the run goes on.
            prior_s = 0.05 * (left_s + expected_s)
            pace = (time.monotonic() - started + prior_s) / (expected_s + prior_s)
            watch(StudyProgress(done, len(self.tasks), left_s * pace, task.cell.describe(task.sweep.varied)))
            if task.fingerprint not in outcomes:  # two sweeps may share a cell
                outcomes[task.fingerprint] = folder.record(
                    task.fingerprint, partial(self._workbench.run, task.sweep, task.cell)
                )
            left_s -= task.estimate_s
            expected_s += task.estimate_s
        watch(StudyProgress(len(self.tasks), len(self.tasks), 0, "drawing the figures"))

        results = [
            Result(
                sweep,
                [
                    CellRun(task.cell, outcomes[task.fingerprint])
                    for task in self.tasks
                    if task.sweep is sweep
                ],
            )
            for sweep in self.study.sweeps
        ]
        findings = self.study.judge(results)
        files = report.build_files(self.study, results, findings, self._versions)
        if aside := folder.set_aside_unless_by(self._versions):
            log.warning("The results of another version or machine are kept in %s.", aside)
        folder.publish(files)
        return Conclusion(results, findings, [folder.path / name for name in report.file_names(self.study)])

    def _fingerprint(self, sweep: Sweep, cell: Cell) -> str:
        """All that shapes a cell's outcome, and nothing that doesn't: not titles, names or other cells."""
        levels = [
            sweep.input(cell, axis).digest if axis in sweep.inputs else cell.level(axis) for axis in AXES
        ]
        shaping = [self._versions, sweep.job, sweep.options, levels, sweep.personalization.digest]
        shaping += [sweep.companion(cell, key).digest for key in COMPANIONS]
        return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()


def total_estimate_s(tasks: Sequence[Task]) -> float:
    return sum({task.fingerprint: task.estimate_s for task in tasks}.values())


def _versions() -> dict[str, str]:
    """A version number doesn't change with an edit to peermv itself, so its source counts too."""
    source = digest_files(sorted(Path(peermv.__file__).parent.rglob("*.py")))
    return {
        **{name: metadata.version(name) for name in LIBRARIES if find_spec(name)},
        "peermv source": source[:12],
        "Python": platform.python_version(),
        "machine": f"{platform.system()} {platform.machine()}, {usable_cores()} cores",
    }
