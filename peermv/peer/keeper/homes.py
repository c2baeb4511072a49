"""Whose the jobs in a shared store are. A peer's home is its `--listen` and `--join`, which outlast it.

A peer with a new home may be a new network, or an old one that has moved, and nothing tells which. So it only
borrows the jobs that it finds, and hands them back if a peer with their home starts.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from peermv.atomic import replacing

NAME = "home"


def home_of(listen: str | None, members: Iterable[str]) -> str:
    return " ".join([f"--listen {listen or ':0'}", *(f"--join {one}" for one in sorted(set(members)))])


def may_share_network(home: str, other: str) -> bool:
    """Only ports are compared, since a host has many names. A home that names none may be in any network."""
    ports, others = _ports(home), _ports(other)
    return not ports or not others or bool(ports & others)


def _ports(home: str) -> set[str]:
    return set(re.findall(r"[: ]([1-9]\d*)(?!\S)", home))


def read_home(folder: Path) -> str:
    """Of a job, or of the last peer that had a shelf. Empty if it isn't known."""
    try:
        return (folder / NAME).read_text("utf-8")
    except (OSError, UnicodeDecodeError):
        return ""


def write_home(folder: Path, home: str) -> None:
    if read_home(folder) != home:
        with replacing(folder / NAME, 0o600) as file:
            file.write(home.encode())
