"""What all figures share: safe text, colours that colour-blind readers tell apart, and atomic files."""

import logging
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from peermv.atomic import check_writable, replacing
from peermv.errors import InputError
from peermv.experiments.style import FigureStyle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("peermv")

SUFFIXES = (".png", ".pdf", ".svg")
LETTER_WIDTH = 0.56  # on average, over the size of its font

_MATPLOTLIB_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3
    "pdf.use14corefonts": False,
    "svg.fonttype": "none",  # text stays text, which an editor can change
    "svg.hashsalt": "peermv",
    "text.usetex": False,
    "text.parse_math": True,  # or the escapes of `plain` would show
    "savefig.bbox": "standard",  # the size is the one asked for
    "axes.titlesize": "medium",
}
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

# Okabe and Ito's palette, with grey and wine in place of its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#882255", "#888888")


def check_figure_path(path: Path) -> None:
    """Refuse a figure's destination before any work is spent on its contents."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Can't draw {path}: its name must end in one of {', '.join(SUFFIXES)}.")
    check_writable(path)


def plain(text: str, width: int = 80) -> str:
    """`text` wrapped, in a form that Matplotlib shows as it is and never reads as mathematics."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, max(width, 8), max_lines=6).replace("$", r"\$")


def letters_in(inches: float, points: float) -> int:
    """About how many fit on a line."""
    return max(8, int(inches * 72 / (points * LETTER_WIDTH)))


@contextmanager
def styled(style: FigureStyle) -> Iterator[None]:
    """Figures are drawn and rendered inside it, since Matplotlib reads its settings at both times."""
    from matplotlib import rc_context

    with rc_context(_MATPLOTLIB_SETTINGS | {"font.size": style.points, "savefig.dpi": style.dots_per_inch}):
        yield


def new_figure(style: FigureStyle, usual_inches: tuple[float, float], usual_title: str) -> "Figure":
    """A figure outside pyplot, so that it needs no display and leaves a caller's own figures alone."""
    from matplotlib.figure import Figure

    inches = style.inches or usual_inches
    figure = Figure(figsize=inches, layout="constrained")
    if title := style.heading(usual_title):
        figure.suptitle(plain(title, letters_in(inches[0], 1.35 * style.points)), fontweight="bold")
    return figure


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """A name in a script that the font lacks shows as boxes, which says the same."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def render(figure: "Figure", file: BinaryIO, suffix: str) -> None:
    kind = suffix.lower().lstrip(".")
    with without_glyph_warnings():
        warnings.filterwarnings("error", "constrained_layout not applied")
        if engine := figure.get_layout_engine():
            try:
                engine.execute(figure)
            except UserWarning:
                log.warning("A figure is too small for its text. Raise its size, or lower its font_size.")
            figure.set_layout_engine("none")  # it is slow, and serves all formats
        figure.savefig(file, format=kind, metadata=_UNDATED.get(kind))


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as file:
        render(figure, file, path.suffix)
