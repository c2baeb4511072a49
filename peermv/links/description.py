"""From what a user writes (a preset, the short form or a TOML file) to a `LinkModel`."""

import itertools
import math
import os
import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import replace

from peermv.errors import InputError
from peermv.links.model import Host, LinkModel, SiteLink
from peermv.links.presets import PRESETS, Preset, load_preset
from peermv.links.toml_file import convert_table, read_toml, unknown_name
from peermv.links.units import format_seconds, parse_bandwidth, parse_seconds, parse_share

Rated = TypeVar("Rated", Host, SiteLink)

MAX_DESCRIBED_PEERS = 100_000
MAX_SITES = 1024
LONGEST_PACKET_S = 0.01  # with more, peers would do little but answer probes

# What a description leaves out is too fast to matter: 10 Gbit and no delay.
_IDEAL_HOST = Host(uplink_bytes_per_s=1.25e9, downlink_bytes_per_s=1.25e9)
_IDEAL = Preset(LinkModel("", _IDEAL_HOST, (_IDEAL_HOST,)))
_SHORT_KEYS: tuple[str, ...] = ("latency", "bandwidth", "uplink", "downlink", "last_mile", "jitter", "speeds")
_SHORT_KEYS += ("loss", "nat", "cores", "packet")
_FORMS = f"a preset ({', '.join(PRESETS)}), a TOML file, or settings like latency=20ms,bandwidth=100Mbit"

_Quantity = str | int | float | None  # a bare number gets this far, to be told that it lacks a unit


class _RateKeys(msgspec.Struct):
    """The keys that describe a site's link."""

    bandwidth: _Quantity = None
    uplink: _Quantity = None
    downlink: _Quantity = None


class _LinkKeys(_RateKeys):
    """The keys that describe a host's link."""

    last_mile: _Quantity = None


class _MachineKeys(_LinkKeys):
    """The keys that describe a host."""

    speed: str | float | None = None
    site: str | None = None
    nat: bool | None = None


class _GroupKeys(_MachineKeys):
    """The keys that describe some equal peers."""

    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_DESCRIBED_PEERS)] = 1


class _NetworkKeys(_LinkKeys):
    """The keys that describe a whole network."""

    name: str | None = None
    preset: str | None = None
    latency: _Quantity = None
    jitter: _Quantity = None
    speeds: list[str | float] | str | float | None = None
    loss: _Quantity = None
    nat: _Quantity = None
    cores: _Quantity = None
    packet: _Quantity = None
    sites: dict[str, _RateKeys] = {}
    submitter: _MachineKeys = msgspec.field(default_factory=_MachineKeys)
    peers: list[_GroupKeys] | _GroupKeys = []
    latencies: dict[str, dict[str, _Quantity]] = {}


def parse_network(source: "str | os.PathLike[str] | LinkModel") -> LinkModel:
    """The network that a preset's name, the short form or a TOML file describes."""
    if isinstance(source, LinkModel):
        return source
    if isinstance(source, os.PathLike):
        return _from_file(Path(source))
    if not isinstance(source, str) or not source.strip():
        raise InputError(f"A network is {_FORMS}, not {source!r}.")
    text = source.strip()
    if text.lower() in PRESETS:
        return load_preset(text.lower()).network
    # Unlike `Path.exists`, this takes a text too long for a file name.
    if text.lower().endswith(".toml") or os.path.exists(text):  # noqa: PTH110
        return _from_file(Path(text))
    if "=" not in text:
        raise InputError(f"{unknown_name('network', text, PRESETS)} A network is {_FORMS}.")
    return _build(convert_table(_short_form(text), _NetworkKeys), text)


