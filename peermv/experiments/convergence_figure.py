"""The picture behind `peermv solve --plot`: the residual against the iteration."""

import math
from collections.abc import Sequence
from pathlib import Path

from peermv.experiments.drawing import COLOURS, check_figure_path, new_figure, plain, save_figure

__all__ = ["check_figure_path", "draw_convergence"]

MOST_MARKED_POINTS = 60


def draw_convergence(
    path: Path,
    iterations: Sequence[int],
    residuals: Sequence[float],
    *,
    title: str,
    rtol: float,
    recoveries: Sequence[int] = (),
) -> None:
    """Write a PNG, PDF or SVG file. `recoveries` are the iterations at which peers were lost."""
    from matplotlib.ticker import MaxNLocator

    check_figure_path(path)
    figure = new_figure(7.5, 4.5)
    axes = figure.subplots()
    axes.set_yscale("log")
    levels = [level for level in (*residuals, rtol) if 0 < level < math.inf] or [1.0]
    axes.set_ylim(min(levels) / 3, max(levels) * 3)
    axes.plot(
        iterations,
        [residual if 0 < residual < math.inf else math.nan for residual in residuals],
        color=COLOURS[0],
        marker="o" if len(residuals) <= MOST_MARKED_POINTS else "",
        markersize=4,
        label="residual",
    )
    # Zero has no place on a logarithmic axis, so it sits on the lower edge.
    exact = [iteration for iteration, residual in zip(iterations, residuals, strict=True) if residual == 0]
    if exact:
        on_edge = axes.get_xaxis_transform()
        label = "residual exactly 0"
        axes.plot(
            exact, [0] * len(exact), "v", color=COLOURS[0], transform=on_edge, clip_on=False, label=label
        )
    if rtol > 0:
        axes.axhline(rtol, color=COLOURS[2], linestyle="--", label=f"tolerance, {rtol:g}")
    for number, iteration in enumerate(recoveries):
        label = "" if number else "recovery from lost peers"
        axes.axvline(iteration, color=COLOURS[1], linestyle=":", label=label)
    last = max([1, *iterations, *recoveries])
    axes.set_xlim(-0.02 * last, 1.02 * last)
    axes.set(title=plain(title, 70), xlabel="Iteration", ylabel="Relative residual, ‖b − Ax‖ ÷ ‖b‖")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path)
