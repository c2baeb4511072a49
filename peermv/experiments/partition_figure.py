"""The picture of a partition: the sparsity pattern by fragment, the loads, and who sends to whom."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from peermv.arrays import GOLDEN_RATIO, Array, Csr, Selection, ids_of
from peermv.experiments.drawing import COLOURS, letters_in, new_figure, plain, save_figure, styled
from peermv.experiments.scales import plain_axis
from peermv.experiments.style import FigureStyle
from peermv.partitioning import Partition

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Fewer cells than a panel has pixels, so that none vanishes when it is drawn.
MOST_CELLS = 320


def draw_partitions(
    partitions: Sequence[Partition], title: str, path: Path, style: FigureStyle | None = None
) -> None:
    """Draw three panels for each partition. What `style` says of axes is for the loads."""
    from matplotlib.ticker import MaxNLocator

    style = style or FigureStyle()
    with styled(style):
        figure = new_figure(style, (13, 0.4 + 4.2 * len(partitions)), title)
        letters = letters_in(figure.get_figwidth() / 3 - 0.4, style.points)
        rows = figure.subplots(len(partitions), 3, squeeze=False)
        for partition, panels in zip(partitions, rows, strict=True):
            colours = _fragment_colours(partition.count)
            _draw_pattern(panels[0], partition, colours)
            _draw_loads(panels[1], partition, colours, style)
            _draw_traffic(panels[2], partition)
            for panel in panels:
                panel.set_title(plain(panel.get_title(), letters))
                for axis in (axis for axis in (panel.xaxis, panel.yaxis) if axis.get_scale() == "linear"):
                    most = min(5, max(2, letters // 9))
                    axis.set_major_locator(
                        MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 2.5, 5, 10])
                    )
                    axis.set_major_formatter("{x:,.0f}")
        save_figure(figure, path)


def _fragment_colours(count: int) -> Array:
    """An RGB row for each fragment. Neighbours differ clearly, however many there are."""
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    if count <= len(COLOURS):
        return to_rgba_array(list(COLOURS[:count]))[:, :3]
    return np.asarray(colormaps["turbo"](0.05 + 0.9 * (np.arange(count) * GOLDEN_RATIO % 1)))[:, :3]


def _cell_of(index: Array, size: int) -> Array:
    return index.astype(np.int64) * min(size, MOST_CELLS) // size


def _last_rows(shape: tuple[int, int], rows: Selection, block: Csr) -> tuple[Array, Array]:
    """The cells that a block's entries fall in, and the last row in each, which gives it its colour."""
    ids, width = ids_of(rows), min(shape[1], MOST_CELLS)
    lines, last = _cell_of(ids, shape[0]), np.full((MOST_CELLS, width), -1)
    for start, stop in pairwise([*np.flatnonzero(np.diff(lines, prepend=-1)), len(ids)]):
        columns = block.indices[block.indptr[start] : block.indptr[stop]]
        readers = ids[start:stop].repeat(np.diff(block.indptr[start : stop + 1]))
        last[lines[start], _cell_of(columns, shape[1])] = readers
    cells = np.flatnonzero(last >= 0)
    return cells, last.ravel()[cells]


def _draw_pattern(panel: "Axes", partition: Partition, colours: Array) -> None:
    A = partition.source
    rows, columns = A.shape[0], max(A.shape[1], 1)
    image = np.ones((min(rows, MOST_CELLS), min(columns, MOST_CELLS), 3))
    for _, (cells, last_rows) in A.each_block(partial(_last_rows, (rows, columns))):
        image.reshape(-1, 3)[cells] = colours[partition.owners_of(last_rows)]
    panel.imshow(
        image, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5), aspect="auto", interpolation="nearest"
    )
    panel.set(title=f"{partition.method}: entries by fragment", xlabel="column", ylabel="row")


def _draw_loads(panel: "Axes", partition: Partition, colours: Array, style: FigureStyle) -> None:
    from matplotlib.collections import PolyCollection

    # One collection, because thousands of separate bars take seconds to draw.
    half_width = 0.4 if partition.count <= 64 else 0.5
    across = np.arange(partition.count)[:, None] + half_width * np.array([-1, -1, 1, 1])
    up = partition.loads[:, None] * np.array([0, 1, 1, 0])
    bars = list(np.stack((across, up), axis=2))
    panel.add_collection(PolyCollection(bars, facecolors=colours, linewidths=0, antialiaseds=False))
    bound = partition.lower_bound
    panel.axhline(bound, color="black", linestyle="--", linewidth=1, label=f"lower bound on ML: {bound:,}")
    panel.legend(loc="upper right", frameon=False, fontsize="small")
    panel.set_title(f"ML {partition.max_load:,}, AIMF {partition.aimf:,}, RIMF {partition.rimf:.4g}")
    end, top = partition.count - 0.4, max(partition.max_load, 1)
    plain_axis(panel, "x", style.axis("x"), "fragment", (-0.6, end), (0.1, end))
    plain_axis(panel, "y", style.axis("y"), "load (stored entries)", (0, 1.2 * top), (0.5, 2 * top**1.2))


def _draw_traffic(panel: "Axes", partition: Partition) -> None:
    from matplotlib.ticker import MaxNLocator

    if not partition.can_count_traffic:
        panel.set(title="traffic not counted")
        return
    count, sent = partition.count, partition.traffic.tocoo()
    group = -(-count // MOST_CELLS)
    cells = np.zeros((-(-count // group),) * 2)
    np.add.at(cells, (sent.row // group, sent.col // group), sent.data)
    edge = len(cells) * group - 0.5
    image = panel.imshow(
        np.where(cells > 0, cells, np.nan),
        cmap="viridis_r",
        vmin=0,
        vmax=max(cells.max(), 1),
        extent=(-0.5, edge, edge, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    label = "entries of x" + (f", summed over {group} × {group} fragments" if group > 1 else "")
    panel.figure.colorbar(image, ax=panel, label=label, ticks=MaxNLocator(6, integer=True))
    panel.set(
        title=f"volume {partition.volume:,}, messages {partition.messages:,}",
        xlabel="receiving fragment",
        ylabel="sending fragment",
    )
