"""Weighted samples, of rows or of hidden states, and resampling them."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax


def systematic_sample(weights: np.ndarray, n_draws: int, offset: float) -> np.ndarray:
    """Return rising indices (n_draws,), each as often as its weight says, to within one.

    ``offset`` is a uniform random number from 0 to 1.
    """
    totals = np.cumsum(weights)
    positions = (np.arange(n_draws) + offset) * (totals[-1] / n_draws)
    return np.searchsorted(totals[:-1], positions, side="right")


def draw_by_weight(weights: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """The same in a random order of the weights, which may repeat with a period. Indices rise."""
    order = rng.permutation(len(weights))
    return np.sort(order[systematic_sample(weights[order], n_draws, rng.random())])


def effective_size(weights: np.ndarray) -> float:
    """Return the number of equal weights whose mean would be as precise (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights))


class WeightedStates(NamedTuple):
    """An importance sample of a model's hidden states."""

    hidden: np.ndarray
    """Boolean, of shape (n_states, n_hidden)."""
    log_weights: np.ndarray
    """Unnormalised, of shape (n_states,). Some may be -inf."""

    @property
    def weights(self) -> np.ndarray:
        return softmax(self.log_weights)

    @property
    def log_total(self) -> float:
        return float(logsumexp(self.log_weights))

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return effective_size(self.weights)

    def tilted(self, tilt: np.ndarray) -> "WeightedStates":
        """Return these states as a sample of the model whose hidden bias is higher by ``tilt``."""
        return WeightedStates(self.hidden, self.log_weights + self.hidden @ tilt)


def pooled(samples: list[WeightedStates], efforts: np.ndarray) -> WeightedStates:
    """Average samples whose weights each sum to an estimate of Z, in proportion to ``efforts``."""
    log_shares = np.log(efforts / efforts.sum())
    log_weights = [
        states.log_weights + share for states, share in zip(samples, log_shares, strict=True)
    ]
    return WeightedStates(np.vstack([states.hidden for states in samples]), np.hstack(log_weights))
