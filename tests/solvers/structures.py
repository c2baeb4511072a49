"""Stiffness and mass matrices of small structures, assembled here so that tests need no other library."""

import itertools

import numpy as np
import scipy.sparse as sp


def assembled(elements, unknowns, local):
    """`local` is one matrix for all elements, or one for each."""
    width = elements.shape[1]
    values = np.broadcast_to(local, (len(elements), width, width))
    places = np.repeat(elements, width, axis=1).ravel(), np.tile(elements, width).ravel()
    return sp.csr_array((values.ravel(), places), shape=(unknowns, unknowns))


def beam(cells, length=2.0):
    """A free Euler-Bernoulli beam, with a deflection and a slope at each node."""
    h, elements = length / cells, 2 * np.arange(cells)[:, None] + np.arange(4)
    units = np.outer([1, h, 1, h], [1, h, 1, h])
    bending = [[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]] * units / h**3
    inertia = [[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]] * units * h / 420
    return assembled(elements, 2 * cells + 2, bending), assembled(elements, 2 * cells + 2, inertia)


def solid(*cells, jitter=0.0):
    """A free steel block of tetrahedra: K, the consistent M, and the six rigid-body motions."""
    shape = np.add(cells, 1)
    points = np.indices(shape).reshape(3, -1).T + jitter * np.random.default_rng(0).random((shape.prod(), 3))
    first = np.arange(shape.prod()).reshape(shape)[:-1, :-1, :-1].ravel()
    strides = shape[1] * shape[2], shape[2], 1
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(strides)])
    corners = (first[:, None, None] + paths).reshape(-1, 4)
    frames = np.concatenate([np.ones((len(corners), 4, 1)), points[corners]], axis=2)
    slopes, volumes = np.linalg.inv(frames)[:, 1:], np.abs(np.linalg.det(frames))[:, None, None] / 6
    pairs = np.einsum("eia,ejb->eaibj", slopes, slopes)
    shear = pairs.transpose(0, 1, 4, 3, 2) + np.einsum("eakbk,ij->eaibj", pairs, np.eye(3))
    stiffness = volumes * (121e9 * pairs + 81e9 * shear).reshape(-1, 12, 12)
    inertia = volumes * np.kron(7800 * (1 + np.eye(4)) / 20, np.eye(3))
    elements = (3 * corners[:, :, None] + np.arange(3)).reshape(-1, 12)
    motions = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    motions += [np.cross(axis, points) for axis in np.eye(3)]
    K, M = (assembled(elements, points.size, local) for local in (stiffness, inertia))
    return K, M, np.column_stack([motion.ravel() for motion in motions])


def clamped(*cells, jitter=0.0):
    """The same, held at one end."""
    K, M, motions = solid(*cells, jitter=jitter)
    held = 3 * (cells[1] + 1) * (cells[2] + 1)
    return K[held:, held:], M[held:, held:], motions[held:]


def lumped(M):
    return sp.diags_array(M.sum(axis=1))
