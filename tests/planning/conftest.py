import numpy as np
import pytest

import peermv


@pytest.fixture(scope="session")
def grid():
    return peermv.load("poisson2d:60")


@pytest.fixture(scope="session")
def shuffle():
    def shuffled(A):
        order = np.random.default_rng(0).permutation(A.shape[0])
        return peermv.matrices.as_csr(A[order][:, order], copy=False)

    return shuffled
