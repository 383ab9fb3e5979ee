"""The scale mixture, which gives a model of centred rows heavy tails.

A row x is drawn from the model and then multiplied by a random scale s, so that its density is
``sum_m weight_m * s_m**-n_visible * p(x / s_m)``. That has the same Z as p, and the same p(h).
"""

from typing import NamedTuple, Self

import numpy as np

MIN_SPREAD_WEIGHT = 1e-3
"""This much weight is spread evenly over all scales, so that none is ruled out for a new row."""

_DEGREES_OF_FREEDOM = 2  # Few, so that a row's own length decides its rough scale.
_END_SHARE, _END_MARGIN = 0.002, 2  # The scales reach twice as far as all but the extreme rows.
# The largest scale makes a row 40 deviations out an ordinary one. A far larger one would leave too
# few scales for the other rows.
_LARGEST_SCALE = 10, 100


def rough_scales(white: np.ndarray) -> np.ndarray:
    """Return each white row's scale (n_rows,) as Student's t distribution would judge it."""
    squares = np.einsum("nd,nd->n", white, white, dtype=np.float64)
    return np.sqrt((_DEGREES_OF_FREEDOM + squares) / (_DEGREES_OF_FREEDOM + white.shape[1]))


def draw_categories(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an index (n_rows,) from each row of ``probabilities`` (n_rows, n_categories)."""
    thresholds = np.cumsum(probabilities, axis=1)[:, :-1]
    return (rng.random((len(probabilities), 1)) >= thresholds).sum(axis=1)


class ScaleMixture(NamedTuple):
    values: np.ndarray
    """The rising scales (n_scales,)."""
    weights: np.ndarray
    """Their probabilities."""

    @classmethod
    def for_rows(cls, white: np.ndarray, n_scales: int) -> Self:
        """Return log-spaced scales that include 1, each weighted by the rows nearest to it."""
        rough = rough_scales(white)
        low, high = np.quantile(rough, [_END_SHARE, 1 - _END_SHARE])
        log_low = np.log(min(low, 1) / _END_MARGIN)
        log_high = np.log(np.clip(high * _END_MARGIN, *_LARGEST_SCALE))
        n_below_one = min(round((n_scales - 1) * log_low / (log_low - log_high)), n_scales - 2)
        spacing = log_high / (n_scales - 1 - n_below_one)
        nearest = np.clip(np.rint(np.log(rough) / spacing) + n_below_one, 0, n_scales - 1)
        shares = np.bincount(nearest.astype(int), minlength=n_scales) / len(rough)
        weights = (1 - MIN_SPREAD_WEIGHT) * shares + MIN_SPREAD_WEIGHT / n_scales
        return cls(np.exp(spacing * (np.arange(n_scales) - n_below_one)), weights)

    def log_factors(self, n_visible: int) -> np.ndarray:
        """Return the log (n_scales,) of each scale's weight and Jacobian."""
        with np.errstate(divide="ignore"):  # A user may rule a scale out.
            return np.log(self.weights) - n_visible * np.log(self.values)


ONE_SCALE = ScaleMixture(np.ones(1), np.ones(1))
"""A model without scales, written as a mixture."""
