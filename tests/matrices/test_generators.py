import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from peermv import InputError, load
from peermv.matrices.recipes import RECIPES


@pytest.mark.parametrize("side", [1, 2, 7])
def test_poisson_matrices_match_their_kronecker_forms(side):
    neighbours = np.eye(side, k=1) + np.eye(side, k=-1)
    line, box = 2 * np.eye(side) - neighbours, np.eye(side) + neighbours
    assert (
        load(f"poisson2d:{side}").toarray() == np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
    ).all()
    assert (
        load(f"poisson3d:{side}").toarray() == 27 * np.eye(side**3) - np.kron(np.kron(box, box), box)
    ).all()


@pytest.mark.parametrize(
    "name", ["diffusion2d:1", "diffusion2d:12", *(f"mesh2d:{n}" for n in (1, 2, 3, 4, 200))]
)
def test_symmetric_positive_definite(name):
    A = load(name).toarray()
    assert (A == A.T).all()
    assert np.linalg.eigvalsh(A).min() > 1e-3


def test_mesh_is_a_triangulation_numbered_for_locality():
    A = load("mesh2d:4000").tocoo()
    assert 3 * 4000 - 60 < (A.nnz - 4000) / 2 <= 3 * 4000 - 6
    assert np.mean(A.row // 500 != A.col // 500) < 0.08  # a random numbering cuts three quarters


@pytest.mark.parametrize(("size", "density", "largest"), [(1000, 0.13, 259), (20000, 0.0005, 19)])
def test_random_loads_and_columns_are_uniform(size, density, largest):
    A = load(f"random:{size},density={density}")
    loads = np.diff(A.indptr)
    assert (loads.min(), loads.max()) == (1, largest)
    assert loads.mean() == pytest.approx(density * size, rel=0.05)
    assert np.bincount(A.indices * 10 // size) == pytest.approx(A.nnz / 10, rel=0.05)


@pytest.mark.parametrize("half_width", [0, 3, 50])
def test_band_is_full(half_width):
    rows, columns = np.indices((20, 20))
    assert ((load(f"banded:20,hbw={half_width}").toarray() != 0) == (abs(rows - columns) <= half_width)).all()


def test_powerlaw_has_the_mean_degree_and_hubs():
    A = load("powerlaw:5000,degree=8")
    assert A.nnz == pytest.approx(40000, rel=0.002)
    assert (A.data == 1).all() and not A.diagonal().any() and (A != A.T).nnz
    for degrees in (A.sum(axis=0), A.sum(axis=1)):
        assert degrees.max() > 50 * np.median(degrees)


@pytest.mark.parametrize("name", RECIPES)
def test_seeded_and_canonical(name):
    first, again, other = (
        load(f"{name}:20"),
        load(f" {name.upper()} : 2e1, Seed = 0"),
        load(f"{name}:20,seed=1"),
    )
    assert isinstance(first, scipy.sparse.csr_array) and first.indices.dtype == np.int32
    assert (first != again).nnz == 0
    assert bool((first != other).nnz) != name.startswith("poisson")
    assert load(f"{name}:1").shape == (1, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("poison2d:10", "Choose from: poisson2d"),
        ("poisson2d", "Example: poisson2d:1000"),
        ("poisson2d:0", "size must be"),
        ("poisson2d:2.5", "size must be"),
        ("mesh2d:1,000", "no commas"),
        ("random:10,density=0,13", "density must be"),
        ("random:10,density=nan", "density must be"),
        ("random:10,hbw=3", "density, seed"),
        ("banded:10,hbw=-1", "hbw must be"),
        ("powerlaw:10,seed=1,seed=2", "twice"),
        *((f"{name}:1e12", "memory") for name in RECIPES),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@pytest.mark.parametrize(("size", "density"), [(1000, 0.13), (500, 1), (10_000, 0.00504), (50_000, 1e-9)])
def test_the_estimate_covers_a_random_matrix_and_a_copy(size, density):
    load("random:10")  # loads the code
    tracemalloc.start()
    try:
        load(f"random:{size},density={density}").copy()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.95 * peak_bytes < RECIPES["random"].peak_bytes(size, density) < 2 * peak_bytes


@pytest.mark.parametrize(("size", "available"), [(100_000, 24e9), (200_000, 150e9)])
def test_a_random_matrix_that_would_fill_the_memory_is_refused(size, available, monkeypatch):
    """The second has indices of 64 bits."""
    monkeypatch.setattr("peermv.matrices.limits.available_memory_bytes", lambda: available)
    monkeypatch.setattr("peermv.matrices.generators.random", lambda *_: pytest.fail("It was begun."))
    with pytest.raises(InputError, match="of memory"):
        load(f"random:{size}")
