import numpy as np
import pytest
import scipy.sparse as sparse

from peermv import InputError
from peermv.matrices import as_csr

DENSE = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 1]])
PROMOTED = {"?": "d", "b": "d", "Q": "d", "f": "f", "d": "d", "g": "d", "F": "F", "D": "D"}


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok", "dense"])
@pytest.mark.parametrize("code", PROMOTED)
def test_every_format_and_type(layout, code):
    dense = DENSE.astype(code)
    A = as_csr(dense if layout == "dense" else sparse.csr_matrix(dense).asformat(layout), copy=False)
    assert type(A) is sparse.csr_array and A.dtype == PROMOTED[code]
    assert (A.toarray() == dense).all()


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
@pytest.mark.parametrize("build", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_duplicates_are_summed_without_wrapping_or_touching_the_original(build, dtype):
    data, indices = np.array([100, 1, 100], dtype), np.array([1, 0, 1])
    where = ((np.ones(3, int), indices),) if build is sparse.coo_array else (indices, np.array([0, 0, 3]))
    original = build((data, *where), shape=(2, 2))
    A = as_csr(original, copy=False)
    assert A[1, 1] == 200 and A.nnz == 2 and A.indices.dtype == A.indptr.dtype == np.int32
    assert original.data.tolist() == [100, 1, 100] and indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_a_copy_shares_nothing(layout):
    original = sparse.csr_array(DENSE * 1.0).asformat(layout)
    assert not np.shares_memory(as_csr(original, copy=True).data, original.data)


def test_canonical_arrays_are_shared_on_request():
    original = sparse.csr_array(DENSE * 1.0)
    assert np.shares_memory(as_csr(original, copy=False).data, original.data)


def test_a_stale_canonical_flag_is_not_trusted():
    original = sparse.csr_array(DENSE * 1.0)
    assert original.has_canonical_format
    original.indices[:2] = [2, 0]
    assert as_csr(original, copy=False).indices[:2].tolist() == [0, 2]


def test_wide_indices_stay_wide():
    A = as_csr(sparse.coo_array(([1.0], ([0], [2**33])), shape=(1, 2**34)), copy=False)
    assert A.indices.tolist() == [2**33]


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 99), ("indices", -1), ("indptr", 99), ("indptr", -1)]
)
def test_bad_indices_are_refused(layout, part, value):
    A = sparse.csr_array(DENSE).asformat(layout)
    getattr(A, part)[1] = value
    with pytest.raises(InputError, match=r"out of range|pointers"):
        as_csr(A, copy=False)


@pytest.mark.parametrize(
    ("A", "cause"),
    [
        (np.array([[0, 0], [np.nan, 1]]), r"A\[1, 0\]"),
        (sparse.coo_array(([1e308, 1e308], ([0, 0], [0, 0]))), "sum of duplicate"),
        (np.ones(3), "two dimensions"),
        (np.array([["a"]]), "real or complex"),
        ([[1], [1, 2]], "differ in length"),
        (np.ma.masked_equal(DENSE, 3), "masked"),
        ("a.mtx", "peermv.load"),
    ],
)
def test_refusals(A, cause):
    with pytest.raises(InputError, match=cause):
        as_csr(A, copy=False)
