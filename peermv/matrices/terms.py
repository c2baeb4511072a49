"""Parts of a sum over a matrix's columns, such as each block's part of Aᵀ y."""

from typing import TypeAlias

import numpy as np

from peermv.arrays import Array, Selection

Terms: TypeAlias = tuple[Selection, Array]  # to be added into these places, which may repeat


@np.errstate(all="ignore")
def add_into(whole: Array, places: Selection, terms: Array) -> None:
    if isinstance(places, slice):
        whole[places] += terms
    else:
        np.add.at(whole, places, terms)


def added_up(*parts: Terms) -> Terms:
    """One term for each place. It takes no more room than the range of the places would."""
    if not (filled := [part for part in parts if len(part[1])]):
        return slice(0, 0), parts[0][1]
    first = min(at.start if isinstance(at, slice) else int(at.min()) for at, _ in filled)
    last = max(at.stop if isinstance(at, slice) else int(at.max()) + 1 for at, _ in filled)
    shape, dtype = filled[0][1].shape[1:], filled[0][1].dtype
    if last - first <= 3 * sum(len(terms) for _, terms in filled):
        sums = np.zeros((last - first, *shape), dtype)
        for at, terms in filled:
            own = slice(at.start - first, at.stop - first) if isinstance(at, slice) else at - first
            add_into(sums, own, terms)
        return slice(first, last), sums
    ids = [np.arange(at.start, at.stop) if isinstance(at, slice) else at for at, _ in filled]
    places, positions = np.unique(np.concatenate(ids), return_inverse=True)
    sums = np.zeros((len(places), *shape), dtype)
    add_into(sums, positions, np.concatenate([terms for _, terms in filled]))
    return places, sums


def some_of(part: slice, whole: Terms) -> Terms:
    """The terms at these positions."""
    places, terms = whole[0], whole[1][part]
    if isinstance(places, slice):
        return slice(places.start + part.start, places.start + part.start + len(terms)), terms
    return places[part], terms
