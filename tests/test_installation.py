"""Compilation, its cache, and the direction of imports."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import data_for, quick
from numpy.testing import assert_array_equal

import sklearn_grbm
from sklearn_grbm._backends import get_backend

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
    (tmp_path / PACKAGE.name / "_backends" / "__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    assert run(COUNT_COMPILATIONS, tmp_path, **homes)[1] > 0
    assert not list(tmp_path.rglob("*.nbi"))


def test_imports_run_one_way():
    forbidden = {"_core": r"sklearn\b", "_backends": r"sklearn\b|\.\."}
    for folder, pattern in forbidden.items():
        for path in (PACKAGE / folder).rglob("*.py"):
            assert not re.search(rf"^(from|import) ({pattern})", path.read_text(), re.M), path


def test_torch_is_not_imported_unasked(tmp_path):
    assert run("import sys, sklearn_grbm; print(int('torch' in sys.modules))", tmp_path) == [0]


def test_a_model_from_a_gpu_opens_without_torch(estimator, monkeypatch):
    X = data_for(estimator)
    rbm = quick(estimator).fit(X)
    expected = rbm.transform(X)
    monkeypatch.setitem(sys.modules, "torch", None)
    get_backend.cache_clear()
    opened = pickle.loads(pickle.dumps(rbm.set_params(device="cuda")))
    for method in opened.fit, opened.transform:
        with pytest.raises(ImportError, match=r"'gpu' extra.*set_params\(device='cpu'\)"):
            method(X)
    assert_array_equal(opened.set_params(device="cpu").transform(X), expected)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CPU", 0, None])
def test_unknown_device(estimator, device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        quick(estimator, device=device).fit(data_for(estimator))
