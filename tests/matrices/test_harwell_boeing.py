import io
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from peermv import load
from peermv.matrices import load_problem
from tests.matrices.samples import DENSE, RUA, refusal


def cards(numbers, per_line, spec):
    fields = [format(number, spec) for number in numbers]
    return "".join("".join(fields[at : at + per_line]) + "\n" for at in range(0, len(fields), per_line))


def rutherford_boeing(kind, stored):
    """Fields so narrow that they touch."""
    A = scipy.sparse.csc_array(stored)
    values = "" if kind[0] == "p" else cards(A.data.view(float), 3, "+23.16E")
    return (
        f"title\n1 1 1 1\n{kind} {A.shape[0]} {A.shape[1]} {A.nnz} 0\n(7I2) (9I1) (1P,3E23.16)\n"
        + cards(A.indptr + 1, 7, "2d")
        + cards(A.indices + 1, 9, "1d")
        + values
    )


def one_row(value_format, line, count):
    return f"t\n3 1 1 1\nrra 1 {count} {count}\n(9I2) (9I2) {value_format}\n" + (
        cards(range(1, count + 2), 9, "2d") + cards([1] * count, 9, "2d") + line + "\n"
    )


@given(
    parts=arrays(int, (2, 6, 6), elements=st.integers(-9, 9)),
    kind=st.sampled_from(["rua", "rsa", "rza", "cua", "csa", "cha", "cza", "pua", "psa", "RRA"]),
)
def test_every_field_and_symmetry(tmp_path, parts, kind):
    A = parts[0] / 7 + (1j * parts[1] if kind[0] == "c" else 0)
    A = A + {"s": A.T, "z": -A.T, "h": A.conj().T}.get(kind[1], 0)
    A = A[:4] if kind == "RRA" else A != 0 if kind[0] == "p" else A
    (tmp_path / "a").write_text(rutherford_boeing(kind, np.tril(A) if kind[1] in "szh" else A))
    assert (load(tmp_path / "a").toarray() == A).all()


@pytest.mark.parametrize("ending", ["\n", "\r\n\r\n", ""])
def test_reads_what_scipy_writes(save, ending):
    A, text = load("random:1500,density=0.01"), io.StringIO()
    scipy.io.hb_write(text, A.tocsc())
    assert (load(save("a.hb", text.getvalue().rstrip() + ending)) != A).nnz == 0


@pytest.mark.parametrize(
    ("value_format", "line", "expected"),
    [
        ("(1P2D9.2)", " 1.50D+01-2.50d-01", [15, -0.25]),
        ("(2E9.2)", " 0.15+101 0.25E 02", [1.5e100, 25]),
        ("(2F5.2)", "  150 2.25", [1.5, 2.25]),
        ("(2PF6.1)", " 150.0", [1.5]),
        ("(2(1X,E8.2))", " 0.15E+01 0.25E+01", [1.5, 2.5]),
        ("(2I3)", "100-20", [100, -20]),
        ("(1E9.2)", " 0.15E+01".ljust(72) + "CARD0007", [1.5]),
    ],
)
def test_fortran_fields(save, value_format, line, expected):
    assert load(save("a.rb", one_row(value_format, line, len(expected)))).data.tolist() == expected


def test_several_and_sparse_right_hand_sides(save):
    two = RUA.replace("F                          1", "FGX                        2") + "4.0 5.0 6.0\n" * 5
    assert load_problem(save("a.rua", two)).rhs.tolist() == [[1, 4], [2, 5], [3, 6]]
    lines = RUA.splitlines()
    sparse = "\n".join([*lines[:4], "M 1 1", *lines[5:9], "1 2", "3", "7.0", ""])
    assert load_problem(save("a.rua", sparse)).rhs.tolist() == [0, 0, 7]


def test_a_bad_right_hand_side_matters_only_when_it_is_wanted(save):
    path = save("a.rua", RUA.replace("0.20000000E+01", "two"))
    assert (load(path).toarray() == DENSE).all()
    assert "line 10" in refusal(load_problem, path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RUA.replace("RUA", "RSE"), "line 3: .*elemental"),
        (RUA.replace("RUA", "RZA"), r"\(1, 1\).*zero diagonal"),
        (RUA.replace("RUA", "XYZ"), "header is missing"),
        (RUA.replace("(16I5) ", "(16A5) "), "line 4: The format"),
        (RUA.replace("1    3    4    5", "1    4    3    5"), "never decrease"),
        (RUA.replace("1    3    4    5", "1    3    4    4"), "line 6: The last column pointer"),
        (RUA.replace("2    2    3\n", "2    2    4\n"), "line 7: The row index 4"),
        (RUA.replace(" -0.25000000E+03", ""), "line 8: Expected 3 numbers"),
        (RUA.replace("0.42500000E+03", "           NaN"), "line 9: .*finite"),
        (RUA.replace("0.42500000E+03", "           425"), "line 9: .*Fortran would divide"),
        (RUA.replace(" 4             0", " 99999999999 0"), "more than a file of this size"),
        (RUA[:-4], "line 10: .*cut short"),
        (one_row("(1E9.2)", " 0.15E+01\n 0.25E+01", 1), "line 8: There is more data"),
    ],
)
def test_refusals(save, text, cause):
    assert re.search(cause, refusal(load_problem, save("a.rua", text)))
