"""Which cells of an edge list are its nodes, weights and directions, and where its rows start."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from peermv.errors import InputError
from peermv.matrices.dialects import (
    CONTENT,
    GROUPED,
    MAX_TITLE_LINES,
    MISSING,
    RULE,
    Dialect,
    TextLayout,
    column_names,
    find_decimal_mark,
    find_layout,
    sample_rows,
    without_comments,
)
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sources import LineError
from peermv.matrices.tables import counted

# Column names, without their spaces and punctuation.
_NODE = r"(?:node|vertex)?(?:id|index|name)?"
FROM = re.compile(rf"{_NODE}(?:from|source|src|start|origin|row|i|u){_NODE}")
TO = re.compile(rf"{_NODE}(?:to|target|tgt|dst|dest|destination|end|col|column|j|v){_NODE}")
WEIGHT = re.compile(r"(?:edge)?(?:weights?|values?|val|w|data)")
ANNOTATION = re.compile(
    r"(?:edge)?(?:id|index|key|label|name|type|notes?|comments?)?|.*(?:time|timestamp|date)|ts|unnamed0"
)
DIRECTIONS = ("directed", "undirected")

SEPARATORS = "\t;|, "  # the earlier wins where two split the rows equally well
TOKEN = re.compile(r'[^\s,;|"]+')
# What is meant as a number, even if it is no valid id. Longer runs of digits don't fit an integer.
NUMERIC = re.compile(
    r"[+\-−]?(?:(?:\d{1,18}|[0-8]\d{18})(?:[.,]\d*)?|[.,]\d+)(?:[ed][+-]?\d{1,3})?|\d{1,3}(?:[.,'’]\d{3}){1,2}",
    re.IGNORECASE,
)
# A few words among numbers are mistakes or totals. This many different ones are names.
MANY_NAMES = 10


@dataclass(frozen=True)
class Columns:
    """Where an edge's parts are. With `has_names`, its ends are names and not ids."""

    ends: list[int]
    weight: int | None
    direction: int | None
    has_names: bool


def find_columns(lines: Lines, *, weighted: bool, has_times: bool) -> tuple[TextLayout, Columns]:
    """Pass over titles and the header. With `has_times`, a fourth column without a name is left out."""
    lines.skip_to(CONTENT)
    rows = sample_rows(lines, with_comments=True)
    layout = _layout_with_words(lines, rows)
    if layout is None:
        layout = find_layout(lines)
        return layout, _choose_columns(layout, weighted, has_times)
    columns = _choose_columns(layout, weighted, has_times)
    numbers = ([] if columns.has_names else columns.ends) + (
        [] if columns.weight is None else [columns.weight]
    )
    dialect = find_decimal_mark(sample_rows(lines), layout.dialect.separator, layout.first_line, numbers)
    return replace(layout, dialect=dialect), columns


def _layout_with_words(lines: Lines, rows: list[str]) -> TextLayout | None:
    """The layout if the rows hold names or labels, which can't be told from titles by their first cell."""
    if found := _find_named_header(rows):
        header_at, separator = found
        body = [row for row in rows[header_at + 1 :] if not RULE.fullmatch(row)]
        if not any(any(map(_is_word, TOKEN.findall(without_comments(row)))) for row in body):
            return None
        return _pass_header(lines, header_at, Dialect(separator))
    starts = [list(filter(_is_word, TOKEN.findall(without_comments(row))[:2])) for row in rows]
    titles = next((at for at, words in enumerate(starts) if not words), len(rows))
    if titles < len(rows) and titles <= MAX_TITLE_LINES and not _are_names(starts[titles:]):
        return None
    separator, width = _find_separator(rows)
    if width < 2:
        return None
    dialect = Dialect(separator)
    sample = [row_cells(dialect, row) for row in rows]
    first = next(at for at, cells in enumerate(sample) if len(cells) == width)
    if first <= MAX_TITLE_LINES and _heads_numbers(sample[first], sample[first + 1 :]):
        return _pass_header(lines, first, dialect)
    if first and (separator == " " or any(separator in row and row[:4] != "sep=" for row in rows[:first])):
        raise LineError(
            lines.number + 1,
            f"{quoted(rows[0])} doesn't have the {width} fields of the rows below. "
            "Start it with # if it is a title.",
        )
    pass_rows(lines, first)
    return TextLayout(dialect, sample[first:], lines.number + 1)


def _find_named_header(rows: list[str]) -> tuple[int, str] | None:
    """The row that names a from and a to column, and its separator."""
    for at, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        below = next((other for other in rows[at + 1 :] if not RULE.fullmatch(other)), "")
        for separator in SEPARATORS:
            dialect = Dialect(separator)
            names = [plain_name(cell) for cell in row_cells(dialect, row)]
            if not (any(map(FROM.fullmatch, names)) and any(map(TO.fullmatch, names))):
                continue
            # "Roads from A to B" is a title.
            unnamed = len(row_cells(dialect, below)) - len(names)
            if separator == " " and unnamed in (0, row.startswith('"')):
                return at, separator
            if separator != " " and separator in row and (separator in below or not below):
                return at, separator
    return None


