"""The interface of a kind of visible unit. A *block* is a run of adjacent units of one kind.

Values, means and activations have shape (n_rows, n_visible), with the block's own columns. Given h
the units are independent, so each method acts on them one by one, or returns a sum over them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._backends import Array, Backend


@dataclass
class DeviceBlock(ABC):
    """What a block does at every update, in float32 and in place. It holds no parameters."""

    backend: Backend
    has_bit_states = False
    """Whether drawn states are 0 or 1, so that their products can use ``bits_matmul``."""

    @abstractmethod
    def mean(self, field: Array, bias: Array) -> None:
        """Replace ``field`` by the mean state at the activation ``field + bias``."""

    @abstractmethod
    def draw(self, mean: Array, random: Array) -> None:
        """Replace means by states drawn with those means."""

    @abstractmethod
    def log_sum(self, activation: Array) -> Array:
        """Return ``Block.log_sum``, of shape (n_rows,)."""


@dataclass(frozen=True)
class Block(ABC):
    """Units whose state v has a density proportional to ``m(v) exp(activation.v)``.

    A kind of unit is a choice of that base measure m. Its fields are arrays, and are saved.
    """

    kind: ClassVar[str]
    """Its name in a saved model."""
    bias: np.ndarray
    """b, of shape (n_visible,)."""

    @abstractmethod
    def energy(self, values: np.ndarray) -> np.ndarray:
        """Return the terms of the energy without h: ``-log m(v) - b.v`` up to a constant."""

    @abstractmethod
    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        """Sum the units out: ``log sum_v m(v) exp(activation.v)``, up to a constant."""

    def pairwise_log_sum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return ``log_sum(left[i] + right[j])`` as a matrix. A kind may have a faster way."""
        return np.array([self.log_sum(row + right) for row in left])

    @abstractmethod
    def mean(self, activation: np.ndarray) -> np.ndarray:
        """Return the mean values."""

    @abstractmethod
    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw values from the distributions with these means."""

    @abstractmethod
    def bias_for_mean(self, mean: np.ndarray) -> np.ndarray:
        """Return the activation that gives this mean: the inverse of ``mean``."""

    @abstractmethod
    def on_device(self, backend: Backend) -> DeviceBlock:
        """Return this kind of unit on a device."""


class DiscreteBlock(Block):
    """Units with finitely many states, their *levels*. By default a unit is one number.

    Each is also a softmax unit, whose level k has the weights ``values[k] * w``. Tables integrate
    out missing cells in that form, so they need no code for each kind.
    """

    values: ClassVar[np.ndarray]
    """The rising values (n_levels,) that a unit can take."""

    def log_measure(self, values: np.ndarray) -> np.ndarray:
        """Return log m(v) of each value."""
        return np.zeros_like(values)

    def energy(self, values: np.ndarray) -> np.ndarray:
        return -np.einsum("nd,d->n", values, self.bias) - self.log_measure(values).sum(axis=1)

    @property
    def n_levels(self) -> np.ndarray:
        """Those of each unit, of shape (n_units,)."""
        return np.full(len(self.bias), len(self.values))

    def as_softmax(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bias and the weights of all levels, given the block's own weights."""
        bias = np.outer(self.bias, self.values) + self.log_measure(self.values)
        return bias.ravel(), np.kron(weights, self.values[:, None])

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        """Return the values, or their means, for one-hot levels or their probabilities."""
        return levels.reshape(len(levels), -1, len(self.values)) @ self.values

    def to_cells(self, values: np.ndarray) -> np.ndarray:
        """Return the index (n_rows, n_units) of each unit's level."""
        return np.searchsorted(self.values, values)
