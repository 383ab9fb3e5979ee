"""The RBM in float32 on a back end, for training and Markov chains. ``rbm.py`` has the notation.

Methods write into buffers that the caller owns. ``hidden`` has shape (n_rows, n_hidden); visible
states, means and fields have shape (n_rows, n_visible).
"""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Self

import numpy as np

from .._backends import Array, Backend


@dataclasses.dataclass
class DeviceUnits(ABC):
    """The visible units on a device: what ``rbm.Units`` must do at every update."""

    backend: Backend
    bias: Array
    dispersion: Array
    decorrelation: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    def n_normal(self) -> int:
        """See ``Units.n_normal``."""
        return 0

    @property
    def others(self) -> "DeviceUnits":
        """The units after the normal ones, if there are both."""
        return self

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

    A gradient and a running average have the same layout, and so use this class too. The
    optimizer moves the ``weights`` and the ``vectors``, which together are ``optimized``. The rest
    is learned by EM.
    """

    def __init__(
        self,
        backend: Backend,
        weights: np.ndarray,
        vectors: tuple[np.ndarray, np.ndarray, np.ndarray],
        make_units: Callable[[Backend, Array, Array], DeviceUnits],
        decorrelation: np.ndarray | None,
        scale_weights: np.ndarray,
    ) -> None:
        """``vectors`` holds the visible bias, the hidden bias and the dispersion."""
        self.backend = backend
        self.n_visible, self.n_hidden = n_visible, n_hidden = weights.shape
        matrix = np.empty(0) if decorrelation is None else decorrelation
        parts = [part.ravel() for part in (weights, *vectors, matrix, scale_weights)]
        self.flat = backend.from_numpy(np.concatenate(parts))
        ends = np.cumsum([len(part) for part in parts]).tolist()
        views = [self.flat[start:end] for start, end in pairwise(ends)]
        visible_bias, self.hidden_bias, dispersion, flat_matrix, self.scale_weights = views
        self.weights = self.flat[: weights.size].reshape(n_visible, n_hidden)
        self.vectors = self.flat[weights.size : weights.size + sum(map(len, vectors))]
        self.optimized = self.flat[: weights.size + len(self.vectors)]
        self.visible = make_units(backend, visible_bias, dispersion)
        if decorrelation is not None:
            self.visible.decorrelation = flat_matrix.reshape(decorrelation.shape)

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

    def without_normal_units(self) -> Self:
        """Return a view of the model that leaves out the normal units."""
        part, n_normal = copy.copy(self), self.visible.n_normal
        part.visible, part.weights = self.visible.others, self.weights[n_normal:]
        part.n_visible -= n_normal
        return part
