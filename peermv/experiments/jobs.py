"""Running one cell: a partition, a prediction of the cost model, or a job on peers."""

import functools
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import peermv
from peermv import planning
from peermv.arrays import Array, Csr
from peermv.errors import Error
from peermv.experiments.cells import FAILED, OK, UNCONVERGED, Cell, CellOutcome
from peermv.experiments.inputs import Input
from peermv.experiments.measures import byte_measures
from peermv.experiments.own_solver import OwnSolver
from peermv.experiments.sweep import Sweep
from peermv.matrices import load, load_graph, open_graph
from peermv.matrices.limits import require_room_for_block
from peermv.matrices.node_weights import read_node_weights
from peermv.partitioning import Partition

if TYPE_CHECKING:
    from peermv.client.matrix import DistributedMatrix

PARTITION_PRODUCTS = 1000
UNREACHABLE_RTOL = 1e-300


class Workbench:
    """Runs cells. It keeps the last matrix and the last partition, which the next cell often needs."""

    def __init__(self) -> None:
        self._load = functools.lru_cache(1)(_load)
        self._last_cut: tuple[object, Partition] | None = None

    def matrix(self, sweep: Sweep, source: Input, seed: int) -> Csr:
        base, weighted = sweep.options.get("base"), sweep.options.get("weighted", True)
        return self._load(source.for_seed(seed), sweep.job == "pagerank", base, weighted)

    def run(self, sweep: Sweep, cell: Cell) -> CellOutcome:
        """Whatever goes wrong, in a user's function too, is an outcome. Only an interrupt is raised."""
        try:
            with redirect_stdout(sys.stderr):  # what a user's function prints must not spoil --json
                A = self.matrix(sweep, sweep.input(cell, "matrix"), cell.seed)
                if sweep.job == "partition":
                    outcome = _measure_partition(sweep, cell, self._cut(sweep, cell, A))
                elif cell.world == "model":
                    outcome = _predict(sweep, cell, A)
                else:
                    outcome = _run_on_peers(sweep, cell, A)
        except Error as error:
            return CellOutcome(FAILED, reason=str(error))
        except (Exception, SystemExit) as error:
            return CellOutcome(FAILED, reason=f"{type(error).__name__}: {error}")
        measures = _with_derived({"rows": A.shape[0], "nnz": A.nnz, **outcome.measures})
        return CellOutcome(
            outcome.status,
            {name: np.asarray(measures[name]).item() for name in sweep.measures if name in measures},
            {name: str(choice) for name, choice in outcome.chosen.items() if _is_auto(sweep, cell, name)},
            outcome.reason,
        )

    def _cut(self, sweep: Sweep, cell: Cell, A: Csr) -> Partition:
        method = sweep.input(cell, "method")
        network = sweep.input(cell, "network").value if method.value == "auto" else None
        key = (
            sweep.input(cell, "matrix").digest,
            cell.seed,
            method.digest,
            cell.peers,
            network,
            sweep.options,
        )
        if self._last_cut is None or self._last_cut[0] != key:
            self._last_cut = None  # frees it first
            partition = planning.partition(
                A,
                cell.peers,
                method.for_seed(cell.seed),
                seed=cell.seed,
                nit=sweep.options.get("nit"),
                network=network,
                products=expected_products(sweep, A),
            )
            self._last_cut = key, partition
        return self._last_cut[1]


def _load(source: str | Path, as_graph: bool, base: int | None, weighted: bool) -> Csr:
    return load_graph(source, weighted=weighted, base=base)[0] if as_graph else load(source, base=base)


def expected_products(sweep: Sweep, A: Csr) -> int:
    """What `auto` weighs set-up against."""
    columns: int = sweep.options.get("columns", 1)
    for key in ("products", "power", "iterations"):
        if key in sweep.options:
            return int(sweep.options[key]) * (1 if key == "products" else columns)
    return (
        PARTITION_PRODUCTS if sweep.job == "partition" else columns * planning.expected_products(A, sweep.job)
    )


