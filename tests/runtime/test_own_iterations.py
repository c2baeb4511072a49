"""`D.run` on local, simulated and hand-started peers."""

import asyncio
import ctypes
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from tests.real import command
from tests.solvers import iterations
from tests.solvers.iterations import richardson

A = peermv.load("poisson2d:12")
B = np.cos(np.arange(144))
START = {"x": np.zeros(144), "b": B, "steps": 0}
EDITING_SCRIPT = """
import importlib, pathlib, numpy as np, peermv

def write(value, more=""):
    for name in ("helper", "late"):
        pathlib.Path(__file__).with_name(name + ".py").write_text(f"def c(): return {value}\\n{more}")

write(1)
import helper
from helper import c

async def f(A, state):
    import late
    print("step")
    yield helper.c() + c() + late.c()

D = peermv.local(1).distribute(np.eye(2))
for edit in ((1,), (22,), (333, "import threading; lock = threading.Lock()")):
    write(*edit)
    c = importlib.reload(helper).c
    print(D.run(f, {}).value)
"""


@pytest.fixture(scope="module", params=["local", "simulated"])
def net(request):
    with peermv.local(3) if request.param == "local" else peermv.simulate(3) as network:
        yield network


def on_one_core(matrix, b, omega, steps):
    x = np.zeros(len(b))
    for _ in range(steps):
        x += omega * (b - matrix @ x)
    return x


def test_richardson_takes_the_steps_of_a_plain_loop_and_reports_them(net):
    D, seen = net.distribute(A, "gfsnz", fragments=5), []
    out = D.run(richardson, START, omega=0.2, tolerance=1e-6, callback=lambda *step: seen.append(step))
    np.testing.assert_allclose(out.state["x"], on_one_core(A, B, 0.2, out.iterations), atol=1e-12)
    assert np.linalg.norm(B - A @ out.state["x"]) <= 1e-6 < out.value == seen[-1][1]
    assert [step for step, _ in seen] == list(range(1, out.state["steps"] + 1))
    assert (out.recoveries, out.seconds > 0, D.report()["iterations"]) == (0, True, len(seen))
    assert not START["x"].any() and START["steps"] == 0


def test_a_closure_over_a_rectangular_matrix_with_blocks_and_another_operator(net):
    rng = np.random.default_rng(0)
    tall, weight = (
        sp.random_array(shape, density=0.2, rng=rng, dtype=complex) for shape in ((30, 11), (30, 30))
    )
    block = rng.random((11, 2))

    async def normal_product(A, state, *, M, transform):
        state["y"] = await M.multiply(await A.multiply(state["x"]))
        state["x"] = transform(await A.multiply_adjoint(state["y"]))
        state["rows"], state["was_here"] = A.rows.astype(np.uint16), np.ones(len(A.columns), bool)
        state["notes"] = [await A.sum(len(A.rows)), await A.sum(1j), "done", A.shape, block.sum()]
        yield

    out = net.distribute(tall, "gfsnz").run(normal_product, {"x": block}, M=weight, transform=lambda x: 2 * x)
    np.testing.assert_allclose(out.state["y"], weight @ tall @ block)
    np.testing.assert_allclose(out.state["x"], 2 * tall.conj().T @ weight @ tall @ block)
    np.testing.assert_array_equal(out.state["rows"], np.arange(30, dtype=np.uint16), strict=True)
    assert out.state["notes"] == [30, 3j, "done", (30, 11), block.sum()] and out.state["was_here"].shape == (
        11,
    )


def test_another_operator_may_join_peers_that_were_no_neighbours():
    async def reverse(A, state, *, R):
        state["x"] = await R.multiply(state["x"])
        yield

    for network in (peermv.local(10), peermv.simulate(70)):
        with network:
            D = network.distribute(A, "contiguous")
            out = D.run(reverse, {"x": B}, R=sp.csr_array(np.eye(144)[::-1]))
            np.testing.assert_array_equal(out.state["x"], B[::-1])
            assert "locate" in D.report()["messages_by_kind"]


def test_the_function_may_use_asyncio_itself(net):
    async def together(A, state):
        await asyncio.sleep(0.01)
        state["y"], state["z"], total = await asyncio.gather(
            A.multiply(state["x"]), A.multiply(-state["x"]), A.sum(1)
        )
        yield total

    out = net.distribute(A).run(together, {"x": B})
    np.testing.assert_allclose([out.state["y"], out.state["z"]], [A @ B, -A @ B], atol=1e-12)
    assert out.value == 3


