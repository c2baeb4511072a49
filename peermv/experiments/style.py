"""How a figure should look: the keys that `--figure` and a sweep's `[[figure]]` share."""

import math
import re
import tomllib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from peermv.errors import InputError
from peermv.links import parse_bytes, parse_seconds
from peermv.links.toml_file import convert_table, unknown_name

Side = Literal["x", "y"]
Limits = list[float | str]  # the least and the greatest: a number, a time or a size, or "auto"
Style = TypeVar("Style", bound="FigureStyle")

SCALES = ("auto", "linear", "log")
INCHES = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72}
SHORTEST_INCHES, LONGEST_INCHES = 1, 40
MOST_PIXELS = 10**8
PRINT_DOTS_PER_INCH, SCREEN_DOTS_PER_INCH = 300, 130

_FARTHEST_LIMIT = 1e100  # ticks and margins beyond such a range must still be finite
_LENGTH = rf"(\d+\.?\d*|\.\d+)\s*({'|'.join(INCHES)})"


class AxisStyle(NamedTuple):
    """What was asked of one axis. None leaves it to the figure."""

    label: str | None = None
    scale: str = "auto"
    low: float | None = None
    high: float | None = None


class FigureStyle(msgspec.Struct, kw_only=True):
    """None stands for a key that was left out. The lists of `y_*` have an entry for each measure."""

    title: str | bool | None = None
    size: str | None = None
    font_size: Annotated[float, Meta(ge=4, le=40)] | None = None
    dpi: Annotated[int, Meta(ge=30, le=1200)] | None = None
    x_label: str | None = None
    x_scale: str | None = None
    x_limits: Limits | None = None
    y_label: str | list[str] | None = None
    y_scale: str | list[str] | None = None
    y_limits: list[float | str | Limits] | None = None

    def heading(self, usual: str) -> str:
        return self.title if isinstance(self.title, str) else "" if self.title is False else usual

    @property
    def inches(self) -> tuple[float, float] | None:
        if self.size is None:
            return None
        match = re.fullmatch(rf"{_LENGTH}?\s*[x×]\s*{_LENGTH}", self.size.strip().lower())
        if match is None:
            raise InputError(
                f"The key 'size' is a width and a height in {', '.join(INCHES)}, like \"9x6cm\", "
                f"not {self.size!r}."
            )
        width, height = float(match[1]) * INCHES[match[2] or match[4]], float(match[3]) * INCHES[match[4]]
        if min(width, height) < SHORTEST_INCHES or max(width, height) > LONGEST_INCHES:
            raise InputError(
                f"The key 'size' takes sides of {SHORTEST_INCHES} to {LONGEST_INCHES} in, not {self.size!r}."
            )
        return width, height

    @property
    def points(self) -> float:
        """A figure of a given size is printed as it is, so its text is as small as a journal's."""
        return self.font_size or (8 if self.size else 10)

    @property
    def dots_per_inch(self) -> int:
        return self.dpi or (PRINT_DOTS_PER_INCH if self.size else SCREEN_DOTS_PER_INCH)

    def axis(self, side: Side, unit: str = "number", number: int = 0, count: int = 1) -> AxisStyle:
        """For measure `number` of `count`, whose `unit` says how a limit such as "20ms" is read."""

        def own(key: str, depth: int = 0) -> Any:
            value = getattr(self, key)
            if not isinstance(value, list) or (depth and not all(isinstance(one, list) for one in value)):
                return value
            if len(value) != count:
                raise InputError(f"The key {key!r} lists {len(value)}, for {count} measure(s).")
            return value[number]

        scale = (own(f"{side}_scale") or "auto").strip().lower()
        if scale not in SCALES:
            raise unknown_name("value", scale, SCALES, f" for '{side}_scale'")
        key = f"{side}_limits"
        low, high = _limits(key, own(key, depth=1), unit)
        if scale == "log" and any(end is not None and end <= 0 for end in (low, high)):
            raise InputError(f"The key {key!r} must be above zero on a log scale.")
        return AxisStyle(own(f"{side}_label"), scale, low, high)

    def check(self, x_unit: str = "number", y_units: Sequence[str] = ("number",)) -> None:
        """Refuse now what would otherwise fail after the work."""
        if (inches := self.inches) and math.prod(inches) * self.dots_per_inch**2 > MOST_PIXELS:
            raise InputError(f"That 'size' and 'dpi' make over {MOST_PIXELS:,} pixels. Lower one.")
        self.axis("x", x_unit)
        for number, unit in enumerate(y_units):
            self.axis("y", unit, number, len(y_units))


def _limits(key: str, ends: Sequence[Any] | None, unit: str) -> tuple[float | None, float | None]:
    if ends is None:
        return None, None
    if len(ends) != 2 or any(isinstance(end, list) for end in ends):
        raise InputError(f'The key {key!r} takes the least and the greatest value, like [0, "auto"].')
    low, high = (_limit(key, end, unit) for end in ends)
    if low is not None and high is not None and low >= high:
        raise InputError(f"The key {key!r} must have the least value first, and a greater one second.")
    return low, high


def _limit(key: str, end: float | str, unit: str) -> float | None:
    if str(end).strip().lower() == "auto":
        return None
    try:
        value = float(end)
    except ValueError:
        parse = {"seconds": parse_seconds, "bytes": parse_bytes}.get(unit)
        value = parse(end, f"limit in {key!r}") if parse else math.nan
    if value and not 1 / _FARTHEST_LIMIT <= abs(value) <= _FARTHEST_LIMIT:
        raise InputError(
            f'The key {key!r} takes "auto", 0, or finite numbers of size {1 / _FARTHEST_LIMIT:g} to '
            f"{_FARTHEST_LIMIT:g}, not {end!r}."
        )
    return value


def restyled(style: Style, assignments: Sequence[str]) -> Style:
    """The style with each KEY=VALUE of `--figure` applied."""
    for assignment in assignments:
        typed, equals, text = assignment.partition("=")
        key = typed.strip().lower().replace("-", "_")
        try:
            if not equals:
                raise InputError("Write KEY=VALUE, like size=9x6cm.")
            checked = convert_table({key: _value(key, text)}, type(style))
        except InputError as error:
            raise InputError(f"--figure {assignment}: {error}") from None
        style = msgspec.structs.replace(style, **{key: getattr(checked, key)})
    return style


def _value(key: str, text: str) -> Any:
    """TOML if it is that. A label such as 2024 or "5 # of peers" stays as it was typed."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip("[] ").split(",") if key.endswith("limits") else text
    if not key.endswith(("title", "label", "size")) or key == "font_size" or isinstance(value, str):
        return value
    is_list = key == "y_label" and isinstance(value, list) and all(isinstance(one, str) for one in value)
    return value if is_list or (key == "title" and isinstance(value, bool)) else text


def plot_style(assignments: Sequence[str] | None, *, has_plot: bool) -> FigureStyle:
    """From the `--figure` options beside a command's `--plot`."""
    if assignments and not has_plot:
        raise InputError("--figure shapes the picture of --plot. Add --plot FILE.")
    style = restyled(FigureStyle(), assignments or [])
    style.check()
    return style
