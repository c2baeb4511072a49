"""The vocabulary of a sweep: its axes, one cell of it, and what running a cell gives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Level: TypeAlias = str | int


class Cell(NamedTuple):
    """One level of each axis, or "" where the job has no such axis.

    Cells run in this order, the last axis fastest, so that neighbours share a matrix and a partition.
    """

    matrix: str
    seed: int
    method: str
    peers: int
    network: str
    world: str
    layout: str
    exchange: str
    solver: str
    preconditioner: str
    format: str
    faults: str
    patience: str = ""
    checkpoint_interval: str = ""

    def level(self, axis: str) -> Level:
        return self[AXES.index(axis)]

    def without(self, *axes: str) -> tuple[Level, ...]:
        """What this cell shares with those that differ from it only along `axes`."""
        return tuple(self[at] for at, axis in enumerate(AXES) if axis not in axes)

    def describe(self, axes: Iterable[str]) -> str:
        return ", ".join(f"{axis} {self.level(axis)}" for axis in axes)


AXES = Cell._fields

# The key that lists each axis's levels in a settings file.
AXIS_KEYS = {axis: f"{axis}s" for axis in AXES} | {"matrix": "matrices"}
AXIS_KEYS |= {axis: axis for axis in ("peers", "faults", "patience", "checkpoint_interval")}

OK = "ok"
UNCONVERGED = "not converged"
FAILED = "failed"


@dataclass(frozen=True)
class CellOutcome:
    """How a cell ended, and what was measured in it."""

    status: str
    measures: dict[str, float] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)  # what each "auto" became
    reason: str = ""  # why it failed or didn't converge


class CellRun(NamedTuple):
    """A cell with its outcome."""

    cell: Cell
    outcome: CellOutcome


def group_runs(runs: Sequence[CellRun], *along: str) -> list[list[CellRun]]:
    """Gather the runs whose cells differ only along these axes, keeping their order."""
    groups: defaultdict[tuple[Level, ...], list[CellRun]] = defaultdict(list)
    for run in runs:
        groups[run.cell.without(*along)].append(run)
    return list(groups.values())
