"""
Melchior, Wang and Wiskott (2017)
=================================

Reruns "Gaussian-binary restricted Boltzmann machines for modeling natural image statistics",
PLoS ONE 12(2), e0171015. It prints Tables 1 to 4 in Markdown, and saves Figs. 2 to 10.

    python examples/papers/melchior_2017.py --quick
    python examples/papers/melchior_2017.py --data FOLDER --output FOLDER

``--quick`` only shows that everything runs: it uses few trials, few epochs and small patches of
scikit-learn's photographs. ``docs/melchior.md`` has the results of a full run.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
from joblib import Memory, Parallel, delayed
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import norm
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.utils import Bunch

from sklearn_grbm import (
    GaussianBinaryRBM,
    ICADensity,
    LikelihoodWarning,
    Whitener,
    analysis,
    datasets,
    plotting,
    recipes,
)
from sklearn_grbm.metrics import recovery_error

# As in the paper, the data are whitened first, and log-likelihoods refer to the white rows.
RECIPE: dict[str, Any] = recipes.MELCHIOR_2017 | {"whiten": None}
NO_CAP: dict[str, Any] = {"max_update_norm": None}
FOUND_BELOW = 0.15
"""A run has found both sources if its Amari error is below this: about 8 degrees."""

TABLE_1 = {
    "Gaussian": "-2.8367 ± 0.0086",
    "GRBM-2-2": "-2.8072 ± 0.0088",
    "GRBM-2-4": "-2.7448 ± 0.0125",
    "GRBM-2-4, small batches": "",
    "ICA": "-2.7382 ± 0.0091",
    "ICA, Laplace density": "",
    "True density": "-2.6923 ± 0.0092",
}
FIGURE_8: dict[str, dict[str, Any]] = {
    "small weights, rate 0.01, no cap": {"init": "normal", "learning_rate": 0.01, **NO_CAP},
    "small weights, rate 0.1, no cap": {"init": "normal", **NO_CAP},
    "small weights, rate 0.1": {"init": "normal"},
    "Glorot weights, rate 0.1": {"init": "glorot"},
    "Eq. 37, rate 0.1": {},
    "Eq. 37, rate 0.01, no cap": {"learning_rate": 0.01, **NO_CAP},
    "Eq. 37, rate 0.01, momentum, no cap": {"learning_rate": 0.01, "momentum": 0.9, **NO_CAP},
}
FIGURE_9: dict[str, dict[str, Any]] = {
    "CD-1, rate 0.1": {},
    "CD-1, rate 0.05": {"learning_rate": 0.05},
    "CD-1, rate 0.01, momentum": {"learning_rate": 0.01, "momentum": 0.9},
    "PCD-1, rate 0.05": {"sampler": "pcd", "learning_rate": 0.05},
    "PCD-1, rate 0.01": {"sampler": "pcd", "learning_rate": 0.01},
    "PCD-1, rate 0.005, momentum": {"sampler": "pcd", "learning_rate": 0.005, "momentum": 0.9},
    "collapsed, rate 0.1": {"sampler": "collapsed"},
    "collapsed, rate 0.05": {"sampler": "collapsed", "learning_rate": 0.05},
}
SAMPLERS: dict[str, dict[str, Any]] = {
    "CD-10": {"n_gibbs_steps": 10},
    "PCD-10": {"sampler": "pcd", "n_gibbs_steps": 10},
    "PT, 10 temperatures": {"sampler": "pt", "n_temperatures": 10},
    "collapsed": {"sampler": "collapsed"},
}
FIGURE_10: dict[str, dict[str, Any]] = {
    f"{name}, rate {rate}": {**sampler, "learning_rate": rate}
    for name, sampler in SAMPLERS.items()
    for rate in (0.1, 0.05)
}


@dataclass(frozen=True)
class Effort:
    """How much of each experiment to run. The defaults are the full mode."""

    n_trials: int = 200
    n_restarted_trials: tuple[int, int] = (40, 10)
    n_rows: tuple[int, int] = (20_000, 30_000)
    separation_epochs: int = 50
    recipe_epochs: int = 200
    default_epochs: int | str = "auto"
    checkpoints: tuple[int, ...] = (5, 10, 20, 40, 70, 100)
    last_epochs: tuple[int, int, int] = (100, 40, 20)
    """For Fig. 8, for other samplers of one step, and for those that cost ten."""


QUICK = Effort(2, (1, 1), (4000, 2000), 10, 6, 3, (2,), (2, 2, 2))


def by_recipe(n_hidden: int, n_epochs: int, **changes: Any) -> GaussianBinaryRBM:
    settings: dict[str, Any] = {**RECIPE, "max_iter": n_epochs, **changes}
    return GaussianBinaryRBM(n_hidden, **settings)


def fit(model: Any, X: np.ndarray) -> tuple[Any, float]:
    """Return the fitted model and the CPU seconds that it took."""
    start = process_time()
    return model.fit(X), process_time() - start


def follow(
    settings: dict[str, Any], train: np.ndarray, test: np.ndarray, checkpoints: tuple[int, ...]
) -> Bunch:
    """Train a complete model in stages, and score it after each. NaN marks divergence."""
    n_visible, n_hidden = train.shape[1], train.shape[1] + 1
    settings = settings | {"warm_start": True, "ais_steps": 300, "random_state": 0}
    if settings["init"] == "glorot":  # With zero biases, which no value of init gives.
        limit = np.sqrt(6 / (n_visible + n_hidden))
        weights = np.random.default_rng(0).uniform(-limit, limit, (n_hidden, n_visible))
        rbm = GaussianBinaryRBM.from_parameters(
            weights, np.zeros(n_hidden), np.zeros(n_visible), **settings | {"init": "normal"}
        )
    else:
        rbm = GaussianBinaryRBM(n_hidden, **settings)
    scores, in_doubt, seconds = np.full(len(checkpoints), np.nan), False, 0.0
    for stage, n_epochs in enumerate(np.diff(checkpoints, prepend=0)):
        with warnings.catch_warnings(record=True) as caught:  # Some set-ups are meant to fail.
            warnings.simplefilter("always")
            try:
                seconds += fit(rbm.set_params(max_iter=n_epochs), train)[1]
            except ValueError as error:
                if "learning_rate" not in str(error):
                    raise
                break
            scores[stage] = rbm.score(test)
        in_doubt = any(issubclass(warning.category, LikelihoodWarning) for warning in caught)
    return Bunch(scores=scores, in_doubt=in_doubt, seconds=seconds)


class Experiments:
    """Runs the fits, and remembers those on patches in ``cache`` if that is a folder."""

    def __init__(self, effort: Effort, cache: Path | None) -> None:
        memory = Memory(cache, verbose=0)
        self.effort, self.fit, self.follow = effort, memory.cache(fit), memory.cache(follow)

    def laplace_task(self, trial: int) -> Bunch:
        """Each trial has its own matrix and rows, whitened by its training rows (Eq. 32)."""
        n_train, n_test = self.effort.n_rows
        raw = datasets.make_laplace_mixture(n_train + n_test, random_state=1000 + trial)
        whitener = Whitener().fit(raw.data[:n_train])
        train, test = np.split(whitener.transform(raw.data), [n_train])
        return Bunch(
            train=train,
            test=test,
            mixing=whitener.components_ @ raw.mixing,
            true_score=raw.log_density(raw.data[n_train:]).mean() - whitener.log_det_,
        )

    def trial(self, model: Any, trial: int) -> tuple[Any, float, float]:
        task = self.laplace_task(trial)
        fitted = clone(model).set_params(random_state=trial).fit(task.train)
        filters = fitted.components_ * fitted.transform(task.train).std(axis=0)[:, None]
        return fitted, fitted.score(task.test), recovery_error(filters, task.mixing)

    def separate(self, model: Any, n_trials: int) -> Bunch:
        """Fit a model to each trial's task, from a random start, on all cores."""
        trials = Parallel(-1)(delayed(self.trial)(model, trial) for trial in range(n_trials))
        models, scores, errors = zip(*trials, strict=True)
        return Bunch(models=models, scores=np.array(scores), errors=np.array(errors))

    def paper_separation(self) -> dict[str, Bunch]:
        epochs = self.effort.separation_epochs
        models = {
            "GRBM-2-2": by_recipe(2, epochs, **NO_CAP),
            "GRBM-2-4": by_recipe(4, 4 * epochs, batch_size=1000, momentum=0.9, **NO_CAP),
            "GRBM-2-4, small batches": by_recipe(4, epochs, **NO_CAP),
            "ICA": ICADensity(),
            "ICA, Laplace density": ICADensity("laplace"),
        }
        return {name: self.separate(model, self.effort.n_trials) for name, model in models.items()}

    def restarted_separation(self) -> dict[str, Bunch]:
        settings: dict[str, Any] = {"init": "random", "max_iter": self.effort.default_epochs}
        return {
            f"GRBM-2-{n_hidden}, `n_init={n_init}`": self.separate(
                GaussianBinaryRBM(n_hidden, n_init=n_init, **settings), n_trials
            )
            for (n_hidden, n_init), n_trials in zip(
                [(4, 4), (8, 2)], self.effort.n_restarted_trials, strict=True
            )
        }

    def patch_models(self, train: np.ndarray) -> dict[str, tuple[Any, float]]:
        rank, epochs = train.shape[1], self.effort.recipe_epochs
        models = {
            "complete": by_recipe(rank + 1, epochs),
            "double": by_recipe(2 * (rank + 1), epochs // 2),
            "triple": by_recipe(3 * (rank + 1), epochs // 2),
            "default": GaussianBinaryRBM(2 * rank, max_iter=self.effort.default_epochs),
            "ICA": ICADensity(),
            "mixture": GaussianMixture(9, max_iter=20),
        }
        return {
            name: self.fit(model.set_params(random_state=0), train)
            for name, model in models.items()
        }

    def curves(
        self, set_ups: dict[str, dict[str, Any]], train: np.ndarray, test: np.ndarray
    ) -> dict[str, Bunch]:
        results = {}
        for name, changes in set_ups.items():
            settings = RECIPE | changes
            costly = settings["sampler"] == "pt" or settings["n_gibbs_steps"] > 1
            last = self.effort.last_epochs[0 if changes in FIGURE_8.values() else 1 + costly]
            checkpoints = tuple(epoch for epoch in self.effort.checkpoints if epoch <= last)
            results[name] = Bunch(
                epochs=checkpoints, **self.follow(settings, train, test, checkpoints)
            )
        return results


def white_patches(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, Whitener]:
    if options.quick:
        train, test = np.split(datasets.load_patches(5000, 5, random_state=0), [4000])
    elif options.data is None:
        patches = np.random.default_rng(0).permutation(datasets.fetch_natural_patches().data)
        train, test = np.split(patches, [len(patches) * 4 // 7])
    else:
        with np.load(options.data / "patches_hyvarinen.npz") as arrays:
            train, test = arrays["X_train"], arrays["X_test"]
    train, test = (X - X.mean(axis=1, keepdims=True, dtype=np.float64) for X in (train, test))
    whitener = Whitener().fit(train)
    return whitener.transform(train), whitener.transform(test), whitener


def print_table(title: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def panels(n_columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(1, n_columns, squeeze=False, subplot_kw=options)[0]


def save(figure: Figure, path: Path) -> None:
    """Save with a palette, which makes the file a third of the size."""
    figure.savefig(path, dpi=100, bbox_inches="tight")
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


def mean_and_spread(scores: np.ndarray | list[float]) -> str:
    return f"{np.mean(scores):.4f} ± {np.std(scores):.4f}"


def separation_row(run: Bunch) -> list[str]:
    found = f"{(run.errors < FOUND_BELOW).sum()} of {len(run.errors)}"
    return [mean_and_spread(run.scores), found, f"{np.median(run.errors):.3f}"]


def free_mixture(rbm: GaussianBinaryRBM) -> GaussianMixture:
    """A mixture with one shared covariance, whose EM starts at the RBM's free components."""
    start = analysis.mixture_components(rbm, max_active=1)
    return GaussianMixture(
        len(start.means),
        covariance_type="tied",
        tol=1e-6,
        max_iter=1000,
        weights_init=start.weights / start.weights.sum(),
        means_init=start.means,
        precisions_init=np.linalg.inv(start.covariance),
        random_state=0,
    )


def report_separation(experiments: Experiments, output: Path) -> None:
    start = perf_counter()
    runs = experiments.paper_separation()
    print(f"The trials of Table 1 took {perf_counter() - start:.0f} s.\n")
    gaussian, true, random_errors, rng = [], [], [], np.random.default_rng(0)
    for task in map(experiments.laplace_task, range(experiments.effort.n_trials)):
        gaussian.append(norm.logpdf(task.test).sum(axis=1).mean())
        true.append(task.true_score)
        random_errors.append(recovery_error(rng.normal(size=(2, 2)), task.mixing))
    header = ["Test log-likelihood", "Found both sources", "Median Amari error"]
    rows = [["Gaussian", mean_and_spread(gaussian), "", ""]]
    rows += [[name, *separation_row(run)] for name, run in runs.items()]
    rows += [["True density", mean_and_spread(true), "", ""]]
    print_table("Table 1", ["Model", "Paper", *header], ([n, TABLE_1[n], *r] for n, *r in rows))

    # The first trial of each kind. A quick run may have none, and then shows trial 0.
    found = {name: run.errors < FOUND_BELOW for name, run in runs.items()}
    shown = {
        title: (runs[name].models[wanted.argmax()], experiments.laplace_task(int(wanted.argmax())))
        for title, name, wanted in [
            ("GRBM-2-2, both sources", "GRBM-2-2", found["GRBM-2-2"]),
            ("GRBM-2-2, one source", "GRBM-2-2", ~found["GRBM-2-2"]),
            ("GRBM-2-4", "GRBM-2-4", found["GRBM-2-4"]),
        ]
    }
    weights = {title: analysis.weight_by_active_units(rbm) for title, (rbm, _) in shown.items()}
    rbm, task = shown["GRBM-2-2, both sources"]
    shown["Mixture of 3"] = experiments.fit(free_mixture(rbm), task.train)[0], task
    anchor = shown["Mixture of 3"][0].weights_.max()
    weights["Mixture of 3"] = np.array([anchor, 1 - anchor])
    print_table(
        "Table 2: weight by number of active units",
        ["Model", *"01234"],
        (
            [name, *(f"{w:.4g}" for w in row), *[""] * (5 - len(row))]
            for name, row in weights.items()
        ),
    )

    figure, axes = panels(4, (11, 3.1), aspect="equal")
    for ax, (title, (model, task)) in zip(axes, shown.items(), strict=True):
        plotting.plot_density(model, task.test[:5000], ax=ax)
        ax.set(title=title, xlim=(-5.5, 5.5), ylim=(-5.5, 5.5))
    save(figure, output / "fig2.png")

    errors = {
        "ICA": runs["ICA"].errors,
        "GRBM-2-2,\nboth sources": runs["GRBM-2-2"].errors[found["GRBM-2-2"]],
        "GRBM-2-2,\nall runs": runs["GRBM-2-2"].errors,
        "GRBM-2-4,\nall runs": runs["GRBM-2-4"].errors,
        "random": np.array(random_errors),
    }
    figure, (ax,) = panels(1, (6.5, 3.3))
    plotting.plot_amari_errors(errors, ax=ax)
    save(figure, output / "fig3.png")

    restarted = experiments.restarted_separation()
    rows = [
        [name, *separation_row(run), mean_and_spread(runs["ICA"].scores[: len(run.scores)])]
        for name, run in restarted.items()
    ]
    print_table("Beyond the paper", ["Model", *header, "ICA on the same trials"], rows)


def report_patch_models(
    models: dict[str, tuple[Any, float]], train: np.ndarray, test: np.ndarray
) -> None:
    def row(name: str, model: Any, seconds: float) -> list[str]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            scores = [f"{model.score(X):.2f}" for X in (train, test)]
        return [name, *scores, f"{seconds:.0f}", " ".join({str(w.message) for w in caught})]

    ica, seconds = models["ICA"]
    rows = [["Gaussian", *(f"{norm.logpdf(X).sum(1).mean():.2f}" for X in (train, test)), "", ""]]
    rows += [row("ICA", ica, seconds)]
    rows += [row("ICA, Laplace density", copy(ica).set_params(density="laplace"), seconds)]
    for key in ("complete", "double", "triple", "default"):
        rbm, seconds = models[key]
        kind = "defaults" if key == "default" else "recipe"
        name = f"GRBM-{train.shape[1]}-{rbm.n_components}, {kind}, {rbm.n_iter_} epochs"
        rows += [row(name, rbm, seconds)]
    rows += [row("Mixture of 9 Gaussians", *models["mixture"])]
    print_table("Table 4", ["Model", "Train", "Test", "CPU seconds", "Warnings"], rows)


def report_filters(
    models: dict[str, tuple[Any, float]], train: np.ndarray, whitener: Whitener, output: Path
) -> None:
    complete = models["complete"][0]
    weights = analysis.weight_by_active_units(complete, max_active=1)
    row = [f"{weight:.3g}" for weight in (*weights, 1 - weights.sum())]
    print_table("Table 3: weight by number of active units", ["0", "1", "more"], [row])

    # The rotation from white columns to ZCA-whitened pixels, where the paper draws its filters.
    left, _, right = np.linalg.svd(whitener.components_, full_matrices=False)
    to_pixels = left @ right
    by_activity = complete.transform(train).mean(axis=0).argsort()
    shown = {
        "GRBM by the recipe, by rising activity": complete.components_[by_activity],
        "ICA": models["ICA"][0].components_,
    }
    figure, axes = panels(2, (9, 4.7))
    for ax, (title, filters) in zip(axes, shown.items(), strict=True):
        plotting.plot_filters(filters @ to_pixels, ax=ax).axes.set_title(title)
    save(figure, output / "fig4.png")

    counts = analysis.active_unit_histogram(complete, train, random_state=0)
    figure, (ax,) = panels(1, (6, 2.8), xlabel="active hidden units", ylabel="training patches")
    ax.stairs(counts, np.arange(len(counts) + 1) - 0.5, fill=True)
    ax.set_xlim(-0.5, np.flatnonzero(counts).max() + 0.5)
    save(figure, output / "fig5.png")

    limits = -1, np.sqrt(to_pixels.shape[1])
    layout, layout_axes = panels(2, (8, 4.2), xlim=limits, ylim=limits)
    tuning, tuning_axes = panels(2, (9, 3.8), projection="polar")
    rows = []
    for key, flat, polar in zip(("complete", "triple"), layout_axes, tuning_axes, strict=True):
        rbm = models[key][0]
        gabors = analysis.fit_gabors(rbm.components_ @ to_pixels)
        good = gabors.explained > 0.5
        kept = {name: values[good] for name, values in gabors.items()}
        plotting.plot_filter_layout(kept, ax=flat)
        plotting.plot_filter_tuning(kept, ax=polar)
        flat.set_title(f"{good.sum()} of {rbm.n_components} filters")
        polar.set_title(flat.get_title(), y=0.85)
        active = rbm.transform(train).sum(axis=1).mean()
        rows.append([len(good), good.sum(), f"{np.median(gabors.explained):.2f}", f"{active:.1f}"])
    save(layout, output / "fig6.png")
    save(tuning, output / "fig7.png")
    header = ["Filters", "Over half explained by a Gabor", "Median explained", "Mean active units"]
    print_table("Figs. 5 to 7", header, rows)


def report_curves(number: int, curves: dict[str, Bunch], gaussian: float, output: Path) -> None:
    figure, (ax,) = panels(1, (9, 3.6), xlabel="epoch", ylabel="test log-likelihood")
    rows = []
    for name, curve in curves.items():
        last = curve.scores[-1]
        result = "diverged" if np.isnan(last) else f"{last:.1f}"
        note = (
            "" if last > gaussian - 4 else " (diverged)" if np.isnan(last) else " (off the scale)"
        )
        ax.plot(curve.epochs, curve.scores, ".-", label=name + note)
        doubt = "yes" if curve.in_doubt else ""
        rows.append([name, curve.epochs[-1], result, doubt, f"{curve.seconds:.0f}"])
    ax.axhline(gaussian, color="black", linestyle=":", label="one Gaussian")
    best = np.nanmax([gaussian, *np.concatenate([curve.scores for curve in curves.values()])])
    ax.set_ylim(gaussian - 4, best + 1)
    figure.legend(loc="outside right upper", fontsize="small")
    save(figure, output / f"fig{number}.png")
    header = ["Set-up", "Epochs", "Test log-likelihood", "log Z in doubt", "CPU seconds"]
    print_table(f"Fig. {number}", header, rows)


def report_patches(experiments: Experiments, options: argparse.Namespace) -> None:
    train, test, whitener = white_patches(options)
    models = experiments.patch_models(train)
    report_filters(models, train, whitener, options.output)
    report_patch_models(models, train, test)
    gaussian = float(norm.logpdf(test).sum(axis=1).mean())
    for number, set_ups in {8: FIGURE_8, 9: FIGURE_9, 10: FIGURE_10}.items():
        report_curves(number, experiments.curves(set_ups, train, test), gaussian, options.output)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rerun Melchior, Wang and Wiskott (2017).")
    parser.add_argument("--quick", action="store_true", help="a small run that needs no data")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with patches_hyvarinen.npz, whose X_train and X_test hold one square patch "
        "a row; without it, the paper's own patches are downloaded",
    )
    parser.add_argument("--only", choices=["separation", "patches"], help="run one half")
    parser.add_argument("--output", type=Path, help="where figures go; default: a new folder")
    parser.add_argument("--cache", type=Path, help="keep the patch fits here, to resume a run")
    options = parser.parse_args()
    if options.data is not None and not (options.data / "patches_hyvarinen.npz").is_file():
        parser.error(f"{options.data} does not contain patches_hyvarinen.npz")
    options.output = options.output or Path(tempfile.mkdtemp(prefix="melchior_"))
    options.output.mkdir(parents=True, exist_ok=True)
    experiments = Experiments(QUICK if options.quick else Effort(), options.cache)
    if options.only != "patches":
        report_separation(experiments, options.output)
    if options.only != "separation":
        report_patches(experiments, options)
    print(f"\nThe figures are in {options.output}.")


if __name__ == "__main__":
    main()
