"""Detects the instruction sets that the CPU supports."""

from treecore._core.runtime.primitives cimport cpu_has_avx2


def has_avx2():
    return cpu_has_avx2()
