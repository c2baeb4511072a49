"""Each kind of install runs the main job, for a user who can write neither to it nor to a home.

PEERMV_TEST_PYTHONS lists the interpreters to try, separated as in PATH. By default it is this one.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import peermv

pytestmark = [
    pytest.mark.install,
    pytest.mark.timeout(900),
    pytest.mark.skipif(os.name != "posix", reason="relies on POSIX permissions"),
]

ROOT = Path(__file__).parents[2]
PYTHONS = os.environ.get("PEERMV_TEST_PYTHONS", sys.executable).split(os.pathsep)
NOBODY = 65534


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


class Environment:
    """A new virtual environment. Root obeys no permissions, so its commands run as another user."""

    def __init__(self, python, folder):
        self._folder, self._source = folder, None
        self._user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
        self._variables = {"PATH": os.defpath, "HOME": str(folder / "home"), "LANG": "C.UTF-8"}
        (folder / "home").mkdir(mode=0o555)
        self.bin = folder / "venv" / "bin"
        output(self._within_reach(python), "-m", "venv", self.bin.parent, env=self._variables)

    def _within_reach(self, python):
        """The interpreter, or a copy if it lies where the other user can't go, such as in root's home."""
        ask = "import sys; print(sys.base_prefix); print(sys._base_executable)"
        prefix, executable = map(Path, output(python, "-c", ask).splitlines())
        if not self._user or all(parent.stat().st_mode & stat.S_IXOTH for parent in prefix.parents):
            return executable
        copy = self._folder / "python"
        unneeded = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
        shutil.copytree(prefix, copy, symlinks=True, ignore=unneeded)
        self._variables["LD_LIBRARY_PATH"] = str(copy / "lib")
        return copy / executable.relative_to(prefix)

    def install(self, source):
        if source == self._source:
            return
        pip = self.bin / "python", "-m", "pip", "--quiet"
        output("chmod", "-R", "u+w", self.bin.parent)
        output(*pip, "uninstall", "--yes", "peermv")
        output(*pip, "install", "-c", ROOT / "constraints.txt", source, cwd=self._folder)
        output("chmod", "-R", "a+rX,a-w", self.bin.parent)
        self._source = source

    def work_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        folder.chmod(0o777)
        return folder

    def run(self, program, *arguments, folder):
        return output(self.bin / program, *arguments, cwd=folder, env=self._variables, **self._user)


@pytest.fixture(scope="module", params=PYTHONS)
def environment(request):
    with tempfile.TemporaryDirectory(prefix="peermv-install-") as name:  # pytest's own folders are private
        Path(name).chmod(0o755)
        yield Environment(request.param, Path(name))


@pytest.mark.parametrize("source", ["sdist", "repository", "wheel"])
def test_the_main_job_runs(environment, source, request):
    environment.install(request.getfixturevalue(source))
    folder = environment.work_folder()
    for name in ("peer", "protocol", "coordinator", "numpy"):
        (folder / f"{name}.py").write_text("raise SystemExit('imported from the working folder')")

    assert environment.run("peermv", "--version", folder=folder) == f"peermv {peermv.__version__}\n"
    solve = "solve", "poisson2d:40", "--peers=2", "--out=x.npy", "--json"
    assert json.loads(environment.run("peermv", *solve, folder=folder))["peers"] == 2
    np.testing.assert_allclose(np.load(folder / "x.npy"), 1, atol=1e-5)


def test_kernels_data_files_and_figures_need_no_writable_cache(environment, wheel):
    environment.install(wheel)
    folder = environment.work_folder()

    compiled = "multiply", "poisson2d:40", "--peers=2", "--format=csr", "--method=hypergraph", "--json"
    report = json.loads(environment.run("peermv", *compiled, folder=folder))
    assert report["norm"] == pytest.approx(np.linalg.norm(peermv.load("poisson2d:40") @ np.ones(1600)))

    simulated = "solve", "poisson2d:10", "--peers=3", "--simulate", "--network=internet", "--plot=plot.png"
    assert "converged: yes" in environment.run("peermv", *simulated, folder=folder)
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_its_types_are_seen_and_it_takes_no_other_name(environment, wheel):
    environment.install(wheel)
    folder = environment.work_folder()
    script = (
        "from importlib.util import find_spec; print(*map(find_spec, ('peer', 'coordinator', 'protocol')))"
    )
    assert environment.run("python", "-c", script, folder=folder) == "None None None\n"

    mypy = sys.executable, "-m", "mypy", "--python-executable", environment.bin / "python"
    use = "import peermv; reveal_type(peermv.local(2).distribute(peermv.load('a.mtx')))"
    assert "peermv.client.matrix.DistributedMatrix" in output(*mypy, "-c", use, cwd=folder)
