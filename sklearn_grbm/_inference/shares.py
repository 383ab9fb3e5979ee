"""Whether a model has separate modes, and whether it gives them the shares that its data do."""

from typing import NamedTuple

import numpy as np

from .._data.clusters import N_MODES, k_means, nearest_center
from .annealer import N_SHORT_CHAINS, Annealer

_N_STDERRS = 2
_N_PROBE_STEPS = 64  # As much work as 40 updates of training.
_STUCK_CORRELATION = 0.5  # Between a unit's first and last state: over five times its noise.
_MIN_VARIANCE = 0.1  # In a unit that is nearly always off or on, a few chains could give that.
_DRIFT = 0.3  # In a unit's mean over the chains: five times its noise.


def probe_chains(annealer: Annealer) -> tuple[bool, bool]:
    """Return whether short chains from the data stick at their starts, and whether they drift.

    They stick if the model has separate modes, and drift if its mass is not where the data are.
    """
    first = 1.0 * annealer.summary.hidden_states[:N_SHORT_CHAINS]
    last = 1.0 * annealer.after(first, _N_PROBE_STEPS, np.random.default_rng(annealer.seed))
    covariance = (first * last).mean(axis=0) - first.mean(axis=0) * last.mean(axis=0)
    variance = np.maximum((first.var(axis=0) + last.var(axis=0)) / 2, _MIN_VARIANCE)
    are_stuck = (covariance > _STUCK_CORRELATION * variance).any()
    return bool(are_stuck), bool(np.abs((last - first).mean(axis=0)).max() > _DRIFT)


class ShareGap(NamedTuple):
    """The clusters to which a model gives too much, and their share in it and in the data."""

    in_model: float
    in_data: float
    noise: float
    """The gap that sampling could give, even if the true shares were equal."""

    @property
    def proven(self) -> float:
        """The part of the gap that is not noise."""
        return self.in_model - self.in_data - self.noise


def share_gap(sample: np.ndarray, weights: np.ndarray, data: np.ndarray, n_rows: int) -> ShareGap:
    """Compare a model's ``sample``, whose ``weights`` sum to 1, with points for ``n_rows`` rows.

    Both are matrices with a point in each row: either hidden states, or visible ones.
    """
    centers = k_means(data, N_MODES, np.random.default_rng(0))
    in_model = np.bincount(nearest_center(sample, centers), weights, len(centers))
    in_data = np.bincount(nearest_center(data, centers), minlength=len(centers)) / len(data)
    # The gap is half the sum of the clusters' absolute differences. By chance alone each of those
    # is half-normal, with the mean sqrt(2 / pi) and the variance 1 - 2 / pi in units of `std`.
    std = np.sqrt(in_data * (1 - in_data) * (weights @ weights + 1 / min(len(data), n_rows)))
    noise = (np.sqrt(2 / np.pi) * std.sum() + _N_STDERRS * np.sqrt((1 - 2 / np.pi) * std @ std)) / 2
    is_over = in_model > in_data
    return ShareGap(float(in_model @ is_over), float(in_data @ is_over), float(noise))
