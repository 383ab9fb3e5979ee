"""Threads on the CPU. At any time they belong either to BLAS or to the kernels.

BLAS's idle threads spin, and would slow the kernels' own. So kernels are serial except under
``serial_blas``, where they take as many threads as BLAS had: whatever limits those (joblib in its
workers, ``threadpoolctl``, ``OMP_NUM_THREADS``) limits these too. Each piece of a kernel's result
is computed by one thread in one order, so the number of threads never changes the result.

threadpoolctl cannot see Apple's Accelerate. There BLAS keeps its threads, and kernels take as many
as OpenMP may.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from threadpoolctl import ThreadpoolController

_WORK_PER_THREAD = 4e6  # About 0.1 ms: twice what it costs to wake a thread and wait for it.
_WORK_PER_PAIR, _MAX_PAIRS = 5e7, 4  # Of parts. On one thread, many small products would be slow.


class SharedSetting:
    """A context that changes a setting of the whole process, for any number of threads at once.

    The first to enter calls ``change``, and the last to leave calls the function that it returned.
    """

    def __init__(self, change: Callable[[], Callable[[], None]]) -> None:
        self._change, self._lock, self._n_holders = change, threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_holders:
                self._undo = self._change()
            self._n_holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_holders -= 1
            if not self._n_holders:
                self._undo()


def _limits(libraries: ThreadpoolController) -> dict[str, int]:
    return {info["filepath"]: info["num_threads"] or 1 for info in libraries.info()}


class _Threads:
    """One process's thread pool, and its libraries' limits.

    OpenBLAS on pthreads, as in NumPy's wheels, has one limit for the process. MKL and OpenBLAS on
    OpenMP have one for each thread.
    """

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="sklearn_grbm")
        loaded = ThreadpoolController()
        self.blas, self.openmp = loaded.select(user_api="blas"), loaded.select(user_api="openmp")
        self.shared_limit = SharedSetting(self._lower_shared_limit)
        self.own = threading.local()  # Under `serial_blas`, it has the `n_threads` of the kernels.

    def _lower_shared_limit(self) -> Callable[[], None]:
        shared = self.blas.select(threading_layer="pthreads")
        self.users_limits, limiter = _limits(shared), shared.limit(limits=1)

        def restore() -> None:
            # threadpoolctl reserves OpenBLAS for the thread that sets it, until a block ends.
            with shared.select().limit():
                limiter.restore_original_limits()

        return restore


_BY_PROCESS: dict[int, _Threads] = {}  # A forked child inherits none of its parent's threads.


def _threads() -> _Threads:
    process = os.getpid()
    return _BY_PROCESS.get(process) or _BY_PROCESS.setdefault(process, _Threads())


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, and let the kernels use the others.

    Use it for work that is mostly kernels, or whose result must not depend on ``n_jobs``.
    BLAS rounds differently on each number of threads, and joblib's workers get fewer than their
    parent. Uses may nest, and overlap with other threads' in any order.
    """
    threads = _threads()
    if hasattr(threads.own, "n_threads"):
        yield
        return
    with threads.shared_limit:
        limits = _limits(threads.blas or threads.openmp) | threads.users_limits
        threads.own.n_threads = min(limits.values(), default=1)
        try:
            with threads.blas.limit(limits=1):
                yield
        finally:
            del threads.own.n_threads


def run_in_threads(kernel: Callable[..., None], n_pieces: int, work: float, *args: Any) -> None:
    """Call ``kernel(*args, first, last)`` on ranges that cover ``range(n_pieces)``.

    ``work`` estimates the time of all pieces, as the multiply-adds that BLAS does in that time.
    """
    n_threads = min(n_pieces, int(work / _WORK_PER_THREAD))
    if n_threads > 1:
        n_threads = min(n_threads, getattr(_threads().own, "n_threads", 1))
    if n_threads < 2:
        kernel(*args, 0, n_pieces)
        return
    edges = [-(-i * n_pieces // n_threads) for i in range(n_threads + 1)]
    calls = [partial(kernel, *args, *edges[i : i + 2]) for i in range(n_threads)]
    others: dict[int, Future[None]] = {}
    with suppress(RuntimeError):  # Once the main thread has ended, a pool takes no more work.
        for i in range(1, n_threads):
            others[i] = _threads().pool.submit(calls[i])
    for i, call in enumerate(calls):
        if i not in others or others[i].cancel():  # No other thread has started it.
            call()
        else:
            others[i].result()


def run_in_parts(function: Callable[[slice], None], size: int, work: float) -> None:
    """Call ``function(part)`` for parts of ``range(size)``.

    They depend on the work alone, so the function may round differently on other parts.
    """
    if work < 2 * _WORK_PER_THREAD:
        function(slice(0, size))
        return
    n_parts = 2 * int(min(max(work / _WORK_PER_PAIR, 1), _MAX_PAIRS))

    def run(first: int, last: int) -> None:
        for i in range(first, last):
            function(slice(size * i // n_parts, size * (i + 1) // n_parts))

    run_in_threads(run, n_parts, work)
