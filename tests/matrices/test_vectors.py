import re

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from peermv import InputError
from peermv.matrices import check_vector_path, read_vectors, write_vectors
from tests.matrices.samples import refusal, written

SHAPES = st.sampled_from([(1,), (6,), (1, 2), (2, 2), (5, 3)])
FINITE = {"allow_nan": False, "allow_infinity": False}
VECTORS = st.one_of(
    arrays(st.sampled_from(["f4", "f8", "c8", "c16"]), SHAPES, elements=FINITE),
    arrays(st.sampled_from(["i4", "i8"]), SHAPES, elements=st.integers(-(10**9), 10**9)),
)


@pytest.mark.parametrize(
    "suffix", [".npy", ".mtx", ".txt", ".CSV", ".tsv", ".csv.gz", ".mtx.gz", ".npy.gz", ""]
)
@given(array=VECTORS)
def test_what_is_written_reads_back_exactly(tmp_path, suffix, array):
    path = tmp_path / f"x{suffix}"
    write_vectors(path, array)
    read = read_vectors(path, rows=len(array))
    assert read.shape == array.shape and (read == array).all()
    assert (np.signbit(read.real) == np.signbit(array.real)).all()
    if array.dtype.kind == "i" and array.ndim == 1:
        assert read.dtype.kind == "i"
    if suffix == ".npy":
        theirs = np.load(path)
    elif "mtx" in suffix:
        theirs = scipy.io.mmread(path)
    elif "npy" not in suffix:
        theirs = np.loadtxt(path, read.dtype, delimiter="," if "csv" in suffix.lower() else None)
    else:
        return
    assert (theirs.reshape(array.shape) == array).all()


def test_a_long_block_reads_back(tmp_path):
    block = np.random.default_rng(0).standard_normal((40_000, 2))
    for name in ("x.csv", "x.mtx"):
        write_vectors(tmp_path / name, block)
        assert (read_vectors(tmp_path / name) == block).all()


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n300",
        "\ufeffx\r\n1.5\r\n\r\n-2\r\n3e2\r\n",
        "2D loads, second run\n\nvalue\n-----\n1.5\n-2\n300\n",
        "Größe\n1,5\n-2\n300\n".encode("cp1252"),
        '"x"\n"1,5"\n"-2,0"\n"300,0"\n',
        "1,50\n-2,00\n300,00\n",
        "1.5,,\n,,\n−2,,\n+3D2,,\n",
        "1.5, -2, 300\n",
        "1,5;-2;300\n",
        ",0\n0,1.5\n1,-2\n2,300\n",
        '"","x"\n"1",1.5\n"2",-2\n"3",300\n',
        '"x"\n"1" 1.5\n"2" -2\n"3" 300\n',
        "\tx\n0\t1.5\n1\t-2\n2\t300\n",
        "value;Row\n1,5;1\n-2;2\n300;3\n",
        "x,remark\n1.5,checked\n-2,\n300,not sure\n",
        "%%MatrixMarket vector coordinate real general\n3 3\n3 300\n1 1.5\n2 -2\n",
        written(np.save, np.array([1.5, -2, 300], ">f2")),
    ],
)
def test_spellings_of_a_vector(save, text):
    assert read_vectors(save("x", text), rows=3).tolist() == [1.5, -2, 300]


@pytest.mark.parametrize(
    "text",
    ["a,b\n1,2\n3,4\n", "a, b\n1,2\n3,4\n", "a ,b \n1,2\n3,4\n", "1 2\n3 4\n", "1;2\n3;4\n", "1, 2\n3, 4\n"],
)
def test_spellings_of_a_block(save, text):
    assert read_vectors(save("x.csv", text)).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("text", ["1+2i\n-3i\n", " (1+2j)\n (0-3j)\n", "re,im\n1,2\n0,-3\n"])
def test_spellings_of_complex_numbers(save, text):
    assert read_vectors(save("x.csv", text)).tolist() == [1 + 2j, -3j]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,5\n2,25\n", "line 1: .*one number or several columns"),
        ("1,2\n3", "line 1: .*one number or several columns"),
        ("1,234.5\n2,000.25\n", "no thousands mark"),
        ("1.234,5\n2.100,25\n", "one number or several columns"),
        ("1 234,5\n2 100,25\n", "one number or several columns"),
        ("999\n1,250\n", "line 2: .*decimals or thousands"),
        ("1.250;3\n2;4\n", "line 1: .*decimals or thousands"),
        ("1\xa0250\n2\xa0500\n", "line 1: .*no thousands mark"),
        ("1.5x\n2\n3\n", "line 1: '1.5x'"),
        ("about 1.5\n2\n3\n", "line 1: .*mixes words and numbers"),
        ("#N/A\n2\n3\n", "line 1: '#N/A'"),
        ("NA\n2\n3\n", "line 1: 'NA'"),
        ("50%\n20%\n", "line 1: '50%'"),
        ("1\n50 %\n", "line 2"),
        ("1\nnan\n", "line 2: .*finite"),
        ("1\t\t3\n\t2\t3\n", "line 1: A cell is empty"),
        ('x\n""\n2.5\n3.5\n', "line 2: A cell is empty"),
        ('1.5\r\n2.5\r\n""\r\n', "line 3: A cell is empty"),
        ("0 1\n0 1.50000000000000e+00\n1 2.00000000000000e+00\n", "hypre"),
        ("row,x\n2,1.5\n1,2.5\n", "Sort the rows"),
        ("1\n2\n3\n4\n", "4 rows, and the matrix needs 2"),
        ("0\n1.5\n2.5\n", "pandas"),
        ("1 2\n3 4\n5 6\n", "transpose"),
        (written(np.save, np.ones((2, 2, 2))), "shape"),
        (written(np.save, np.array([1, np.inf])), "Row 1"),
        (written(np.save, np.array(["a", "b"])), "real or complex"),
        (written(np.save, np.ones(2)) * 2, "more data"),
        (written(np.save, np.ones(2)).replace(b"(2,), }" + b" " * 11, b"(999999999999,), }"), "can't hold"),
        (written(np.savez, x=np.ones(2)), "ZIP archive"),
    ],
)
def test_refusals(save, text, cause):
    assert re.search(cause, refusal(read_vectors, save("x", text), rows=2))


@pytest.mark.parametrize(("name", "cause"), [("x.xlsx", "must end in"), ("missing/x.npy", "doesn't exist")])
def test_destinations_are_checked_before_the_work(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_vector_path(tmp_path / name)


def test_a_failed_write_keeps_the_old_file(save, monkeypatch, tmp_path):
    def fill_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    path = save("x.npy", "old")
    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", fill_disk)
    with pytest.raises(InputError, match="No space"):
        write_vectors(path, np.ones(3))
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