def _from_file(path: Path) -> LinkModel:
    description = read_toml(os.path.expanduser(path), _NetworkKeys)  # noqa: PTH111  (never raises)
    try:
        if description == _NetworkKeys():
            raise InputError('The file describes nothing. Start with latency = "20ms" or preset = "lan".')
        return _build(description, description.name or path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _short_form(text: str) -> dict[str, Any]:
    """The table for `[preset,]key=value,...`. A value runs to the next key, so it may hold commas."""
    preset, *parts = re.split(r"(?:^|[,;\s])\s*([A-Za-z][\w-]*)\s*=", text)
    table = {"preset": preset.strip(",; ")} if preset.strip(",; ") else {}
    for typed, value in zip(parts[::2], parts[1::2], strict=True):
        key = typed.lower().replace("-", "_")
        if key not in _SHORT_KEYS:
            raise unknown_name("key", typed, _SHORT_KEYS, " in the network")
        if key in table:
            raise InputError(f"The key {key!r} is given twice in the network. Keep one.")
        table[key] = value.strip(",; ")
    return table


def _build(description: _NetworkKeys, name: str) -> LinkModel:
    preset = _preset(description.preset)
    base = preset.network
    groups = description.peers if isinstance(description.peers, list) else [description.peers]
    if sum(group.count for group in groups) > MAX_DESCRIBED_PEERS:
        raise InputError(f"The key 'count' adds up to over {MAX_DESCRIBED_PEERS:,} peers. The list repeats.")
    sites = _number_sites(preset, description, [description.submitter, *groups])

    def common(host: Host) -> Host:
        # `latency` is the whole delay between two hosts, so it takes the place of a preset's last mile.
        return _with_link(
            host if description.latency is None else replace(host, last_mile_s=0.0), description
        )

    peers = [common(host) for host in base.peers]
    if description.speeds is not None:
        if any(group.speed is not None for group in groups):
            raise InputError("Both 'speeds' and a peer's 'speed' are given. Keep one.")
        speeds = _speeds(description.speeds)
    if groups:
        inherited = itertools.cycle(peers)
        peers = [
            _with_machine(next(inherited), group, sites, f"peers[{at}].")
            for at, group in enumerate(groups)
            for _ in range(group.count)
        ]
    if description.speeds is not None:
        period = min(math.lcm(len(peers), len(speeds)), MAX_DESCRIBED_PEERS)
        peers = [replace(peers[at % len(peers)], speed=speeds[at % len(speeds)]) for at in range(period)]
    if description.nat is not None:
        if any(group.nat is not None for group in groups):
            raise InputError("Both the network's 'nat' and a peer's are given. Keep one.")
        peers = _with_nat(peers, parse_share(description.nat, "nat"))
    return LinkModel(
        name,
        _with_machine(common(base.submitter), description.submitter, sites, "submitter."),
        tuple(peers),
        _site_latencies(base, description, sites),
        0.0 if description.jitter is None else parse_seconds(description.jitter, "jitter"),
        site_links=_site_links(description, sites),
        loss=0.0 if description.loss is None else parse_share(description.loss, "loss"),
        shared_cores=None if description.cores is None else _cores(description.cores),
        packet_s=base.packet_s if description.packet is None else _packet_s(description.packet),
    )


def _preset(name: str | None) -> Preset:
    if name is None:
        return _IDEAL
    if name.strip().lower() not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    return load_preset(name.strip().lower())


def _with_rates(host: Rated, link: _RateKeys, prefix: str) -> Rated:
    if link.bandwidth is not None:
        rate = parse_bandwidth(link.bandwidth, f"{prefix}bandwidth")
        host = replace(host, uplink_bytes_per_s=rate, downlink_bytes_per_s=rate)
    if link.uplink is not None:
        host = replace(host, uplink_bytes_per_s=parse_bandwidth(link.uplink, f"{prefix}uplink"))
    if link.downlink is not None:
        host = replace(host, downlink_bytes_per_s=parse_bandwidth(link.downlink, f"{prefix}downlink"))
    return host


def _with_link(host: Host, link: _LinkKeys, prefix: str = "") -> Host:
    host = _with_rates(host, link, prefix)
    if link.last_mile is not None:
        host = replace(host, last_mile_s=parse_seconds(link.last_mile, f"{prefix}last_mile"))
    return host


def _with_machine(host: Host, machine: _MachineKeys, sites: dict[str, int], prefix: str) -> Host:
    if machine.speed is not None:
        host = replace(host, speed=_speed(machine.speed, f"{prefix}speed"))
    if machine.site is not None:
        host = replace(host, site=sites[_site_key(machine.site)])
    if machine.nat is not None:
        host = replace(host, behind_nat=machine.nat)
    return _with_link(host, machine, prefix)


def _with_nat(peers: list[Host], share: float) -> list[Host]:
    """That share of the peers behind NAT, evenly spread. The first is reachable, unless none is."""
    hidden, among = Fraction(share).limit_denominator(1000).as_integer_ratio()
    return [
        replace(peers[at % len(peers)], behind_nat=(at + 1) * hidden // among > at * hidden // among)
        for at in range(min(math.lcm(len(peers), among), MAX_DESCRIBED_PEERS))
    ]


def _cores(given: str | float) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", str(given).strip()):
        raise InputError(
            f"The key 'cores' has {given!r}. Give the number that all hosts share, like cores=2."
        )
    return int(given)


def _packet_s(given: str | float) -> float:
    if (packet_s := parse_seconds(given, "packet")) > LONGEST_PACKET_S:
        raise InputError(
            f"The key 'packet' has {given!r}, and the limit is {format_seconds(LONGEST_PACKET_S)}. "
            "It is a core's time for one packet. For a slow link, set 'latency' or 'bandwidth'."
        )
    return packet_s


def _site_links(description: _NetworkKeys, sites: dict[str, int]) -> tuple[SiteLink, ...]:
    links: dict[int, SiteLink] = {}
    for name, keys in description.sites.items():
        if sites[_site_key(name)] in links:
            raise InputError(f"The site {name!r} is given twice in sites. Keep one.")
        links[sites[_site_key(name)]] = _with_rates(SiteLink(), keys, f"sites.{name}.")
    return tuple(links.get(site, SiteLink()) for site in sites.values()) if links else ()


def _speeds(given: list[str | float] | str | float) -> list[float]:
    # Beside another separator, a comma is a decimal comma, which must not split one speed into two.
    separator = "[:;/]" if re.search("[:;/]", str(given)) else r"[,\s]+"
    words = given if isinstance(given, list) else re.split(separator, str(given).strip())
    if not words:
        raise InputError("The key 'speeds' is empty. Write it like speeds = [1, 0.25].")
    return [_speed(word, "speeds") for word in words]


def _speed(given: str | float, key: str) -> float:
    try:
        if 1e-6 <= float(given) <= 1e6:
            return float(given)
    except ValueError:
        pass
    raise InputError(
        f"The key {key!r} has {given!r}. A speed is a number from 1e-6 to 1e6: 0.25 is four times slower."
    )


def _site_key(name: str) -> str:
    return name.strip().casefold()


def _number_sites(preset: Preset, description: _NetworkKeys, machines: list[_MachineKeys]) -> dict[str, int]:
    """Every site's number. A name that only hosts use, or that none does, is taken for a typing error."""
    inhabited = [machine.site for machine in machines if machine.site is not None]
    listed = [name for start, ends in description.latencies.items() for name in (start, *ends)]
    for names, others, where in (
        (inhabited, [*listed, *description.sites], ": it has no latencies"),
        (listed, inhabited, " in latencies"),
        (list(description.sites), inhabited, " in sites"),
    ):
        known = {_site_key(name): name for name in (*preset.sites, *others) if name}
        stranger = next((name for name in names if _site_key(name) not in known), None)
        if stranger is not None and known:
            raise unknown_name("site", stranger, known.values(), where)
        if stranger is not None:
            raise InputError(
                f"The site {stranger!r} needs both a host there and an entry in [latencies] or [sites]."
            )
    keys = dict.fromkeys(_site_key(name) for name in (*preset.sites, *inhabited))
    if len(keys) > MAX_SITES:
        raise InputError(f"The network has {len(keys):,} sites, and the limit is {MAX_SITES:,}.")
    return {key: number for number, key in enumerate(keys)}


def _site_latencies(
    base: LinkModel, description: _NetworkKeys, sites: dict[str, int]
) -> tuple[tuple[float, ...], ...]:
    inherited = base.site_latencies_s
    default_s = (
        inherited[0][0] if description.latency is None else parse_seconds(description.latency, "latency")
    )
    table = [[default_s] * len(sites) for _ in sites]
    if description.latency is None:
        for row, known in zip(table, inherited, strict=False):
            row[: len(known)] = known
    given = {
        (sites[_site_key(start)], sites[_site_key(end)]): parse_seconds(text, f"latencies.{start}.{end}")
        for start, ends in description.latencies.items()
        for end, text in ends.items()
    }
    for (source, destination), latency_s in given.items():
        table[source][destination] = latency_s
        table[destination][source] = given.get((destination, source), latency_s)
    return tuple(map(tuple, table))
