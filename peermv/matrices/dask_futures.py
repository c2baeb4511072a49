"""The tasks that one matrix has on a Dask cluster, and what their failures mean to the user."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from peermv.errors import Error, InputError, JobError

Future: TypeAlias = Any


class Futures:
    """Holds each future until it is released, or all are. `numbers` name the user's blocks that one reads."""

    def __init__(self, client: Any) -> None:
        import distributed

        self.client = client
        self.held: set[Future] = set()
        self._is_closed = False
        # Results would otherwise enter this process twice.
        self._is_direct = isinstance(getattr(client.cluster, "scheduler", None), distributed.Scheduler)

    def submit(self, task: partial[Any], *needed: Future) -> Future:
        """Plain arguments go inside `task`, where Dask doesn't take them for parts of a graph."""
        self.require_open()
        key = f"peermv-{task.func.__name__}-{secrets.token_hex(16)}"  # Dask learns the duration of each kind
        future = self.client.submit(task, *needed, key=key)
        self.held.add(future)
        if self._is_closed:  # by another thread, just now
            self.release([future])
        return future

    def result(self, future: Future, numbers: Sequence[int]) -> Any:
        with self._explaining(numbers):
            return self.client.gather(future, direct=self._is_direct or None)

    def wait_for(self, future: Future, numbers: Sequence[int]) -> None:
        """Its result stays where it is."""
        with self._explaining(numbers):
            if future.exception() is not None or future.cancelled():
                future.result()

    def release(self, futures: Iterable[Future]) -> None:
        for future in list(futures):
            self.held.discard(future)
            future.release()

    def close(self) -> None:
        self._is_closed = True
        self.release(self.held)

    def require_open(self) -> None:
        if self._is_closed:
            raise JobError("This matrix is closed, and its blocks on Dask are released.")
        if self.client.status != "running":
            raise JobError("The Dask client is closed, and the matrix's blocks went with it.")

    @contextmanager
    def _explaining(self, numbers: Sequence[int]) -> Iterator[None]:
        which = f"block {numbers[0]}" + (f" or one up to {numbers[-1]}" if len(numbers) > 1 else "")
        try:
            yield
        except CancelledError as error:
            self.require_open()
            raise JobError(
                f"Dask has lost {which}, and can't compute it again: it was cancelled, or comes from "
                "scattered data whose worker is gone. Make the blocks with tasks instead."
            ) from error
        except Error:
            raise
        except Exception as error:
            self.require_open()
            raise InputError(f"The Dask task of {which} raised {type(error).__name__}: {error}") from error
