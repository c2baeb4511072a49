"""A study is what one `peermv experiment` runs: one sweep from a file, or several with verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from peermv.errors import InputError
from peermv.experiments.settings import Settings, override, with_style
from peermv.experiments.sweep import Sweep, build_sweep
from peermv.experiments.tables import Result
from peermv.links.toml_file import read_toml


class Finding(NamedTuple):
    """A claim, and what the results say of it."""

    claim: str
    verdict: str
    evidence: str
    rule: str  # how the evidence gives the verdict


@dataclass(frozen=True)
class Study:
    """The sweeps that share one folder and one report."""

    title: str
    description: str
    sweeps: Sequence[Sweep]
    judge: Callable[[Sequence[Result]], list[Finding]] = lambda _: []


def read_study(path: Path, assignments: Sequence[str] = (), style: Sequence[str] = ()) -> Study:
    if not path.exists():
        disguised = path.with_name(f"{path.name}.txt")
        hint = (
            f"There is a {disguised.name}: rename it."
            if disguised.exists()
            else "Name a TOML file, or paper."
        )
        raise InputError(f"{path} doesn't exist. {hint}")
    settings = with_style(override(read_toml(path, Settings), assignments), style)
    try:
        sweep = build_sweep(settings, path.absolute().parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Study(settings.title or path.stem, settings.description, [sweep])
