"""CPU and memory limits are found wherever the cgroup hierarchies are mounted."""

import math

import pytest

from treecore._utils import cgroups

V1_LIMITS = {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n", "memory.limit_in_bytes": "5000\n"}
V2_LIMITS = {"cpu.max": "150000 100000\n", "memory.max": "5000\n"}
V1_MOUNT = "37 36 0:33 {} {} rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct,memory"
V2_MOUNT = "46 36 0:42 {} {} rw - cgroup2 none rw,nsdelegate"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "latin-1")


def write_system_files(root, cgroup, mountinfo, limit_directory):
    """Write mock /proc files under `root`, and CPU and memory limits in `limit_directory`."""
    limits = V2_LIMITS if cgroup.startswith("0::") else V1_LIMITS
    files = {f"{limit_directory}/{name}": text for name, text in limits.items()}
    # The first mount point is not valid UTF-8, which Linux allows.
    files |= {"proc/self/cgroup": cgroup, "proc/self/mountinfo": f"1 0 8:1 / /\xe9 rw - ext4 /dev/sda rw\n{mountinfo}"}
    write_files(root, files)


@pytest.mark.parametrize(("read_limit", "expected"), [(cgroups.get_cpu_quota, 1.5), (cgroups.get_memory_limit, 5000)])
@pytest.mark.parametrize(
    ("cgroup", "mountinfo", "limit_directory"),
    [
        ("3:memory,cpuacct,cpu:/job", V1_MOUNT.format("/", "/sys/fs/cgroup/cpu,cpuacct"), "sys/fs/cgroup/cpu,cpuacct"),
        ("3:memory,cpuacct,cpu:/job", V1_MOUNT.format("/", r"/my\040cgroups"), "my cgroups/job"),
        ("3:memory,cpuacct,cpu:/docker/a/job", V1_MOUNT.format("/docker/a", "/cgroup"), "cgroup/job"),
        ("3:memory,cpuacct,cpu:/job", "", "sys/fs/cgroup/cpu,cpuacct,memory/job"),
        ("3:memory,cpuacct,cpu:/job", "", "sys/fs/cgroup/cpu"),
        ("0::/a/b", V2_MOUNT.format("/", "/sys/fs/cgroup/unified"), "sys/fs/cgroup/unified/a"),
        ("0::/a/b", V2_MOUNT.format("/a/b", "/sys/fs/cgroup"), "sys/fs/cgroup"),
    ],
)
def test_limit_is_read_from_mount_point(cgroup, mountinfo, limit_directory, read_limit, expected, tmp_path):
    write_system_files(tmp_path, cgroup, mountinfo, limit_directory)
    assert read_limit(str(tmp_path)) == expected


@pytest.mark.parametrize("read_limit", [cgroups.get_cpu_quota, cgroups.get_memory_limit])
@pytest.mark.parametrize(("cgroup", "mount_root"), [("0::/ab", "/a"), ("0::/../other", "/")])
def test_limit_of_unrelated_cgroup_is_ignored(cgroup, mount_root, read_limit, tmp_path):
    write_system_files(tmp_path, cgroup, V2_MOUNT.format(mount_root, "/cgroup"), "cgroup")
    assert read_limit(str(tmp_path)) == math.inf


def test_memory_limit_is_infinite_without_system_files(tmp_path):
    assert cgroups.get_memory_limit(str(tmp_path)) == math.inf


def test_memory_limit_is_smallest_limit_in_hierarchy_plus_swap(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 100 kB\nSwapTotal: 1 kB\n",
        "proc/self/cgroup": "0::/jobs/fit\n",
        "sys/fs/cgroup/jobs/fit/memory.max": "max\n",
        "sys/fs/cgroup/jobs/memory.max": "5000\n",
    }
    write_files(tmp_path, files)
    assert cgroups.get_memory_limit(str(tmp_path)) == 5000 + 1024
