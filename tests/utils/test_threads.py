"""The thread count follows n_jobs, OMP_NUM_THREADS and the CPU quota, and the thread pool runs every task."""

import math
from functools import partial

import pytest

from treecore._core.runtime.thread_pool import run_concurrently
from treecore._utils import cgroups, parallel


@pytest.mark.parametrize(
    ("n_jobs", "omp_num_threads", "expected"),
    [
        (None, "", 16),
        (None, "3", 3),
        (None, "4,2", 4),
        (None, "invalid", 16),
        (5, "3", 5),
        (99, "", 16),
        (-1, "", 16),
        (-3, "", 14),
        (-99, "", 1),
    ],
)
def test_thread_count_follows_n_jobs_and_omp_num_threads(many_cpus, monkeypatch, n_jobs, omp_num_threads, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    assert parallel.resolve_thread_count(n_jobs) == expected


@pytest.mark.parametrize(
    ("cgroup", "limit_files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "200000 100000\n"}, 2),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ("", {}, math.inf),
    ],
    ids=["v2", "v2 parent", "v1", "v1 unlimited", "no cgroup"],
)
def test_cpu_quota_is_cgroup_quota_divided_by_period(tmp_path, cgroup, limit_files, expected):
    files = {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroups.get_cpu_quota(str(tmp_path)) == expected


def test_cpu_quota_limits_thread_count(monkeypatch):
    monkeypatch.setattr(parallel, "get_cpu_quota", lambda: 0.5)
    assert parallel.resolve_thread_count(8) == 1


def test_run_concurrently_calls_every_task_once():
    called_indices = []
    run_concurrently(partial(called_indices.append, index) for index in range(5))
    assert sorted(called_indices) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("failing_index", range(3))
def test_run_concurrently_propagates_exception_of_any_task(failing_index):
    with pytest.raises(ZeroDivisionError):
        run_concurrently(partial(divmod, 1, index - failing_index) for index in range(3))
