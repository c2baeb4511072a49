"""Edge lists as text or CSV, with what KONECT, SNAP, Gephi and NetworkX say in theirs."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from peermv.arrays import Array
from peermv.errors import InputError
from peermv.matrices import row_source
from peermv.matrices.dialects import CONTENT, TextLayout
from peermv.matrices.edge_columns import DIRECTIONS, FROM, Columns, find_columns
from peermv.matrices.graphs import Edges
from peermv.matrices.growing import Growing
from peermv.matrices.limits import index_type, require_memory
from peermv.matrices.lines import Lines, quoted
from peermv.matrices.sources import LineError, Source
from peermv.matrices.tables import Records, TextTable

log = logging.getLogger("peermv")

MAX_EXACT_ID = 2**53 - 1
# Among so many edges, one from 0 to 1 is no coincidence only if this share of them lead to the next id.
MANY_EDGES = 100
NEXT_ID_SHARE = 0.05

# "% sym unweighted", and perhaps "% edges rows columns" on the next line.
KONECT = re.compile(
    r'^[ \t"]*%[ \t",;]*(?P<kind>sym|asym|bip)[ \t",;]+'
    r"(?P<weights>\w*(?:weighted|signed)|positive|dynamic|ratings?)\b.*"
    r'(?:\n[\s",;]*%[ \t",;]*(?P<edges>\d{1,18})'
    r'[ \t",;]+(?P<rows>\d{1,18})[ \t",;]+(?P<columns>\d{1,18})\b)?',
    re.MULTILINE | re.IGNORECASE,
)
SNAP_UNDIRECTED = re.compile(r"^# Undirected graph\b", re.MULTILINE)
# NetworkX ends each row with a dictionary of the edge's attributes.
ATTRIBUTES = re.compile(r"(?<=[ \t,;|])\{(?:'.*)?\}[ \t]*$", re.MULTILINE)
WEIGHT_ATTRIBUTE = re.compile(r"(?:^\{|, )'weight': (?:np\.\w+\()?'?([^,)}']*)")
TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
# A spreadsheet's #N/A or #REF!, and what stands for bytes that aren't UTF-8.
BAD_NAME = re.compile(r"^$|^#(?:N/A|[A-Z/0]+[!?])$|\ufffd")


@dataclass(frozen=True)
class EdgeBatch:
    """Some edges, in the file's order."""

    sources: Array
    targets: Array
    weights: Array | None
    undirected: Array | None


class Names:
    """Numbers for the nodes' names, given as they first occur."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []

    def number(self, rows: Records, ends: list[int]) -> tuple[Array, Array]:
        names = [name for pair in zip(*map(rows.words, ends), strict=True) for name in pair]
        # "ë" as one character and as two is the same name.
        keys = names if rows.text.isascii() else [unicodedata.normalize("NFC", name) for name in names]
        ids = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys], np.int64)
        numbers, firsts = np.unique(ids, return_index=True)
        for at in firsts[numbers >= len(self._names)].tolist():
            if BAD_NAME.search(names[at]):
                cause = "isn't UTF-8. Save the file as UTF-8" if "\ufffd" in names[at] else "is missing"
                rows.refuse_any(np.arange(len(rows.cells)) == at // 2, f"a node's name {cause}.")
            self._names.append(names[at])
        ids = ids.astype(index_type(len(self._names)))
        return ids[0::2], ids[1::2]

    def finish(self) -> Array:
        longest = max(map(len, self._names))
        require_memory(4 * longest * len(self._names), f"A list of names of up to {longest:,} characters")
        return np.array(self._names)


def read_edges(source: Source, *, weighted: bool) -> Edges:
    """Without `weighted`, a column of weights isn't read, whatever it holds."""
    content = CONTENT.search(source.head_text)
    comments = source.head_text[: content.start() if content else None]
    konect = KONECT.search(comments)
    if konect and konect["weights"].lower() == "dynamic":
        raise InputError(
            "It is a dynamic KONECT network, a log of edges added and removed, and not one graph."
        )
    has_attributes = ATTRIBUTES.search(source.head_text) is not None
    with Lines(source, _attributes_to_weights if has_attributes else None) as lines:
        layout, columns = find_columns(lines, weighted=weighted, has_times=konect is not None)
        names = Names() if columns.has_names else None
        edges = _gather(source, _runs(lines, layout, columns, names))
    if layout.names and columns.weight is not None:
        edges = replace(edges, weight_column=f"The column {quoted(layout.names[columns.weight])}")
    if names:
        edges = replace(edges, names=names.finish())
        _question_first_row(layout, columns, edges)
    elif layout.names is None and not konect and not has_attributes:
        _refuse_size_line(edges, layout)
        _question_column_numbers(edges, layout)
    if konect:
        return _as_konect_says(konect, edges)
    return replace(edges, undirected=True) if SNAP_UNDIRECTED.search(comments) else edges


