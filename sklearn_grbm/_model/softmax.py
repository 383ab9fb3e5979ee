"""Softmax visible units, for categories."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._backends import Array, Backend
from .bits import MIN_RATE
from .block import DeviceBlock, DiscreteBlock


@dataclass(frozen=True)
class SoftmaxBlock(DiscreteBlock):
    """One-hot groups of columns, with m(v) = 1. A group is a unit, and its columns are levels."""

    kind = "softmax"
    sizes: np.ndarray
    """The levels (n_units,) of each unit."""

    @classmethod
    def of_one_unit(cls, n_levels: int) -> Self:
        return cls(np.zeros(n_levels), np.array([n_levels]))

    @property
    def n_levels(self) -> np.ndarray:
        return self.sizes

    def _reduced(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Go from (n_rows, n_levels) to (n_rows, n_units)."""
        return function.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=1)

    def _repeated(self, values: np.ndarray) -> np.ndarray:
        """Go from (n_rows, n_units) to (n_rows, n_levels)."""
        return np.repeat(values, self.sizes, axis=1)

    def _logsumexp(self, activation: np.ndarray) -> np.ndarray:
        tops = self._reduced(np.maximum, activation)
        return tops + np.log(self._reduced(np.add, np.exp(activation - self._repeated(tops))))

    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        return self._logsumexp(activation).sum(axis=1)

    def log_mean(self, activation: np.ndarray) -> np.ndarray:
        """Return the log-probability of each level."""
        return activation - self._repeated(self._logsumexp(activation))

    def mean(self, activation: np.ndarray) -> np.ndarray:
        return np.exp(self.log_mean(activation))

    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Each level waits an exponential time at its own rate, and the first to arrive is drawn.
        speeds = mean / rng.exponential(size=mean.shape)
        return 1.0 * (speeds == self._repeated(self._reduced(np.maximum, speeds)))

    def bias_for_mean(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, MIN_RATE))

    def as_softmax(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.bias, weights

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        return levels

    def to_cells(self, values: np.ndarray) -> np.ndarray:
        return self._reduced(np.add, values * np.hstack([*map(np.arange, self.sizes)]))

    def on_device(self, backend: Backend) -> DeviceBlock:
        return DeviceSoftmax(backend, backend.column_groups(np.cumsum([0, *self.sizes])))


@dataclass
class DeviceSoftmax(DeviceBlock):
    groups: Any
    has_bit_states = True

    def mean(self, field: Array, bias: Array) -> None:
        self.backend.softmax(field, bias, self.groups)

    def draw(self, mean: Array, random: Array) -> None:
        self.backend.draw_levels(mean, self.groups, random)

    def log_sum(self, activation: Array) -> Array:
        return self.backend.logsumexp_sum(activation, self.groups)
