"""When Numba is loaded and what its disk cache survives. Both show only in fresh processes."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import sys
from peermv.jit import kernel

@kernel()
def double(value):
    return 2 * value

values = [eval(word) for word in sys.argv[1:]]
assert [repr(double(value)) for value in values] == [repr(2 * value) for value in values]
print(sum(double.dispatcher.stats.cache_hits.values()))
"""


def test_small_fragments_and_short_jobs_do_not_load_numba():
    script = """
import sys
import numpy as np, scipy.sparse as sp
from peermv.kernels import FragmentMatrix
for rows, products in ((5000, 10**9), (10**6, 1), (200_000, 50)):
    matrix = sp.eye_array(rows, format="csr")
    fragment = FragmentMatrix(matrix, rows - 9, products=products, threads=2, timed=True)
    fragment.prepare(float)
    out = np.empty(rows)
    fragment.multiply_own(np.ones(rows - 9), out)
    fragment.add_ghost(np.ones(9), out)
    assert out.sum() == rows and not fragment.compiled
assert not {"numba", "llvmlite"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def start(tmp_path):
    """Starts a program with one kernel, installed in `tmp_path`, whose home is `tmp_path / "home"`."""
    (tmp_path / "program.py").write_text(KERNEL)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["HOME"] = str(tmp_path / "home")
    return lambda *values: subprocess.Popen(
        [sys.executable, tmp_path / "program.py", *values], env=environment, stdout=subprocess.PIPE, text=True
    )


def cache_hits(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return int(output)


def test_processes_that_compile_at_once_share_no_file_and_damage_is_mended(start, tmp_path):
    values = ["3", "1.5", "2j"]
    assert [cache_hits(process) for process in list(map(start, values))] == [0, 0, 0]
    indexes = list((tmp_path / "__pycache__").glob("*.nbi"))
    assert len(indexes) == 3
    indexes[0].write_bytes(b"")
    assert cache_hits(start(*values)) == 2
    assert indexes[0].stat().st_size > 0


@pytest.mark.skipif(sys.platform == "win32", reason="HOME doesn't move the cache folder")
def test_an_install_and_a_home_that_cannot_be_written(start, tmp_path):
    # A file in a folder's place stops root too, which permissions don't.
    for folder in ("__pycache__", "home"):
        (tmp_path / folder).touch()
    assert cache_hits(start("3")) == 0
    (tmp_path / "home").unlink()
    assert [cache_hits(start("3")), cache_hits(start("3"))] == [0, 1]
