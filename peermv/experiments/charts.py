"""Which figures a sweep gets, and what goes on each. `figures.py` draws them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from peermv.errors import InputError
from peermv.experiments.axis_units import Reading, read_axis
from peermv.experiments.cells import AXIS_KEYS, Level
from peermv.experiments.inputs import Input
from peermv.experiments.measures import MEASURES
from peermv.experiments.settings import FigureSettings
from peermv.links.toml_file import unknown_name

MOST_PAGES = 12  # of one chart
MOST_MEASURES = 6
MOST_LINES = 30
MOST_DEFAULT_LINES = 12
LEGEND_PLACES = ("right", "below", "none")


@dataclass(frozen=True)
class Chart:
    """One or more measures against `x`, with a line for each level of `series`.

    Every other axis that varies gets a panel for each level, so only seeds are ever merged into a point.
    """

    title: str
    x: str  # an axis or a measure
    measures: tuple[str, ...]
    series: str | None
    panel_axes: tuple[str, ...]
    pages: tuple[tuple[tuple[Level, ...], ...], ...]  # each page's panels, as levels of `panel_axes`
    panels_left_out: int
    readings: Mapping[str, Reading]  # by axis
    style: FigureSettings


def plan_chart(
    asked: FigureSettings,
    levels: Mapping[str, Sequence[Level]],
    inputs: Mapping[str, Mapping[str, Input]],
    measures: Sequence[str],
    headline: Sequence[str],
) -> Chart:
    """Fill in what `asked` leaves open from the axes that vary and the job's `headline` measures."""
    axes = [axis for axis in levels if axis != "seed" and levels[axis] != [""]]
    varied = [axis for axis in axes if len(levels[axis]) > 1]
    # A matrix or a network makes a good panel and a poor line, so they are taken last.
    free = sorted(varied, key=lambda axis: (axis != "peers", axis == "matrix", axis == "network"))
    series = None if asked.series is None else _spell("series", asked.series, axes)
    if asked.x is None:
        x = next((axis for axis in free if axis != series), "peers" if series != "peers" else "method")
    else:
        x = _spell("x", asked.x, [*axes, *measures])
    if x == series:
        raise InputError(f"The keys 'x' and 'series' are both {x!r}. Change one.")
    if series and len(levels[series]) > MOST_LINES:
        raise InputError(
            f"The key 'series' would draw {len(levels[series]):,} lines, and the limit is {MOST_LINES}. "
            "Choose another axis."
        )
    legible = (axis for axis in free if axis != x and len(levels[axis]) <= MOST_DEFAULT_LINES)
    series = series or next(legible, None)

    wanted = headline if asked.y is None else [asked.y] if isinstance(asked.y, str) else asked.y
    shown = tuple(dict.fromkeys(_spell("y", name, measures) for name in wanted))
    if not 1 <= len(shown) <= MOST_MEASURES:
        raise InputError(f"The key 'y' takes 1 to {MOST_MEASURES} measures, not {len(shown)}.")

    panel_axes = tuple(axis for axis in varied if axis not in (x, series))
    panels = itertools.product(*(levels[axis] for axis in panel_axes))
    per_page = 6 if len(shown) == 1 else 3
    pages = tuple(filter(None, (tuple(itertools.islice(panels, per_page)) for _ in range(MOST_PAGES))))
    readings = {axis: read_axis(axis, levels[axis], inputs.get(axis, {})) for axis in axes}
    _check_style(asked, x, readings.get(x), shown)
    x_name = asked.x_label or (MEASURES[x].label.lower() if x in MEASURES else readings[x].name_in_text)
    title = (asked.title if isinstance(asked.title, str) else "") or (
        f"{MEASURES[shown[0]].label if len(shown) == 1 else 'Results'}, by {x_name}"
        + (f" and {readings[series].name_in_text}" if series else "")
    )
    left_out = math.prod(len(levels[axis]) for axis in panel_axes) - sum(map(len, pages))
    return Chart(title, x, shown, series, panel_axes, pages, left_out, readings, asked)


def _check_style(asked: FigureSettings, x: str, reading: Reading | None, measures: Sequence[str]) -> None:
    x_unit = "number" if reading else MEASURES[x].unit
    asked.check(x_unit, [MEASURES[name].unit for name in measures])
    if asked.legend is not None and asked.legend not in LEGEND_PLACES:
        raise unknown_name("value", asked.legend, LEGEND_PLACES, " for 'legend'")
    scale = asked.axis("x", x_unit).scale
    if reading and not reading.numbers and (scale != "auto" or asked.x_limits):
        raise InputError(f"The keys 'x_scale' and 'x_limits' need numbers, and the {x!r} axis has names.")
    if reading and scale == "log" and (least := min(reading.numbers.values())) <= 0:
        raise InputError(f"The key 'x_scale' is log, which has no place for the {x} {least:g}. Use linear.")


def _spell(key: str, name: str, choices: Sequence[str]) -> str:
    """An axis goes by its key in the file too: "methods" is "method"."""
    spellings = {AXIS_KEYS.get(choice, choice): choice for choice in choices} | {c: c for c in choices}
    if name.strip().lower() not in spellings:
        raise unknown_name("value", name, choices, f" for {key!r}")
    return spellings[name.strip().lower()]
