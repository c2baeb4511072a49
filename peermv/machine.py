"""The cores and memory that this process may use, inside a container or not."""

import math
import os
import socket
import sys
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, cores)


def machine_name() -> str:
    """The same for all processes that share processors, in whichever container they are."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text("utf-8").strip() if boot_id.exists() else socket.gethostname()


def thread_environment(threads: int) -> dict[str, str]:
    """The variables that hold the linear algebra libraries of a new process to so many threads."""
    libraries = ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
    return {f"{library}_THREADS": str(threads) for library in libraries}


def memory_limit_bytes() -> int:
    """The most that this process could ever hold."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    return min(limits)


def ulimit_room_bytes() -> float:
    """What this process can still allocate under `ulimit`. Its libraries and threads take addresses too."""
    if sys.platform == "win32":
        return math.inf
    import resource

    held = psutil.Process().memory_info()
    caps = (
        (resource.getrlimit(resource.RLIMIT_AS)[0], held.vms),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], held.rss),
    )
    return min((max(0, cap - used) for cap, used in caps if cap != resource.RLIM_INFINITY), default=math.inf)


def available_memory_bytes() -> int:
    """What this process can still allocate, under the machine's, the container's and `ulimit`'s caps."""
    in_container = memory_limit_bytes() - psutil.Process().memory_info().rss
    return max(0, int(min(psutil.virtual_memory().available, in_container, ulimit_room_bytes())))


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's control group and those above it, in either version of the layout."""
    if not OWN_CGROUPS.exists():
        return []
    folders = []
    for line in OWN_CGROUPS.read_text("utf-8").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            folders += [CGROUP_ROOT / controllers / part for part in (own, *own.parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """The limits in these files. "max" and -1 mean none, and are left out."""
    files = [folder / name for name in names]
    return [
        int(word)
        for file in files
        if file.exists()
        for word in file.read_text("utf-8").split()
        if word.isdigit()
    ]
