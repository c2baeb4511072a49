import io
import itertools
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from peermv import load
from peermv.matrices.plain_numbers import parse_plain
from tests.matrices.samples import BANNER, DENSE, MTX, refusal, written


@given(
    parts=arrays(float, (2, 5, 5), elements=st.floats(-1e300, 1e300) | st.just(0)),
    field=st.sampled_from(["real", "complex", "integer"]),
    symmetry=st.sampled_from(["general", "symmetric", "skew-symmetric", "hermitian"]),
    layout=st.sampled_from([np.array, scipy.sparse.coo_array]),
)
def test_reads_what_scipy_writes(tmp_path, parts, field, symmetry, layout):
    A = {"real": parts[0], "complex": parts[0] + 1j * parts[1], "integer": (parts[0] % 1000).astype(int)}[
        field
    ]
    A = A + {"general": 0, "symmetric": A.T, "skew-symmetric": -A.T, "hermitian": A.conj().T}[symmetry]
    (tmp_path / "a").write_bytes(written(scipy.io.mmwrite, layout(A), symmetry=symmetry))
    assert (load(tmp_path / "a").toarray() == A).all()


SPELLINGS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "two tabs": lambda text: text.replace(" ", "\t\t"),
    "aligned": lambda text: text.replace(" ", "   ").replace("\n", " \n\n  "),
    "upper case": str.upper,
    "fortran": lambda text: re.sub(r"(?<=\d)[eE]", "D", text),
    "comments": lambda text: "% first\n" + text.replace("\n", " % why\n%\n"),
    "decimal commas": lambda text: text.replace(".", ","),
    "spreadsheet": lambda text: text.replace(" ", ",").replace("\n", ",,\n,,,,\n"),
    "german spreadsheet": lambda text: text.replace(" ", ";").replace(".", ","),
    "typeset minus": lambda text: text.replace(" -", " −"),
    "no last line break": str.rstrip,
}


@pytest.fixture(scope="module")
def large():
    """Long enough to span several pieces and to take the fast way."""
    A = load("random:1500,density=0.01")
    return A, written(scipy.io.mmwrite, A).decode()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(save, large, spelling):
    assert (load(save("a.mtx", SPELLINGS[spelling](MTX))).toarray() == DENSE).all()
    assert (load(save("b.mtx", SPELLINGS[spelling](large[1]))) != large[0]).nnz == 0


@pytest.mark.parametrize(
    "bad", ["1 1 1.5x", "1 1 1e", "1 1 1-2", "1 1", "1 1501 1", "1.5 1 1", "1 1 1e999", "1 1 \0"]
)
def test_the_line_is_right_deep_in_a_file(save, large, bad):
    lines = large[1].split("\n")
    lines[20_000:20_003] = ["", "% a comment", bad] if "1501" in bad else ["1 1 1", "1 1 1", bad]
    assert refusal(load, save("a.mtx", "\n".join(lines))).startswith(", line 20003:")


def test_the_fast_way_accepts_nothing_that_python_would_not():
    accepted = 0
    for length in range(6):
        for word in map("".join, itertools.product("7.e+- ", repeat=length)):
            numbers = parse_plain(f"{word} 2\n3 {word}\n", 2, " ")
            if numbers is not None:
                assert numbers.tolist() == [[float(word), 2], [3, float(word)]]
                accepted += 1
    assert accepted > 30
    assert parse_plain("1 2 3\n4\n", 2, " ") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1", [[1, 1], [1, 0]]),
        ("matrix coordinate real symmetric\n2 2 1\n1 2 5", [[0, 5], [5, 0]]),
        ("matrix coordinate real symmetric\n3 3 2\n1 2 5\n3 1 6", [[0, 5, 6], [5, 0, 0], [6, 0, 0]]),
        (f"matrix coordinate integer general\n1 1 2\n1 1 {2**62}\n1 1 {2**62}", [[2.0**63]]),
        ("matrix coordinate real general\n1 2 0", [[0, 0]]),
        ("matrix array real general\n2 1\n1,5\n2,25", [[1.5], [2.25]]),
        ("vector coordinate real general\n2 2\n2 1\n2 3", [[0], [4]]),
        ("vector array complex general\n1\n1 2", [[1 + 2j]]),
    ],
)
def test_kinds(save, text, expected):
    assert load(save("a.mtx", f"%%MatrixMarket {text}")).toarray().tolist() == expected


def test_explicit_zeros_stay_stored(save):
    assert load(save("a.mtx", BANNER.replace("general", "symmetric") + "2 2 1\n2 1 0\n")).nnz == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MTX.removeprefix(BANNER), "line 1: Expected a Matrix Market banner"),
        (MTX.replace(" general", ""), "line 1: The banner"),
        (MTX.replace("real", "quaternion"), "line 1: The field"),
        (BANNER, "before its size line"),
        (MTX.replace("3 3 4\n", "3 3\n"), "line 2: Expected the size line"),
        (MTX.replace("3 3 4\n", "3 3 3\n"), "line 6: There are more entries"),
        (MTX.replace("3 3 4\n", "3 3 5\n"), "after 4 of the 5"),
        (MTX.replace("3 3 4\n", "3 3 99999999999\n"), "more than a file of this size"),
        (MTX.replace("3 3 4\n", "99999999999999 3 4\n"), "memory"),
        (MTX.replace("2 2 3", "0 2 3"), "line 5: .*row index"),
        (MTX.replace("1.5", "1.5 2"), "line 3: Expected 3 numbers"),
        (MTX.replace("1.5", "1_5"), "line 3: '1_5' isn't a number"),
        (MTX.replace("1.5", "15 %"), "line 3"),
        (MTX.replace("1.5", "nan"), "line 3: .*finite"),
        (MTX.replace("425", "4,25"), "decimal mark"),
        (BANNER + "1 1 1\n1 1 1,250\n", "line 3: .*decimals or thousands"),
        (MTX.replace("general", "skew-symmetric"), "line 3: .*zero diagonal"),
        (MTX.replace("general", "symmetric").replace("3 3 4\n", "3 4 4\n"), "square"),
        (MTX.replace("general", "symmetric").replace("1 1 1.5", "1 2 1.5"), r"both \(2, 1\) and \(1, 2\)"),
        ("%%MatrixMarket matrix array complex hermitian\n1 1\n1 1\n", "line 3: .*real diagonal"),
    ],
)
def test_refusals(save, text, cause):
    assert re.search(cause, refusal(load, save("a.mtx", text)))


def test_the_fast_way_starts_no_threads_and_restores_the_limit(monkeypatch):
    def limits(*_):
        return [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "scipy"
        ]

    scipy.io.mmread(io.StringIO(MTX))
    before = limits()
    monkeypatch.setattr(scipy.io, "mmread", limits)
    assert parse_plain("7\n", 1, " ").tolist() == [[1]]
    assert limits() == before