async def divides(A, state):
    yield await A.sum(1)
    if 100 in A.rows:
        state["x"] = 1 // 0
    yield await A.sum(1)


async def exits(A, state):
    sys.exit(3)
    yield


async def stops_by_its_own_rows(A, state):
    while 0 not in A.rows:
        yield await A.sum(1.0)


async def spins_while_others_return(A, state):
    while 0 in A.rows:
        yield


async def multiplies_or_sums(A, state):
    await (A.sum(1.0) if 0 in A.rows else A.multiply(state["x"]))
    yield


async def yields_alone(A, state):
    if 0 in A.rows:
        yield


async def multiplies_the_whole(A, state):
    yield await A.multiply(np.ones(A.shape[1]))


async def uses_the_operator_sign(A, state):
    yield A @ state["x"]


async def sums_other_shapes(A, state):
    await A.sum(np.ones((2, 3) if 0 in A.rows else (3, 2)))
    yield


def saving(value):
    async def save(A, state):
        state["odd"] = value(A)
        yield

    return save


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (divides, ZeroDivisionError, r'in divides\n +state\["x"\] = 1 // 0'),
        (exits, peermv.JobError, "SystemExit: 3"),
        (stops_by_its_own_rows, peermv.JobError, "different branches"),
        (spins_while_others_return, peermv.JobError, "different branches"),
        (multiplies_or_sums, peermv.JobError, "different branches"),
        (yields_alone, peermv.JobError, "different branches"),
        (multiplies_the_whole, ValueError, r"must have \d\d rows"),
        (uses_the_operator_sign, TypeError, r"await A.multiply\(x\)"),
        (sums_other_shapes, peermv.JobError, "different branches"),
        (saving(lambda A: [A.rows]), ValueError, "columns of one array"),
        (saving(lambda A: int(A.rows[0])), ValueError, "'odd' differs between peers"),
        (saving(lambda A: np.ones(5)), ValueError, "'odd' has shape"),
        (saving(lambda A: print), TypeError, "can't be saved"),
        (saving(lambda A: np.array(["a"] * len(A.rows))), TypeError, "must hold numbers"),
    ],
)
def test_a_faulty_function_gets_a_clear_error_and_harms_no_peer(net, function, kind, words):
    D = net.distribute(A, "contiguous")
    with pytest.raises(kind, match=words) as caught:
        D.run(function, {"x": B})
    assert isinstance(caught.value, peermv.IterationError)
    assert D.solve(B) and (D.report()["peers_at_end"], D.report()["recoveries"]) == (3, 0)


@pytest.mark.parametrize(
    ("function", "state", "parameters", "words"),
    [
        (print, START, {}, "async generator"),
        (richardson, START, {"omega": 1}, "tolerance"),
        (divides, [B], {}, "must be a dict"),
        (divides, {"x": np.ones(7)}, {}, "needs 144"),
        (divides, {"x": {1}}, {}, "type set"),
        (richardson, START, {"omega": sp.eye_array(3), "tolerance": 0}, "shape"),
        (richardson, START, {"omega": (one for one in ()), "tolerance": 0}, "can't be sent"),
    ],
)
def test_bad_arguments(net, function, state, parameters, words):
    with pytest.raises(peermv.InputError, match=words):
        net.distribute(A).run(function, state, **parameters)


def test_the_programs_own_matrix_and_network_are_refused_in_the_function(net):
    D = net.distribute(A)
    for mine in (D, D.T, net):
        with pytest.raises(peermv.InputError, match="first argument"):
            D.run(saving(lambda A, mine=mine: mine), {})


def test_a_transpose_follows_the_type_of_an_update(net):
    D = net.distribute(A)
    transpose = D.T
    D.update(1j * A)
    assert transpose.dtype == complex


def test_overlapping_calls_happen_in_the_order_in_which_they_were_made(net):
    async def overlap(A, state):
        x = state["x"]
        for step in range(400):
            first = asyncio.create_task(A.multiply(x))
            if 0 in A.rows and step % 150 == 0:
                await asyncio.sleep(0.001)  # the task gets ahead on one peer only
            total = A.sum(1)
            state["y"] += await A.multiply(-3 * x) + await total * await first
            yield

    out = net.distribute(A).run(overlap, {"x": B, "y": A @ B})
    np.testing.assert_allclose(out.state["y"], A @ B, atol=1e-10)


