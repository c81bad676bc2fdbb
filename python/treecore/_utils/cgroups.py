"""The CPU and memory limits of this process, read from its Linux control groups (cgroups)."""

import functools
import math
import os
import re
from collections.abc import Iterator


@functools.cache
def get_cpu_quota(root: str = "/") -> float:
    """Return the lowest quota, in CPUs, of this process's cgroup and its ancestors."""
    quota = math.inf
    for directory in _find_cgroup_directories(root, "cpu"):
        v1_setting = " ".join(_read_text(directory, name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
        match (_read_text(directory, "cpu.max") or v1_setting).split():
            case [runtime, period] if runtime.isdecimal():  # "max" and "-1" mean no limit
                quota = min(quota, int(runtime) / int(period))
    return quota


def get_memory_limit(root: str = "/") -> float:
    """Return the minimum of physical memory and the cgroup limits, plus swap, in bytes; or infinity off Linux."""
    lines = (line.split() for line in _read_text(root, "proc/meminfo").splitlines())
    sizes = {fields[0]: 1024 * int(fields[1]) for fields in lines if fields[0] in ("MemTotal:", "SwapTotal:")}
    directories = _find_cgroup_directories(root, "memory")
    files = ((directory, name) for directory in directories for name in ("memory.max", "memory.limit_in_bytes"))
    limits = [int(text) for file in files if (text := _read_text(*file).strip()).isdecimal()]
    return min([sizes.get("MemTotal:", math.inf), *limits]) + sizes.get("SwapTotal:", 0)


def _find_cgroup_directories(root: str, controller: str) -> Iterator[str]:
    """Yield the directories of this process's cgroup and its visible ancestors, for cgroup v1 and v2."""
    mounts = [*_read_cgroup_mounts(root)]
    for line in _read_text(root, "proc/self/cgroup").splitlines():
        _, controller_list, cgroup_path = line.split(":", 2)
        if controller_list and controller not in controller_list.split(","):
            continue
        # The line of cgroup v2 has an empty controller list.
        hierarchy_mounts = [
            (mount_root, mount_point)
            for file_system, options, mount_root, mount_point in mounts
            if (controller in options if controller_list else file_system == "cgroup2")
        ]
        for mount_root, mount_point in hierarchy_mounts or _list_default_mounts(controller_list):
            names, root_names = (path.rstrip("/").split("/") for path in (cgroup_path, mount_root))
            # A container may mount a subtree of the hierarchy. Its limits apply only if the process is inside it.
            if names[: len(root_names)] == root_names and ".." not in names[len(root_names) :]:
                for end in range(len(root_names), len(names) + 1):
                    yield os.path.join(root, mount_point.lstrip("/"), *names[len(root_names) : end])


def _read_cgroup_mounts(root: str) -> Iterator[tuple[str, list[str], str, str]]:
    """Yield (file system type, superblock options, mount root, mount point) from /proc/self/mountinfo."""
    for line in _read_text(root, "proc/self/mountinfo").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        if file_system_fields.startswith("cgroup"):
            file_system, *_, options = file_system_fields.split(" ")
            mount_root, mount_point = map(_unescape_octal, mount_fields.split(" ")[3:5])
            yield file_system, options.split(","), mount_root, mount_point


def _unescape_octal(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _list_default_mounts(controller_list: str) -> list[tuple[str, str]]:
    """Return the conventional (mount root, mount point) pairs, for a hierarchy that mountinfo does not list."""
    controllers = sorted(controller_list.split(","))
    return [("/", f"/sys/fs/cgroup/{name}") for name in {controller_list, ",".join(controllers), *controllers}]


def _read_text(directory: str, name: str) -> str:
    try:
        with open(os.path.join(directory, name), "rb") as file:  # pathlib is slow to import
            return os.fsdecode(file.read())  # mountinfo has paths in any encoding
    except OSError:
        return ""
