"""Compiling the kernels, and their cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import sklearn_grbm

PACKAGE = Path(sklearn_grbm.__file__).parent
COUNT_COMPILATIONS = """
import numpy as np
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    import sklearn_grbm
    print(len(recorder.buffer))
    from sklearn_grbm._backends import get_backend
    get_backend("cpu").row_dots(*np.ones((2, 3, 3), np.float32))
    print(len(recorder.buffer))
"""


def run(code, folder, **variables):
    """Run code on a fresh copy of the package in ``folder``, and return the numbers printed."""
    if not (folder / PACKAGE.name).exists():
        shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pyc*"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return [int(line) for line in result.stdout.split()]


def test_import_compiles_nothing_and_later_processes_reuse_the_cache(tmp_path):
    on_import, on_first_use = run(COUNT_COMPILATIONS, tmp_path)
    assert on_import == 0 < on_first_use
    assert run(COUNT_COMPILATIONS, tmp_path) == [0, 0]


def test_works_where_no_cache_can_be_written(tmp_path):
    """A file in each folder's place stops even the superuser."""
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pyc*"))
    (tmp_path / PACKAGE.name / "_backends" / "cpu" / "__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    assert run(COUNT_COMPILATIONS, tmp_path, **homes)[1] > 0
    assert not list(tmp_path.rglob("*.nbi"))


def test_optional_packages_are_not_imported_unasked(tmp_path):
    """Empty stand-ins make an import show, whether or not the real package is installed."""
    names = ["torch", "triton", "matplotlib", "PIL"]
    for name in names:
        (tmp_path / f"{name}.py").touch()
    count = f"print(len(sys.modules.keys() & {names}))"
    code = f"import sys, sklearn_grbm; {count}; import {', '.join(names)}; {count}"
    assert run(code, tmp_path) == [0, len(names)]
