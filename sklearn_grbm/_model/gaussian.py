"""Gaussian visible units. Equation numbers are those of Melchior, Wang & Wiskott (2017)."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._backends import Array, Backend
from .block import Block, DeviceBlock

SIGMA_FLOOR = 0.05
"""The least sigma, for data of unit variance. It bounds the density of a discrete column."""


@dataclass(frozen=True)
class GaussianBlock(Block):
    """Eq. 3, for values x with the states ``v = x @ decorrelation / sigma``.

    Given h, v is normal with mean ``b + W.h`` and unit variance, so the paper's weights and
    visible bias are sigma times these. A change of sigma then rescales the density and leaves
    p(h) alone, which lets sigma learn about as fast as the other parameters.
    """

    kind = "gaussian"
    log_sigma: np.ndarray
    """Of shape (n_normal,)."""
    decorrelation: np.ndarray | None = None
    """For a full noise covariance: the map (n_normal, n_normal) to independent units."""
    scales: np.ndarray = field(default_factory=lambda: np.ones(1))
    """The rising scales (n_scales,) of ``scales.py``. The methods here are for scale 1."""
    scale_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Their probabilities."""

    @classmethod
    def standard(cls, n_normal: int) -> Self:
        """Return units with zero mean and unit variance."""
        return cls(np.zeros(n_normal), np.zeros(n_normal))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the states v of values x."""
        decorrelated = values if self.decorrelation is None else values @ self.decorrelation
        return decorrelated * np.exp(-self.log_sigma)

    def energy(self, values: np.ndarray) -> np.ndarray:
        return self.log_sum(self.encode(values) - self.bias)

    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        return np.einsum("nd,nd->n", activation, activation) / 2

    def pairwise_log_sum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right.T + self.log_sum(left)[:, None] + self.log_sum(right)

    def log_constant(self) -> float:
        """Return what makes ``log_sum(bias) + log_constant()`` the log Z of ``energy`` alone."""
        log_det = 0.0 if self.decorrelation is None else np.linalg.slogdet(self.decorrelation)[1]
        return float(np.sum(np.log(2 * np.pi) / 2 + self.log_sigma - self.bias**2 / 2) - log_det)

    def mean(self, activation: np.ndarray) -> np.ndarray:
        """The activation is the mean state, so this undoes ``encode``."""
        scaled = activation * np.exp(self.log_sigma)
        if self.decorrelation is None:
            return scaled
        return np.linalg.solve(self.decorrelation.T, scaled.T).T

    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean + self.mean(rng.standard_normal(mean.shape))

    def bias_for_mean(self, mean: np.ndarray) -> np.ndarray:
        """Zero: the data are centred, and collapsed chains rely on it."""
        return np.zeros_like(mean)

    def on_device(self, backend: Backend) -> DeviceBlock:
        return DeviceGaussian(backend)


class DeviceGaussian(DeviceBlock):
    def mean(self, field: Array, bias: Array) -> None:
        self.backend.add_bias(field, bias)

    def draw(self, mean: Array, random: Array) -> None:
        self.backend.add_normal(mean, random)

    def log_sum(self, activation: Array) -> Array:
        return self.backend.row_dots(activation, activation) / 2
