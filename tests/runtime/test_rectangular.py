"""`lstsq` and `svd` as users reach them: commands, faults, detached jobs, streamed rows and sweeps."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from typer.testing import CliRunner

import peermv
from peermv.cli.app import app
from tests.large.conftest import all_on_disk  # noqa: F401
from tests.solvers.rectangles import gradient, scattered

A = scattered(300, 120, 4)
B = np.random.default_rng(0).normal(size=300)
X = np.linalg.lstsq(A.toarray(), B)[0]
VALUES = scipy.linalg.svdvals(A.toarray())[:3]
CALLS = {
    "lstsq": ({"b": B}, lambda result: np.testing.assert_allclose(result.x, X, atol=1e-6)),
    "svd": ({"k": 3}, lambda result: np.testing.assert_allclose(result.values, VALUES, rtol=1e-10)),
}


@pytest.mark.parametrize("kind", CALLS)
def test_peers_are_lost(kind):
    (arguments, check), steps = CALLS[kind], []
    with peermv.simulate(4, "broadband") as net:
        calm = getattr(net.distribute(A, "contiguous"), kind)(
            **arguments, callback=lambda *one: steps.append(one)
        )
    assert [step for step, _ in steps] == list(range(1, calm.iterations + 1))
    faults = f"crash 1 at {0.7 * calm.seconds:.3f}s, crash 1 at {1.05 * calm.seconds:.3f}s"
    with peermv.simulate(4, "broadband", faults=faults) as net:
        result = getattr(net.distribute(A, "contiguous"), kind)(**arguments)
    assert (result.converged, result.recoveries) == (True, 2)
    assert result.iterations < 1.6 * calm.iterations, "it went on from checkpoints, not from the start"
    check(result)


@pytest.mark.parametrize("kind", CALLS)
def test_a_detached_job(kind):
    arguments, check = CALLS[kind]
    with peermv.simulate(2, "lan") as net:
        check(net.submit(kind, A, **arguments).result())
        with pytest.raises(peermv.InputError, match="rtol"):
            net.submit(kind, A, **arguments, rtol=-1)


def test_a_detached_fit_starts_from_a_file(tmp_path):
    arguments, check = CALLS["lstsq"]
    np.save(tmp_path / "x0.npy", np.zeros(A.shape[1]))
    with peermv.simulate(2, "lan") as net:
        check(net.submit("lstsq", A, **arguments, x0=tmp_path / "x0.npy").result())


def test_a_solve_points_to_lstsq():
    singular = A[:120].toarray()
    singular[7] = singular[8]
    with peermv.simulate(2, "lan") as net:
        with pytest.raises(peermv.InputError, match="lstsq"):
            net.distribute(A).solve(B)
        result = net.distribute(singular).solve(B[:120], maxiter=50)
    assert not result
    assert "lstsq" in result.reason


def test_stacked_differences_are_cut_across_their_grid():
    cut = peermv.partition(gradient(150), 2, method="rcm")
    assert cut.volume <= 2 * 150
    assert cut.rimf < 1.01


@pytest.mark.usefixtures("all_on_disk")
def test_streamed_rows_and_vectors(tmp_path):
    units = np.logspace(-3, 3, 120)
    np.save(tmp_path / "b.npy", np.column_stack([B, 2 * B]))
    with peermv.simulate(2, "lan") as net:
        D = net.distribute(peermv.Rows(A.shape, lambda start, stop: A[start:stop]))
        CALLS["svd"][1](D.svd(3))
        D = net.distribute(peermv.Rows(A.shape, lambda start, stop: A[start:stop] * units))
        assert D.lstsq(tmp_path / "b.npy", out=tmp_path / "x.npy")
    np.testing.assert_allclose(np.load(tmp_path / "x.npy").T * units, [X, 2 * X], atol=1e-6)


@pytest.mark.parametrize("detach", ["", "--detach"])
def test_the_commands(tmp_path, monkeypatch, detach):
    def report(line, status=0):
        done = CliRunner().invoke(app, f"{line} {detach} --peers 2 --network lan --simulate --json".split())
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("A.mtx", A)
    np.save("b.npy", B)
    assert report("lstsq A.mtx --b b.npy --out x.npy")["optimality"] <= 1e-8
    np.testing.assert_allclose(np.load("x.npy"), X, atol=1e-6)
    assert not report("lstsq A.mtx --maxiter 2", status=1)["converged"]
    found = report("svd A.mtx -k 3 --out right.npy" + " --left left.npy" * (not detach))
    np.testing.assert_allclose(found["values"], VALUES)
    left = A @ np.load("right.npy") / VALUES
    np.testing.assert_allclose(
        A.T @ (left if detach else np.load("left.npy")), np.load("right.npy") * VALUES, atol=1e-6
    )