@pytest.mark.parametrize("last", [3, 500])
def test_an_interrupted_function_is_closed(net, tmp_path, last):
    async def endless(A, state):
        try:
            while True:
                yield await A.sum(1.0)
        finally:
            (tmp_path / str(A.rows[0])).touch()
            await asyncio.sleep(10)

    def stop(iteration, _):
        if iteration >= last:
            raise KeyboardInterrupt

    D, deadline_s = net.distribute(A), time.monotonic() + 20
    with pytest.raises(KeyboardInterrupt):
        D.run(endless, {}, callback=stop)
    while len(list(tmp_path.iterdir())) < 3:
        assert D.solve(B) and time.monotonic() < deadline_s


def test_a_task_that_a_function_leaves_behind_is_ended(net):
    async def leaves_a_task(A, state):
        async def monitor():
            while True:
                await asyncio.sleep(0.02)
                await A.sum([1, 2])

        A.monitor = asyncio.create_task(monitor())
        yield

    async def sums(A, state):
        for _ in range(20):
            await asyncio.sleep(0.005)
            yield await A.sum(1)

    D = net.distribute(A)
    D.run(leaves_a_task, {})
    assert D.run(sums, {}).value == 3


def test_a_long_step_after_many_quick_ones_moves_to_the_functions_thread():
    async def late(A, state):
        from peermv.solvers import interrupts, stepper

        interrupts.LONGEST_SILENCE_S, stepper.QUICK_ITERATION_S = 0.2, 0.1
        while state["steps"] < 300:
            state["x"] += 0.2 * (state["b"] - await A.multiply(state["x"]))
            state["steps"] += 1
            if state["steps"] == 250 and threading.current_thread() is threading.main_thread():
                time.sleep(1000)
            yield

    with peermv.local(2) as net:
        D = net.distribute(A)
        out = D.run(late, START)
        assert (out.recoveries >= 1, D.report()["peers_at_end"]) == (True, 2)
    np.testing.assert_allclose(out.state["x"], on_one_core(A, B, 0.2, 300), atol=1e-12)


@pytest.mark.skipif(sys.platform == "win32", reason="it calls the C library's sleep")
def test_a_step_that_holds_the_interpreter_lock_is_waited_for(monkeypatch):
    async def holds_the_lock(A, state):
        from peermv.protocol import contact

        contact.SILENCE_LIMIT_S = 3.0
        await A.sum(1)
        if A.rows[0] == 0:
            ctypes.PyDLL(None).sleep(8)
        yield await A.sum(1)

    with peermv.local(2) as net:
        D = net.distribute(A, "contiguous")
        monkeypatch.setattr("peermv.protocol.contact.SILENCE_LIMIT_S", 3.0)
        out = D.run(holds_the_lock, {})
    assert (out.value, out.recoveries) == (2, 0)


def test_a_step_that_silences_peers_behind_nat_again_and_again_is_named(monkeypatch):
    async def long_step(A, state):
        await asyncio.sleep(100)
        yield

    monkeypatch.setattr("peermv.protocol.contact.Contact.can_be_knocked_on", False)
    faults = "stall peer 1 at 1s for 20s; stall peer 2 at 25s for 20s; stall peer 1 at 55s for 20s"
    with peermv.simulate(2, faults=faults) as net:
        D = net.distribute(A, "contiguous")
        with pytest.raises(peermv.IterationError, match="interpreter lock"):
            D.run(long_step, {})
        assert D.solve(B)


def test_an_interrupt_frees_a_simulation_from_a_stuck_step(tmp_path):
    began = tmp_path / "began"

    async def stuck(A, state):
        if not began.exists():
            began.touch()
            signal.raise_signal(signal.SIGINT)
        while True:
            time.sleep(0.001)
        yield

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with peermv.simulate(4) as net:
            D = net.distribute(A)
            with pytest.raises(KeyboardInterrupt):
                D.run(stuck, {})
            assert D.solve(B)
    finally:
        signal.signal(signal.SIGINT, before)


