"""A weight for each node of a graph: a vector, or a table of some nodes and their weights."""

import logging
import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices.dialects import (
    CONTENT,
    MAX_TITLE_LINES,
    ONE_NUMBER,
    RULE,
    SAMPLE_LINES,
    Dialect,
    find_decimal_mark,
    sample_rows,
)
from peermv.matrices.edge_columns import NUMERIC, SEPARATORS, pass_rows, plain_name, row_cells
from peermv.matrices.graphs import Graph
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sniffing import identify
from peermv.matrices.sources import LineError, naming, opened
from peermv.matrices.tables import TextTable
from peermv.matrices.vectors import open_vectors
from peermv.scratch import each_stretch
from peermv.spreadsheets import as_cell_text

log = logging.getLogger("peermv")

NODE = re.compile(r"(?:node|vertex|page)?(?:id|name|label)?s?|index|row")
WEIGHT = re.compile(r"w|val|(?:weight|value|score|rank|preference)s?|prob.*|personali[sz]ation.*")


def read_node_weights(path: Path, graph: Graph, base: int | None) -> Array:
    """One for each row. A node that a table leaves out has 0, and a matrix's rows count from `base`."""
    places, path = _Places(graph, base or 0), Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)
    weights = None
    with opened(path) as source:
        if identify(source) == "table":
            with Lines(source) as lines:
                weights = _read_table(lines, places)
    if weights is None:
        vector = open_vectors(path)
    elif graph.is_matrix and base is None and not weights[0]:
        log.warning("%s: Its nodes are taken to count from 0. If they count from 1, use --base 1.", path.name)
    with naming(path):
        weights = places.in_row_order(vector) if weights is None else weights
        if weights.dtype.kind == "c" or min(each_stretch(np.min, weights)) < 0:
            raise InputError("The weights must be real, and not negative.")
        if not any(each_stretch(np.any, weights)):
            raise InputError("All weights are zero. Give some node a positive one.")
    return weights


class _Places:
    """Finds the row of a node as a file spells it."""

    def __init__(self, graph: Graph, base: int) -> None:
        self.count, self._base = graph.matrix.shape[0], base
        self._ids = graph.nodes if not graph.is_matrix and graph.nodes.dtype.kind == "i" else None
        names = graph.nodes.tolist() if not graph.is_matrix and self._ids is None else []
        # The ranks that peermv writes have an apostrophe before what looks like a formula.
        self._names = {
            unicodedata.normalize("NFC", spell(name)): row
            for spell in (as_cell_text, str)
            for row, name in enumerate(names)
        }

    def find(self, cell: str) -> int | None:
        if self._names:
            return self._names.get(unicodedata.normalize("NFC", cell))
        if re.fullmatch(r"[0-9]{1,19}(?:[.,]0{1,2})?", cell):
            node = int(re.split(r"[.,]", cell)[0])
        elif "e" in cell.lower() and isinstance(number := Dialect().number(cell), float) and number % 1 == 0:
            node = int(number)  # as numpy.savetxt writes it
        else:
            return None
        if self._ids is None:
            return node - self._base if 0 <= node - self._base < self.count else None
        if not 0 <= node <= int(self._ids[-1]):
            return None
        row = int(self._ids.searchsorted(node))
        return row if self._ids[row] == node else None

    def in_row_order(self, vector: Array) -> Array:
        """It has an entry for each node or, like the ranks in such a file, for each id up to the largest."""
        if vector.ndim == 2 and 1 not in vector.shape:
            raise InputError(
                f"It has {vector.shape[1]:,} columns. Give one column of weights, "
                "or a text table with the columns node and weight."
            )
        vector, also = vector.reshape(-1), ""
        if len(vector) == self.count:
            return vector
        if self._ids is not None and (length := int(self._ids[-1]) + 1 - self._base) != self.count:
            also = f", with ids up to {self._ids[-1]:,}"
            if len(vector) == length:
                strays = np.setdiff1d(np.flatnonzero(vector), self._ids - self._base)
                if len(strays):
                    raise InputError(f"The id {strays[0] + self._base} has a weight, but isn't in the graph.")
                return np.asarray(vector[self._ids - self._base])
        raise InputError(
            f"It has {len(vector):,} weights, and the graph has {self.count:,} nodes{also}. "
            "To weigh only some, give a table with the columns node and weight."
        )


def _read_table(lines: Lines, places: _Places) -> Array | None:
    """None if the file is a plain vector."""
    table = _find_table(lines, places)
    if table is None:
        return None
    weights, is_listed = np.zeros(places.count), np.zeros(places.count, bool)
    for run in table.read(lines):
        run.refuse_any(run.numbers[:, 0] < 0, "the weight is negative.")
        for at, cell in enumerate(run.words(table.word_columns[0])):
            if (row := places.find(cell)) is None:
                raise LineError(run.line_of(at), f"The graph has no node {quoted(cell)}.")
            if is_listed[row]:
                raise LineError(run.line_of(at), f"The node {quoted(cell)} is listed twice. Keep one.")
            weights[row], is_listed[row] = run.numbers[at, 0], True
    return weights


