"""Drawing one page of a chart, so that it can be read without the report around it."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from peermv.choices import PAPER_METHODS
from peermv.experiments.cells import AXES, OK, CellRun, Level, group_runs
from peermv.experiments.charts import Chart
from peermv.experiments.curves import PlottedCurve, draw_curves, look
from peermv.experiments.drawing import letters_in, new_figure, plain, without_glyph_warnings
from peermv.experiments.measures import MEASURES
from peermv.experiments.scales import category_axis, measure_axis, number_axis
from peermv.experiments.summary import Estimate, explain_interval, summarize, uneven_autos
from peermv.experiments.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CAPTION_SIZE = 0.85  # of the other text
NARROW_INCHES = 6  # a legend beside a narrower figure would leave the panels no room

CLOCKS: dict[Level | None, str] = {
    "model": "Times are predicted by the cost model.",
    "simulated": "Times are simulated.",
    "emulated": "Times are measured, on one machine behind emulated links.",
    "real": "Times are measured, on one machine.",
}
UNSTATED = {("layout", "rows"), ("format", "auto"), ("traffic", False), *(("world", name) for name in CLOCKS)}


def draw_page(
    sweep: Sweep, chart: Chart, panels: Sequence[tuple[Level, ...]], runs: Sequence[CellRun]
) -> "Figure":
    """Call it, and render its figure, inside `styled(chart.style)`."""
    style, zoom = chart.style, chart.style.points / 10
    on_page = [run for run in runs if _panel_of(chart, run) in panels]
    plots = [(measure, panel) for measure in chart.measures for panel in panels]
    across = len(panels) if len(panels) > 1 else len(chart.measures)
    columns = 2 if across == 4 else min(across, 3)
    if style.inches and style.inches[0] < min(style.inches[1], 1.6 * columns):
        columns = 1
    rows = math.ceil(len(plots) / columns)
    lines = len(sweep.levels[chart.series]) if chart.series else 1
    usual = (8.5, 11.0, 13.0)[columns - 1], max(3.7 * rows + 0.7, 0.25 * lines + 1)
    figure = new_figure(style, usual, chart.title)
    width, height = style.inches or usual
    legend = (style.legend or ("below" if width < NARROW_INCHES else "right")) if chart.series else "none"
    room = (
        letters_in((width - 1.5 * zoom * (legend == "right")) / columns - 0.7 * zoom, style.points),
        letters_in(height / rows - 0.7 * zoom * (1 + (legend == "below") / rows), style.points),
    )
    has_ties = False
    for number, (measure, panel) in enumerate(plots):
        axes = figure.add_subplot(rows, columns, number + 1)
        letter = f"({chr(ord('a') + number)}) " * (len(plots) > 1)
        levels = (_stated(chart, *pair) for pair in zip(chart.panel_axes, panel, strict=True))
        axes.set_title(plain(letter + ", ".join(levels), room[0]), loc="left")
        _scale_axes(axes, chart, measure, on_page, room)
        if number % columns and plots[number - 1][0] == measure:
            axes.set_ylabel("")  # its left neighbour's says it
        own = [run for run in on_page if _panel_of(chart, run) == panel]
        has_ties |= _draw_panel(axes, sweep, chart, measure, own)
    floor = 0.0
    if style.caption or (style.caption is None and style.size is None):
        paragraphs = _conditions(sweep, chart), _reading_aid(sweep, chart, on_page, has_ties=has_ties)
        floor = _draw_caption(figure, chart, paragraphs)
    if legend != "none":
        floor += _draw_legend(figure, sweep, chart, floor if legend == "below" else None)
    floor = min(floor, 0.99)
    figure.set_layout_engine("constrained", rect=(0, floor, 1, 1 - floor))
    return figure


def _draw_caption(figure: "Figure", chart: Chart, paragraphs: Sequence[str]) -> float:
    """Returns its share of the height."""
    width, height = figure.get_size_inches()
    points = CAPTION_SIZE * chart.style.points
    letters = letters_in(width, points)
    lines = [plain(line, letters) for paragraph in paragraphs for line in textwrap.wrap(paragraph, letters)]
    inches = 1.35 * points / 72 * len(lines) + 0.15
    if chart.style.size is None:
        figure.set_size_inches(width, height := height + inches)
    figure.text(0.012, 0.08 / height, "\n".join(lines), fontsize=points, color="#444444", va="bottom")
    return float(inches / height)


def _stated(chart: Chart, axis: str, level: Level) -> str:
    reading = chart.readings[axis]
    return f"{reading.name_in_text}: {reading.texts[level]}"


def _panel_of(chart: Chart, run: CellRun) -> tuple[Level, ...]:
    return tuple(run.cell.level(axis) for axis in chart.panel_axes)


def _scale_axes(
    axes: "Axes", chart: Chart, measure: str, runs: Sequence[CellRun], room: tuple[int, int]
) -> None:
    """From the whole page's runs, so that panels of one measure share a scale. `room` is in letters."""

    def extent(name: str) -> list[float]:
        estimates = (summarize(group, name) for group in group_runs(runs, "seed"))
        return [end for found in estimates if found for end in (found.low, found.median, found.high)]

    asked = chart.style.axis("y", MEASURES[measure].unit, chart.measures.index(measure), len(chart.measures))
    measure_axis(axes, "y", MEASURES[measure], extent(measure), asked, room[1])
    axes.grid(alpha=0.3)
    if chart.x in MEASURES:
        asked = chart.style.axis("x", MEASURES[chart.x].unit)
        measure_axis(axes, "x", MEASURES[chart.x], extent(chart.x), asked, room[0])
        return
    reading, asked = chart.readings[chart.x], chart.style.axis("x")
    if reading.numbers:
        number_axis(axes, list(reading.numbers.values()), asked, room[0])
    else:
        category_axis(axes, list(reading.texts.values()), room[0])
    usual = reading.label if reading.numbers else reading.name
    axes.set_xlabel(plain(usual if asked.label is None else asked.label, room[0]))


