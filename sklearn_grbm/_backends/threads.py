"""Spreading a serial kernel over cores.

It takes as many threads as BLAS may, so whatever limits those (joblib in its workers,
``threadpoolctl``, ``OMP_NUM_THREADS``) limits these too. Each piece of a result is computed by one
thread in one order, so their number never changes it.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_WORK_PER_THREAD = 4e6  # About 0.1 ms: twice what it costs to wake a thread and wait for it.


@cache
def _libraries() -> list[Any]:
    controller = ThreadpoolController()
    return controller.select(user_api="blas").lib_controllers or controller.lib_controllers


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, as a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="sklearn_grbm")


def spread(kernel: Callable[..., None], n_pieces: int, work: float, *arguments: Any) -> None:
    """Call ``kernel(*arguments, first, last)`` on ranges that cover ``range(n_pieces)``.

    ``work`` is about how many multiply-adds BLAS would do in the time that all pieces take.
    """
    n_threads = min(n_pieces, int(work / _WORK_PER_THREAD))
    if n_threads > 1:
        n_threads = min(n_threads, min((blas.num_threads for blas in _libraries()), default=1))
    if n_threads < 2:
        kernel(*arguments, 0, n_pieces)
        return
    edges = [-(-i * n_pieces // n_threads) for i in range(n_threads + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(kernel, *arguments, *edges[i : i + 2]) for i in range(1, n_threads)]
    kernel(*arguments, *edges[:2])
    for i, other in enumerate(others, 1):
        if other.cancel():  # No core was free to start it.
            kernel(*arguments, *edges[i : i + 2])
        else:
            other.result()
