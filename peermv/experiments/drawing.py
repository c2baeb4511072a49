"""What all figures share: safe text, colours that colour-blind readers tell apart, and atomic files."""

import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from peermv.atomic import check_writable, replacing
from peermv.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".pdf", ".svg")
DOTS_PER_INCH = 130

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
    return textwrap.fill(printable, width, max_lines=6).replace("$", r"\$")


def new_figure(width_inches: float, height_inches: float) -> "Figure":
    """A figure outside pyplot, so that it needs no display and leaves a caller's own figures alone."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width_inches, height_inches), layout="constrained")


def render(figure: "Figure", file: BinaryIO, suffix: str) -> None:
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which says the same.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format=suffix.lower().lstrip("."), dpi=DOTS_PER_INCH)


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as file:
        render(figure, file, path.suffix)
