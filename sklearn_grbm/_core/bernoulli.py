"""Binary visible units."""

import numpy as np
from scipy.special import expit, logit

from .._backends import Array
from .._backends.products import pairwise_softplus
from .enumeration import Layer
from .model import RBM, Parameters


class BinaryRBM(RBM):
    """The energy ``-(x.W.h + b.x + c.h)`` of Marlin et al., section 2."""

    has_sigma = False

    def multiply_states(self, states: Array, other: Array, out: Array) -> None:
        self.backend.bits_matmul(states, other, out)

    def encode(self, rows: Array) -> None:
        """Bits are their own coordinates."""

    def visible_mean(self, field: Array, bias: Array) -> None:
        self.backend.sigmoid(field, bias)

    def draw_visible(self, mean: Array, random: Array) -> None:
        self.backend.draw_bits(mean, mean, random)

    def log_visible_sum(self, activation: Array) -> Array:
        return self.backend.softplus_sum(activation)

    @staticmethod
    def weight_gain(beta: Array) -> Array:
        return beta

    @staticmethod
    def bias_for_mean(mean: np.ndarray) -> np.ndarray:
        return logit(np.clip(mean, 1e-6, 1 - 1e-6))

    @staticmethod
    def log_constant(parameters: Parameters) -> float:
        return 0.0

    @staticmethod
    def hidden_logits(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        return rows @ parameters.weights + parameters.hidden_bias

    @staticmethod
    def visible_energy(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        return -np.einsum("nd,d->n", rows, parameters.visible_bias)

    @staticmethod
    def expected_rows(parameters: Parameters, hidden: np.ndarray) -> np.ndarray:
        return expit(hidden @ parameters.weights.T + parameters.visible_bias)

    @staticmethod
    def draw_rows(parameters: Parameters, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(mean.shape) < mean).astype(np.float64)

    @staticmethod
    def enumeration_cost(n_visible: int, n_hidden: int) -> int:
        return 2 ** min(n_visible, n_hidden, 100) * (max(n_visible, n_hidden) + 64)

    @staticmethod
    def listed_layer(parameters: Parameters) -> Layer:
        """Enumerate the smaller layer and sum the other out."""
        weights, listed_bias, summed_bias, _ = parameters
        if is_hidden := weights.shape[0] > weights.shape[1]:
            weights, listed_bias, summed_bias = weights.T, summed_bias, listed_bias

        def log_weights(high: np.ndarray, low: np.ndarray) -> np.ndarray:
            summed = pairwise_softplus(high @ weights + summed_bias, low @ weights)
            return summed + (high @ listed_bias)[:, None] + low @ listed_bias

        return Layer(len(weights), log_weights, is_hidden)
