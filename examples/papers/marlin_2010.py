"""Compare the inductive principles of Marlin, Swersky, Chen and de Freitas (2010).

    python examples/papers/marlin_2010.py --quick
    python examples/papers/marlin_2010.py --data FOLDER [--sets silhouettes newsgroups mnist]

FOLDER holds ``silhouettes.npz``, ``newsgroups.npz`` and ``mnist.npz``, each with the arrays
``X_train``, ``X_valid`` and ``X_test`` of bits, and labels ``y_train``, ``y_valid`` and ``y_test``.
Every setting is chosen on the validation rows. ``docs/marlin.md`` discusses the results.
"""

import argparse
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_grbm import BernoulliRBMInductive, LikelihoodWarning, analysis, recipes

Data = Mapping[str, np.ndarray]


class Plan(NamedTuple):
    """How large a model to train on a data set, and for how long."""

    n_components: int
    epochs: int
    trial_epochs: int


PLANS = {
    "silhouettes": Plan(500, epochs=100, trial_epochs=15),
    "newsgroups": Plan(500, epochs=100, trial_epochs=10),
    "mnist": Plan(500, epochs=30, trial_epochs=2),
}
QUICK_PLAN = Plan(16, epochs=100, trial_epochs=20)

DEFAULTS = "ml"
"""Beside the paper's recipes: the library's own defaults, for as many epochs and with no search."""

RATES = {
    "sml": (0.01, 0.03, 0.1),
    "cd": (0.01, 0.03, 0.1),
    "pl": (0.01, 0.03, 0.1),
    "rm": (0.03, 0.1, 0.3),
    "gsm": (0.001, 0.003, 0.01),
}
WEIGHT_DECAYS = (1e-4, 1e-3)
SVM_PENALTIES = (0.01, 0.1)
NOISE_LEVELS = (0.0, 0.1, 0.3, 0.5)
TRIAL_AIS_STEPS, AIS_STEPS = 200, 1000

# Read from the paper's bar charts: test log-likelihood, and classification error in percent.
PAPER = {
    "silhouettes": {
        "sml": (-122.0, 34.63),
        "cd": (-480.6, 35.10),
        "pl": (-190.9, 35.55),
        "rm": (-181.1, 34.24),
    },
    "newsgroups": {
        "sml": (-14.46, 19.03),
        "cd": (-14.76, 18.96),
        "pl": (-13.76, 19.46),
        "rm": (-15.13, 19.31),
    },
    "mnist": {
        "sml": (-115.4, 2.16),
        "cd": (-119.1, 2.15),
        "pl": (-209.6, 4.73),
        "rm": (-151.5, 2.65),
    },
}