def _draw_panel(axes: "Axes", sweep: Sweep, chart: Chart, measure: str, runs: Sequence[CellRun]) -> bool:
    """Returns whether any points coincide."""
    series, zoom = sweep.levels[chart.series] if chart.series else [""], chart.style.points / 10
    curves = []
    for number, level in enumerate(series):
        own = [run for run in runs if not chart.series or run.cell.level(chart.series) == level]
        # A name has a whole slot of the axis, in which its points stand side by side as bars would.
        shift = (number - (len(series) - 1) / 2) * min(0.12, 0.7 / len(series))
        points = [
            (x, y, any(run.outcome.status != OK for run in group))
            for group in group_runs(own, "seed")
            if (x := _position(chart, group, shift)) and (y := summarize(group, measure))
        ]
        if not points:
            continue
        xs, ys, marred = zip(*sorted(points), strict=True)
        x_medians, x_bars = _bars(xs, axes.get_xlim())
        y_medians, y_bars = _bars(ys, axes.get_ylim())
        axes.errorbar(
            x_medians,
            y_medians,
            y_bars,
            x_bars if chart.x in MEASURES else None,
            color=look(number, "none", zoom)["color"],
            linestyle="none",
            capsize=2 * zoom * any(found.low < found.high for found in (*xs, *ys)),
            elinewidth=0.9 * zoom,
        )
        medians = list(zip(x_medians, y_medians, strict=True))
        curves.append(PlottedCurve(number, medians, _line(chart, level), marred))
    if not curves:
        axes.text(
            0.5, 0.5, "No run gave this measure", transform=axes.transAxes, ha="center", color="#444444"
        )
    return draw_curves(axes, curves, zoom)


def _position(chart: Chart, group: Sequence[CellRun], shift: float) -> Estimate | None:
    if chart.x in MEASURES:
        return summarize(group, chart.x)
    reading, level = chart.readings[chart.x], group[0].cell.level(chart.x)
    x = reading.numbers[level] if reading.numbers else list(reading.texts).index(level) + shift
    return Estimate(x, x, x, 1, x, len(group))


