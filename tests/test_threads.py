"""Kernels on several threads."""

import multiprocessing
import threading

import numpy as np
import pytest
from helpers import BITS, assert_same_model, quick
from threadpoolctl import threadpool_limits

from sklearn_grbm import BernoulliRBMInductive
from sklearn_grbm._backends import threads


def pieces_and_threads(n_pieces, work, n_expected):
    """No piece ends before all have begun, so each needs a thread of its own."""
    barrier, seen = threading.Barrier(n_expected, timeout=30), []

    def kernel(first, last):
        barrier.wait()
        seen.append((range(first, last), threading.get_ident()))

    threads.spread(kernel, n_pieces, work)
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


@pytest.mark.filterwarnings("ignore:The model fits")
@pytest.mark.parametrize("principle", ["sml", "pl"])
def test_the_number_of_threads_does_not_change_the_model(principle, monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    X, models = np.hstack([BITS[:60], BITS[60:120], BITS[120:180, :9]]), []
    for limit in 1, 3:
        with threadpool_limits(limit):
            models.append(quick(BernoulliRBMInductive, 150, principle=principle, max_iter=5).fit(X))
    assert_same_model(*models)
