"""Rows of numbers read from text, strictly. Every row is right, or the refusal names its line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from peermv.arrays import Array
from peermv.matrices.dialects import COMMENT, CONTENT, Dialect
from peermv.matrices.limits import require_memory
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.plain_numbers import parse_plain
from peermv.matrices.sources import LineError

# Shorter text doesn't repay importing SciPy's reader.
PLAIN_MIN_CHARS = 1 << 16


@dataclass(frozen=True)
class Rows:
    """A run of rows, with the text that they came from."""

    numbers: Array
    first_line: int
    text: str

    def line_of(self, row: int) -> int:
        return next(islice(_content_lines(self.first_line, self.text), row, None), (self.first_line, ""))[0]

    def refuse_any(self, wrong: Array, cause: str) -> None:
        """Refuse the first row for which `wrong` is true."""
        if wrong.any():
            line = self.line_of(int(wrong.argmax()))
            shown = quoted(self.text.split("\n")[line - self.first_line])
            raise LineError(line, f"In {shown}, {cause}")

    def indices(self, column: int, what: str, first: int, last: int) -> Array:
        numbers = self.numbers[:, column]
        whole = numbers.clip(first, last).astype(np.int64)
        self.refuse_any(whole != numbers, f"the {what} isn't a whole number from {first} to {last}.")
        return whole


@dataclass(frozen=True)
class Table:
    """Rows of `width` cells. `meaning` says what they are, and `columns` which of them to read."""

    dialect: Dialect
    width: int
    meaning: str
    columns: Sequence[int] | None = None
    complex_cells: bool = False
    signed_zeros: bool = False  # the fastest way reads -0.0 as 0.0

    def read(self, lines: Lines) -> Iterator[Rows]:
        for first_line, text in lines.pieces():
            if "%" in text or "#" in text:
                text = COMMENT.sub("", text)
            if text.isspace():
                continue
            numbers = self._parse_at_once(text)
            rows = Rows(
                self._parse_by_line(first_line, text) if numbers is None else numbers, first_line, text
            )
            if not np.isfinite(rows.numbers).all():
                cause = "a number isn't finite: it is NaN, infinite, or too large for double precision."
                rows.refuse_any(np.asarray(~np.isfinite(rows.numbers).all(axis=1)), cause)
            if len(rows.numbers):
                yield rows

    def _parse_at_once(self, text: str) -> Array | None:
        separator = self.dialect.separator
        if self.dialect.decimal_comma:
            if "." in text or separator == ",":
                return None
            text = text.replace(",", ".")
        if not text.isascii():
            return None
        numbers = None
        if len(text) >= PLAIN_MIN_CHARS and not self.signed_zeros:
            numbers = parse_plain(text, self.width, separator)
        if numbers is None:
            try:
                numbers = np.loadtxt(
                    text.replace("D", "e").replace("d", "e").split("\n"),
                    dtype=complex if self.complex_cells and "j" in text else float,
                    delimiter=None if separator == " " else separator,
                    comments=None,
                    ndmin=2,
                )
            except ValueError:
                return None
        if numbers.shape[1] != self.width:
            return None
        return numbers if self.columns is None else numbers[:, self.columns]

    def _parse_by_line(self, first_line: int, text: str) -> Array:
        """The slow way, which reads every spelling and explains what it can't read."""
        columns = range(self.width) if self.columns is None else self.columns
        numbers = []
        for line, content in _content_lines(first_line, text):
            cells = self.dialect.cells(content)
            # Where there is a separator, the unread cells at a row's end may be empty.
            fewest = self.width if self.dialect.separator == " " else max(columns) + 1
            if not fewest <= len(cells) <= self.width:
                raise LineError(
                    line,
                    f"Expected {self.meaning}, but {quoted(content)} has {counted(len(cells), 'field')}.",
                )
            numbers += [self._number(cells[column], line) for column in columns]
        return np.array(numbers).reshape(-1, len(columns))

    def _number(self, cell: str, line: int) -> float | complex:
        number = self.dialect.number(cell)
        if isinstance(number, float) or (number is not None and self.complex_cells):
            return number
        if not cell:
            raise LineError(line, "A cell is empty. Write 0 for a zero.")
        cure = ""
        if cell.lstrip("+-−").translate(dict.fromkeys(map(ord, ".,'’ \xa0\u202f"))).isdigit():
            cure = " Use one decimal mark throughout the file, and no thousands mark."
        raise LineError(line, f"{quoted(cell)} isn't a {'' if number is None else 'real '}number.{cure}")


class Growing:
    """An array of unknown length, gathered in parts, that is refused before it outgrows the memory."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._bytes = self._checked_bytes = 0

    def append(self, part: Array) -> None:
        self._parts.append(part)
        self._bytes += part.nbytes
        if self._bytes > 1.1 * self._checked_bytes:
            require_memory(int(1.3 * self._bytes), "Reading on")
            self._checked_bytes = self._bytes

    def finish(self) -> Array:
        whole = np.concatenate(self._parts)
        self._parts.clear()
        return whole


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _content_lines(first_line: int, text: str) -> Iterator[tuple[int, str]]:
    return (
        (line, content) for line, content in enumerate(text.split("\n"), first_line) if CONTENT.match(content)
    )