def _bars(
    estimates: Sequence[Estimate], limits: tuple[float, float]
) -> tuple[list[float], list[list[float]]]:
    """Medians and the lengths of their bars. An infinite median is a gap; an infinite end is the edge."""
    medians = [found.median if math.isfinite(found.median) else math.nan for found in estimates]
    below = [median - found.low for median, found in zip(medians, estimates, strict=True)]
    tops = [found.high if math.isfinite(found.high) else max(limits[1], found.median) for found in estimates]
    above = [top - median for median, top in zip(medians, tops, strict=True)]
    return medians, [below, above]


def _line(chart: Chart, level: Level) -> str:
    if chart.x in MEASURES or not chart.readings[chart.x].numbers:
        return "none"
    return "--" if chart.series == "method" and level in PAPER_METHODS else "-"


def _draw_legend(figure: "Figure", sweep: Sweep, chart: Chart, floor: float | None) -> float:
    """On `floor`, or without one to the right. Returns its share of the height below the panels."""
    from matplotlib.lines import Line2D

    assert chart.series
    style, reading = chart.style, chart.readings[chart.series]
    levels = sweep.levels[chart.series]
    lines = [
        Line2D([], [], **look(at, _line(chart, one), style.points / 10)) for at, one in enumerate(levels)
    ]
    names = [plain(reading.texts[level], 28) for level in levels]
    title = plain(reading.name if style.legend_title is None else style.legend_title, 28)
    if floor is None:
        figure.legend(lines, names, title=title, loc="outside right center", frameon=False, handlelength=3)
        return 0.0
    entry = 7 + max(len(line) for name in names for line in name.split("\n"))
    most = max(1, letters_in(figure.get_figwidth(), style.points) // entry)
    legend = figure.legend(
        lines,
        names,
        title=title,
        loc="lower center",
        bbox_to_anchor=(0.5, floor),
        ncols=math.ceil(len(names) / math.ceil(len(names) / most)),
        frameon=False,
        borderaxespad=0,
        columnspacing=1,
        labelspacing=0.3,
    )
    with without_glyph_warnings():
        return float(legend.get_window_extent().height / figure.bbox.height)


def _conditions(sweep: Sweep, chart: Chart) -> str:
    fixed = {axis: sweep.levels[axis][0] for axis in AXES if axis not in ("seed", *sweep.varied)}
    stated = [
        f"job: {sweep.job}",
        *(_stated(chart, *pair) for pair in fixed.items() if pair[1] != "" and pair not in UNSTATED),
        *(f"{key}: {value}" for key, value in sweep.options.items() if (key, value) not in UNSTATED),
    ]
    return f"{'; '.join(stated)}. {CLOCKS.get(fixed.get('world'), '')}"


def _reading_aid(sweep: Sweep, chart: Chart, runs: Sequence[CellRun], *, has_ties: bool) -> str:
    sentences = [explain_interval(len(sweep.levels["seed"]), "bars")]
    if has_ties:
        shared = "" if _line(chart, "") == "none" else ", and lines that coincide take turns, dash by dash"
        sentences.append(f"Markers that coincide are nested{shared}.")
    if any(_line(chart, level) == "--" for level in sweep.levels["method"]):
        sentences.append("The paper's algorithms have broken lines.")
    if any(run.outcome.status != OK for run in runs):
        sentences.append(
            "A ring marks a point with runs that failed or didn't converge; if all failed, it is missing."
        )
    plotted = [name for name in (chart.x, *chart.measures) if name in MEASURES]
    if any(run.outcome.measures.get(name) == math.inf for run in runs for name in plotted):
        sentences.append("Infinite values are left out.")
    uneven = dict.fromkeys(found.setting for found in uneven_autos(runs))
    if uneven:
        sentences.append(f'The {" and the ".join(uneven)} "auto" differs between points.')
    return " ".join(sentences)
