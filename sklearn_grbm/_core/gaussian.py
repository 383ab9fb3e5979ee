"""Gaussian visible units."""

import numpy as np

from .._backends import Array
from .enumeration import Layer
from .model import RBM, Parameters


class GaussianRBM(RBM):
    """Eq. 3 of Melchior et al., in the coordinates v = x / sigma.

    Given h, v is normal with mean ``b + W.h`` and unit variance, so the paper's weights and
    visible bias are sigma times these. A change of sigma then rescales the density and leaves
    the mixing coefficients alone, which lets it learn about as fast as the rest.
    """

    has_sigma = True

    def encode(self, rows: Array) -> None:
        self.backend.scale_columns(rows, self.backend.xp.exp(-self.log_sigma))

    def visible_mean(self, field: Array, bias: Array) -> None:
        self.backend.add_bias(field, bias)

    def draw_visible(self, mean: Array, random: Array) -> None:
        self.backend.add_normal(mean, random)

    def log_visible_sum(self, activation: Array) -> Array:
        return self.backend.row_dots(activation, activation) / 2

    @staticmethod
    def weight_gain(beta: Array) -> Array:
        """The square root makes log p(h) linear in beta; the variance is never tempered."""
        return beta**0.5

    @staticmethod
    def bias_for_mean(mean: np.ndarray) -> np.ndarray:
        return np.zeros_like(mean)

    @staticmethod
    def log_constant(parameters: Parameters) -> float:
        _, bias, _, log_sigma = parameters
        return float(np.sum(np.log(2 * np.pi) / 2 + log_sigma - bias**2 / 2))

    @staticmethod
    def hidden_logits(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        return rows * np.exp(-parameters.log_sigma) @ parameters.weights + parameters.hidden_bias

    @staticmethod
    def visible_energy(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        residual = rows * np.exp(-parameters.log_sigma) - parameters.visible_bias
        return np.einsum("nd,nd->n", residual, residual) / 2

    @staticmethod
    def expected_rows(parameters: Parameters, hidden: np.ndarray) -> np.ndarray:
        mean = hidden @ parameters.weights.T + parameters.visible_bias
        return mean * np.exp(parameters.log_sigma)

    @staticmethod
    def draw_rows(parameters: Parameters, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean + np.exp(parameters.log_sigma) * rng.standard_normal(mean.shape)

    @staticmethod
    def enumeration_cost(n_visible: int, n_hidden: int) -> int:
        return 2 ** min(n_hidden, 100) * 32

    @staticmethod
    def listed_layer(parameters: Parameters) -> Layer:
        """The hidden states, weighted by Eq. 30."""
        weights, bias, hidden_bias, _ = parameters
        gram, linear = weights.T @ weights, hidden_bias + bias @ weights
        constant = bias @ bias / 2 + GaussianRBM.log_constant(parameters)

        def own_terms(states: np.ndarray) -> np.ndarray:
            return np.einsum("nk,nk->n", states @ gram / 2 + linear, states)

        def log_weights(high: np.ndarray, low: np.ndarray) -> np.ndarray:
            return high @ gram @ low.T + own_terms(high)[:, None] + (own_terms(low) + constant)

        return Layer(len(gram), log_weights)
