"""Time per update on one thread, as ratios within one run; and the cost of compiling.

    python examples/benchmarks/speed.py

Each figure is the difference between a longer and a shorter call of the public ``fit``, so it
counts reading the batches and leaves out the set-up. Rounds are interleaved, the clock is the
process's CPU time, and the fastest round of each call counts.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, recipes

BATCH, N_BATCHES, N_ROUNDS = 100, 20, 7
Job = Callable[[int], object]
"""Runs so many epochs."""

FIRST_FIT = """
import time, numpy as np, sklearn_grbm as s
X = np.random.default_rng(0).random((200, 20))
start = time.process_time()
s.{}(16, max_iter=1, principle="{}").fit(X)
print(time.process_time() - start)
"""


def fitting(estimator: object, X: np.ndarray) -> Job:
    name = "n_iter" if isinstance(estimator, BernoulliRBM) else "max_iter"
    return lambda n_epochs: estimator.set_params(**{name: n_epochs}, batch_size=BATCH).fit(X)


def five_products(n_visible: int, n_hidden: int) -> Job:
    shapes = (BATCH, n_visible), (BATCH, n_hidden), (n_visible, n_hidden)
    V, H, W = (np.random.default_rng(0).random(shape, np.float32) for shape in shapes)
    V_out, H_out, W_out = map(np.empty_like, (V, H, W))

    def run(n_epochs: int) -> None:
        for _ in range(n_epochs * N_BATCHES):
            np.matmul(H, W.T, out=V_out)
            for _ in range(2):
                np.matmul(V, W, out=H_out)
                np.matmul(V.T, H, out=W_out)

    return run


def report(title: str, jobs: dict[str, Job], n_epochs: int) -> None:
    """Print each job's time per update, and its ratio to the first job's."""
    best = {(name, n): np.inf for name in jobs for n in (1, 1 + n_epochs)}
    for _ in range(N_ROUNDS):
        for name, n in best:
            start = time.process_time()
            jobs[name](n)
            best[name, n] = min(best[name, n], time.process_time() - start)
    times = [(best[name, 1 + n_epochs] - best[name, 1]) / n_epochs / N_BATCHES for name in jobs]
    print(f"\n{title:44}{'ms':>8}{'ratio':>8}{'1/ratio':>9}")
    for name, seconds in zip(jobs, times, strict=True):
        ratio = seconds / times[0]
        print(f"  {name:42}{1e3 * seconds:8.3f}{ratio:8.2f}{1 / ratio:9.2f}")


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # These models are barely trained.
    rng = np.random.default_rng(0)
    real = rng.laplace(size=(BATCH * N_BATCHES, 195))
    gaussian = partial(GaussianBinaryRBM, 196, random_state=0)
    jobs = {
        "five float32 products": five_products(195, 196),
        "CD-1": fitting(gaussian(sampler="cd"), real),
        "CD-1, the paper's recipe": fitting(gaussian(**recipes.MELCHIOR_2017), real),
        "collapsed": fitting(gaussian(), real),
    }
    report("Gaussian, 195 x 196", jobs, 30)

    bits = (rng.random((BATCH * N_BATCHES, 784)) < 0.3).astype(np.float64)
    binary = partial(BernoulliRBMInductive, 500, random_state=0)
    jobs = {
        "BernoulliRBM, float64": fitting(BernoulliRBM(500, random_state=0), bits),
        "five float32 products": five_products(784, 500),
        **{name.upper(): fitting(binary(principle=name), bits) for name in ("sml", "pl", "rm")},
    }
    report("Binary, 784 x 500", jobs, 4)

    tracemalloc.start()
    binary(principle="pl", max_iter=1).fit(bits[:BATCH])
    share = tracemalloc.get_traced_memory()[1] / (BATCH * 784 * 500 * 4)
    tracemalloc.stop()
    print(f"\nPeak memory of a PL fit: {share:.2f} of one float32 batch x D x K array")

    print("\nFirst fit in a new process, seconds: with an empty cache, then with a full one")
    for case in ("GaussianBinaryRBM", "ml"), ("BernoulliRBMInductive", "pl"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_FIT.format(*case)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in "12")
        print(f"  {' '.join(case):42}{cold:8.1f}{warm:8.1f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
