"""The picture behind `peermv solve --plot`: the residual against the iteration, attempt by attempt."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from peermv.experiments.curves import look
from peermv.experiments.drawing import check_figure_path, letters_in, new_figure, plain, save_figure, styled
from peermv.experiments.scales import plain_axis
from peermv.experiments.style import FigureStyle
from peermv.planning.attempts import AttemptMade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["check_figure_path", "draw_convergence"]

MOST_MARKERS = 25  # on one attempt's line
GREY = "#555555"

Step = tuple[int, float]  # an iteration and its residual


def draw_convergence(
    path: Path,
    steps: Sequence[Step],
    attempts: Sequence[AttemptMade],
    *,
    title: str,
    rtol: float,
    recoveries: Sequence[int] = (),
    style: FigureStyle | None = None,
) -> None:
    """Write a PNG, PDF or SVG file. `recoveries` are the iterations at which peers were lost."""
    from matplotlib.ticker import MaxNLocator

    check_figure_path(path)
    style = style or FigureStyle()
    with styled(style):
        figure = new_figure(style, (7.5, 4.5 + 0.1 * min(len(attempts), 12)), title)
        axes = figure.subplots()
        levels = [level for level in (*(residual for _, residual in steps), rtol) if 0 < level < math.inf]
        low, high = min(levels, default=1), max(levels, default=1)
        last = max([1, *(iteration for iteration, _ in steps), *recoveries])
        plain_axis(axes, "x", style.axis("x"), "Iteration", (-0.02 * last, 1.02 * last), (0.8, 1.2 * last))
        y = style.axis("y")
        if y.scale == "auto" and all(end is None or end > 0 for end in (y.low, y.high)):
            y = y._replace(scale="log")
        gap = "\n" if figure.get_figheight() < 0.4 * style.points else " "
        plain_axis(axes, "y", y, "", (-0.04 * high, 1.08 * high), (low / 3, min(high * 3, 1e300)))
        if y.label is None:
            axes.set_ylabel(f"Relative residual,{gap}‖b − Ax‖ ÷ ‖b‖")
        if axes.get_xscale() == "linear":
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        _draw_attempts(axes, steps, attempts, style.points / 10)
        if rtol > 0:
            axes.axhline(rtol, color=GREY, linestyle="--", linewidth=1, label=f"tolerance, {rtol:g}")
        for number, iteration in enumerate(recoveries):
            axes.axvline(
                iteration, color=GREY, linestyle=":", label="" if number else "recovery from lost peers"
            )
        axes.grid(alpha=0.3)
        if names := axes.get_legend_handles_labels()[1]:
            columns = letters_in(figure.get_figwidth(), style.points) // (max(map(len, names)) + 8)
            figure.legend(loc="outside lower center", ncols=max(1, columns), frameon=False)
        save_figure(figure, path)


def _draw_attempts(axes: "Axes", steps: Sequence[Step], attempts: Sequence[AttemptMade], zoom: float) -> None:
    """One that comes up again, as for more right-hand sides, keeps its look and its one name."""
    names = list(dict.fromkeys(attempt.name for attempt in attempts))
    first, is_log = 0, axes.get_yscale() == "log"
    for number, attempt in enumerate(attempts):
        own = [step for step in steps if first < step[0] <= first + attempt.iterations]
        first += attempt.iterations
        made = sum(other.iterations for other in attempts if other.name == attempt.name)
        is_new = all(other.name != attempt.name for other in attempts[:number])
        place = names.index(attempt.name)
        outcome = f"{made:,} iteration{'s' * (made != 1)}" if made or attempt.started else "couldn't start"
        label = f"{place + 1}. " * (len(names) > 1) + f"{attempt.name}: {outcome}"
        line = look(place, "-" if made else "none", 0.85 * zoom)
        if not made:
            line["marker"] = "x"
        axes.plot(
            [iteration for iteration, _ in own],
            [
                math.nan if residual == math.inf or (is_log and residual == 0) else residual
                for _, residual in own
            ],
            markevery=max(1, math.ceil(len(own) / MOST_MARKERS), len(steps) // (2 * MOST_MARKERS)),
            label=plain(label) if is_new else "",
            **line,
        )
    # Zero has no place on a logarithmic axis, so it sits on the lower edge.
    left, right = axes.get_xlim()
    if is_log and (exact := [at for at, residual in steps if residual == 0 and left <= at <= right]):
        on_edge, label = axes.get_xaxis_transform(), "residual exactly 0"
        axes.plot(exact, [0] * len(exact), "v", color=GREY, transform=on_edge, clip_on=False, label=label)
