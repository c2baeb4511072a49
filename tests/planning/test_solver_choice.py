"""The planner goes by the peers that hold the fragments, and by the preconditioner that was named."""

import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from peermv.links import parse_network
from peermv.matrices.summary import MatrixSummary
from peermv.planning import plan_fragments
from peermv.planning.attempts import Attempt
from peermv.planning.solve_times import Circumstances, SolveTimes
from peermv.planning.solver_choice import SolverChoice
from tests.solvers.problems import laplacian_1d

DISTANT = parse_network("latency=100ms")


def test_fragments_on_one_peer_wait_for_no_link(grid):
    with peermv.simulate(1, DISTANT) as net:
        result = net.distribute(grid, "contiguous", fragments=16).solve(np.ones(grid.shape[0]))
    assert (result.solver, result.preconditioner) in (("cg", "none"), ("cg", "jacobi"))


def test_the_basis_of_gmres_fits_the_peer_and_not_one_of_its_fragments():
    A = peermv.load("poisson2d:500")
    whole, many = (peermv.partition(A, count, "contiguous") for count in (2, 32))
    one_each = SolveTimes(MatrixSummary(whole.source), whole, DISTANT, "direct")
    sixteen_each = SolveTimes(MatrixSummary(whole.source), many, DISTANT, "direct", [0] * 16 + [1] * 16)
    assert sixteen_each.restart == one_each.restart == 2**27 // (8 * A.shape[0] // 2)


@pytest.mark.parametrize("preconditioner", ["jacobi", "none"])
def test_no_cut_is_credited_with_iterations_that_do_not_depend_on_it(grid, preconditioner):
    plan = plan_fragments(grid, DISTANT, 8, products=200, preconditioner=preconditioner)
    assert plan.partition.method == "contiguous"
    assert "spare" not in plan.reason


def test_the_command_tells_the_planner_its_preconditioner():
    command = "solve poisson2d:60 --peers 8 --simulate --network latency=100ms --preconditioner jacobi --json"
    done = subprocess.run([sys.executable, "-m", "peermv", *command.split()], capture_output=True, check=True)
    assert json.loads(done.stdout)["method"] == "contiguous"


def first_choice(A, peers, network, **circumstances):
    cut = peermv.partition(A, peers, "contiguous")
    times = SolveTimes(
        MatrixSummary(cut.source), cut, network, "direct", None, Circumstances(**circumstances)
    )
    return SolverChoice(times).attempts("auto", "auto")[0].preconditioner


def test_the_numbering_does_not_hide_small_factors():
    order = np.random.default_rng(0).permutation(1000)
    chain = sp.csr_array(laplacian_1d(1000)[order][:, order].sorted_indices())
    assert first_choice(chain, 2, parse_network("lan"), loaded=frozenset({"lu"})) == "lu"


def test_peers_that_have_factored_in_an_earlier_job_factor_a_small_matrix_at_once():
    A, b = peermv.load("poisson2d:12"), np.ones(144)
    with peermv.local(2) as net:
        names = [net.distribute(A).solve(b, "auto", name).preconditioner for name in ("auto", "lu", "auto")]
    assert names == ["none", "lu", "lu"]


def test_thin_fragments_of_a_solid_are_cheap_to_factor_unless_the_overlap_is_dear_to_send():
    line = laplacian_1d(40)
    solid = sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))
    fast, narrow = (parse_network(f"latency=5ms,bandwidth={rate}") for rate in ("10Gbit", "20Mbit"))
    assert first_choice(solid, 16, fast, loading_share=0) == "schwarz"
    assert first_choice(solid, 16, narrow, loading_share=0) != "schwarz"


def test_many_peers_on_fast_links_pay_for_the_packets_of_a_shared_coarse_problem():
    assert first_choice(peermv.load("poisson2d:400"), 64, parse_network("lan"), loading_share=0) == "amg"


def test_a_heavy_imaginary_diagonal_is_not_taken_for_a_problem_of_waves():
    A = peermv.load("poisson2d:300")
    A = A + 1j * sp.eye_array(A.shape[0])
    cut = peermv.partition(A, 2, "contiguous")
    choice = SolverChoice(SolveTimes(MatrixSummary(cut.source), cut, parse_network("lan"), "direct"))
    assert choice.attempts("auto", "auto")[0].preconditioner == "none"


def joined(part, count):
    """Copies of it in a row, with one edge from each to the next."""
    rows = part.shape[0]
    ends = rows * np.arange(1, count)
    edges = sp.eye_array(count * rows, format="csr")
    edges = edges[ends - 1] - edges[ends]
    return sp.csr_array(sp.block_diag([part] * count) + edges.T @ edges)


@pytest.mark.parametrize("peers", [2, 6])
@pytest.mark.parametrize("solver", ["auto", "gmres"])
def test_a_cut_through_narrow_necks_does_not_make_solids_cheap_to_factor(peers, solver):
    cut = peermv.partition(joined(peermv.load("poisson3d:26"), peers), peers, "contiguous")
    assert cut.volume < 4 * peers
    warm = Circumstances(loading_share=0)
    times = SolveTimes(MatrixSummary(cut.source), cut, parse_network("lan"), "direct", None, warm)
    assert SolverChoice(times).attempts(solver, "auto")[0].preconditioner in ("jacobi", "amg")
    assert 26**2 / 2 < times.cross_section < 26**2 * 2


def test_the_cut_of_a_matrix_that_cannot_be_ordered_is_not_trusted_for_exact_factors(monkeypatch):
    cut = peermv.partition(joined(peermv.load("poisson3d:26"), 2), 2, "contiguous")
    monkeypatch.setattr(type(cut.source), "fits_whole", False)
    times = SolveTimes(MatrixSummary(cut.source), cut, parse_network("lan"), "direct")
    assert SolverChoice(times).attempts("auto", "auto")[0].preconditioner in ("jacobi", "amg")


def test_outweighed_rows_triple_the_expected_iterations():
    diagonals = [np.full(800, 2.0), np.where(np.arange(800) % 4, 2.0, 0.4)]
    shares, iterations = [], []
    for diagonal in diagonals:
        cut = peermv.partition(laplacian_1d(800) + sp.diags_array(diagonal - 2), 2, "contiguous")
        times = SolveTimes(MatrixSummary(cut.source), cut, DISTANT, "direct")
        shares.append(times.summary.outweighed_rows)
        iterations.append(times.of(Attempt("cg", "jacobi")).iterations)
    assert shares == [0, 0.25] and iterations[1] == 3 * iterations[0]


@pytest.mark.parametrize("links", ["latency=20ms", "latency=2ms,bandwidth=5Mbit"])
def test_the_time_of_columns_in_lockstep_is_foreseen(links):
    A = peermv.load("poisson2d:40")
    B = np.random.default_rng(0).random((A.shape[0], 8))
    with peermv.simulate(4, links) as net:
        D = net.distribute(A, "contiguous")
        _, short, long = (D.solve(B, "cg", "none", maxiter=count).seconds for count in (2, 20, 40))
    together = Circumstances(together=8)
    times = SolveTimes(
        MatrixSummary(D.partition.source), D.partition, parse_network(links), "direct", None, together
    )
    assert times.of(Attempt("cg", "none")).step_s == pytest.approx((long - short) / (20 * 8), rel=0.3)
