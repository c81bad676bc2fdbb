"""This module compiles a Cython extension against the installed package, as a user's setup.py would."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import treecore

_SETUP_SCRIPT = """
from Cython.Build import cythonize
from setuptools import Extension, setup

extension = Extension({name!r}, [{name!r} + ".pyx"], include_dirs=[{include_directory!r}], **{options!r})
setup(script_args=["build_ext", "--inplace"], ext_modules=cythonize([extension], language_level=3))
"""
# Optimization would take most of the build time, and the extensions only call into treecore.
_NO_OPTIMIZATION_FLAGS = [] if sys.platform == "win32" else ["-O0"]


def build_extension(source_path, build_directory, *, language="c", flags=()):
    """Build the .pyx file in `build_directory` and import it. `flags` go to both the compiler and the linker."""
    name = source_path.stem
    shutil.copy(source_path, build_directory)
    options = {
        "language": language,
        "extra_compile_args": [*_NO_OPTIMIZATION_FLAGS, *flags],
        "extra_link_args": list(flags),
    }
    script = _SETUP_SCRIPT.format(name=name, include_directory=treecore.get_include(), options=options)
    search_paths = [str(Path(treecore.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_paths))}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=build_directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    (library_path,) = [path for path in build_directory.glob(f"{name}.*") if path.suffix in (".so", ".pyd")]
    return import_from_path(name, library_path)


def import_from_path(name, path):
    """Import a source file or a compiled extension, without adding it to sys.modules."""
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