def test_peers_follow_edits_of_a_helper_module_and_their_prints_are_seen(tmp_path):
    (tmp_path / "script.py").write_text(EDITING_SCRIPT)
    done = subprocess.run([sys.executable, "-B", tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["3.0", "66.0", "999.0"], "step\n" * 3)


def test_it_survives_three_of_eight_peers_killed():
    matrix, b = peermv.load("poisson2d:40"), np.cos(np.arange(1600) ** 2.0)
    with peermv.local(8) as net:
        victims = dict(zip((100, 300, 500), net.peers, strict=False))

        def strike(iteration, _):
            if iteration in victims:
                os.kill(victims.pop(iteration).pid, signal.SIGKILL)

        D, start = net.distribute(matrix), {"x": np.zeros(1600), "b": b, "steps": 0}
        out = D.run(richardson, start, omega=0.2, tolerance=0, most=1200, callback=strike)
        assert (out.recoveries >= 1, D.report()["peers_at_end"]) == (True, 5)
    np.testing.assert_allclose(out.state["x"], on_one_core(matrix, b, 0.2, 1200), atol=1e-10)


def test_a_function_that_never_sums_is_checkpointed_too():
    async def power(A, state):
        while state["steps"] < 3000:
            state["x"], state["steps"] = state["x"] - 1e-3 * await A.multiply(state["x"]), state["steps"] + 1
            yield

    with peermv.simulate(3, "latency=1ms", faults="crash 1 at 2s") as net:
        out = net.distribute(A).run(power, {"x": B, "steps": 0})
    assert (out.recoveries, 3000 <= out.iterations < 3400) == (1, True)
    np.testing.assert_allclose(
        out.state["x"], np.linalg.matrix_power(np.eye(144) - 1e-3 * A, 3000) @ B, atol=1e-12
    )


def test_a_peer_answers_while_the_function_is_busy_and_an_interrupt_frees_it(peers):
    async def endless(A, state):
        yield 1.0
        while True:
            time.sleep(0.01)

    with peermv.local(1) as net:
        D = net.distribute(A)

        def look(*_):
            np.testing.assert_allclose(net.distribute(2 * A) @ B, 2 * A @ B, atol=1e-12)
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            D.run(endless, {}, callback=look)
        assert D.solve(B).recoveries == 0


def test_a_script_may_use_its_neighbouring_modules(tmp_path):
    (tmp_path / "helper.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "script.py").write_text(
        "import numpy as np, peermv, helper\n"
        "async def f(A, state):\n    state['x'] = helper.twice(await A.multiply(state['x']))\n    yield\n"
        "print(peermv.local(2).distribute(3 * np.eye(2)).run(f, {'x': np.ones(2)}).state['x'])\n"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "[6. 6.]\n"


def test_a_hand_started_peer_runs_only_what_its_owner_allows(peers, monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[2])
    first, _ = peers.network(2, "--allow", iterations.__name__)
    options = {"omega": 0.2, "tolerance": np.float32(0), "most": 5}
    with peermv.join(first.address, wait=2, work=False) as net:
        D = net.distribute(A)
        np.testing.assert_allclose(D.run(richardson, START, **options).state["x"], on_one_core(A, B, 0.2, 5))
        with pytest.raises(peermv.InputError, match=f"--allow {__name__}"):
            D.run(divides, START)
        with pytest.raises(peermv.InputError, match="top level"):
            D.run(saving(print), START)
        with pytest.raises(peermv.InputError, match="parameter can't be sent"):
            D.run(richardson, START, omega=print, tolerance=0)
        with monkeypatch.context() as patch, pytest.raises(peermv.InputError, match="takes no code"):
            patch.setattr(type(D._job), "takes_code", True)
            D.run(richardson, START, **options)
        with pytest.raises(peermv.InputError, match=r"copy of the module .* differs"):
            edited = tmp_path / "iterations.py"
            edited.write_text(Path(iterations.__file__).read_text() + "OMEGA = 0.1\n")
            D.run(runpy.run_path(edited, run_name=iterations.__name__)["richardson"], START, **options)
        assert D.solve(B)
    missing = command("peer", "--join", first.address, "--allow", "no_such_module")
    assert (missing.returncode, "Can't import 'no_such_module'" in missing.stderr) == (2, True)
