"""Thread counts, and a parallel loop for Python tasks."""

import functools
import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral

from treecore._core.runtime.thread_pool import run_concurrently
from treecore._utils.cgroups import get_cpu_quota


def resolve_thread_count(n_jobs: object) -> int:
    """Return the thread count for `n_jobs`, limited to the number of CPUs that this process may use."""
    cpu_count = count_usable_cpus()
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # joblib sets it in its workers.
        return min(cpu_count, int(limit)) if limit.isdecimal() and int(limit) else cpu_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs is {n_jobs!r}; pass a number of threads, None, or -1 for all CPUs.")
    count = int(n_jobs)
    return min(count, cpu_count) if count > 0 else max(1, cpu_count + 1 + count)


def parallel_for_each(task: Callable[[int, int], None], indices: Iterable[int], thread_count: int) -> None:
    """Call `task(index, thread)` once for each index. The task should release the GIL for most of its time."""
    queue = iter(indices)

    def run_tasks(thread: int) -> None:
        for index in queue:
            task(index, thread)

    run_concurrently(functools.partial(run_tasks, thread) for thread in range(thread_count))


def count_usable_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quota allow."""
    return math.ceil(min(os.process_cpu_count() or 1, get_cpu_quota()))
