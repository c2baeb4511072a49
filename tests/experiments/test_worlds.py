import numpy as np
import pytest

import peermv
from peermv.experiments.cells import OK, UNCONVERGED
from peermv.experiments.jobs import Workbench
from peermv.experiments.study import read_study

CG = {"job": "solve", "solvers": "cg", "preconditioners": "jacobi"}


def outcomes(lab, **changes):
    defaults = {"matrices": "poisson2d:20", "methods": "contiguous", "peers": 4, "seeds": 1}
    lab.write("", **defaults | {"networks": "latency=10ms"} | changes)
    (sweep,) = read_study(lab.file).sweeps
    workbench = Workbench()
    return [workbench.run(sweep, cell) for cell in sweep.cells()]


def test_a_simulated_cell_is_the_apis_solve(lab):
    (outcome,) = outcomes(lab, **CG, seeds=[5])
    assert outcome.status == OK, outcome.reason
    A = peermv.load("poisson2d:20")
    with peermv.simulate(4, network="latency=10ms", seed=5) as network:
        D = network.distribute(A, method="contiguous", products=50, seed=5)
        result = D.solve(A.sum(axis=1), solver="cg", preconditioner="jacobi")
    assert (outcome.measures["iterations"], outcome.measures["seconds"]) == (
        result.iterations,
        result.seconds,
    )
    assert list(outcome.chosen) == ["format"]


@pytest.mark.parametrize(
    "job", [CG | {"iterations": 20}, {"job": "multiply", "power": 20}], ids=["solve", "power"]
)
def test_the_model_is_near_the_simulator(lab, job):
    found = outcomes(lab, **job, worlds=["model", "simulated"], exchanges=["direct", "star"])
    assert [outcome.status for outcome in found] == [OK] * 4, found
    seconds = [outcome.measures["seconds"] for outcome in found]
    assert seconds[:2] == pytest.approx(seconds[2:], rel=0.25)


def test_the_model_charges_a_slow_submitter_for_the_cut(lab):
    (lab.folder / "slow.toml").write_text('latency = "1ms"\nsubmitter = { speed = 0.1 }')
    changes = {"job": "multiply", "methods": "rcm", "networks": "slow.toml", "worlds": ["model", "simulated"]}
    modelled, simulated = (outcome.measures["setup_seconds"] for outcome in outcomes(lab, **changes))
    assert modelled == pytest.approx(simulated, rel=0.25)


def test_a_solve_that_runs_out_of_iterations_says_so(lab):
    (outcome,) = outcomes(lab, **CG, maxiter=3)
    assert outcome.status == UNCONVERGED and outcome.reason and outcome.measures["residual"] > 1e-3


@pytest.mark.parametrize(
    "job",
    [
        {"job": "eigen", "k": 2},
        {"job": "svd", "k": 2},
        {"job": "lstsq", "damp": 0.5},
        {"job": "pagerank", "matrices": "powerlaw:300"},
    ],
)
def test_the_other_jobs_run(lab, job):
    (outcome,) = outcomes(lab, **job, peers=2)
    assert outcome.status == OK, outcome.reason
    assert outcome.measures["iterations"] > 1 and outcome.measures["seconds"] > 0.02


def test_faults_are_an_axis(lab):
    calm, struck = outcomes(lab, **CG, faults=["none", "crash 1 at 0.5s"])
    assert (calm.status, struck.status) == (OK, OK), struck.reason
    assert (calm.measures["recoveries"], struck.measures["recoveries"]) == (0, 1)


@pytest.mark.parametrize(
    ("world", "network", "least_s"), [("real", None, 0), ("emulated", "latency=10ms", 0.05)]
)
def test_real_processes_run_a_cell(lab, world, network, least_s):
    (outcome,) = outcomes(lab, **CG, iterations=5, peers=2, worlds=world, networks=network)
    assert outcome.status == OK, outcome.reason
    assert outcome.measures["iterations"] == 5 and outcome.measures["seconds"] > least_s


def test_a_cell_solves_several_columns_together(lab):
    small = CG | {"matrices": "poisson2d:8", "peers": 2}
    (one,), (block,) = outcomes(lab, **small), outcomes(lab, **small, columns=4)
    (loose,) = outcomes(lab, **small, atol=0.5)
    assert block.status == loose.status == OK
    assert block.measures["iterations"] > 4 * one.measures["iterations"] > 4 * loose.measures["iterations"]
    assert block.measures["iteration_seconds"] < 0.5 * one.measures["iteration_seconds"]
    with pytest.raises(peermv.InputError, match="'columns' is for peermv's solvers on peers"):
        outcomes(lab, **CG, columns=4, worlds="model", iterations=5)
    (huge,) = outcomes(lab, **small, columns=10**9)
    assert "of memory" in huge.reason


def test_a_cell_solves_with_the_transpose(lab):
    """Ones are an eigenvector of the transpose alone."""
    np.save(lab.folder / "A.npy", np.array([[3.0, 0, 1], [1, 2, 0], [0, 2, 3]]))
    job = {"job": "solve", "solvers": "gmres", "preconditioners": "none", "matrices": "A.npy", "peers": 2}
    (plain,), (flipped,) = outcomes(lab, **job), outcomes(lab, **job, transpose=True)
    assert (flipped.status, flipped.measures["iterations"], plain.measures["iterations"]) == (OK, 1, 3)
