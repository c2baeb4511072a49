"""What the levels of a sweep's axis stand for: `5 = "latency=5ms"` is a latency of 5 ms."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from peermv.experiments.cells import Level
from peermv.experiments.inputs import Input
from peermv.links import LinkModel

Units = Mapping[str, float]  # the size of each, rising

SECONDS: Units = {"µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
BIT_RATES: Units = {"kbit/s": 125, "Mbit/s": 125e3, "Gbit/s": 125e6}
RATES: Units = {**BIT_RATES, "kB/s": 1e3, "MB/s": 1e6, "GB/s": 1e9}
SHARES: Units = {"%": 0.01, "": 1}
PLAIN: Units = {"": 1}


class Reading(NamedTuple):
    """An axis as a figure shows it."""

    name: str
    unit: str
    texts: Mapping[Level, str]  # each level, with its unit
    numbers: Mapping[Level, float]  # in `unit`; empty unless every level is a number

    @property
    def name_in_text(self) -> str:
        return self.name[:1].lower() + self.name[1:]  # "NAT" keeps its capitals

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


class _SweptValue(NamedTuple):
    """A quantity that a level may set."""

    name: str
    units: Units
    values: Callable[[Any], Sequence[float | None]]  # all that one level has of it


def _rates(links: Sequence[Any], *ways: str) -> list[float | None]:
    return [getattr(link, f"{way}link_bytes_per_s") for link in links for way in ways]


def _latencies(network: LinkModel) -> list[float]:
    return [latency_s for row in network.site_latencies_s for latency_s in row]


def _share_behind_nat(network: LinkModel) -> list[float]:
    return [sum(host.behind_nat for host in network.peers) / len(network.peers)]


# By the key that sets each. The first that explains the names is taken.
_SWEPT_VALUES: dict[str, dict[str, _SweptValue]] = {
    "network": {
        "latency": _SweptValue("Latency", SECONDS, _latencies),
        "bandwidth": _SweptValue(
            "Bandwidth", RATES, lambda net: [*{*_rates(net.peers, "up")} & {*_rates(net.peers, "down")}]
        ),
        "uplink": _SweptValue("Uplink", RATES, lambda net: _rates(net.peers, "up")),
        "downlink": _SweptValue("Downlink", RATES, lambda net: _rates(net.peers, "down")),
        "sites": _SweptValue("Shared link", RATES, lambda net: _rates(net.site_links, "up", "down")),
        "loss": _SweptValue("Packet loss", SHARES, lambda net: [net.loss]),
        "jitter": _SweptValue("Jitter", SECONDS, lambda net: [net.jitter_s]),
        "last_mile": _SweptValue("Last mile", SECONDS, lambda net: [host.last_mile_s for host in net.peers]),
        "nat": _SweptValue("Peers behind NAT", SHARES, _share_behind_nat),
        "packet": _SweptValue("Time per packet", SECONDS, lambda net: [net.packet_s]),
        "cores": _SweptValue("Shared cores", PLAIN, lambda net: [net.shared_cores]),
    },
    "faults": {
        "lifetime": _SweptValue("Mean lifetime", SECONDS, lambda one: [one.churn and one.churn.lifetime_s]),
        "downtime": _SweptValue("Mean downtime", SECONDS, lambda one: [one.churn and one.churn.downtime_s]),
        "shape": _SweptValue("Lifetime shape", PLAIN, lambda one: [one.churn and one.churn.shape]),
    },
    "patience": {"": _SweptValue("Patience", SECONDS, lambda seconds: [seconds])},
    "checkpoint_interval": {"": _SweptValue("Checkpoint interval", SECONDS, lambda seconds: [seconds])},
}


def read_axis(axis: str, levels: Sequence[Level], inputs: Mapping[str, Input]) -> Reading:
    name = axis.replace("_", " ").capitalize()
    numbers = {level: number for level in levels if (number := _number(level)) is not None}
    texts = {level: str(level) for level in levels}
    if not inputs:
        return Reading(name, "", texts, numbers if len(numbers) == len(levels) else {})
    items = {level: inputs[str(level)] for level in levels}
    settings = _SWEPT_VALUES.get(axis, {})
    is_unnamed = all(level == item.name for level, item in items.items())
    if is_unnamed and (listed := _as_listed(items, settings)):
        return listed
    named = _as_named(numbers, items, settings) or _as_written(numbers, items)
    name, unit = named or (name, "")
    for level in numbers:
        texts[level] = f"{level} {unit}".strip() if named else f"{level} ({items[level].name})"
    return Reading(name, unit, texts, numbers if len(numbers) == len(levels) else {})


def _number(level: object) -> float | None:
    try:
        number = float(str(level))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _values(setting: _SweptValue, item: Input) -> set[float]:
    found = [] if item.value is None else setting.values(item.value)
    return {number for value in found if (number := _number(value)) is not None}


def _as_named(
    numbers: Mapping[Level, float], items: Mapping[Level, Input], settings: Mapping[str, _SweptValue]
) -> tuple[str, str] | None:
    """The quantity and the unit in which each level's name is its value."""
    for setting in settings.values() if numbers else ():
        for unit, size in setting.units.items():
            if all(
                any(math.isclose(value, number * size) for value in _values(setting, items[level]))
                for level, number in numbers.items()
            ):
                return setting.name, unit
    return None


def _as_written(numbers: Mapping[Level, float], items: Mapping[Level, Input]) -> tuple[str, str] | None:
    """The same from the text, for such as `20 = "arrivals=20s"` and `400 = "banded:5000,hbw=400"`."""
    pairs = [
        set(re.findall(rf"(\w+)\s*=\s*{re.escape(str(level))}([a-zA-Z%/]*)(?![\w.])", items[level].name))
        for level in numbers
    ]
    common = set.intersection(*pairs) if pairs else set()
    return min(common, default=None)


def _as_listed(items: Mapping[Level, Input], settings: Mapping[str, _SweptValue]) -> Reading | None:
    """Levels without names that differ in one quantity, such as "latency=5ms" and "latency=1s"."""
    parts = [set(re.split(r"\s*,\s*", item.name.lower())) for item in items.values()]
    differing = set.union(*parts) - set.intersection(*parts)
    keys = {part.partition("=")[0].strip() for part in differing}
    setting = settings.get("") or (settings.get(keys.pop()) if len(keys) == 1 else None)
    if setting is None:
        return None
    found = {level: _values(setting, item) for level, item in items.items()}
    values = {level: min(own) for level, own in found.items() if len(own) == 1}
    if not values or len(set(values.values())) < len(values):
        return None
    if "" not in settings and len(values) < len(items):
        return None
    usual = {"%": 0.01} if setting.units is SHARES else BIT_RATES if setting.units is RATES else setting.units
    unit = fitting_unit(usual, list(values.values()))
    numbers = {level: value / usual[unit] for level, value in values.items()}
    texts = {
        level: f"{numbers[level]:,.10g} {unit}".strip() if level in numbers else str(level) for level in items
    }
    return Reading(setting.name, unit, texts, numbers if len(numbers) == len(items) else {})


def fitting_unit(units: Units, values: Sequence[float]) -> str:
    """The largest in which the values' geometric middle is at least a half. Minutes are never chosen."""
    positive = [value for value in values if 0 < value < math.inf] or [1.0]
    middle = math.sqrt(min(positive)) * math.sqrt(max(positive))
    names = [name for name in units if name not in ("min", "h")]
    return next((name for name in reversed(names) if middle >= 0.5 * units[name]), names[0])