def _find_table(lines: Lines, places: _Places) -> TextTable | None:
    """Pass over titles and the header. The graph's nodes tell the separator, and a row from a header."""
    lines.skip_to(CONTENT)
    rows = sample_rows(lines, with_comments=True)

    def fit(separator: str) -> tuple[int, int]:
        split = [list(filter(None, row_cells(Dialect(separator), row))) for row in rows[:100]]
        weighed = [cells for cells in split if len(cells) > 1 and any(map(NUMERIC.fullmatch, cells))]
        return sum(any(places.find(cell) is not None for cell in cells[:-1]) for cells in weighed), len(
            weighed
        )

    dialect = Dialect(max(SEPARATORS, key=fit))
    split = [row_cells(dialect, row) for row in rows]
    first = _first_row(split, places)
    body = split[first:]
    if not body or _is_vector(rows[first:], body, places.count):
        if body and not any(NUMERIC.match(row.strip(' "')) for row in rows):
            raise InputError("It has no weights. Give a table with the columns node and weight.")
        return None
    headers = [cells for row, cells in zip(rows[:first], split, strict=False) if not RULE.fullmatch(row)]
    width = max(2, *map(len, body[:1] + [cells for cells in headers[-1:] if dialect.separator != " "]))
    pass_rows(lines, first)
    node, weight = _columns(headers[-1] if headers else [], body, places, lines.number + 1)
    if rows[0].strip() == "0,1":
        log.warning("The first line, '0,1', is read as a node and its weight. If pandas wrote it, remove it.")
    marks = find_decimal_mark(sample_rows(lines), dialect.separator, lines.number + 1, [weight])
    dialect = replace(dialect, decimal_comma=marks.decimal_comma)
    return TextTable(
        dialect, width, f"{width} fields with a node and its weight", [weight], word_columns=[node]
    )


def _first_row(split: list[list[str]], places: _Places) -> int:
    """The one below a header that names the weights, or else the first with a node or a weight."""
    filled = [list(filter(None, cells)) for cells in split[: MAX_TITLE_LINES + 2]]
    start = 0
    for at, cells in enumerate(filled):
        names = list(map(plain_name, cells))
        is_pandas = split[at] in (["", "0"], ["", "0", "1"])
        if is_pandas or (len(names) == 2 and NODE.fullmatch(names[0]) and places.find(cells[0]) is None):
            start = at + 1 if is_pandas or names[0] else 0
        elif len(names) > 1 and not any(map(NUMERIC.fullmatch, cells)) and any(map(WEIGHT.fullmatch, names)):
            start = at + 1
        if start:
            break
    for at, cells in enumerate(filled[start:], start):
        has_number = any(map(NUMERIC.fullmatch, cells[-2:]))
        if has_number or (cells and places.find(cells[0]) is not None):
            return at
    return start


def _is_vector(rows: list[str], body: list[list[str]], count: int) -> bool:
    """One column, perhaps below a title or with decimal commas, or one row."""
    widths = [len(list(filter(None, cells))) for cells in body]
    if max(widths) == 1 or (len(body) == 1 and widths[0] > 2 and all(map(NUMERIC.fullmatch, body[0]))):
        return True
    numbers = [row.strip() for row in rows if ONE_NUMBER.fullmatch(row.strip())]
    if len(numbers) < min(count, SAMPLE_LINES - MAX_TITLE_LINES):
        return False
    wholes = [re.split(r"[, ]", number)[0] for number in numbers]
    return len(set(wholes)) < len(wholes) or any(map(str.__eq__, wholes[:-1], numbers))


def _columns(header: list[str], body: list[list[str]], places: _Places, line: int) -> tuple[int, int]:
    """Those of the nodes and of the weights."""
    width = max(len(body[0]), 2)
    filled = sorted({at for cells in body for at, cell in enumerate(cells[:width]) if cell})
    if len(header) == len(body[0]) - 1:
        header = ["", *header]  # R leaves out the cell above its row names
    names = {at: plain_name(header[at]) if at < len(header) else "" for at in filled}
    weights = [at for at in filled if WEIGHT.fullmatch(names[at])]
    others = [at for at in filled if at not in weights]
    if len(filled) > 2:
        others = [at for at in others if names[at] not in ("", "unnamed0")]
        named = [at for at in others if NODE.fullmatch(names[at])]
        if len(weights) == 1 and named:
            known = [
                at
                for at in named
                if all(places.find(*cells[at : at + 1] or [""]) is not None for cells in body)
            ]
            others = (known or named)[:1]
    if len(weights) > 1 or len(others) + len(weights) != 2:
        raise LineError(line, "Can't tell the nodes from their weights. Name the columns node and weight.")
    return others[0], (weights or others)[-1]
