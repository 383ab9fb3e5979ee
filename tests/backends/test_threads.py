"""Kernels on several threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import data_for, quick, to_flat
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm._backends import threads


def pieces_and_threads(n_pieces, work, n_expected):
    """No piece ends before all have begun, so each needs a thread of its own."""
    barrier, seen = threading.Barrier(n_expected, timeout=30), []

    def kernel(first, last):
        barrier.wait()
        seen.append((range(first, last), threading.get_ident()))

    with threads.serial_blas():
        threads.run_in_threads(kernel, n_pieces, work)
    return sorted(i for pieces, _ in seen for i in pieces), len({thread for _, thread in seen})


@pytest.mark.parametrize(
    ("limit", "n_pieces", "work", "n_threads"),
    [(1, 7, 1e9, 1), (2, 7, 1e9, 2), (2, 1, 1e9, 1), (2, 7, 1e3, 1)],
)
def test_takes_as_many_threads_as_blas_may_and_the_work_repays(limit, n_pieces, work, n_threads):
    with threadpool_limits(limit):
        assert pieces_and_threads(n_pieces, work, n_threads) == ([*range(n_pieces)], n_threads)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_child_gets_threads_of_its_own():
    with threadpool_limits(2):
        pieces_and_threads(2, 1e9, 2)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(pieces_and_threads, (2, 1e9, 2)) == ([0, 1], 2)


@pytest.mark.filterwarnings("ignore:The model fits", "ignore:log Z")
@pytest.mark.parametrize(
    ("estimator", "principle"),
    [(GaussianBinaryRBM, "ml"), (BernoulliRBMInductive, "sml"), (BernoulliRBMInductive, "pl")],
)
def test_restarts_and_annealing_do_not_depend_on_threads(estimator, principle, monkeypatch):
    """Which is what keeps them independent of ``n_jobs``, as workers get fewer threads."""
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    X, models, estimates = data_for(estimator, 100, 137), [], []
    for limit in 1, 3:
        with threadpool_limits(limit):
            rbm = quick(estimator, 150, principle=principle, max_iter=5, n_init=2, ais_steps=20)
            models.append(rbm.fit(X))
            estimates.append(rbm.log_partition("ais").value)
    # What the runs return. The caller's own process then turns it into the public attributes.
    assert_array_equal(*(to_flat(rbm._state.training.rbm) for rbm in models))
    assert estimates[0] == pytest.approx(estimates[1], rel=1e-12)


def test_overlapping_holders_give_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        with threads.serial_blas():
            with threads.serial_blas():
                assert pieces_and_threads(2, 1e9, 2) == ([0, 1], 2)
            assert counts() == {1}
        assert counts() == {2}


def test_work_is_done_after_the_pool_has_shut_down(monkeypatch):
    """As it has for a fit in a background thread, once the main thread ends."""
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    monkeypatch.setattr(threads._threads(), "pool", closed)
    with threadpool_limits(2):
        assert pieces_and_threads(7, 1e9, 1) == ([*range(7)], 1)
