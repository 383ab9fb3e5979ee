"""Detecting a useless model, as far as that can be done without the cost of log Z."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.data.rows import Rows
from .._core.partition.annealing import Annealer
from .._core.partition.modes import mean_field_bound
from .._core.partition.shares import ShareGap
from .._core.partition.summary import N_SUMMARY_ROWS
from .._core.rbm import RBM
from .._core.training.training_set import TrainingSet
from .._warnings import warn

# A model must lose to independent columns by this many nats, and 3 standard errors, to be useless.
_MARGIN, _MARGIN_PER_COLUMN, _N_STDERRS = 0.1, 0.01, 3
_MIN_STREAM_ROWS, _N_STREAM_ROWS = 20, 64  # A stream is judged at every call, so on few rows.
_N_FEATURE_ROWS, _MIN_FEATURE_RANGE = 256, 5e-7  # A few float32 roundings of a probability.
_MAX_SHARE_GAP = 0.1  # The mass that may lie in the wrong clusters, besides the sample's noise.


def max_useful_log_z(rbm: RBM, data: TrainingSet, seed: int, streaming: bool) -> float:
    """Return the log Z above which the model clearly loses to independent columns on the data."""
    if streaming and len(data.rows) < _MIN_STREAM_ROWS:
        return np.inf
    n_rows, n_visible = _N_STREAM_ROWS if streaming else N_SUMMARY_ROWS, len(data.mean)
    rows = data.rows.sample(n_rows, np.random.default_rng(seed))
    units = data.units.fit_independent(data.rows, data.mean)
    independent = RBM(units, np.empty((n_visible, 0)), np.empty(0))
    independent_log_z = independent.log_hidden_marginal(np.empty((1, 0)))[0]
    gain = data.free_energy(independent, rows, 0) - data.free_energy(rbm, rows, 0)
    # The independent model overfits these rows by about 1 / n_rows nats in each column.
    margin = _MARGIN + (_MARGIN_PER_COLUMN + 1 / data.rows.n_effective) * n_visible
    margin += _N_STDERRS * gain.std() / np.sqrt(len(gain))
    return float(gain.mean() + independent_log_z + margin)


def break_even_log_z(annealer: Annealer) -> float:
    """Return ``max_useful_log_z`` for a model without data, on rows drawn from its summary."""
    rbm, rng = annealer.rbm, np.random.default_rng(annealer.seed)
    drawn = rbm.visible.draw(rbm.visible_mean(1.0 * annealer.summary.hidden_states), rng)
    data = TrainingSet(Rows(drawn, np.arange(len(drawn))), drawn.mean(axis=0), rbm.visible)
    return max_useful_log_z(rbm, data, annealer.seed, streaming=False)


def warn_if_useless(log_z: float, max_useful_log_z: float) -> None:
    if log_z > max_useful_log_z:
        warn(
            "The model fits its training rows worse than independent columns would. Try a "
            "lower learning_rate, more epochs, or another sampler or principle.",
            ConvergenceWarning,
        )


def warn_if_unbalanced(gap: ShareGap | None) -> None:
    if gap and gap.proven > _MAX_SHARE_GAP:
        warn(
            f"The model gives its modes the wrong shares: about {gap.in_model:.0%} of its samples "
            f"lie in or beyond clusters that hold {gap.in_data:.0%} of the training rows. Use fit "
            "with principle='ml', sampler='auto' and balance_modes=True. If that is not enough, "
            "try more epochs, a lower learning_rate, more n_gibbs_steps or more n_components.",
            ConvergenceWarning,
        )


def check_fit(annealer: Annealer, data: TrainingSet, max_useful_log_z: float) -> None:
    """Warn if a quick lower bound on log Z proves the model useless, or its features constant."""
    # Few starts and steps, as every fit pays for them.
    warn_if_useless(mean_field_bound(annealer, n_starts=32, n_steps=8), max_useful_log_z)
    rbm, rng = annealer.rbm, np.random.default_rng(annealer.seed)
    rows = data.rows.sample(N_SUMMARY_ROWS, rng).completed_by(lambda: rbm, rng)
    features = rbm.hidden_mean(rows.read(slice(_N_FEATURE_ROWS)))
    if len(features) > 1 and np.ptp(features, axis=0).max() < _MIN_FEATURE_RANGE:
        warn(
            "The features are all constant on the training rows. Check that the rows differ, "
            "or try a lower learning_rate or weight_decay.",
            ConvergenceWarning,
        )