def _find_separator(rows: list[str]) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width."""
    best = 0, " ", 1
    for separator in SEPARATORS:
        split = (
            row_cells(Dialect(separator), row) for row in rows[:100] if separator in row or separator == " "
        )
        # Counted from the end, so that a tie goes to the rows and not to a title.
        for width, count in Counter(reversed([len(cells) for cells in split])).most_common(1):
            if width > 1 and count > best[0]:
                best = count, separator, width
    if best[1] == "," and all(re.fullmatch(r"[^\s,]+ +[^\s,]+ +-?\d+,\d+ *", row) for row in rows):
        return " ", 3  # the commas are decimal marks
    return best[1:]


def _heads_numbers(header: list[str], rows: list[list[str]]) -> bool:
    """Whether a row has a word above a column of numbers."""
    return bool(rows) and any(
        _is_word(name) and all(at < len(row) and not _is_word(row[at]) for row in rows)
        for at, name in enumerate(header)
    )


def _pass_header(lines: Lines, titles: int, dialect: Dialect) -> TextLayout:
    pass_rows(lines, titles)
    header = lines.take() or ""
    header_line = lines.number
    while lines.skip_to(CONTENT) and RULE.fullmatch(lines.peek().partition("\n")[0]):
        lines.take()
    rows = sample_rows(lines, with_comments=True)
    if not rows:
        raise LineError(header_line, f"Found {quoted(header)} and no rows below it.")
    sample = [row_cells(dialect, row) for row in rows]
    header = without_comments(header)
    names = column_names(header, header_line, dialect, sample, rows[0])
    return TextLayout(dialect, sample, lines.number + 1, names or dialect.cells(header.lower()), header_line)


def pass_rows(lines: Lines, count: int) -> None:
    for _ in range(count):
        lines.take()
        lines.skip_to(CONTENT)


def row_cells(dialect: Dialect, row: str) -> list[str]:
    return dialect.cells(without_comments(row) if dialect.separator == " " else row)


def plain_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell[:100].lower())


def _is_word(cell: str) -> bool:
    cell = without_comments(cell).strip()
    return bool(cell) and not NUMERIC.fullmatch(cell) and not MISSING.fullmatch(cell)


def _are_names(words_by_row: list[list[str]]) -> bool:
    different = {word for words in words_by_row for word in words}
    return 2 * sum(map(bool, words_by_row)) > len(words_by_row) or len(different) >= MANY_NAMES


def _choose_columns(layout: TextLayout, weighted: bool, has_times: bool) -> Columns:
    if layout.names is None:
        filled = layout.filled_columns
        chosen = filled[:3] if has_times and len(filled) == 4 else filled
    else:
        chosen = _named_columns(layout, layout.names)
    if len(chosen) not in (2, 3):
        raise LineError(
            layout.first_line,
            f"An edge list has the columns from, to and perhaps weight, but this has "
            f"{counted(len(chosen), 'column')}. Name those three in a header line. "
            "A dense matrix must be saved as .mtx or .npy.",
        )
    ends = chosen[:2]
    has_names = _are_names(
        [[row[at] for at in ends if at < len(row) and _is_word(row[at])] for row in layout.sample]
    )
    if not has_names:
        for cell in filter(GROUPED.fullmatch, layout.cells(ends[0]) + layout.cells(ends[1])):
            raise InputError(
                f"The node id {quoted(cell)} has a decimal or thousands mark. Write digits only."
            )
    for cells in map(layout.cells, ends if has_names else []):
        if all(re.fullmatch(r"-?\d+(?:[.,]\d+)?", cell) for cell in cells) and not "".join(cells).isdigit():
            raise LineError(
                layout.first_line, "One of the two columns of nodes holds values, not ids or names."
            )
    directions = [
        at
        for at, name in enumerate(layout.names or [])
        if name in ("type", "direction") and any(cell.lower() in DIRECTIONS for cell in layout.cells(at))
    ]
    weight = chosen[2] if weighted and len(chosen) == 3 else None
    return Columns(ends, weight, directions[0] if directions else None, has_names)


def _named_columns(layout: TextLayout, header: list[str]) -> list[int]:
    columns = [at for at in layout.filled_columns if any(layout.cells(at)) or WEIGHT.fullmatch(header[at])]
    names = {at: plain_name(header[at]) for at in columns}
    origin, target, weight = (
        [at for at in columns if role.fullmatch(names[at])] for role in (FROM, TO, WEIGHT)
    )
    others = [at for at in columns if at not in weight and not ANNOTATION.fullmatch(names[at])]
    if len(origin) == len(target) == 1:
        rest = [at for at in others if at not in origin + target and not _holds_labels(layout, at)]
        return origin + target + (weight or rest)
    chosen = (others if len(others) >= 2 else [at for at in columns if at not in weight]) + weight
    if chosen != columns and layout.dialect.separator == " ":
        raise InputError(
            f"{quoted(' '.join(header))} may be a title or the names of the columns. "
            "Start a title with #, or name the columns from, to and weight."
        )
    return chosen


def _holds_labels(layout: TextLayout, column: int) -> bool:
    """Whether it has words only. "5 km" may be meant as a weight, so it must be refused and not left out."""
    return all(cell[0].isalpha() and _is_word(cell) for cell in layout.cells(column) if cell)