def _is_auto(sweep: Sweep, cell: Cell, setting: str) -> bool:
    if setting == "preconditioner":
        return sweep.preconditioner(cell) == "auto"
    if setting == "fragments":
        return sweep.options.get(setting) == "auto"
    return bool(
        (sweep.input(cell, setting).value if setting in sweep.inputs else cell.level(setting)) == "auto"
    )


def _with_derived(measures: dict[str, float]) -> dict[str, float]:
    if "seconds" in measures:
        measures["total_seconds"] = measures["setup_seconds"] + measures["seconds"]
    if measures.get("iterations"):
        measures["iteration_seconds"] = measures["seconds"] / measures["iterations"]
    return measures


def _measure_partition(sweep: Sweep, cell: Cell, partition: Partition) -> CellOutcome:
    chosen = {"method": partition.method}
    if cell.layout != "rows":  # the loads and the cost model are those of row fragments
        traffic = partition.column_traffic if cell.layout == "columns" else partition.grid_traffic
        return CellOutcome(OK, {"volume": traffic.volume, "messages": traffic.messages}, chosen)
    measures = {
        "rimf": partition.rimf,
        "aimf": partition.aimf,
        "max_load": partition.max_load,
        "overload": partition.max_load / partition.lower_bound if partition.max_load else 1.0,
        "partition_seconds": partition.seconds,
    }
    if "volume" in sweep.measures:
        measures |= {"volume": partition.volume, "messages": partition.messages}
    if network := sweep.input(cell, "network").value:
        measures["predicted_product_seconds"] = planning.predict(partition, network).product_s["direct"]
    return CellOutcome(OK, measures, chosen)


def _predict(sweep: Sweep, cell: Cell, A: Csr) -> CellOutcome:
    network, products = sweep.input(cell, "network").value, expected_products(sweep, A)
    plan = planning.plan_fragments(
        A,
        network,
        cell.peers,
        method=sweep.input(cell, "method").for_seed(cell.seed),
        fragments=sweep.options.get("fragments"),
        products=products,
        exchange=cell.exchange,
        seed=cell.seed,
        solving=sweep.job == "solve",
        preconditioner=sweep.preconditioner(cell),
        finish_together=True,
    )
    cut = plan.partition
    prediction = planning.predict(cut, network, plan.holders, products=products)
    setup_s = plan.partition_cost_s / network.submitter.speed + prediction.distribute_s
    measures = _describe_cut(cut) | {"setup_seconds": setup_s}
    if sweep.job == "solve":
        measures["iterations"] = sweep.options["iterations"]
        measures["seconds"] = planning.predict_solve(
            cut,
            network,
            sweep.options["iterations"],
            solver=sweep.input(cell, "solver").value,
            preconditioner=sweep.preconditioner(cell),
            exchange=cell.exchange,
            holders=plan.holders,
            products=products,
        ).solve_s
    else:
        # x goes out and y comes back through the submitter, which takes as long as a product under star.
        power, product_s = sweep.options.get("power", 1), prediction.product_s
        around_s = product_s["star" if cell.exchange == "direct" else cell.exchange]
        around_s += prediction.connecting_s if cell.exchange == "direct" and power > 1 else 0.0
        measures["seconds"] = around_s + (power - 1) * product_s[cell.exchange]
    return CellOutcome(OK, measures, {"method": cut.method, "fragments": str(cut.count)})


