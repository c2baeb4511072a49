"""How long each cell will take here, roughly, and the refusal of a sweep that is too large to run."""

from typing import NamedTuple

from peermv.choices import METHODS
from peermv.errors import InputError
from peermv.experiments.cells import Cell
from peermv.experiments.jobs import Workbench, expected_products
from peermv.experiments.sweep import Sweep, blaming, name_sizes
from peermv.kernels.cost import product_seconds
from peermv.links import format_bytes, format_seconds
from peermv.machine import memory_limit_bytes
from peermv.planning.transfers import MAX_NEIGHBOURS
from peermv.planning.workload import measuring_seconds, partition_seconds

MOST_PEERS = 100_000
PEER_BYTES = {"real": 60e6, "emulated": 60e6, "simulated": 0.5e6}

# Seconds of this process's own time, on the reference machine.
LOADING_ENTRY_S = 30e-9
MODEL_MESSAGE_S = 2e-6
SIMULATED_PEER_S = 5e-3
SIMULATED_MESSAGE_S = 60e-6
PROCESS_S = 0.4
REAL_STEP_S = 300e-6

SCATTERING = ("gfsnz", "s-gfsnz", "balanced")  # their fragments all talk to each other
NEIGHBOURS = 6


class Size(NamedTuple):
    """What a cell's time is estimated from."""

    rows: int
    nnz: int
    products: int


def estimate_cells(sweep: Sweep, workbench: Workbench) -> dict[Cell, float]:
    """Seconds for each cell, in running order. Reads each matrix, so a bad one is refused here."""
    with blaming("peers"):
        _check_peers(sweep)
    sizes = {}
    with blaming("matrices"):
        # Backwards, so that the first cell's matrix is the one that the workbench keeps.
        for name, matrix in reversed(list(sweep.inputs["matrix"].items())):
            A = workbench.matrix(sweep, matrix, int(sweep.levels["seed"][0]))
            sizes[name] = Size(A.shape[0], A.nnz, expected_products(sweep, A))
    cells = sweep.cells()
    sharing = len(cells) / len(sizes) / len(sweep.levels["seed"])
    estimates = {
        cell: LOADING_ENTRY_S * sizes[cell.matrix].nnz / sharing
        + _cell_seconds(sweep, cell, sizes[cell.matrix])
        for cell in cells
    }
    if (total_s := sum(estimates.values())) > sweep.time_limit_s:
        slowest = max(estimates, key=estimates.__getitem__).describe(["matrix", "peers"])
        counts = {axis: len(levels) for axis, levels in sweep.levels.items()}
        raise InputError(
            f"{name_sizes(counts)} would take roughly {format_seconds(total_s)}, and 'time_limit' is "
            f"{format_seconds(sweep.time_limit_s)}. The slowest cell has {slowest}. "
            "Shorten a list, choose fewer 'peers' or smaller 'matrices', or raise 'time_limit'."
        )
    return estimates


def _check_peers(sweep: Sweep) -> None:
    most = max(map(int, sweep.levels["peers"]))
    if most > MOST_PEERS:
        raise InputError(f"{most:,} is too many. The limit is {MOST_PEERS:,}.")
    for world in map(str, sweep.levels["world"]):
        needed = most * PEER_BYTES.get(world, 0)
        if needed > memory_limit_bytes():
            cheaper = "model" if world == "simulated" else "simulated"
            raise InputError(
                f"{most:,} {world} peers need at least {format_bytes(needed)}, and this machine has "
                f"{format_bytes(memory_limit_bytes())}. Choose fewer, or the world {cheaper!r}."
            )


def _cell_seconds(sweep: Sweep, cell: Cell, size: Size) -> float:
    rows, nnz, products = size
    method, peers = sweep.input(cell, "method").value, min(cell.peers, rows)
    network = sweep.input(cell, "network").value
    if method not in METHODS:
        method = "hypergraph" if method == "auto" and network else "rcm"
    cut_s = partition_seconds(method, rows, nnz, peers)
    halo = min(peers * (peers if method in SCATTERING else min(peers, NEIGHBOURS)), nnz)
    measuring_s = measuring_seconds(rows, nnz) + (MODEL_MESSAGE_S * halo if network else 0)
    if sweep.job == "partition":
        sharing = len(sweep.levels["network"]) * len(sweep.levels["layout"])
        return (cut_s + (measuring_s if "volume" in sweep.measures else 0)) / sharing + (
            0 if cell.layout == "rows" else 10 * measuring_s
        )
    if cell.world == "model":
        return cut_s + 3 * measuring_s

    steps = sweep.options.get("power", 1) if sweep.job == "multiply" else products
    steps = sweep.options.get("iterations") or min(steps, sweep.options.get("maxiter", steps))
    kernels_s = 3 * product_seconds(rows, nnz)
    if cell.world == "simulated":
        sums = 0 if sweep.job == "multiply" else peers * (peers if peers <= MAX_NEIGHBOURS else 10)
        messages = halo + sums if cell.exchange == "direct" else 2 * peers
        return cut_s + SIMULATED_PEER_S * cell.peers + steps * (kernels_s + SIMULATED_MESSAGE_S * messages)
    delay_s = 3 * network.latency_s(0, 1) if network else 0
    upload_s = 12 * nnz / network.submitter.uplink_bytes_per_s if network else 0
    return float(cut_s + PROCESS_S * cell.peers + upload_s + steps * (kernels_s + REAL_STEP_S + delay_s))
