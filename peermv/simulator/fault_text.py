"""From what a user writes after `--faults`, in words or in a TOML file, to `Faults`."""

import math
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from peermv.errors import InputError
from peermv.links import parse_seconds
from peermv.links.toml_file import convert_table, read_toml, unknown_name
from peermv.simulator.availability import Availability, read_availability
from peermv.simulator.faults import KINDS, LASTING_KINDS, Churn, Faults, Incident

MAX_COUNT = 100_000
SHORTEST_MEAN_S = 0.01  # of a lifetime, a downtime, or the gap between arrivals
WAYS_TO_LEAVE = ("crash", "silent")

_FORMS = (
    "Write faults like 'crash 3 at 2s; stall peer 1 at 1s for 10s', like 'lifetime=10min' or "
    "'trace=FILE.csv', or in a TOML file."
)
_NUMBERS = r"peers?(?:[\s,]*\d+(?![\d.]))+"
_INCIDENT = re.compile(
    rf"(?P<kind>[a-z_-]+)(?:\s+(?:(?P<count>\d+)(?:\s+peers?)?|(?P<peers>{_NUMBERS}|(?:the\s+)?submitter)))?"
    rf"(?:\s+from\s+(?P<from>{_NUMBERS}|(?:the\s+)?submitter))?"
    r"\s+at\s+(?P<at>\S+?(?:\s+[a-zµμ]+)??)(?:\s+for\s+(?P<for>.+))?"
)
# A file's name keeps its letter case, spaces and commas, up to the next item.
_TRACE = re.compile(
    r"""(?<![^\s,;])trace\s*=[ \t]*(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>.*?))"""
    rf"(?=[\s,]*(?:$|[;\n])|[\s,]+[a-z]+\s*=|,\s*(?:{'|'.join(KINDS)})\s)",
    re.IGNORECASE,
)

_Quantity = str | int | float  # a bare number gets this far, to be told that it lacks a unit


class _EventKeys(msgspec.Struct):
    """The keys that describe one fault."""

    kind: str
    at: _Quantity
    count: int | None = None
    peers: list[int] | None = None
    others: list[int] | None = msgspec.field(default=None, name="from")
    duration: _Quantity | None = msgspec.field(default=None, name="for")


class _FaultKeys(msgspec.Struct):
    """The keys that describe a script of faults, and churn."""

    events: list[_EventKeys] = []
    lifetime: _Quantity | None = None
    shape: _Quantity | None = None
    arrivals: _Quantity | None = None
    until: _Quantity | None = None
    downtime: _Quantity | None = None
    leave: str | None = None
    trace: str | None = None


