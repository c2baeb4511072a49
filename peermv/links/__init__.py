"""What a network is: latencies, bandwidths and speeds, and the ways to describe them."""

from peermv.links.description import parse_network
from peermv.links.model import LOCAL, Host, LinkModel, SiteLink
from peermv.links.presets import PRESETS
from peermv.links.units import format_bytes, format_seconds, parse_bandwidth, parse_bytes, parse_seconds

__all__ = [
    "LOCAL",
    "PRESETS",
    "Host",
    "LinkModel",
    "SiteLink",
    "format_bytes",
    "format_seconds",
    "parse_bandwidth",
    "parse_bytes",
    "parse_network",
    "parse_seconds",
]
