"""Selection of the baseline or the AVX2 build of the kernels at import time.

The AVX2 build mirrors the kernel packages under avx2/. They are namespace packages, so with that directory first on
`treecore.__path__` every import resolves to its modules, including the imports between kernels.
"""

import os
import sys

from treecore._core.runtime.cpu import has_avx2

_requested = os.environ.get("TREECORE_INSTRUCTION_SET") or "auto"
if _requested not in ("auto", "baseline"):
    raise ValueError(f"TREECORE_INSTRUCTION_SET is {_requested!r}; set it to 'auto' or 'baseline'.")

_avx2_directory = os.path.join(os.path.dirname(os.path.dirname(__file__)), "avx2")

instruction_set = "avx2" if _requested == "auto" and has_avx2() and os.path.isdir(_avx2_directory) else "baseline"
if instruction_set == "avx2":
    sys.modules["treecore"].__path__ = [_avx2_directory, *sys.modules["treecore"].__path__]