def parse_faults(source: "str | os.PathLike[str] | Faults", folder: Path = Path()) -> Faults:
    """The faults that words, a TOML file or a trace describe. Files are looked for in `folder`."""
    if isinstance(source, Faults):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{source!r} describes no faults. {_FORMS}")
    description, path = _described(source, folder)
    if path is None:
        return _build(description, folder)
    try:
        return _build(description, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def fault_files(text: str) -> list[Path]:
    """The files that `parse_faults` reads."""
    description, path = _described(text, Path())
    files, folder = ([], Path()) if path is None else ([path], path.parent)
    return [*files, _beside(folder, description.trace)] if description.trace else files


def _described(source: str | os.PathLike[str], folder: Path) -> tuple[_FaultKeys, Path | None]:
    """The keys, and the TOML file that they are from."""
    text = os.fspath(source).strip()
    path, ending = _beside(folder, text), text.lower().removesuffix(".gz").rpartition(".")[2]
    # Unlike `Path.is_file`, this takes a text too long for a file name.
    is_file = not isinstance(source, str) or bool(text and os.path.exists(path))  # noqa: PTH110
    if ending in ("csv", "tsv") and (is_file or "=" not in text):
        return _FaultKeys(trace=text), None
    if is_file or ending == "toml":
        return read_toml(path, _FaultKeys), path
    return convert_table(_table_from_words(text), _FaultKeys), None


def _beside(folder: Path, name: str) -> Path:
    """A file that was written on Windows may have backslashes in its paths."""
    return folder / os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111  (never raises)


def _table_from_words(text: str) -> dict[str, Any]:
    table: dict[str, Any] = {}
    if trace := _TRACE.search(text):
        table["trace"] = trace["double"] or trace["single"] or trace["bare"] or ""
        text = f"{text[: trace.start()]};{text[trace.end() :]}"
    # A comma ends an item unless a number follows, and a setting may follow a mere space.
    for part in re.split(r"[;\n]|,(?!\s*\d)|\s(?=[a-z]+\s*=)", text.lower()):
        item = part.strip()
        key, is_setting, value = (word.strip() for word in item.partition("="))
        if is_setting and key in table:
            raise InputError(f"The key {key!r} is given twice in the faults. Keep one.")
        if is_setting and key.replace("_", "-") not in KINDS:
            table[key] = value
        elif item:
            table.setdefault("events", []).append(_event_from_words(item))
    return table


def _event_from_words(item: str) -> dict[str, Any]:
    match = _INCIDENT.fullmatch(item)
    if match is None:
        raise InputError(f"The fault {item!r} isn't of the form KIND [COUNT | peer N] at TIME. {_FORMS}")
    event: dict[str, Any] = {key: value for key, value in match.groupdict().items() if value is not None}
    if "count" in event:
        event["count"] = int(event["count"][:20])
    for key in ("peers", "from"):
        if key in event:
            event[key] = [int(number[:20]) for number in re.findall(r"\d+", event[key])] or [0]
    return event


def _build(description: _FaultKeys, folder: Path) -> Faults:
    script, churn = tuple(_incident(event) for event in description.events), _churn(description)
    faults = Faults(script, churn, _trace(description, folder), _leaves_silently(description))
    if faults == Faults():
        raise InputError(f"No fault is described. {_FORMS}")
    return faults


def _incident(event: _EventKeys) -> Incident:
    kind = event.kind.strip().lower().replace("_", "-")
    if kind not in KINDS:
        raise unknown_name("fault", event.kind, KINDS)
    peers, others = (
        None if side is None else tuple(sorted(set(side))) for side in (event.peers, event.others)
    )
    count = 1 if event.count is None else event.count
    of_links = kind not in ("crash", "stall", "join")
    for wrong, complaint in (
        (event.count is not None and peers is not None, "has both a count and peers. Keep one"),
        (not 1 <= count <= MAX_COUNT, f"needs a count from 1 to {MAX_COUNT:,}"),
        (() in (peers, others), "has an empty list of peers. Name some, or leave the list out"),
        (min((*(peers or ()), *(others or ()), 0)) < 0, "names a negative peer. Peers count from 1"),
        (kind == "join" and peers is not None, "takes a count. Newcomers get the next free numbers"),
        (kind == "stall" and 0 in (peers or ()), "can't strike the submitter. Peers count from 1"),
        (not of_links and others is not None, "takes no 'from'. Only a cut or a disconnect does"),
        (bool(set(peers or ()) & set(others or ())), "has the same peer on both sides. Keep it on one"),
        (kind not in LASTING_KINDS and event.duration is not None, "takes no 'for'. A stall or a cut does"),
    ):
        if wrong:
            raise InputError(f"The fault {kind!r} {complaint}.")
    duration_s = (
        math.inf if event.duration is None else parse_seconds(event.duration, f"duration of {kind!r}")
    )
    return Incident(
        kind, parse_seconds(event.at, f"time of {kind!r}"), count, peers or (), others, duration_s
    )


def _churn(description: _FaultKeys) -> Churn | None:
    shape, arrivals, until = description.shape, description.arrivals, description.until
    downtime = description.downtime
    if description.lifetime is None:
        if (shape, arrivals, until, downtime) != (None, None, None, None):
            raise InputError(
                "The keys 'shape', 'downtime', 'arrivals' and 'until' need a 'lifetime', like lifetime=10min."
            )
        return None
    downtime_s = math.inf if downtime is None else _mean_or_none_s(downtime, "downtime")
    gap_s = None if downtime_s == math.inf else math.inf  # those that return keep the population steady
    return Churn(
        _mean_s(description.lifetime, "lifetime"),
        1.0 if shape is None else _shape(shape),
        gap_s if arrivals is None else _mean_or_none_s(arrivals, "arrivals"),
        math.inf if until is None else parse_seconds(until, "until"),
        downtime_s,
    )


def _trace(description: _FaultKeys, folder: Path) -> Availability | None:
    if description.trace is None:
        return None
    if description.lifetime is not None:
        raise InputError("The keys 'trace' and 'lifetime' both say when peers leave. Keep one.")
    if not description.trace.strip():
        raise InputError("The key 'trace' names no file. Write it like trace=FILE.csv.")
    return read_availability(_beside(folder, description.trace))


def _leaves_silently(description: _FaultKeys) -> bool:
    if description.leave is None:
        return False
    if (way := description.leave.strip().lower()) not in WAYS_TO_LEAVE:
        raise unknown_name("value", description.leave, WAYS_TO_LEAVE, " for 'leave'")
    if description.lifetime is None and description.trace is None:
        raise InputError("The key 'leave' needs a 'lifetime' or a 'trace', like lifetime=10min.")
    return way == "silent"


def _mean_or_none_s(text: _Quantity, key: str) -> float:
    return math.inf if str(text).strip().lower() == "none" else _mean_s(text, key)


def _mean_s(text: _Quantity, key: str) -> float:
    mean_s = parse_seconds(text, key)
    if mean_s < SHORTEST_MEAN_S:
        raise InputError(f"The key {key!r} must be at least {SHORTEST_MEAN_S * 1e3:g}ms, not {text!r}.")
    return mean_s


def _shape(given: _Quantity) -> float:
    try:
        if 0.1 <= float(given) <= 100:
            return float(given)
    except ValueError:
        pass
    raise InputError(f"The key 'shape' has {given!r}. It is a number from 0.1 to 100, and 1 is exponential.")
