"""Compiling the kernels, and their cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CPU, data_for, quick

import sklearn_grbm
from sklearn_grbm._backends.cpu import kernels, missing_cells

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


@pytest.mark.slow
def test_import_compiles_nothing_and_later_processes_reuse_the_cache(tmp_path):
    on_import, on_first_use = run(COUNT_COMPILATIONS, tmp_path)
    assert on_import == 0 < on_first_use
    assert run(COUNT_COMPILATIONS, tmp_path) == [0, 0]


@pytest.mark.slow
def test_a_read_only_package_is_cached_in_the_users_folder(tmp_path):
    """A file in the cache folder's place stops even the superuser."""
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pyc*"))
    (tmp_path / PACKAGE.name / "_backends" / "cpu" / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    assert run(COUNT_COMPILATIONS, tmp_path, **homes)[1] > 0
    assert list((tmp_path / "home").rglob("*.nbi"))


def test_optional_packages_are_not_imported_unasked(tmp_path):
    """Empty stand-ins make an import show, whether or not the real package is installed."""
    names = ["torch", "matplotlib", "PIL"]
    for name in names:
        (tmp_path / f"{name}.py").touch()
    count = f"print(len(sys.modules.keys() & {names}))"
    code = f"import sys, sklearn_grbm; {count}; import {', '.join(names)}; {count}"
    assert run(code, tmp_path) == [0, len(names)]


DRAW = """
import numpy as np
from sklearn_grbm._backends.cpu.kernels import draw_bits
bits = np.empty((1, 40), np.float32)
draw_bits(np.full_like(bits, 0.5), bits, np.zeros(1, np.uint64))
print("".join(str(int(bit)) for bit in bits[0]))
"""


@pytest.fixture
def backends(tmp_path):
    """A copy of the back ends alone, which is quick to import."""
    folder = tmp_path / PACKAGE.name / "_backends"
    shutil.copytree(PACKAGE / "_backends", folder, ignore=shutil.ignore_patterns("__pyc*"))
    (folder.parent / "__init__.py").touch()
    return folder


@pytest.mark.slow
def test_an_upgrade_of_a_file_that_a_kernel_calls_takes_effect(backends, tmp_path):
    before, callee = run(DRAW, tmp_path), backends / "cpu" / "jit.py"
    assert list(backends.rglob("kernels.draw_bits*.nbc"))
    callee.write_text(callee.read_text().replace("STREAM_STEP = ", "STREAM_STEP = 2 + "))
    assert run(DRAW, tmp_path) != before


@pytest.mark.slow
def test_rates_of_any_type_share_one_compiled_update(estimator):
    for rate, momentum in (0.01, 0.5), (np.float32(0.01), 0):
        quick(estimator, max_iter=2, learning_rate=rate, momentum=momentum).fit(data_for(estimator))
    assert len(kernels.optimizer_step.signatures) == len(CPU.lerp.signatures) == 1


COUNT_MACHINE_CODE = """
import gc
import numpy as np
from numba.core.codegen import JITCodeLibrary
from sklearn_grbm._backends.cpu import kernels
names, finish = [], JITCodeLibrary._finalize_specific
JITCodeLibrary._finalize_specific = lambda self: (names.append(self.name), finish(self))
for switch in gc.enable, gc.disable:
    switch()
    field = np.zeros((2, 3), np.float32 if gc.isenabled() else np.float64)
    kernels.sigmoid(field, field[0].copy())
    print(int(gc.isenabled()), int(np.allclose(field, 0.5)))
for name in "sigmoid", "add_bias", "exp":
    print(sum(own.startswith(name) for own in names))
"""


@pytest.mark.slow
def test_only_the_called_kernel_gets_machine_code_and_the_collector_is_restored(backends, tmp_path):
    assert run(COUNT_MACHINE_CODE, tmp_path) == [1, 1, 0, 1, 2, 0, 0]


@pytest.mark.slow
def test_all_work_on_missing_cells_shares_one_compiled_kernel():
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[::4, 1] = np.nan
    model = sklearn_grbm.MixedRBM(n_components=4, max_iter=2, random_state=0).fit(X)
    for method in model.score_samples, model.impute, model.transform:
        method(X)
    assert len(missing_cells._each_row.signatures) == 1
