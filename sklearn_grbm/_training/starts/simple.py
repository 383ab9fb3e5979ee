"""Starts from random weights. Equation numbers are those of Melchior, Wang & Wiskott (2017)."""

import numpy as np
from scipy.special import logit

from ..._data.discrete import TwoValued
from ..._model.gaussian import SIGMA_FLOOR, GaussianBlock
from ..._model.layer import Layer
from ..._model.rbm import RBM

ACTIVITY = 0.2
"""The share of hidden units that are on at a random start. Rarer ones leave the plateau around a
single Gaussian very slowly, and give features too faint for a linear model."""
SPARSE_ACTIVITY = 0.01
"""The least share at a sparse start, where each unit learns to detect a rare pattern or cluster."""
_SMALL_WEIGHT_STD = 0.01  # The usual choice, and that of scikit-learn's BernoulliRBM.


def _glorot_weights(n_visible: int, n_hidden: int, rng: np.random.Generator) -> np.ndarray:
    return np.sqrt(6 / (n_visible + n_hidden)) * rng.uniform(-1, 1, (n_visible, n_hidden))


def hidden_bias_for(weights: np.ndarray, activity: float) -> np.ndarray:
    """Return the bias that turns each hidden unit on so often, given its Gaussian weights.

    It assumes a visible bias that centres the model: ``-activity * weights.sum(axis=1)``.
    """
    return logit(activity) - (0.5 - activity) * (weights**2).sum(axis=0)


def random_start(
    layer: Layer, mean: np.ndarray, n_hidden: int, activity: float, rng: np.random.Generator
) -> RBM:
    """Glorot weights for Gaussian units and small ones for others, near the data's moments."""
    normal = _glorot_weights(layer.n_normal, n_hidden, rng)
    others = rng.normal(0, _SMALL_WEIGHT_STD, (len(mean) - len(normal), n_hidden))
    weights = np.vstack([normal, others])
    # The hidden units explain this much variance, and sigma the rest: at least half.
    explained = activity * (1 - activity) * (normal**2).sum() / max(len(normal), 1)
    layer = layer.with_bias(layer.bias_for_mean(mean) - activity * weights.sum(axis=1))
    layer = layer.with_gaussian(log_sigma=np.full(len(normal), np.log1p(-min(explained, 0.5)) / 2))
    return RBM(layer, weights, hidden_bias_for(normal, activity) - mean @ weights)


def small_start(layer: Layer, mean: np.ndarray, n_hidden: int, rng: np.random.Generator) -> RBM:
    """Small weights, with half of the hidden units on. A Gaussian model gets zero biases."""
    if layer.discrete:
        return random_start(layer, mean, n_hidden, 0.5, rng)
    return RBM(layer, rng.normal(0, _SMALL_WEIGHT_STD, (len(mean), n_hidden)), np.zeros(n_hidden))


def melchior_start(layer: Layer, n_hidden: int, tau: float, rng: np.random.Generator) -> RBM:
    """Glorot weights, and the hidden bias of Eq. 37."""
    weights = _glorot_weights(layer.n_normal, n_hidden, rng)
    return RBM(layer, weights, np.log(tau) - (weights**2).sum(axis=0) / 2)


def with_indicator_units(rbm: RBM, found: TwoValued) -> RBM:
    """Give each two-valued column a hidden unit that equals it, using up to half of the units.

    Otherwise training would spread such a column over several hidden units, which no sampler
    can then flip together.
    """
    weights, hidden_bias = rbm.weights.copy(), rbm.hidden_bias.copy()
    bias, log_sigma = rbm.visible.bias.copy(), rbm.visible.gaussian.log_sigma.copy()
    columns, first, second, share = (each[: (rbm.n_hidden + 1) // 2] for each in found)
    units, high_share = np.arange(len(columns)), np.where(second > first, share, 1 - share)
    states = np.array([first, second], np.float64) / SIGMA_FLOOR
    low, gap = states.min(axis=0), np.ptp(states, axis=0)
    weights[columns], weights[:, units] = 0, 0
    weights[columns, units], bias[columns], log_sigma[columns] = gap, low, np.log(SIGMA_FLOOR)
    hidden_bias[units] = logit(high_share) - gap * (low + gap / 2)
    return RBM(Layer.of(GaussianBlock(bias, log_sigma)), weights, hidden_bias)