def _attributes_to_weights(_: int, text: str) -> str:
    def weight(attributes: re.Match[str]) -> str:
        found = WEIGHT_ATTRIBUTE.search(attributes[0])
        return found[1] if found else "1"

    return ATTRIBUTES.sub(weight, text.replace(" {}\n", " 1\n"))


def _runs(lines: Lines, layout: TextLayout, columns: Columns, names: Names | None) -> Iterator[EdgeBatch]:
    weight = [] if columns.weight is None else [columns.weight]
    direction = [] if columns.direction is None else [columns.direction]
    numbers, words = (weight, columns.ends + direction) if names else (columns.ends + weight, direction)
    table = TextTable(
        layout.dialect, layout.width, f"{layout.width} fields, as above", numbers, word_columns=words
    )
    last_row = 0, ""
    for rows in table.read(lines):
        if rows.cells and 0 not in columns.ends:
            last_row = rows.lines[-1], rows.cells[-1][0]
        sources, targets = names.number(rows, columns.ends) if names else _ids(rows, table, columns.ends)
        yield EdgeBatch(
            sources,
            targets,
            rows.numbers[:, -1].copy() if weight else None,
            _are_undirected(rows, direction[0]) if direction else None,
        )
    if TOTAL.fullmatch(last_row[1]):
        raise LineError(
            last_row[0], f"The last row is labelled {quoted(last_row[1])}, so it is no edge. Remove it."
        )


def _ids(rows: Records, table: TextTable, ends: list[int]) -> tuple[Array, Array]:
    def column(at: int) -> Array:
        if rows.numbers[:, at].max() <= MAX_EXACT_ID:
            ids = rows.indices(at, "node id", 0, MAX_EXACT_ID)
            return ids.astype(index_type(ids.max()))
        # Doubles would merge neighbouring ids of this size, so they are taken from the text.
        split = rows if rows.cells else table.split(rows.first_line, rows.text)
        exact = [int(cell) if re.fullmatch(r"[0-9]{1,19}", cell) else -1 for cell in split.words(ends[at])]
        wrong = np.array([not 0 <= number < 2**63 for number in exact])
        split.refuse_any(wrong, f"the node id isn't a whole number from 0 to {2**63 - 1}, in plain digits.")
        return np.array(exact, np.int64)

    return column(0), column(1)


def _are_undirected(rows: Records, column: int) -> Array:
    kinds = [cell.lower() for cell in rows.words(column)]
    unknown = np.array([kind not in DIRECTIONS for kind in kinds])
    rows.refuse_any(unknown, "the edge's type is neither Directed nor Undirected.")
    return np.array([kind == "undirected" for kind in kinds])


def _gather(source: Source, runs: Iterator[EdgeBatch]) -> Edges:
    most_held, sorting = (
        (row_source.SMALL_SIZE, source.progress_of_sorting()) if source.may_spool else (None, None)
    )
    sources, targets, weights, undirected = (Growing(most_held) for _ in range(4))
    for run in runs:
        sources.append(run.sources)
        targets.append(run.targets)
        if run.weights is not None:
            weights.append(run.weights)
        if run.undirected is not None:
            undirected.append(run.undirected)
    if not sources:
        raise InputError("The file has no edges.")
    return Edges(
        source.name,
        sources.finish(),
        targets.finish(),
        weights.finish() if weights else None,
        undirected.finish() if undirected else False,
        sorting=sorting,
    )