def digits() -> Data:
    """A stand-in that ships with scikit-learn."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    data = {}
    for part, rows in zip(("train", "valid", "test"), np.split(order, [1000, 1300]), strict=True):
        data[f"X_{part}"], data[f"y_{part}"] = X[rows] > 7, y[rows]
    return data


def make_rbm(principle: str, plan: Plan, **params: Any) -> BernoulliRBMInductive:
    """The paper's recipe. GSM's gradients are too large for SGD, so it gets Adam."""
    own = {"cd": {"averaging": False}, "gsm": {"optimizer": "adam"}}.get(principle, {})
    params = recipes.MARLIN_2010 | {"principle": principle} | own | params
    return BernoulliRBMInductive(plan.n_components, random_state=0, **params)


def choose_settings(data: Data, principle: str, plan: Plan) -> dict[str, float]:
    """Choose the rate, then the weight decay, by the validation log-likelihood of short runs."""
    scores: dict[tuple[float, float], float] = {}

    def trial(rate: float, decay: float) -> None:
        rbm = make_rbm(principle, plan, learning_rate=rate, weight_decay=decay)
        rbm.set_params(max_iter=plan.trial_epochs, ais_steps=TRIAL_AIS_STEPS)
        with warnings.catch_warnings():  # Bad candidates are expected, and lose.
            warnings.simplefilter("ignore", LikelihoodWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)
            scores[rate, decay] = rbm.fit(data["X_train"]).score(data["X_valid"])

    for rate in RATES[principle]:
        trial(rate, WEIGHT_DECAYS[0])
    rate, _ = max(scores, key=scores.__getitem__)
    for decay in WEIGHT_DECAYS[1:]:
        trial(rate, decay)
    rate, decay = max(scores, key=scores.__getitem__)
    return {"learning_rate": rate, "weight_decay": decay}


def train(data: Data, principle: str, plan: Plan) -> tuple[BernoulliRBMInductive, float]:
    """Return the fitted model, and the CPU seconds of its final fit."""
    if principle == DEFAULTS:
        rbm = BernoulliRBMInductive(plan.n_components, max_iter=plan.epochs, random_state=0)
    else:
        settings = choose_settings(data, principle, plan)
        rbm = make_rbm(principle, plan, max_iter=plan.epochs, **settings)
    start = time.process_time()
    rbm.fit(data["X_train"])
    return rbm, time.process_time() - start


def log_likelihood(rbm: BernoulliRBMInductive, X: np.ndarray) -> dict[str, str]:
    """The figure that ``score`` gives, and the one from forward AIS alone."""
    rbm.set_params(ais_steps=AIS_STEPS)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score = rbm.score(X)
        in_doubt = any(issubclass(warning.category, LikelihoodWarning) for warning in caught)
        forward = -rbm.free_energy(X).mean() - rbm.log_partition("ais").value
    return {
        "Log-likelihood": f"{score:.2f}",
        "In doubt": "yes" if in_doubt else "no",
        "Forward AIS": f"{forward:.2f}",
    }


def classification_error(rbm: BernoulliRBMInductive, data: Data) -> float:
    """The test error, in percent, of a linear SVM on the hidden probabilities."""
    features = {part: rbm.transform(data[f"X_{part}"]) for part in ("train", "valid", "test")}
    candidates = (
        make_pipeline(
            StandardScaler(with_std=False), LinearSVC(C=C, dual=True, tol=0.1, random_state=0)
        ).fit(features["train"], data["y_train"])
        for C in SVM_PENALTIES
    )
    best = max(candidates, key=lambda svm: svm.score(features["valid"], data["y_valid"]))
    return 100 * (1 - best.score(features["test"], data["y_test"]))


def measure(rbm: BernoulliRBMInductive, seconds: float, data: Data, name: str) -> list[dict]:
    """One row of each table: the paper's two figures, noise, and settings and time."""
    X = data["X_test"]
    label = {"Principle": "Defaults" if rbm.principle == DEFAULTS else rbm.principle.upper()}
    paper_score, paper_error = PAPER.get(name, {}).get(rbm.principle, ("", ""))
    quality = log_likelihood(rbm, X) | {
        "Paper's": str(paper_score),
        "Error, %": f"{classification_error(rbm, data):.2f}",
        "Paper's, %": str(paper_error),
    }
    denoising = {
        f"De-noising {noise:.0%}": f"{analysis.denoising_error(rbm, X, noise, random_state=0):.4f}"
        for noise in NOISE_LEVELS
    }
    novelty = {
        f"Novelty {noise:.0%}": f"{analysis.novelty(rbm, X, noise, random_state=0):.1f}"
        for noise in NOISE_LEVELS[1:]
    }
    cost = {
        "Rate": f"{rbm.learning_rate_:.2g}",
        "Weight decay": str(rbm.weight_decay),
        "Epochs": str(rbm.n_iter_),
        "CPU seconds": f"{seconds:.1f}",
    }
    return [label | quality, label | denoising | novelty, label | cost]


def print_table(rows: tuple[dict[str, str], ...]) -> None:
    """Print Markdown, without the columns that are empty."""
    widths = {
        name: max(len(name), *(len(row[name]) for row in rows))
        for name in rows[0]
        if any(row[name] for row in rows)
    }
    header, rule = {name: name for name in widths}, {name: "-" * n for name, n in widths.items()}
    for row in (header, rule, *rows):
        print("|", " | ".join(row[name].rjust(n) for name, n in widths.items()), "|")
    print(flush=True)


def report(name: str, data: Data, plan: Plan) -> None:
    print(f"## {name}: {len(data['X_train'])} rows, {plan.n_components} hidden units\n", flush=True)
    results = [measure(*train(data, which, plan), data, name) for which in (*RATES, DEFAULTS)]
    for table in zip(*results, strict=True):
        print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--quick", action="store_true", help="a small model of scikit-learn's digits")
    mode.add_argument("--data", type=Path, metavar="FOLDER", help="the folder of .npz files")
    parser.add_argument("--sets", nargs="+", choices=PLANS, default=list(PLANS))
    args = parser.parse_args()
    if args.quick:
        report("digits", digits(), QUICK_PLAN)
        return
    paths = {name: args.data / f"{name}.npz" for name in args.sets}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        parser.error(f"not found: {', '.join(missing)}")
    for name, path in paths.items():
        with np.load(path) as arrays:
            report(name, dict(arrays), PLANS[name])


if __name__ == "__main__":
    main()
