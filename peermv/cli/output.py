"""How commands print: a table for people, or one JSON value. All else goes to standard error."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable


def print_json(value: object) -> None:
    print(json.dumps(_strict(value), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no NaN and no infinity: they become null."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, complex):
        return {"real": _strict(value.real), "imag": _strict(value.imag)}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(value: object) -> str:
    """A value as people read it. Control characters from a file or a peer never reach the terminal."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "".join(letter if letter.isprintable() else "?" for letter in str(value))


def format_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The first column is aligned left and the others right. Nothing is cut to fit a terminal."""
    cells = [list(columns), *([show(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    )


def print_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        print(f"{name}: {show(value)}")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str) -> Iterator["Callable[[float], None]"]:
    """Yield a function that takes the share done, from 0 to 1. The bar shows only on a terminal."""
    with stage_bars() as on_stage:
        on_stage(title, 0.0)
        yield partial(on_stage, title)


@contextmanager
def stage_bars() -> Iterator["Callable[[str, float], None]"]:
    """The same with a bar for each stage, whose title the function takes first."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}

    def on_stage(title: str, share: float) -> None:
        if title not in tasks:
            tasks[title] = bars.add_task(escape(show(title)), total=1.0)
            bars.start()
        bars.update(tasks[title], completed=share)

    bars = Progress(console=console, transient=True, disable=not console.is_terminal)
    try:
        yield on_stage
    finally:
        if tasks:
            bars.stop()