def _as_konect_says(header: re.Match[str], edges: Edges) -> Edges:
    kind = header["kind"].lower()
    if header["edges"] and len(edges.sources) < int(header["edges"]):
        raise InputError(
            f"It has {len(edges.sources):,} of the {int(header['edges']):,} edges that its KONECT header "
            "declares. It is cut short. If edges were removed on purpose, remove the line of sizes too."
        )
    return replace(
        edges,
        undirected=kind == "sym",
        bipartite=kind == "bip" and edges.names is None,
        first_id=1,
        least_shape=(int(header["rows"] or 0), int(header["columns"] or 0)),
    )


def _question_first_row(layout: TextLayout, columns: Columns, edges: Edges) -> None:
    """Among names, only what recurs tells a header from an edge."""
    assert edges.names is not None
    if layout.names is None:
        ends = edges.first()
        if layout.width == 2 and not edges.count(lambda i, j: np.isin(i, ends) | np.isin(j, ends), start=1):
            raise LineError(
                layout.first_line,
                f"{quoted(layout.dialect.separator.join(layout.sample[0]))} may be an edge or the names of "
                "the columns. Name the columns source and target in a header line.",
            )
        return
    origin, target = (layout.names[at] for at in columns.ends)
    as_origin, as_target = (
        [at for at, name in enumerate(edges.names.tolist()) if name.lower() == heading]
        for heading in (origin, target)
    )
    if as_origin and edges.count(lambda i, j: np.isin(i, as_origin) & np.isin(j, as_target)):
        raise LineError(layout.header_line, "This header occurs again among the edges. Remove it there.")
    if (as_origin or as_target) and (len(origin) == 1 or not FROM.fullmatch(origin)):
        raise LineError(
            layout.header_line,
            f"{quoted(origin)} and {quoted(target)} may be nodes or the names of the columns. "
            "Name the columns source and target in a header line.",
        )


def _refuse_size_line(edges: Edges, layout: TextLayout) -> None:
    """Refuse a first row that is "rows columns entries" or "nodes edges" by every sign."""
    count = layout.dialect.number(layout.sample[0][-1])
    last_row, last_column = edges.first()
    if len(layout.filled_columns) == 2:
        last_column = last_row
    if count == len(edges) - 1 > 1 and not edges.count(
        lambda i, j: (i > last_row) | (j > last_column), start=1
    ):
        raise LineError(
            layout.first_line,
            "This row may be an edge, or the sizes of what follows. If it is sizes, remove it or add a "
            "Matrix Market banner. If it is an edge, put a header line that names the columns above it.",
        )


def _question_column_numbers(edges: Edges, layout: TextLayout) -> None:
    """pandas heads unnamed columns with 0,1 or 0,1,2, and many a true list starts with that edge too."""
    first, separator = layout.sample[0], layout.dialect.separator
    if layout.first_line > 1 or first not in (["0", "1"], ["0", "1", "2"]) or len(edges) == 1:
        return
    doubt = f"{quoted(separator.join(first))} may be an edge, or the column numbers that pandas writes."
    cure = "If it is column numbers, remove it. If it is an edge, put a line that names the columns above it."
    others = len(edges) - 1
    recurs = edges.count(lambda i, j: (i == 0) & (j == 1), start=1) > 0
    stands_out = (
        others >= MANY_EDGES and edges.count(lambda i, j: j - i == 1, start=1) / others < NEXT_ID_SHARE
    )
    # Whoever writes every other weight as 5.0 doesn't write the first as 2.
    spelled_apart = len(first) == 3 and not any(cell.lstrip("+-").isdigit() for cell in layout.cells(2)[1:])
    # Published lists, which often start with this edge, have spaces or tabs.
    if spelled_apart or (separator in ",;" and (len(first) == 3 or recurs or stands_out)):
        raise LineError(1, f"{doubt} {cure}")
    if separator != " ":
        log.warning("%s, line 1: %s It is read as an edge. %s", edges.file_name, doubt, cure)
