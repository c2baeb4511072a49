"""Times, sizes and bandwidths as people write them. A unit is never guessed."""

import math
import re

from peermv.errors import InputError

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*([^\d\s.,]*)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_SECONDS |= {"sec": 1, "msec": 1e-3, "usec": 1e-6}
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_BYTES = {prefix + end: size for prefix, size in _PREFIXES.items() for end in ("b", "") if prefix + end}
_RATE_UNIT = re.compile(r"(?P<prefix>[kmgt]i?|)(?P<unit>bits?|bytes?|b)(?P<per>/s|ps|)", re.IGNORECASE)


def parse_seconds(text: object, what: str = "time") -> float:
    """Seconds from "20ms". `what` names the key or option in an error."""
    cure = "Write it like 20ms, in us, ms, s, min or h."
    number, unit = _split(text, what, cure)
    if number == 0 and not unit:
        return 0.0
    return _scale(number, _SECONDS.get(unit.lower()), text, unit, what, cure)


def parse_bytes(text: object, what: str = "size") -> int:
    """Bytes from "2GB" (powers of 1,000) or "2GiB" (powers of 1,024)."""
    cure = "Write it like 2GB, in B, kB, MB, GB, TB, KiB, MiB, GiB or TiB."
    number, unit = _split(text, what, cure)
    size = round(_scale(number, _BYTES.get(unit.lower()), text, unit, what, cure))
    if size == 0:
        raise InputError(f"The {what} must be above zero, not {text!r}. {cure}")
    return size


def parse_bandwidth(text: object, what: str = "bandwidth") -> float:
    """Bytes a second from "100Mbit", "100Mbps" or "12.5MB/s"."""
    cure = "Write it like 100Mbit, in kbit, Mbit, Gbit, kB/s, MB/s or GB/s."
    number, unit = _split(text, what, cure)
    if unit.removesuffix("/s") in ("mb", "gb", "tb"):  # typed without capitals, so "b" says nothing
        raise InputError(f"The {what} {text!r} could be in bits or in bytes. {cure}")
    rate = _scale(number, _bytes_per_unit(unit), text, unit, what, cure)
    if rate < 1:
        raise InputError(f"The {what} must be at least a byte a second, not {text!r}. {cure}")
    return rate


def parse_share(text: object, what: str = "share") -> float:
    """A share of the whole from "0.5%". A bare 0.5 could be that or a half, so it is refused."""
    cure = "Write it like 0.5%."
    number, unit = _split(text, what, cure)
    if number == 0 and not unit:
        return 0.0
    share = _scale(number, 1 if unit == "%" else None, text, unit, what, cure) / 100
    if share > 1:
        raise InputError(f"The {what} can't be over 100%, but is {text!r}.")
    return share


def format_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= 0.9995 * scale:
            return f"{_three_digits(size / scale)} {unit}"
    return f"{size:.0f} B"


def format_seconds(seconds: float) -> str:
    for unit, scale, least in (
        ("h", 3600, 7200),
        ("min", 60, 120),
        ("s", 1, 0.9995),
        ("ms", 1e-3, 0.9995e-3),
    ):
        if seconds >= least:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds * 1e6)} us" if seconds else "0 s"


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _bytes_per_unit(unit: str) -> float | None:
    match = _RATE_UNIT.fullmatch(unit)
    if match is None:
        return None
    in_bytes = match["unit"].lower().startswith("byte") or (match["unit"] == "B" and match["per"] != "PS")
    return _PREFIXES[match["prefix"].lower()] / (1 if in_bytes else 8)


def _split(text: object, what: str, cure: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(str(text).strip())
    if match is None:
        raise InputError(f"The {what} {text!r} isn't a number and a unit. {cure}")
    if float(match[1]) < 0:
        raise InputError(f"The {what} can't be negative, but is {text!r}. {cure}")
    return float(match[1]), match[2]


def _scale(number: float, scale: float | None, text: object, unit: str, what: str, cure: str) -> float:
    if scale is None:
        fault = f"has the unknown unit {unit!r}" if unit else "has no unit"
        raise InputError(f"The {what} {text!r} {fault}. {cure}")
    if not math.isfinite(number * scale):
        raise InputError(f"The {what} {text!r} is too large. {cure}")
    return number * scale
