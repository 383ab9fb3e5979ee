"""Large data, saved models and parallel work."""

import io
import pickle
import pickletools
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from helpers import BITS, assert_same_model, data_for, quick
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.model_selection import GridSearchCV

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, _persistence
from sklearn_grbm._core import rows

SAVED = sorted((Path(__file__).parent / "saved").glob("*.pickle"))


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.parametrize("storage", ["sparse", "memmap"])
def test_large_input_is_read_a_little_at_a_time(estimator, storage, tmp_path, monkeypatch):
    X = np.maximum(data_for(estimator, 5000, 30), 0).astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    stored = sparse.csr_array(X) if storage == "sparse" else np.load(tmp_path / "X.npy", "r")
    expected, sizes, dense = quick(estimator, max_iter=1).fit(X), [], rows.dense
    monkeypatch.setattr(rows, "dense", lambda block: sizes.append(block.shape[0]) or dense(block))
    assert rows.Rows.of(stored, lambda block: block).matrix is stored
    rbm = quick(estimator, max_iter=1).fit(stored)
    assert rbm.score(stored) == pytest.approx(expected.score(X))
    assert_allclose(rbm.transform(stored), expected.transform(X), atol=1e-5)
    assert 0 < max(sizes) <= 1024


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_wide_data_needs_no_square_matrix():
    X = np.random.default_rng(0).normal(size=(20, 100_000))
    rbm = quick(GaussianBinaryRBM, 2, max_iter=1).fit(X)
    assert rbm.whitener_.method == "standardize"
    assert np.isfinite(rbm.denoise(X[:2], 1.0)).all()
    with pytest.raises(ValueError, match="limit is 16384 columns"):
        rbm.set_params(whiten="zca").fit(X)


@pytest.mark.parametrize("sampler", ["auto", "cd", "pt"])
@pytest.mark.parametrize("library", [pickle, joblib])
def test_a_saved_model_resumes_bit_for_bit(estimator, sampler, library):
    X, file = data_for(estimator), io.BytesIO()
    rbm = quick(estimator, sampler=sampler, momentum=0.5).fit(X).partial_fit(X[:30])
    library.dump(rbm, file)
    loaded = library.load(io.BytesIO(file.getvalue()))
    assert_same_model(loaded.partial_fit(X), rbm.partial_fit(X))


def test_scores_are_identical_in_a_new_process(estimator, tmp_path):
    X = data_for(estimator)
    rbm = quick(estimator, partition="ais").fit(X)
    joblib.dump((rbm, X), tmp_path / "model")
    code = "import joblib, sys; m, X = joblib.load(sys.argv[1], 'r'); print(repr(m.score(X)))"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"])
    assert float(printed) == rbm.score(X)


def test_a_saved_model_holds_plain_state_and_no_rows(estimator):
    sizes = []
    for n_rows in (2000, 8000):
        X = data_for(estimator, n_rows, 37)
        rbm = quick(estimator, max_iter=2, partition="ais", ais_steps=200, sampler="pcd").fit(X)
        rbm.score(X)
        sizes.append(len(saved := pickle.dumps(rbm, protocol=3)))
    assert abs(sizes[0] - sizes[1]) < 1000
    classes = {name for op, name, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    ours = {name.split()[1] for name in classes if not name.startswith("numpy")}
    assert ours <= {estimator.__name__, "Whitener"}
    arrays = [*rbm._anchor, *(value for value in rbm._state.values() if hasattr(value, "shape"))]
    assert not any(array.ndim == 2 and array.shape[1] == 37 for array in arrays)


def test_a_file_from_a_later_format_is_refused(estimator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_persistence, "FORMAT_VERSION", 99)
        saved = pickle.dumps(estimator())
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("name", ["gaussian", "bernoulli"])
def test_files_from_earlier_releases_open_whole(name):
    """Each file holds a model, some rows and their scores. Add files; never replace one."""
    paths = [path for path in SAVED if path.stem.startswith(name)]
    assert paths[-1].stem == f"{name}_format_{_persistence.FORMAT_VERSION}"
    for path in paths:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InconsistentVersionWarning)
            rbm, X, scores = pickle.loads(path.read_bytes())
        assert_allclose(rbm.score_samples(X), scores, rtol=1e-10)
        assert set(rbm.get_params()) == set(type(rbm)().get_params())
        assert rbm.partial_fit(X).score(X) == pytest.approx(np.mean(scores), abs=0.3)


def parallel_work(estimator, n_jobs):
    X = data_for(estimator, 300)
    rbm = quick(estimator, n_init=3, partition="ais", ais_chains=300, n_jobs=n_jobs).fit(X)
    grid = {"learning_rate": [0.003, 0.03]}
    search = GridSearchCV(quick(estimator), grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(X)
    return np.append(rbm.score_samples(X), search.cv_results_["mean_test_score"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_results_do_not_depend_on_n_jobs(estimator, backend):
    expected = parallel_work(estimator, 1)
    with joblib.parallel_config(backend):
        assert_array_equal(parallel_work(estimator, 2), expected)


def test_concurrent_scores(estimator):
    X = data_for(estimator)
    shared, private = (quick(estimator, partition="ais").fit(X) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(shared.score, [X] * 8)) == {private.score(X)}


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as local, Client(local) as client:
        yield client


def test_dask(estimator, cluster):
    import dask.array

    def n_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    expected, before = parallel_work(estimator, 1), n_tasks()
    with joblib.parallel_config("dask"):
        assert_array_equal(parallel_work(estimator, 2), expected)
    assert n_tasks() > before

    X, streamed, local = data_for(estimator, 600), quick(estimator), quick(estimator)
    for block in dask.array.from_array(X, chunks=(200, -1)).blocks:
        streamed.partial_fit(block.compute())
    for chunk in np.split(X, 3):
        local.partial_fit(chunk)
    assert_same_model(streamed, local)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, np.float64])
def test_bits_read_in_place_give_the_model_that_a_copy_gives(dtype):
    X, rbm = BITS[:300].astype(dtype), quick(BernoulliRBMInductive, 4, max_iter=2)
    assert_same_model(clone(rbm).fit(X), rbm.fit(np.asfortranarray(X)))
