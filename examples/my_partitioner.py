"""A partitioner of your own: f(A, k, seed) returns each row's fragment. own-partitioner.toml runs it."""

import numpy as np


def snake(A, k, seed):
    """Deal the rows out, longest first, back and forth over the fragments."""
    loads = np.diff(A.indptr)
    shuffled = np.random.default_rng(seed).permutation(len(loads))  # breaks ties
    order = shuffled[np.argsort(-loads[shuffled], kind="stable")]
    lap, place = np.divmod(np.arange(len(loads)), k)
    owner = np.empty(len(loads), dtype=int)
    owner[order] = np.where(lap % 2 == 0, place, k - 1 - place)
    return owner
