"""Each special case of training, on and off, over five seeds.

    python examples/benchmarks/ablations.py FOLDER [CASE ...] [--cache FOLDER] [--n-jobs N]

FOLDER is as for likelihood.py. A row gives what a case gains over the same fits without it, as the
mean and the standard error over the seeds. A case is turned off by patching the package.
"""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from ablation_tasks import TASKS, measure
from joblib import Memory, Parallel, delayed
from threadpoolctl import threadpool_limits

N_SEEDS = 5


class Case(NamedTuple):
    off: dict[str, Any]
    """What to put in place of each of these names in the package."""
    tasks: list[str]


def returning(value: Any) -> Any:
    return lambda *_, **__: value


BALANCING = "_core.training.balancing."
MODES = ["pendigits", "auto_mpg, one-hot", "soybean bits", "pendigits bits"]
TABLES = ["telco_churn table", "auto_mpg table"]
NUMBERS = ["vehicle", "phoneme", "satellite"]
CASES = {
    "settling": Case({BALANCING + "_SETTLING_GAP": np.inf}, MODES),
    "balancing": Case({BALANCING + "_balanced": lambda result, *_: result}, MODES + TABLES),
    "excused losses": Case(
        {"_core.training.early_stopping.EarlyStopping._excuse": returning(False)}, MODES
    ),
    "partial whitening": Case(
        {
            f"_estimator.{module}.initial_decorrelation": lambda matrix, _: np.eye(len(matrix))
            for module in ("gaussian_data", "table_data")
        },
        ["vehicle", "satellite", "vehicle table"],
    ),
    "noise freed at 0.8, not 0.5": Case({"_gaussian.full_noise_from": returning(0.5)}, NUMBERS),
    "noise freed late": Case({"_gaussian.full_noise_from": returning(0.0)}, NUMBERS),
    "linear units": Case(
        {
            "_core.linear_units.n_reserved": returning(0),
            "_core.tables.features.n_reserved": returning(0),
        },
        [*NUMBERS, "auto_mpg table", "vehicle table"],
    ),
    "all units linear": Case({"_core.linear_units._is_as_likely": returning(False)}, ["pima"]),
    "start on far clusters": Case(
        {"_estimator.fitting._MAX_CLUSTER_START_UNITS": 0}, ["blobs", "binary blobs"]
    ),
    "ZCA veto": Case({"_estimator.gaussian_data.zca_skews_clusters": returning(False)}, ["blobs"]),
    "jumps in tables": Case({"_mixed.attends_to_modes": returning(False)}, TABLES),
    "indicator units": Case(
        {"_core.units.gaussian.with_indicator_units": lambda rbm, _: rbm},
        ["nmes, one-hot", "auto_mpg, one-hot"],
    ),
    "merged copies": Case(
        {"_estimator.weights.merged_copies": lambda X, weights, _: (X, weights)},
        ["vehicle, 5 copies"],
    ),
    "sparse start": Case({"_bernoulli._MIN_SPARSE_UNITS": np.inf}, ["pendigits bits"]),
    "boost of short runs": Case(
        {"_core.units.bernoulli.BernoulliUnits.max_short_run_boost": 1},
        ["pendigits bits, short", "spambase bits, short"],
    ),
    "tables start at 0.03 on": Case({"_core.units.mixed._INITIAL_ACTIVITY": 0.2}, TABLES),
    "Gaussians start at 0.2 on": Case({"_core.units.gaussian.INITIAL_ACTIVITY": 0.03}, NUMBERS),
    "fewer updates for tables": Case({"_core.units.mixed._USEFUL_EPOCHS": 10**6}, TABLES),
    "fewer updates for wide rows": Case(
        {"_estimator.defaults._MIN_UPDATES_FOR_IMAGES": 8000}, ["spambase"]
    ),
    "150 epochs for few units": Case(
        {"_core.units.gaussian.GaussianUnits.default_epochs": returning(40)}, ["sources, 16 units"]
    ),
    "halved chains": Case(
        {"_estimator.defaults._UNITS_WITH_HALF_CHAINS": ()}, ["pendigits, 256 units"]
    ),
    "ZCA for sparse sources": Case(
        {"_estimator.gaussian_data._look_like_sparse_sources": returning(False)}, ["sources"]
    ),
    "ICA start": Case({"_gaussian.suits_ica": returning(False)}, ["sources"]),
    "search of spare weights": Case({"_core.ica_init.assembly._SPARE_SCALES": (0.1,)}, ["sources"]),
    "joint warps": Case(
        {"_estimator.table_data.refined_warps": lambda warps, *_: warps},
        ["auto_mpg table", "vehicle table"],
    ),
    "retry at a lower rate": Case({"_estimator.fitting._RETRY_SLOWDOWN": 1}, ["spambase"]),
}


def run(case: str | None, task: str, folder: Path, seed: int) -> list[float]:
    """Measure one fit with this case turned off, or with none."""
    with ExitStack() as stack, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name, value in CASES[case].off.items() if case else ():
            stack.enter_context(patch(f"sklearn_grbm.{name}", value))
        return measure(TASKS[task], folder, seed)


def gain(on: np.ndarray, off: np.ndarray, digits: int) -> str:
    differences = on - off
    if np.isnan(differences).all():
        return ""
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{differences.mean():+.{digits}f} ± {error:.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"default: all of {list(CASES)}")
    parser.add_argument("--cache", type=Path, help="keeps finished fits, so that a run can resume")
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    cached = delayed(Memory(options.cache, verbose=0).cache(run))
    results: dict[tuple[str | None, str], np.ndarray] = {}
    print("| Case | Data | Nats | Features | Share error | Time |\n|---|---|--:|--:|--:|--:|")
    for case in options.cases or CASES:
        keys = [(each, task) for task in CASES[case].tasks for each in (None, case)]
        keys = [key for key in keys if key not in results]
        jobs = (cached(*key, options.folder, seed) for key in keys for seed in range(N_SEEDS))
        measured = np.reshape(Parallel(options.n_jobs)(jobs), (len(keys), N_SEEDS, -1))
        results |= zip(keys, measured, strict=True)
        for task in CASES[case].tasks:
            on, off = results[None, task].T, results[case, task].T
            gains = " | ".join(map(gain, on, off, (2, 1, 3)))
            ratio = np.median(on[-1]) / np.median(off[-1])
            print(f"| {case} | {task} | {gains} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
