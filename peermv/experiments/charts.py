"""Which figures a sweep gets, and what goes on each. `figures.py` draws them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from peermv.errors import InputError
from peermv.experiments.cells import AXIS_KEYS, Level
from peermv.experiments.measures import MEASURES
from peermv.experiments.settings import FigureSettings
from peermv.links.toml_file import unknown_name

MOST_PAGES = 12  # of one chart
MOST_MEASURES = 6
MOST_LINES = 30
MOST_DEFAULT_LINES = 12


@dataclass(frozen=True)
class Chart:
    """One or more measures against `x`, with a line for each level of `series`.

    Every other axis that varies gets a panel for each level, so only seeds are ever merged into a point.
    """

    title: str
    x: str  # an axis or a measure
    x_label: str
    measures: tuple[str, ...]
    series: str | None
    panel_axes: tuple[str, ...]
    pages: tuple[tuple[tuple[Level, ...], ...], ...]  # each page's panels, as levels of `panel_axes`
    panels_left_out: int


def plan_chart(
    asked: FigureSettings,
    levels: Mapping[str, Sequence[Level]],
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
    x_label = asked.x_label or (MEASURES[x].label if x in MEASURES else x.capitalize())
    title = asked.title or (
        f"{MEASURES[shown[0]].label if len(shown) == 1 else 'Results'}, by {x_label.lower()}"
        + (f" and {series}" if series else "")
    )
    left_out = math.prod(len(levels[axis]) for axis in panel_axes) - sum(map(len, pages))
    return Chart(title, x, x_label, shown, series, panel_axes, pages, left_out)


def _spell(key: str, name: str, choices: Sequence[str]) -> str:
    """An axis goes by its key in the file too: "methods" is "method"."""
    spellings = {AXIS_KEYS.get(choice, choice): choice for choice in choices} | {c: c for c in choices}
    if name.strip().lower() not in spellings:
        raise unknown_name("value", name, choices, f" for {key!r}")
    return spellings[name.strip().lower()]
