"""What every RBM with binary hidden units shares.

In the model's own coordinates v, the joint density is proportional to
``m(v) exp(b.v + c.h + v.W.h)``. A kind of visible unit is a choice of the measure ``m``.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from .._backends import Array, Backend
from .enumeration import Layer


class Parameters(NamedTuple):
    """A model as float64 arrays on the host. ``log_sigma`` is empty for binary visibles."""

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    log_sigma: np.ndarray


class Biases(NamedTuple):
    """A model without weights: the distribution that tempering and annealing start from."""

    visible: Array
    hidden: Array


class FlatParameters:
    """One float32 vector on the device, with a named view of each kind of parameter."""

    def __init__(self, backend: Backend, parameters: Parameters) -> None:
        n_visible, n_hidden = parameters.weights.shape
        self.backend = backend
        self.flat = backend.from_numpy(np.concatenate([part.ravel() for part in parameters]))
        self.weights = self.flat[: n_visible * n_hidden].reshape(n_visible, n_hidden)
        self.vectors = self.flat[n_visible * n_hidden :]
        self.visible_bias = self.vectors[:n_visible]
        self.hidden_bias = self.vectors[n_visible : n_visible + n_hidden]
        self.log_sigma = self.vectors[n_visible + n_hidden :]

    def to_host(self) -> Parameters:
        parts = self.weights, self.visible_bias, self.hidden_bias, self.log_sigma
        return Parameters(*(self.backend.to_numpy(part).astype(np.float64) for part in parts))


class RBM(FlatParameters, ABC):
    """A model on the device. Its static methods work on the host, in float64."""

    has_sigma: ClassVar[bool]

    def __init__(self, backend: Backend, parameters: Parameters) -> None:
        super().__init__(backend, parameters)
        self.n_visible, self.n_hidden = parameters.weights.shape

    def multiply_states(self, states: Array, other: Array, out: Array) -> None:
        """``out = states @ other``, for states of the visible units or their transpose."""
        self.backend.xp.matmul(states, other, out=out)

    def hidden_probability(self, visible: Array, out: Array) -> None:
        """P(h = 1 | v), for states of the visible units."""
        self.multiply_states(visible, self.weights, out)
        self.backend.sigmoid(out, self.hidden_bias)

    def hidden_mean_field(self, visible: Array, out: Array) -> None:
        """The same formula for their means."""
        self.backend.xp.matmul(visible, self.weights, out=out)
        self.backend.sigmoid(out, self.hidden_bias)

    def visible_field(self, hidden: Array, out: Array) -> None:
        self.backend.xp.matmul(hidden, self.weights.T, out=out)

    def visible_field_of_bits(self, hidden: Array, out: Array) -> None:
        """The same for states of 0 and 1, and faster if few are on."""
        self.backend.bits_matmul(hidden, self.weights.T, out)

    @abstractmethod
    def encode(self, rows: Array) -> None:
        """Turn data rows into the model's own coordinates, in place."""

    @abstractmethod
    def visible_mean(self, field: Array, bias: Array) -> None:
        """Turn a field into the mean of the visible units, in place."""

    @abstractmethod
    def draw_visible(self, mean: Array, random: Array) -> None:
        """Turn means into draws, in place."""

    @abstractmethod
    def log_visible_sum(self, activation: Array) -> Array:
        """Integrate the visibles out: ``log sum_v m(v) exp(activation.v)`` for each row."""

    @staticmethod
    @abstractmethod
    def weight_gain(beta: Array) -> Array:
        """The factor on the weights and the visible bias at inverse temperature ``beta``."""

    @staticmethod
    @abstractmethod
    def bias_for_mean(mean: np.ndarray) -> np.ndarray:
        """The visible bias of the base distribution, for data with this mean."""

    @staticmethod
    @abstractmethod
    def log_constant(parameters: Parameters) -> float:
        """What log Z adds to ``log sum_h exp(c.h + log_visible_sum(b + W.h))``."""

    @staticmethod
    @abstractmethod
    def hidden_logits(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        """The logits of P(h = 1 | x), for data rows."""

    @staticmethod
    @abstractmethod
    def visible_energy(parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        """The part of the free energy that involves no hidden unit."""

    @staticmethod
    @abstractmethod
    def expected_rows(parameters: Parameters, hidden: np.ndarray) -> np.ndarray:
        """E[x | h], in the data's coordinates."""

    @staticmethod
    @abstractmethod
    def draw_rows(parameters: Parameters, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw data rows around ``expected_rows``."""

    @staticmethod
    @abstractmethod
    def enumeration_cost(n_visible: int, n_hidden: int) -> int:
        """The work of summing ``listed_layer``, in units of about a third of a nanosecond."""

    @staticmethod
    @abstractmethod
    def listed_layer(parameters: Parameters) -> Layer:
        """The layer that is cheapest to enumerate. Its weights sum to Z."""

    @classmethod
    def free_energy(cls, parameters: Parameters, rows: np.ndarray) -> np.ndarray:
        logits = cls.hidden_logits(parameters, rows)
        # Several times faster than logaddexp, which does not vectorise.
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return cls.visible_energy(parameters, rows) - softplus.sum(axis=1)
