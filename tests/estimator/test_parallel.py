"""Parallel work, through joblib and Dask."""

import functools
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from helpers import assert_same_model, data_for, quick
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV


def parallel_work(estimator, n_jobs):
    X = data_for(estimator, 300)
    rbm = quick(estimator, n_init=3, partition="ais", ais_chains=300, n_jobs=n_jobs).fit(X)
    grid = {"learning_rate": [0.003, 0.03]}
    search = GridSearchCV(quick(estimator), grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(X)
    return np.append(rbm.score_samples(X), search.cv_results_["mean_test_score"])


@functools.cache
def serial_work(estimator):
    return parallel_work(estimator, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
@pytest.mark.slow
def test_results_do_not_depend_on_n_jobs(estimator, backend):
    expected = serial_work(estimator)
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


@pytest.mark.slow
def test_dask(estimator, cluster):
    import dask.array

    def n_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    expected, before = serial_work(estimator), n_tasks()
    with joblib.parallel_config("dask"):
        assert_array_equal(parallel_work(estimator, 2), expected)
    assert n_tasks() > before

    X, streamed, local = data_for(estimator, 600), quick(estimator), quick(estimator)
    for block in dask.array.from_array(X, chunks=(200, -1)).blocks:
        streamed.partial_fit(block.compute())
    for chunk in np.split(X, 3):
        local.partial_fit(chunk)
    assert_same_model(streamed, local)
