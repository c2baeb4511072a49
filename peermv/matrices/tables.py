"""Rows of numbers read from text, strictly. Every row is right, or the refusal names its line."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from peermv.arrays import Array
from peermv.matrices.dialects import CONTENT, Dialect, without_comments
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.plain_numbers import parse_plain
from peermv.matrices.sources import LineError

# Shorter text doesn't repay importing SciPy's reader.
PLAIN_MIN_CHARS = 1 << 16


@dataclass(frozen=True)
class Records:
    """A run of rows, with the text that they came from. `cells` and `lines` are there if it was split."""

    numbers: Array
    first_line: int
    text: str
    cells: Sequence[list[str]] = ()
    lines: Sequence[int] = ()

    def line_of(self, row: int) -> int:
        if self.lines:
            return self.lines[row]
        numbered = enumerate(self.text.split("\n"), self.first_line)
        return next(
            islice((line for line, text in numbered if CONTENT.match(text)), row, None), self.first_line
        )

    def words(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.cells]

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
class TextTable:
    """Rows of `width` cells. `meaning` says what they are.

    `columns` are read as numbers. If there are `word_columns`, every run is split, to have their cells.
    """

    dialect: Dialect
    width: int
    meaning: str
    columns: Sequence[int] | None = None
    complex_cells: bool = False
    signed_zeros: bool = False  # the fastest way reads -0.0 as 0.0
    word_columns: Sequence[int] = ()

    def read(self, lines: Lines) -> Iterator[Records]:
        for first_line, text in lines.pieces():
            bare = without_comments(text)
            if bare.isspace() and not self.word_columns:
                continue
            numbers = None if self.word_columns else self._parse_at_once(bare)
            if numbers is None:
                rows = self.split(first_line, text, iter(lines.take, None))
            else:
                rows = Records(numbers, first_line, bare)
            if not np.isfinite(rows.numbers).all():
                cause = "a number isn't finite: it is NaN, infinite, or too large for double precision."
                rows.refuse_any(np.asarray(~np.isfinite(rows.numbers).all(axis=1)), cause)
            if len(rows.numbers):
                yield rows

    def read_exactly(self, lines: Lines, count: int, what: str) -> Iterator[tuple[slice, Records]]:
        """The `count` rows that a header declares, in runs, each with its place among them."""
        done = 0
        for run in self.read(lines):
            if done + len(run.numbers) > count:
                raise LineError(
                    run.line_of(count - done),
                    f"There are more {what} than the {count:,} that the header declares.",
                )
            yield slice(done, done + len(run.numbers)), run
            done += len(run.numbers)
        if done < count:
            raise LineError(
                lines.number,
                f"The file ends after {done:,} of the {count:,} {what} that its header declares. "
                "It is cut short.",
            )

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

    def split(self, first_line: int, text: str, following: Iterable[str] = ()) -> Records:
        """The slow way, which reads every spelling and explains what it can't read."""
        columns = range(self.width) if self.columns is None else self.columns
        # Where there is a separator, the unread cells at a row's end may be empty.
        fewest = self.width if self.dialect.separator == " " else max(columns, default=0) + 1
        numbers, rows, lines = [], [], []
        numbered = enumerate(text.removesuffix("\n").split("\n"), first_line)
        following = chain((content for _, content in numbered), following)
        for line, content in numbered:
            cells = self._cells(line, content, following)
            if not cells:
                continue
            if not fewest <= len(cells) <= self.width:
                raise LineError(
                    line,
                    f"Expected {self.meaning}, but {quoted(content)} has {counted(len(cells), 'field')}.",
                )
            numbers += [self._number(cells[column], line) for column in columns]
            rows.append(cells)
            lines.append(line)
        return Records(np.array(numbers).reshape(len(rows), len(columns)), first_line, text, rows, lines)

    def _cells(self, line: int, content: str, following: Iterable[str]) -> list[str]:
        if not CONTENT.match(content):
            return self._cells_after_comment_mark(line, content) if 0 in self.word_columns else []
        if "#" in content or "%" in content:
            # "Route #5" is a label, so a row has a comment only if it has no room for one more word.
            cells = self.dialect.cells(content)
            has_words = self.columns is not None and len(self.columns) < self.width
            if not has_words or len(cells) > self.width:
                content = without_comments(content)
        try:
            return self.dialect.cells(content, following)
        except csv.Error:
            raise LineError(line, f"A quotation mark in {quoted(content)} is never closed.") from None

    def _cells_after_comment_mark(self, line: int, content: str) -> list[str]:
        """A name may start with # or %, as a hashtag does."""
        cells = self.dialect.cells(content)
        if len(cells) != self.width or not cells[0][1:2].isalnum():
            return []
        if content.lstrip().startswith('"'):
            return cells
        raise LineError(
            line,
            f"{quoted(content)} may be a row or a comment. Put the name in double quotes, "
            f"or a space after the {cells[0][0]} of a comment.",
        )

    def _number(self, cell: str, line: int) -> float | complex:
        number = self.dialect.number(cell)
        if number is None and cell[:1] not in "#%":
            number = self.dialect.number(without_comments(cell).strip())
        if isinstance(number, float) or (number is not None and self.complex_cells):
            return number
        if not cell:
            raise LineError(line, "A cell is empty. Write 0 for a zero.")
        cure = ""
        if cell.lstrip("+-−").translate(dict.fromkeys(map(ord, ".,'’ \xa0\u202f"))).isdigit():
            cure = " Use one decimal mark throughout the file, and no thousands mark."
        raise LineError(line, f"{quoted(cell)} isn't a {'' if number is None else 'real '}number.{cure}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
