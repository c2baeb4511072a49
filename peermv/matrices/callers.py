"""Running a user's function on the thread whose blocking call needs it, wherever that call's work goes on."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

T = TypeVar("T")


class Caller(Protocol):
    """A thread that waits for a call."""

    def ask(self, function: Callable[[], T]) -> T: ...


current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


def on_callers_thread(function: Callable[[], T]) -> T:
    """Hold no lock meanwhile that the caller's thread may need."""
    caller = current_caller.get()
    return function() if caller is None else caller.ask(function)
