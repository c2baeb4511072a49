"""Cores that all simulated hosts share, as processes on one machine do."""

TIME_SLICE_S = 0.003  # about what Linux lets a process run while others wait


class SharedCores:
    """Work waits its turn here only when there is more of it than the cores can do."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._busy_until_s = 0.0

    def book(self, now_s: float, cost_s: float) -> float:
        """The earliest end of one more piece of work."""
        self._busy_until_s = max(self._busy_until_s, now_s) + cost_s / self._count
        return self._busy_until_s
