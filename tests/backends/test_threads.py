"""Kernels on several threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import joblib
import numpy as np
import pytest
import threadpoolctl
from helpers import data_for, quick
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import ThreadpoolController, threadpool_limits

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm._backends import threads


def counts():
    return {pool["num_threads"] for pool in ThreadpoolController().select(user_api="blas").info()}


def n_kernel_threads():
    """The ranges that 99 costly pieces are split into."""
    ranges = []
    threads.run_in_threads(lambda *edges: ranges.append(edges), 99, 1e12)
    return len(ranges)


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


@pytest.mark.filterwarnings("ignore:The model", "ignore:log Z")
@pytest.mark.parametrize(
    ("estimator", "principle"),
    [(GaussianBinaryRBM, "ml"), (BernoulliRBMInductive, "sml"), (BernoulliRBMInductive, "pl")],
)
@pytest.mark.usefixtures("short_runs")
@pytest.mark.slow
def test_restarts_and_annealing_do_not_depend_on_threads(estimator, principle, monkeypatch):
    """Which is what keeps them independent of ``n_jobs``, as workers get fewer threads."""
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    X, models, estimates = data_for(estimator, 100, 137), [], []
    for limit in 1, 3:
        with threadpool_limits(limit):
            rbm = quick(estimator, 150, principle=principle, max_iter=5, n_init=2, ais_steps=20)
            models.append(rbm.fit(X))
            estimates.append(rbm.log_partition("ais").value)
    # The caller's own BLAS turns the runs' results into the attributes, in float64.
    assert_allclose(*(rbm.components_ for rbm in models), rtol=1e-9, atol=1e-12)
    assert estimates[0] == pytest.approx(estimates[1], rel=1e-12)


@pytest.mark.filterwarnings("ignore:The model")
def test_a_fit_in_parts_is_the_same_on_any_threads_and_close_to_a_whole_one(estimator, monkeypatch):
    X = data_for(estimator, 200, 70)
    whole = quick(estimator, 80, max_iter=1).fit(X)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    with threadpool_limits(2), threads.serial_blas():
        in_two_threads = quick(estimator, 80, max_iter=1).fit(X)
    assert_same_model(in_two_threads, quick(estimator, 80, max_iter=1).fit(X))
    np.testing.assert_allclose(in_two_threads.transform(X), whole.transform(X), atol=1e-3)


def test_overlapping_holders_give_blas_its_threads_back():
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


class Actor:
    """A thread that enters and leaves contexts on request, so that a test fixes the order."""

    def __init__(self):
        self.pool, self.stack = ThreadPoolExecutor(1), ExitStack()

    def do(self, function):
        return self.pool.submit(function).result(30)

    def enter(self, context, *arguments):
        self.do(lambda: self.stack.enter_context(context(*arguments)))

    def leave(self):
        self.do(self.stack.close)


def set_limit(n_threads):
    """As an environment variable would: it is reserved for no thread."""
    threadpool_limits(n_threads)
    if release := getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", None):
        release()


@pytest.fixture
def actors():
    """Two threads. They and the main thread start at a limit of 2."""
    pair = Actor(), Actor()
    with threadpool_limits(2):
        set_limit(2)
        for actor in pair:
            actor.do(lambda: set_limit(2))
        yield pair
        for actor in pair:
            actor.leave()
            actor.pool.shutdown()


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_holders_in_two_threads_leave_in_any_order(actors, first_to_leave):
    for actor in actors:
        actor.enter(threads.serial_blas)
    assert [actor.do(n_kernel_threads) for actor in actors] == [2, 2]
    assert n_kernel_threads() == 1
    actors[first_to_leave].leave()
    assert actors[1 - first_to_leave].do(counts) == {1}
    actors[1 - first_to_leave].leave()
    assert [actor.do(counts) for actor in actors] == [{2}, {2}]
    with threadpool_limits(1):
        assert counts() == {1}


@pytest.mark.filterwarnings("ignore:The model", "ignore:log Z")
@pytest.mark.usefixtures("short_runs")
def test_fits_in_several_threads_match_serial_ones_and_give_the_limit_back(actors):
    X = data_for(BernoulliRBMInductive, 100, 137)

    def fit(seed):
        rbm = quick(BernoulliRBMInductive, 150, max_iter=3 + seed, n_init=2, random_state=seed)
        rbm.set_params(balance_modes=not seed)  # That takes most of the time.
        return rbm.fit(X)

    results = [
        joblib.Parallel(n_jobs, backend="threading")(joblib.delayed(fit)(i) for i in range(6))
        for n_jobs in (3, 1)
    ]
    assert_array_equal(*([rbm.components_ for rbm in models] for models in results))
    assert counts() == {2}
    with threadpool_limits(1):
        assert counts() == {1}


def test_an_interrupt_gives_the_limit_back(actors):
    with pytest.raises(KeyboardInterrupt), threads.serial_blas():
        raise KeyboardInterrupt
    assert (counts(), n_kernel_threads()) == ({2}, 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_child_forked_by_a_holder_leaves_the_cores_to_its_parent(actors):
    with threads.serial_blas(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(n_kernel_threads) == 1


class PerThreadBlas(threading.local):
    """A library's controller, with MKL's kind of limit."""

    user_api, prefix, filepath, num_threads = "blas", "libmkl_rt", "libmkl_rt.so", 4

    def set_num_threads(self, n_threads):
        self.num_threads = n_threads

    def info(self, *_, **__):
        names = "user_api", "prefix", "filepath", "num_threads"
        return {name: getattr(self, name) for name in names}


@pytest.fixture
def pretend(monkeypatch):
    """Let threadpoolctl find only these libraries."""

    def pretend(*libraries):
        def find(controller):
            controller.lib_controllers = list(libraries)

        monkeypatch.setattr(ThreadpoolController, "__init__", find)
        monkeypatch.setattr(threads, "_BY_PROCESS", {})

    return pretend


def test_a_limit_for_each_thread_is_held_and_restored_in_each(actors, pretend):
    pretend(PerThreadBlas())
    first, second = actors
    first.do(lambda: set_limit(3))
    for actor in actors:
        actor.enter(threads.serial_blas)
    assert [first.do(counts), second.do(counts), counts()] == [{1}, {1}, {4}]
    assert [actor.do(n_kernel_threads) for actor in actors] == [3, 4]
    first.leave()
    assert [actor.do(counts) for actor in actors] == [{3}, {1}]
    second.leave()
    assert second.do(counts) == {4}


def test_threadpool_limits_reaches_the_kernels_where_blas_is_unseen(pretend):
    openmp = PerThreadBlas()
    openmp.user_api = "openmp"
    pretend(openmp)
    with threadpool_limits(3), threads.serial_blas():
        assert n_kernel_threads() == 3
