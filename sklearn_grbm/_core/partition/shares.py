"""Comparing the shares that a model and its data give to the data's clusters."""

from typing import NamedTuple

import numpy as np

from ..clustering import k_means, nearest_center
from ..weighted import WeightedStates

MIN_SHARE_ROWS = 50
"""Fewer rows say little of any cluster's share."""

_N_CLUSTERS = 8  # Few, so that a hundred chains can tell their shares.
_N_STDERRS = 2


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


def share_gap(model: WeightedStates, data_states: np.ndarray, n_rows: int) -> ShareGap:
    """Compare a sample of the model's hidden states with states drawn for ``n_rows`` data rows."""
    centers = k_means(data_states, _N_CLUSTERS, np.random.default_rng(0))
    labels = (nearest_center(states, centers) for states in (model.hidden, data_states))
    in_model = np.bincount(next(labels), model.weights, len(centers))
    in_data = np.bincount(next(labels), minlength=len(centers)) / len(data_states)
    # The gap is half the sum of the clusters' absolute differences. By chance alone each of those
    # is half-normal, with the mean sqrt(2 / pi) and the variance 1 - 2 / pi in units of `std`.
    std = np.sqrt(in_data * (1 - in_data) * (1 / model.ess + 1 / min(len(data_states), n_rows)))
    noise = (np.sqrt(2 / np.pi) * std.sum() + _N_STDERRS * np.sqrt((1 - 2 / np.pi) * std @ std)) / 2
    is_over = in_model > in_data
    return ShareGap(float(in_model @ is_over), float(in_data @ is_over), float(noise))
