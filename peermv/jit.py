"""Numba compilation that is put off until a kernel is first called.

Importing Numba costs about 100 MB and a third of a second, which a peer with a small fragment never repays.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Generic[P, R]):
    """A function compiled on first use, cached on disk, that releases the GIL."""

    def __init__(self, function: Callable[P, R], options: dict[str, Any]) -> None:
        self.python = function
        self._options = options

    @functools.cached_property
    def dispatcher(self) -> Any:
        import numba

        try:
            return numba.njit(cache=True, nogil=True, **self._options)(self.python)
        except RuntimeError:  # no folder for the cache is writable
            return numba.njit(nogil=True, **self._options)(self.python)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.dispatcher._numba_type_

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.dispatcher(*args, **kwargs)
        return result


def kernel(**options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Like `numba.njit(**options)`, without importing Numba yet."""
    return lambda function: Kernel(function, options)
