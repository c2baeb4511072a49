"""Scales and tick labels that suit what an axis shows."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from peermv.experiments.axis_units import SECONDS, Units, fitting_unit
from peermv.experiments.drawing import plain
from peermv.experiments.measures import Quantity
from peermv.experiments.style import AxisStyle, Side

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RATIO_TICKS = (1, 1.001, 1.01, 1.1, 2, 10, 100, 1e3, 1e4, 1e5, 1e6)
RATIO_RESOLUTION = 2e-4  # the ratio scale is linear below this distance from 1, and logarithmic above
LOGARITHMIC_SPREAD = 12
UNITS: dict[str, Units] = {"seconds": SECONDS, "bytes": {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}}


def measure_axis(
    axes: "Axes", side: Side, measure: Quantity, values: Sequence[float], asked: AxisStyle, letters: int
) -> None:
    """The unit stands in the label, unless the user's own label takes its place: then it is on the ticks."""
    from matplotlib import ticker

    axis = axes.xaxis if side == "x" else axes.yaxis
    set_scale = axes.set_xscale if side == "x" else axes.set_yscale
    finite = [value for value in values if math.isfinite(value)] or [1.0]
    positive = [value for value in finite if value > 0] or [1.0]
    low, high = min(positive), max(positive)
    if asked.low is not None and asked.low > 0:
        low, high = asked.low, max(high, asked.low)
    if asked.high is not None and asked.high > 0:
        low, high = min(low, asked.high), asked.high
    is_above_zero = all(end is None or end > 0 for end in (asked.low, asked.high))
    is_free = asked.scale == "auto" and is_above_zero
    note, typical = "", [high / 4]
    if measure.unit == "ratio" and is_free:
        set_scale("function", functions=(_stretch, _unstretch))
        axis.set_major_locator(ticker.FixedLocator(RATIO_TICKS))
        limits = (1 - RATIO_RESOLUTION / 2, 1 + max(high - 1, 0.01) * 2)
        note = "1 is best; scale stretched near 1"
    elif asked.scale == "log" or (is_free and high > LOGARITHMIC_SPREAD * low):
        margin = max(1.5, (high / low) ** 0.06)
        if min(finite) > 0 or asked.low is not None:
            set_scale("log")
            limits, note = (low / margin, high * margin), "log scale"
            if high < 300 * low:
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if side == "y" else (1, 3)))
        else:
            threshold = 10.0 ** math.floor(math.log10(low))
            set_scale("symlog", linthresh=threshold, linscale=0.5)
            limits, note = (-0.2 * threshold, high * margin), "log scale, linear near 0"
        axis.set_minor_formatter(ticker.NullFormatter())
        typical = [low, high]
    else:
        # The room below zero keeps a line there off the frame.
        limits = (-0.04 * high, high * 1.08)
        is_count = measure.unit in ("count", "bytes")
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_count))
    set_limits(axes, side, asked, limits)

    units = UNITS.get(measure.unit, {"": 1})
    unit = fitting_unit(units, typical)
    on_ticks = "" if asked.label is None else unit
    axis.set_major_formatter(lambda value, _: f"{_tick(value / units[unit])} {on_ticks}".strip())
    aside = ", ".join(filter(None, (unit, note)))
    gap = " " if len(measure.label) + len(aside) + 3 <= letters else "\n"
    usual = plain(measure.label, letters) + (gap + plain(f"({aside})", letters) if aside else "")
    axis.set_label_text(usual if asked.label is None else plain(asked.label, letters))


def _tick(value: float) -> str:
    return f"{value:,.10g}" if 1e-4 <= abs(value) < 1e10 else f"{value + 0:.3g}"


def set_limits(axes: "Axes", side: Side, asked: AxisStyle, usual: tuple[float, float]) -> None:
    low = usual[0] if asked.low is None else asked.low
    high = usual[1] if asked.high is None else asked.high
    if low >= high:  # the one limit that was asked for is beyond all the data
        low, high = (
            (low, low + (abs(low) or 1)) if asked.high is None else (high - (abs(high) / 2 or 1), high)
        )
    axes.set(**{f"{side}lim": (low, high)})


def plain_axis(
    axes: "Axes",
    side: Side,
    asked: AxisStyle,
    label: str,
    linear: tuple[float, float],
    log: tuple[float, float],
) -> None:
    """An axis without a unit, with its usual label, and its usual limits on either scale."""
    if asked.scale == "log":
        axes.set(**{f"{side}scale": "log"})
    set_limits(axes, side, asked, log if asked.scale == "log" else linear)
    axes.set(**{f"{side}label": plain(label if asked.label is None else asked.label, 60)})


def _stretch(ratio: np.ndarray) -> np.ndarray:
    return np.asarray(np.arcsinh((ratio - 1) / RATIO_RESOLUTION))


def _unstretch(position: np.ndarray) -> np.ndarray:
    return np.asarray(np.sinh(position) * RATIO_RESOLUTION + 1)


def number_axis(axes: "Axes", numbers: Sequence[float], asked: AxisStyle, letters: int) -> None:
    """An x axis with a tick at each of the sweep's levels, as far as their labels have room."""
    low, high = min(numbers), max(numbers)
    is_above_zero = all(end is None or end > 0 for end in (low, asked.low, asked.high))
    if asked.scale == "log" or (asked.scale == "auto" and is_above_zero and high >= 4 * low):
        axes.set_xscale("log")
        margin = (high / low) ** 0.07 if high > low else 2
        limits = (low / margin, high * margin)
    else:
        margin = (high - low) * 0.08 or 1
        limits = (low - margin, high + margin)
    set_limits(axes, "x", asked, limits)
    to_panel = axes.transScale + axes.transLimits
    ticks: list[float] = []
    free_from = -math.inf
    for number in sorted(numbers):
        place, half = to_panel.transform((number, 1))[0], (len(_tick(number)) + 0.5) / letters / 2
        if -1e-9 <= place <= 1 + 1e-9 and place - half >= free_from:
            ticks.append(number)
            free_from = place + half
    axes.set_xticks(ticks, [_tick(tick) for tick in ticks])
    axes.set_xticks([], minor=True)


def category_axis(axes: "Axes", names: Sequence[str], letters: int) -> None:
    labels = [plain(name, 26) for name in names]
    if len(names) * (max(map(len, names)) + 1) > letters:
        axes.set_xticks(range(len(names)), labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(names)), labels)
    axes.set_xlim(-0.5, len(names) - 0.5)
