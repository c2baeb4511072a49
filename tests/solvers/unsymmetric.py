"""Seeded kinds of matrix that aren't Hermitian, and the check of several eigenpairs against LAPACK."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp

from tests.solvers.problems import convection


def scattered(rng, rows):
    return rng.normal(size=(rows, rows)) * (rng.random((rows, rows)) < 8 / rows)


def stochastic(links):
    return links / links.sum(axis=1, keepdims=True)


def chain(rng, rows):
    return stochastic(np.abs(scattered(rng, rows)) + np.roll(np.eye(rows), 1, axis=1))


def periodic(rng, rows):
    period = rng.integers(2, 8)
    phases = np.arange(max(rows, period)) % period
    return stochastic((phases == (phases[:, None] + 1) % period) * rng.random((len(phases),) * 2) ** 8)


def reducible(rng, rows):
    """Closed classes, one of them periodic, and transient states that lead to them."""
    size = rows // 5 + 1
    links = scipy.linalg.block_diag(*(kind(rng, size) for kind in (chain, chain, chain, periodic, chain)))
    links[-size:] += 0.3 * rng.random((size, len(links))) ** 20
    return stochastic(links)


def generator(rng, rows):
    links = reducible(rng, rows)
    return rng.uniform(1, 5, (len(links), 1)) * (links - np.eye(len(links)))


def absorbing(rng, rows):
    rates = chain(rng, rows) * (rng.permutation(rows) >= 2)[:, None]
    return (rates - np.diag(rates.sum(axis=1))).T


def similar(rng, matrix):
    change = np.eye(len(matrix)) + 0.1 * scattered(rng, len(matrix))
    return change @ matrix @ np.linalg.inv(change)


def copies(rng, rows):
    count = rng.integers(2, 5)
    return similar(rng, np.kron(np.eye(count), scattered(rng, rows // count + 2)))


def complex_copies(rng, rows):
    size = rows // 2 + 1
    return similar(rng, np.kron(np.eye(2), scattered(rng, size) + 1j * scattered(rng, size)))


def grid(rng, rows):
    """Convection along a diagonal, which makes most values double."""
    size, wind = int(rows**0.5) + 1, rng.uniform(0.02, 0.2)
    line = sp.diags_array([-1 - wind, 2, -1 + wind], offsets=[-1, 0, 1], shape=(size, size))
    return sp.kronsum(line, line).toarray()


def skew(rng, rows):
    half = scattered(rng, rows)
    return half - half.T


KINDS = {
    "scattered": scattered,
    "complex": lambda rng, rows: scattered(rng, rows) + 1j * scattered(rng, rows),
    "chain": chain,
    "periodic": periodic,
    "reducible": reducible,
    "reducible by columns": lambda rng, rows: reducible(rng, rows).T,
    "generator": generator,
    "copies": copies,
    "complex copies": complex_copies,
    "grid": grid,
    "damped": lambda rng, rows: convection(int(rows**0.5) + 1, 0.1).toarray() * np.exp(1j * rng.random()),
    "skew": skew,
    "permutation": lambda rng, rows: np.eye(rows)[rng.permutation(rows)],
    "low rank": lambda rng, rows: rng.normal(size=(rows, 3)) @ rng.normal(size=(3, rows)),
    "absorbing": absorbing,
    "few values": lambda rng, rows: similar(rng, np.diag(rng.integers(-2, 3, rows))),
}


def assert_wanted(matrix, result, k, which):
    """Each value is another of LAPACK's, none better is left out, and the vectors are independent."""
    assert result, result.reason
    values, size = np.linalg.eigvals(matrix), np.abs(matrix).sum(axis=1).max()
    merit = {"magnitude": np.abs, "largest": np.real, "smallest": lambda z: -np.real(z)}[which]
    np.testing.assert_allclose(merit(result.values), np.sort(merit(values))[::-1][:k], 1e-6, 1e-8 * size)
    distances = np.abs(result.values[:, None] - values)
    distances = distances[scipy.optimize.linear_sum_assignment(distances)]
    assert (distances <= 2 * result.errors + 1e-11 * size).all()
    assert (result.errors <= 1e-6 * np.abs(result.values) + 1e-10 * size).all()
    np.testing.assert_allclose(matrix @ result.vectors, result.vectors * result.values, atol=1e-8 * size)
    assert np.linalg.svd(result.vectors, compute_uv=False)[-1] > 1e-9
