"""A measured trace of when peers were there: rows of `peer,up,down` in seconds."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from peermv.errors import InputError
from peermv.matrices.dialects import (
    CONTENT,
    MAX_TITLE_LINES,
    RULE,
    Dialect,
    find_decimal_mark,
    find_layout,
    sample_rows,
    without_comments,
)
from peermv.matrices.edge_columns import SEPARATORS
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sniffing import identify
from peermv.matrices.sources import LineError, opened

_IN_SECONDS = r"(?:time|at)?(?:in)?(?:s|secs?|seconds)?"
# Without their spaces and punctuation.
COLUMN_NAMES = (
    re.compile(r"(?:peer|node|host)(?:id|no|number)?"),
    re.compile(rf"(?:up|start|from){_IN_SECONDS}"),
    re.compile(rf"(?:down|end|stop|to|until){_IN_SECONDS}"),
)
LATEST_START_S = 3e8  # ten years: a larger number is a date, counted from 1970
_NAME_THEM = "Name the columns peer, up and down, and give the times in seconds."


class Session(NamedTuple):
    """One stretch of time in which a peer is there."""

    peer: int
    up_s: float
    down_s: float


@dataclass(frozen=True)
class Availability:
    """Sessions by peer and then by time, no two of which touch. A peer that has none is never there."""

    sessions: tuple[Session, ...]
    first_lines: dict[int, int]  # of each peer that the file lists
    path: Path

    def check(self, peers: int) -> None:
        for peer, line in self.first_lines.items():
            if peer > peers:
                raise InputError(
                    f"{self.path}, line {line}: There is no peer {peer} among {peers}. "
                    f"Start {max(self.first_lines):,} peers, or number them from 1 to {peers}."
                )


def read_availability(path: Path) -> Availability:
    with opened(path) as source, Lines(source) as lines:
        if (kind := identify(source)) != "table":
            what = "ZIP archive, such as .xlsx or .ods" if kind == "zip" else f"{kind} file"
            raise InputError(f"It is a {what}. Save the trace as CSV.")
        rows = list(_rows(lines, *_find_columns(lines)))
        first_lines: dict[int, int] = {}
        for session, line in rows:
            first_lines.setdefault(session.peer, line)
        return Availability(tuple(_joined(rows)), first_lines, path)


def _find_columns(lines: Lines) -> tuple[Dialect, list[int], int]:
    """Pass over titles and the header. Returns where peer, up and down are, and the most cells in a row."""
    lines.skip_to(CONTENT)
    for titles, row in enumerate(sample_rows(lines)[: MAX_TITLE_LINES + 1]):
        for separator in filter(row.__contains__, SEPARATORS):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in Dialect(separator).cells(row)]
            found = [[at for at, name in enumerate(names) if role.fullmatch(name)] for role in COLUMN_NAMES]
            # With spaces between them, the three names may be words of a title.
            if all(len(places) == 1 for places in found) and (separator != " " or len(names) == 3):
                columns = [places[0] for places in found]
                return _pass_header(lines, titles, separator, columns), columns, len(names)
    layout = find_layout(lines)
    if layout.names is not None:
        shown = quoted(layout.dialect.separator.join(layout.names))
        raise LineError(layout.header_line, f"The header {shown} isn't that of a trace. {_NAME_THEM}")
    columns = layout.filled_columns
    if len(columns) != 3:
        raise LineError(layout.first_line, f"A trace has three columns, not {len(columns)}. {_NAME_THEM}")
    return layout.dialect, columns, columns[-1] + 1


def _pass_header(lines: Lines, titles: int, separator: str, columns: list[int]) -> Dialect:
    for _ in range(titles + 1):
        lines.skip_to(CONTENT)
        lines.take()
    header_line = lines.number
    if not lines.skip_to(CONTENT):
        raise LineError(header_line, "There are no rows below this header.")
    return find_decimal_mark(sample_rows(lines), separator, lines.number + 1, columns)


def _rows(lines: Lines, dialect: Dialect, columns: list[int], width: int) -> Iterator[tuple[Session, int]]:
    while lines.skip_to(CONTENT):
        text = lines.take() or ""
        line = lines.number
        if not RULE.fullmatch(text):
            try:
                yield _session(_cells(text, dialect, columns, width), dialect), line
            except InputError as error:
                raise LineError(line, f"In {quoted(text)}, {error}") from None


def _cells(text: str, dialect: Dialect, columns: list[int], width: int) -> list[str]:
    text = without_comments(text)
    cells = dialect.cells(text)
    if len(cells) > width:
        raise InputError("there are more cells than columns.")
    # Only a separator shows that a last cell is empty, and not cut off.
    if len(cells) <= max(columns) and (
        dialect.separator == " " or text.count(dialect.separator) < max(columns)
    ):
        raise InputError("a cell is missing. A row has peer, up and down.")
    return [cells[at] if at < len(cells) else "" for at in columns]


def _session(cells: list[str], dialect: Dialect) -> Session:
    peer, up_s, down_s = (
        _number(cell, name, dialect)
        for cell, name in zip((*cells[:2], cells[2] or "inf"), ("peer", "up", "down"), strict=True)
    )
    if not (peer >= 1 and peer.is_integer()):
        raise InputError("the peer isn't a whole number from 1. Number the peers 1, 2, 3 and so on.")
    if not 0 <= up_s <= LATEST_START_S:
        raise InputError("'up' isn't a time in the job. Count seconds from its start, which is 0.")
    if down_s < up_s:
        raise InputError("'down' comes before 'up'. A row says when a peer is there.")
    return Session(int(peer), up_s, down_s)


def _number(cell: str, name: str, dialect: Dialect) -> float:
    number = dialect.number(cell)
    if not isinstance(number, float) or math.isnan(number):
        raise InputError(f"{name!r} is {f'{quoted(cell)}, which is no plain number' if cell else 'empty'}.")
    return number


def _joined(rows: list[tuple[Session, int]]) -> Iterator[Session]:
    lasting = sorted(row for row in rows if row[0].down_s > row[0].up_s)
    for _, own in itertools.groupby(lasting, key=lambda row: row[0].peer):
        current, current_line = next(own)
        for session, line in own:  # noqa: B031  (goes on after the first)
            if session.up_s < current.down_s:
                raise LineError(
                    max(line, current_line),
                    f"This row overlaps that of peer {session.peer} in line {min(line, current_line)}. "
                    "Join them, or correct one.",
                )
            if session.up_s > current.down_s:
                yield current
                current = session
            current, current_line = current._replace(down_s=session.down_s), line
        yield current
