"""The keys of a settings file, and `--set` on top of them. docs/experiments.md describes each."""

import tomllib
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from peermv.errors import InputError
from peermv.experiments.style import FigureStyle, restyled
from peermv.links.toml_file import convert_table

Shape = TypeVar("Shape", bound=msgspec.Struct)

Count = Annotated[int, Meta(ge=1, le=10**9)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
Words = str | list[str]
Named = str | list[str] | dict[str, str]  # a table gives each one the name that figures show
Time = str | int | float  # a bare number is seconds
Times = Time | list[Time] | dict[str, Time]


class FigureSettings(FigureStyle):
    """A figure's keys in an experiment's file."""

    x: str | None = None
    y: Words | None = None
    series: str | None = None
    caption: bool | None = None
    legend: str | None = None
    legend_title: str | None = None


class Settings(msgspec.Struct, omit_defaults=True):
    """None stands for a key that was left out."""

    title: str = ""
    description: str = ""
    job: str = "solve"
    time_limit: str | float = "24h"

    matrices: Named | None = None
    peers: Count | list[Count] | None = None
    seeds: Count | list[Seed] = 3
    methods: Named | None = None
    networks: Named | None = None
    worlds: Words | None = None
    layouts: Words | None = None
    exchanges: Words | None = None
    solvers: Named | None = None
    preconditioners: Words | None = None
    formats: Words | None = None
    faults: Named | None = None
    patience: Times | None = None
    checkpoint_interval: Times | None = None

    fragments: Count | str | None = None
    products: Count | None = None
    power: Count | None = None
    rtol: Annotated[float, Meta(ge=0, lt=1)] | None = None
    atol: Annotated[float, Meta(ge=0, le=1e300)] | None = None
    columns: Count | None = None
    transpose: bool | None = None
    maxiter: Count | None = None
    iterations: Count | None = None
    k: Count | None = None
    which: str | None = None
    mass: Named | None = None
    modes: Named | None = None
    v0: Named | None = None
    damping: Annotated[float, Meta(ge=0, lt=1)] | None = None
    personalization: str | None = None
    damp: Annotated[float, Meta(ge=0)] | None = None
    nit: Annotated[int, Meta(ge=0, le=10**12)] | None = None
    traffic: bool | None = None
    base: Annotated[int, Meta(ge=0, le=1)] | None = None
    weighted: bool | None = None
    parameters: dict[str, Any] | None = None

    figure: FigureSettings | list[FigureSettings] = []

    @property
    def figures(self) -> list[FigureSettings]:
        listed = self.figure if isinstance(self.figure, list) else [self.figure]
        return listed or [FigureSettings(title=self.title or None)]


def with_style(settings: Settings, assignments: Sequence[str]) -> Settings:
    """The settings with each KEY=VALUE of `--figure` applied to every figure."""
    figures = [restyled(figure, assignments) for figure in settings.figures]
    return msgspec.structs.replace(settings, figure=figures) if assignments else settings


def override(settings: Shape, assignments: Sequence[str]) -> Shape:
    """The settings with each KEY=VALUE applied. A value is TOML, and text needs no quotes."""
    for assignment in assignments:
        typed, equals, value = assignment.partition("=")
        key = typed.strip().lower().replace("-", "_")
        try:
            if not equals:
                raise InputError("Write KEY=VALUE, like seeds=5.")
            checked = convert_table({key: _parse_value(value)}, type(settings))
        except InputError as error:
            raise InputError(f"--set {assignment}: {error}") from None
        settings = msgspec.structs.replace(settings, **{key: getattr(checked, key)})
    return settings


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.lstrip().startswith(("[", "{")):
            raise InputError(
                """This isn't a TOML list. Write it like 'methods=["fsnr", "fsnz"]'."""
            ) from None
        return text
