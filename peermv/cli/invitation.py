"""What a new network prints: the steps for the next machine."""

import shlex
import socket
from pathlib import Path

import psutil

from peermv.cli.output import say
from peermv.protocol import addresses


def print_invitation(address: str, token_file: Path | None, *, lasting: bool) -> None:
    first, *others = _reachable_at(address)
    file_option = f" --token-file {shlex.quote(str(token_file))}" if token_file else ""
    say(f"A new network is listening on {address}. To add a machine:")
    say(f"  1. here:   peermv token{file_option}")
    say("  2. there:  peermv token --set      (and paste what step 1 printed)")
    say(f"  3. there:  peermv peer --join {shlex.quote(first)}")
    if others:
        say(f"     This machine also answers at {', '.join(others)}.")
    if addresses.is_loopback(first):
        say("     Only this machine can reach a loopback address. Give --listen another to let others in.")
    if lasting:
        say(f"To run a job on it:  peermv solve MATRIX --join {shlex.quote(first)}")


def _reachable_at(address: str) -> list[str]:
    """For a peer on all interfaces, their addresses, read from the system and never probed."""
    if not addresses.is_wildcard(address):
        return [address]
    host, port = addresses.split_address(address)
    families = [socket.AF_INET] if host == "0.0.0.0" else [socket.AF_INET, socket.AF_INET6]
    is_up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    hosts = [
        entry.address
        for family in families
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in is_up and entry.family == family
    ]
    usable = [
        one
        for one in map(addresses.numeric_host, hosts)
        if one and not (one.is_loopback or one.is_link_local)
    ]
    return [addresses.join_address(one, port) for one in [*map(str, usable[:4])] or ["127.0.0.1"]]
