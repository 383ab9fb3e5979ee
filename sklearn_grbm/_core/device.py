"""The RBM in float32 on a back end, for training and Markov chains. ``rbm.py`` has the notation.

Methods write into buffers that the caller owns. ``hidden`` has shape (n_rows, n_hidden); visible
states, means and fields have shape (n_rows, n_visible).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._backends import Array, Backend


@dataclass
class DeviceUnits(ABC):
    """The visible units on a device: what ``rbm.Units`` must do at every update."""

    backend: Backend
    bias: Array
    dispersion: Array

    def encode(self, rows: Array) -> None:
        """Turn rows x into states v, in place."""

    def decode(self, states: Array) -> None:
        """Undo ``encode``, in place."""

    @abstractmethod
    def mean(self, field: Array, bias: Array) -> None:
        """Replace ``field`` by the mean of v at the activation ``field + bias``."""

    @abstractmethod
    def draw(self, mean: Array, random: Array) -> None:
        """Replace means by states drawn with those means."""

    @abstractmethod
    def log_sum(self, activation: Array) -> Array:
        """Return ``Units.log_sum``, of shape (n_rows,)."""

    def tempering_gain(self, beta: Array) -> Array:
        """Return the factor on the weights at each inverse temperature.

        Any curve from (0, 0) to (1, 1) is valid. A good one makes annealing need fewer steps.
        """
        return beta

    def matmul(self, states: Array, other: Array, out: Array) -> None:
        """``out = states @ other``, for states or their transpose, but never for means."""
        self.backend.xp.matmul(states, other, out=out)

    def training_threads(self) -> AbstractContextManager[None]:
        """Return the context that gives the CPU's threads to whatever ``matmul`` runs on."""
        return nullcontext()

    def dispersion_gradient(
        self, squares: Array, weights: Array, weight_gradient: Array, out: Self, from_means: bool
    ) -> None:
        """Write the log-likelihood gradient ``out.dispersion``, given that of W and ``out.bias``.

        ``squares`` (n_visible,) is the mean of v**2 over the data, less that over the model, and
        may be overwritten. If ``from_means``, the model's term is E[v | h]**2, and so lacks the
        conditional variance.
        """


class DeviceRBM:
    """All parameters in one vector, ``flat``, with a named view of each part.

    A gradient and a running average have the same layout, and so use this class too.
    """

    def __init__(
        self,
        backend: Backend,
        weights: np.ndarray,
        visible_bias: np.ndarray,
        hidden_bias: np.ndarray,
        dispersion: np.ndarray,
        make_units: Callable[[Backend, Array, Array], DeviceUnits],
    ) -> None:
        self.backend = backend
        self.n_visible, self.n_hidden = n_visible, n_hidden = weights.shape
        parts = weights.ravel(), visible_bias, hidden_bias, dispersion
        self.flat = backend.from_numpy(np.concatenate(parts))
        self.weights = self.flat[: weights.size].reshape(n_visible, n_hidden)
        self.vectors = vectors = self.flat[weights.size :]  # Everything but the weights.
        self.hidden_bias = vectors[n_visible : n_visible + n_hidden]
        self.visible = make_units(backend, vectors[:n_visible], vectors[n_visible + n_hidden :])

    def hidden_given_states(self, states: Array, out: Array) -> None:
        """``out = P(h = 1 | v)``."""
        self.visible.matmul(states, self.weights, out)
        self.backend.sigmoid(out, self.hidden_bias)

    def hidden_given_means(self, means: Array, out: Array) -> None:
        """The same formula for means of v: the mean-field update."""
        self.backend.xp.matmul(means, self.weights, out=out)
        self.backend.sigmoid(out, self.hidden_bias)

    def visible_given_states(self, hidden: Array, out: Array) -> None:
        """``out = E[v | h]``, for hidden states of 0 and 1. It is faster when few are on."""
        self.backend.bits_matmul(hidden, self.weights.T, out)
        self.visible.mean(out, self.visible.bias)

    def visible_given_means(self, hidden: Array, out: Array) -> None:
        """The same formula for hidden probabilities: the mean-field update."""
        self.backend.xp.matmul(hidden, self.weights.T, out=out)
        self.visible.mean(out, self.visible.bias)

    def redraw_missing(self, states: Array, observed: Array, random: Array) -> None:
        """Take one block Gibbs step in place, in which the observed cells keep their values."""
        hidden, drawn = self.backend.zeros(len(states), self.n_hidden), states + 0
        self.hidden_given_states(states, hidden)
        self.backend.draw_bits(hidden, hidden, random)
        self.visible_given_states(hidden, drawn)
        self.visible.draw(drawn, random)
        states[...] = self.backend.xp.where(observed > 0, states, drawn)
