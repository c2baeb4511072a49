"""Drawing curves at their true places, so that equal ones look equal and yet all are seen.

Points that coincide get markers of nested sizes, and stretches that coincide share one line, dash by dash.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from peermv.arrays import Array
from peermv.experiments.drawing import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Key = TypeVar("Key", bound=Hashable)

# Ten shapes and nine colours give 90 different pairs. With its factor, each looks as large as a circle.
MARKERS = {"o": 1, "s": 0.9, "D": 0.85, "^": 1.1, "v": 1.1, "p": 1.1, "<": 1.1, ">": 1.1, "h": 1.1, "d": 1}
SAME_POINT, SAME_LINE = 0.012, 0.007  # of a panel's side: nearer ones would hide each other
MARKER_POINTS, NESTING_POINTS, WIDEST_NEST_POINTS = 5.5, 3.6, 18  # beside text of 10 points
DASH = 3.5  # in widths of the line


class PlottedCurve(NamedTuple):
    """One series in one panel."""

    number: int  # its place in the legend, which gives its colour and shape
    points: Sequence[tuple[float, float]]  # by rising x; NaN is a gap
    line: str  # "-", "--" or "none"
    ringed: Sequence[bool]


def look(number: int, line: str, zoom: float) -> dict[str, Any]:
    """A series as its legend shows it. `zoom` is the text's size over 10 points."""
    marker = list(MARKERS)[number % len(MARKERS)]
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": marker,
        "markersize": (MARKER_POINTS + 1.5 * (line == "none")) * MARKERS[marker] * zoom,
        "markerfacecolor": "none",
        "markeredgewidth": 1.1 * zoom,
        "linestyle": line,
        "linewidth": 1.4 * zoom,
    }


def draw_curves(axes: "Axes", curves: Sequence[PlottedCurve], zoom: float) -> bool:
    """The scales and limits must be final. Returns whether any points coincide."""
    to_panel = axes.transScale + axes.transLimits
    places = [to_panel.transform(np.array(curve.points, float).reshape(-1, 2)) for curve in curves]
    _draw_lines(axes, curves, places, zoom)
    shown = {
        (at, index): place
        for at, own in enumerate(places)
        for index, place in enumerate(own)
        if np.all(np.abs(place - 0.5) <= 0.5 + 1e-9)
    }
    nests = _coinciding(shown, SAME_POINT)
    # A marker on the edge is drawn whole, and one beyond it not at all.
    whole: dict[str, Any] = {"clip_on": False, "in_layout": False, "linestyle": "none"}
    for nest in nests:
        step = zoom * min(NESTING_POINTS, WIDEST_NEST_POINTS / max(len(nest) - 1, 1))
        for depth, (at, index) in enumerate(nest):
            curve = curves[at]
            style = look(curve.number, curve.line, zoom) | whole
            style["markersize"] += (len(nest) - 1 - depth) * step * MARKERS[style["marker"]]
            if len(nest) > 1:
                style["markeredgewidth"] = 0.9 * zoom
            axes.plot(*curve.points[index], zorder=3, **style)
            if curve.ringed[index]:
                size = 15 * zoom + 1.3 * (len(nest) - 1) * step
                axes.plot(*curve.points[index], "ko", markersize=size, fillstyle="none", **whole)
    return any(len(nest) > 1 for nest in nests)


def _draw_lines(axes: "Axes", curves: Sequence[PlottedCurve], places: Sequence[Array], zoom: float) -> None:
    stretches = {
        (at, index): np.concatenate(ends)
        for at, own in enumerate(places)
        for index, ends in enumerate(pairwise(own))
        if curves[at].line != "none" and not math.isnan(np.sum(ends))
    }
    for shared in _coinciding(stretches, SAME_LINE):
        for turn, (at, index) in enumerate(shared):
            curve = curves[at]
            style = look(curve.number, curve.line, zoom)
            style.update(marker="", dash_capstyle="butt")
            if len(shared) > 1:
                period, ink = DASH * len(shared), DASH * (1 if curve.line == "-" else 0.7)
                style["linestyle"] = (period - DASH * turn, (ink, period - ink))
            axes.plot(*zip(*curve.points[index : index + 2], strict=True), **style)


def _coinciding(places: Mapping[Key, Array], tolerance: float) -> list[list[Key]]:
    """Groups, each of those near its first."""
    groups: list[list[Key]] = []
    firsts: list[Array] = []
    for key, place in places.items():
        distances = np.abs(np.reshape(firsts, (-1, len(place))) - place).max(axis=1)
        if len(near := np.flatnonzero(distances <= tolerance)):
            groups[near[0]].append(key)
        else:
            groups.append([key])
            firsts.append(place)
    return groups