def _run_on_peers(sweep: Sweep, cell: Cell, A: Csr) -> CellOutcome:
    links, faults = sweep.input(cell, "network").value, sweep.input(cell, "faults").value
    if cell.world == "simulated":
        network = peermv.simulate(cell.peers, network=links, seed=cell.seed, faults=faults)
    else:
        network = peermv.local(cell.peers, network=links, faults=faults, seed=cell.seed)
    is_own = isinstance(sweep.input(cell, "solver").value, OwnSolver)
    with network:
        D = network.distribute(
            A,
            method=sweep.input(cell, "method").for_seed(cell.seed),
            format=cell.format,
            products=expected_products(sweep, A),
            fragments=sweep.options.get("fragments"),
            exchange=cell.exchange,
            seed=cell.seed,
            solving=sweep.job == "solve",
            preconditioner="none" if is_own else sweep.preconditioner(cell),
            patience=sweep.input(cell, "patience").value or "auto",
            checkpoint_interval=sweep.input(cell, "checkpoint_interval").value or "auto",
        )
        verdict = _compute(sweep, cell, A, D)
        report, cut = D.report() | verdict, D.partition
    report |= byte_measures(report["bytes_by_kind"])
    measures = {name: report[name] for name in sweep.measures if report.get(name) is not None}
    chosen = {
        name: report[name] for name in ("method", "solver", "preconditioner", "format") if name in report
    }
    # A fixed number of iterations is all that was asked for.
    asked = sweep.options.get("iterations", np.inf) * sweep.options.get("columns", 1)
    finished = report.get("converged", True) or (
        report["iterations"] >= asked and np.isfinite(report["residual"])
    )
    return CellOutcome(
        OK if finished else UNCONVERGED,
        measures | _describe_cut(cut),
        chosen | {"fragments": str(cut.count)},
        "" if finished else report["reason"],
    )


def _compute(sweep: Sweep, cell: Cell, A: Csr, D: "DistributedMatrix") -> dict[str, Any]:
    """Run the job, with the vectors that its command takes by default. Returns what `D.report()` lacks."""

    def given(*keys: str) -> dict[str, Any]:
        return {key: sweep.options[key] for key in keys if key in sweep.options}

    def companion(key: str) -> Any:
        return sweep.companion(cell, key).for_seed(cell.seed)

    ones, stop = np.ones(A.shape[1]), given("rtol", "maxiter")
    if sweep.job == "multiply":
        power = sweep.options.get("power", 1)
        _ = D @ ones if power == 1 else D.power(ones, power)
    elif sweep.job == "solve":
        if "iterations" in sweep.options:
            stop = {"rtol": UNREACHABLE_RTOL, "maxiter": sweep.options["iterations"]}
        solver = sweep.input(cell, "solver").value
        if isinstance(solver, OwnSolver):
            return solver.solve(D, A, A @ ones, **stop)
        b, stop = _right_hand_sides(sweep, cell, A), stop | given("atol", "transpose")
        D.solve(b, solver=solver, preconditioner=sweep.preconditioner(cell), modes=companion("modes"), **stop)
    elif sweep.job == "lstsq":
        D.lstsq(A @ ones, **given("damp"), **stop)
    elif sweep.job == "svd":
        D.svd(**given("k"), **stop)
    elif sweep.job == "eigen":
        M = None if (mass := companion("mass")) is None else load(mass, **given("base"))
        D.eigen(M=M, v0=companion("v0"), modes=companion("modes"), **given("k", "which"), **stop)
    else:
        D.pagerank(personalization=_personalization(sweep, cell), **given("damping"), **stop)
    return {}


def _right_hand_sides(sweep: Sweep, cell: Cell, A: Csr) -> Array:
    """The matrix times ones, and for any further columns times random vectors."""
    solved, columns = A.T if sweep.options.get("transpose") else A, sweep.options.get("columns", 1)
    require_room_for_block(max(A.shape), columns)
    x = np.ones((solved.shape[1], columns))
    x[:, 1:] = np.random.default_rng(cell.seed).random(x[:, 1:].shape)
    b: Array = solved @ x
    return b


def _personalization(sweep: Sweep, cell: Cell) -> Array | None:
    if (path := sweep.personalization.for_seed(cell.seed)) is None:
        return None
    source, base = sweep.input(cell, "matrix").for_seed(cell.seed), sweep.options.get("base")
    return read_node_weights(path, open_graph(source, weighted=False, base=base, progress=None), base)


def _describe_cut(cut: Partition) -> dict[str, float]:
    return {"rimf": cut.rimf, "volume": cut.volume, "fragments": cut.count}
