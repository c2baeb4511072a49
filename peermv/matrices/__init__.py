"""Reading, writing and generating matrices and vectors. docs/files.md describes the formats."""

from peermv.matrices.canonical import as_csr
from peermv.matrices.entries import OpenProblem, Problem
from peermv.matrices.graphs import Graph
from peermv.matrices.loading import (
    load,
    load_graph,
    load_problem,
    open_graph,
    open_problem,
    open_rows,
    source_of,
)
from peermv.matrices.vectors import (
    check_vector_path,
    is_csv_path,
    open_vectors,
    read_vectors,
    write_node_values,
    write_vectors,
)

__all__ = [
    "Graph",
    "OpenProblem",
    "Problem",
    "as_csr",
    "check_vector_path",
    "is_csv_path",
    "load",
    "load_graph",
    "load_problem",
    "open_graph",
    "open_problem",
    "open_rows",
    "open_vectors",
    "read_vectors",
    "source_of",
    "write_node_values",
    "write_vectors",
]
