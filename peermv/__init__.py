"""Sparse matrix-vector products and solvers on a peer-to-peer network."""

TYPE_CHECKING = False  # importing `typing` would lengthen the moment in which Ctrl-C shows a traceback

if TYPE_CHECKING:
    from peermv.client.connect import join, listen, local
    from peermv.client.dask_peers import on_dask
    from peermv.client.detached import DetachedJob
    from peermv.client.matrix import DistributedMatrix
    from peermv.client.network import Network, Peer
    from peermv.client.simulation import simulate
    from peermv.drivers.eigen import EigenResult
    from peermv.drivers.least_squares import LeastSquaresResult
    from peermv.drivers.own import RunResult
    from peermv.drivers.solve import SolveResult
    from peermv.drivers.svd import SvdResult
    from peermv.errors import Error, InputError, IterationError, JobCancelledError, JobError, NetworkError
    from peermv.matrices import load, load_graph, load_problem, read_vectors, write_vectors
    from peermv.matrices.rows import Rows
    from peermv.partitioning import Partition
    from peermv.planning import partition
    from peermv.solvers.own import PeerMatrix

__version__ = "0.1.0"

__all__ = [
    "DetachedJob",
    "DistributedMatrix",
    "EigenResult",
    "Error",
    "InputError",
    "IterationError",
    "JobCancelledError",
    "JobError",
    "LeastSquaresResult",
    "Network",
    "NetworkError",
    "Partition",
    "Peer",
    "PeerMatrix",
    "Rows",
    "RunResult",
    "SolveResult",
    "SvdResult",
    "join",
    "listen",
    "load",
    "load_graph",
    "load_problem",
    "local",
    "on_dask",
    "partition",
    "read_vectors",
    "simulate",
    "write_vectors",
]

# Loaded on first use, so that a peer and `--help` import only what they need.
_HOMES = {
    "client.connect": ("join", "listen", "local"),
    "client.dask_peers": ("on_dask",),
    "client.detached": ("DetachedJob",),
    "client.matrix": ("DistributedMatrix",),
    "client.network": ("Network", "Peer"),
    "client.simulation": ("simulate",),
    "drivers.eigen": ("EigenResult",),
    "drivers.least_squares": ("LeastSquaresResult",),
    "drivers.own": ("RunResult",),
    "drivers.solve": ("SolveResult",),
    "drivers.svd": ("SvdResult",),
    "errors": ("Error", "InputError", "IterationError", "JobCancelledError", "JobError", "NetworkError"),
    "matrices": ("load", "load_graph", "load_problem", "read_vectors", "write_vectors"),
    "matrices.rows": ("Rows",),
    "partitioning": ("Partition",),
    "planning": ("partition",),
    "solvers.own": ("PeerMatrix",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"peermv.{home}"), name)
        raise AttributeError(f"module 'peermv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
