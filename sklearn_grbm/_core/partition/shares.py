"""Comparing the shares that a model and its data give to the data's clusters."""

from typing import NamedTuple

import numpy as np

from ..clustering import k_means, nearest_center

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


def share_gap(sample: np.ndarray, weights: np.ndarray, data: np.ndarray, n_rows: int) -> ShareGap:
    """Compare a model's ``sample``, whose ``weights`` sum to 1, with points for ``n_rows`` rows.

    Both are matrices with a point in each row: either hidden states, or visible ones.
    """
    centers = k_means(data, _N_CLUSTERS, np.random.default_rng(0))
    in_model = np.bincount(nearest_center(sample, centers), weights, len(centers))
    in_data = np.bincount(nearest_center(data, centers), minlength=len(centers)) / len(data)
    # The gap is half the sum of the clusters' absolute differences. By chance alone each of those
    # is half-normal, with the mean sqrt(2 / pi) and the variance 1 - 2 / pi in units of `std`.
    std = np.sqrt(in_data * (1 - in_data) * (weights @ weights + 1 / min(len(data), n_rows)))
    noise = (np.sqrt(2 / np.pi) * std.sum() + _N_STDERRS * np.sqrt((1 - 2 / np.pi) * std @ std)) / 2
    is_over = in_model > in_data
    return ShareGap(float(in_model @ is_over), float(in_data @ is_over), float(noise))
