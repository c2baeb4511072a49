"""A detached solve on separate hosts, through each way of losing those who have it."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse.linalg

import peermv
from tests.detached.keepers import has_checkpoint, manifest_in
from tests.netns.lab import Lab, missing, wait_until
from tests.netns.peers import LabNetwork

pytestmark = pytest.mark.netns

MATRIX = "poisson2d:70"
PATIENCE_S = 120
SUBMITTER = f"""
import sys
import numpy as np, peermv
A = peermv.load("{MATRIX}")
with peermv.join(sys.argv[1], wait=int(sys.argv[2]), work=False) as net:
    b = np.cos(np.arange(A.shape[0]))
    job = net.submit("solve", A, b=b, solver="cg", preconditioner="jacobi", method="contiguous", rtol=1e-10)
    print(job.id, flush=True)
    sys.stdin.read()
"""


class Trial:
    """A solve that is under way, and whose standby has a checkpoint."""

    def __init__(self, lab, peers, hides_laptop):
        self.lab, self.laptop = lab, lab.add_host(behind_nat=hides_laptop)
        self.hosts = [lab.add_host(delay_s=0.01) for _ in range(peers)]
        self.network = LabNetwork(lab, self.hosts, fixed_ports=True)
        self.submitter = self.network.start_python(self.laptop, "-c", SUBMITTER, self.network.entry, peers)
        self.job = self.submitter.stdout.readline().strip()
        (self.coordinator,) = self.hosts_that_logged(f"took job {self.job}")
        (self.standby,) = set(self.keepers()) - {self.coordinator}
        wait_until(
            lambda: has_checkpoint(self.network.store(self.standby), self.job), "a checkpoint", PATIENCE_S
        )

    def hosts_that_logged(self, text):
        return [one for one in self.hosts if text in (self.lab.folder / f"{one.namespace}.log").read_text()]

    def keepers(self):
        return [host for host in self.hosts if manifest_in(self.network.store(host), self.job)]

    def right_answer(self):
        out = self.lab.folder / "x.npy"
        members = ",".join(self.network.address(host) for host in self.hosts)
        command = "-m", "peermv", "result", self.job, "--join", members, "--out", out, "--json"
        report = json.loads(self.laptop.run(sys.executable, *command, env=self.network.environment))
        A = peermv.load(MATRIX)
        expected = scipy.sparse.linalg.spsolve(A.tocsc(), np.cos(np.arange(A.shape[0])))
        np.testing.assert_allclose(np.load(out), expected, atol=1e-6)
        return report


def submitter_killed(trial):
    trial.submitter.kill()
    assert trial.right_answer()["takeovers"] == 0


def coordinator_killed(trial):
    trial.network.kill(trial.coordinator)
    assert trial.right_answer()["takeovers"] == 1
    assert trial.hosts_that_logged("took up job") == [trial.standby]
    assert not trial.hosts_that_logged("at iteration 0\n")
    wait_until(lambda: len(trial.keepers()) == 3, "a new standby", PATIENCE_S)


def both_in_turn(trial):
    trial.submitter.kill()
    trial.submitter.wait()
    coordinator_killed(trial)


def partition_heals(trial):
    first, second = (host for host in trial.hosts if host not in (trial.coordinator, trial.standby))
    trial.lab.partition([trial.coordinator, first], [trial.standby, second, trial.laptop])
    wait_until(lambda: len(trial.keepers()) == 4, "a coordinator and a standby on each side", PATIENCE_S)
    trial.lab.heal()
    wait_until(lambda: len(trial.keepers()) == 2, "one side to stand down", PATIENCE_S)
    trial.right_answer()


def all_restarted(trial):
    for host in trial.hosts:
        trial.network.kill(host)
    trial.submitter.kill()
    for host in reversed(trial.hosts):
        trial.network.start_peer(host)
    wait_until(lambda: trial.hosts_that_logged("took up job"), "the job to go on", PATIENCE_S)
    assert trial.right_answer()["takeovers"] >= 1
    assert not trial.hosts_that_logged("at iteration 0\n")


CASES = {submitter_killed: 2, coordinator_killed: 3, both_in_turn: 3, partition_heals: 4, all_restarted: 2}


def in_a_lab(case):
    with Lab() as lab:
        try:
            case(Trial(lab, CASES[case], hides_laptop=case is submitter_killed))
        except Exception as error:
            error.add_note(lab.logs())
            raise


@pytest.fixture(scope="module")
def outcomes():
    """The cases mostly wait, so they run side by side."""
    if reason := missing():
        pytest.skip(reason)
    with ThreadPoolExecutor(3) as pool:
        yield {case: pool.submit(in_a_lab, case) for case in sorted(CASES, key=CASES.get, reverse=True)}


@pytest.mark.parametrize("case", CASES)
def test_a_detached_solve_gives_the_right_x(outcomes, case):
    outcomes[case].result()
