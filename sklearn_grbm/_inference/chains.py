"""Markov chains on the path from a base distribution (beta = 0) to the model (beta = 1).

A chain's state is its hidden vector, with the visible units summed out. Along the path the hidden
bias moves linearly in beta, and the weights and the visible bias move by a *gain*. That is beta
too or, with Gaussian units, its square root, which makes log p(h) linear in beta.
Parallel tempering, the collapsed sampler and AIS all run on these chains.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from .._backends import Array
from .._data.draws import next_seed
from .._model.device import DeviceRBM


class BaseDistribution(NamedTuple):
    """The model at beta = 0. It has no weights, so it is easy to sample and to normalise.

    Each bias is one vector for all chains, or a matrix with a row for each chain.
    """

    visible_bias: Array
    hidden_bias: Array

    @classmethod
    def zeros(cls, model: DeviceRBM) -> Self:
        return cls(model.backend.zeros(model.n_visible), model.backend.zeros(model.n_hidden))


class Chains(ABC):
    """Chains with the states ``hidden`` (n_chains, n_hidden). Each has its own ``beta``."""

    def __init__(self, model: DeviceRBM, base: BaseDistribution, hidden: Array) -> None:
        self.model, self.backend, self.base, self.hidden = model, model.backend, base, hidden

    def _bias_term(self) -> Array:
        """Return each chain's ``h.(the model's hidden bias - the base's)``."""
        if (own := self.base.hidden_bias).ndim == 1:
            return self.hidden @ (self.model.hidden_bias - own)
        return self.hidden @ self.model.hidden_bias - self.backend.row_dots(self.hidden, own)

    @abstractmethod
    def refresh(self) -> None:
        """Recompute cached products. Call it first, and after changing the model or ``hidden``."""

    @abstractmethod
    def log_ratio(self, start: Array, end: Array) -> Array:
        """Return each chain's unnormalised log-probability at beta = end, less that at start."""

    @abstractmethod
    def move(self, beta: Array, random: Array) -> None:
        """Take one step that leaves the distribution at ``beta`` (n_chains,) invariant."""

    @abstractmethod
    def visible_mean(self, out: Array) -> None:
        """``out = E[v | h]``, at beta = 1."""

    def run(self, n_steps: int, rng: np.random.Generator) -> None:
        """Take steps under the model itself."""
        random = self.backend.random_stream(next_seed(rng))
        beta = self.backend.zeros(len(self.hidden)) + 1
        self.refresh()
        for _ in range(n_steps):
            self.move(beta, random)


class BlockChains(Chains):
    """Block Gibbs sampling. ``visible`` and ``probability`` keep the last step's v and P(h | v)."""

    def __init__(self, model: DeviceRBM, base: BaseDistribution, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        self.field = self.backend.zeros(len(hidden), model.n_visible)
        self.visible = self.backend.zeros(len(hidden), model.n_visible)
        self._hidden_field, self.probability = (self.backend.zeros(*hidden.shape) for _ in range(2))
        self._zero = BaseDistribution.zeros(model)

    def refresh(self) -> None:
        self.backend.bits_matmul(self.hidden, self.model.weights.T, self.field)

    def _gain(self, beta: Array) -> Array:
        return beta**0.5 if self.model.n_normal else beta

    def _activation(self, beta: Array) -> Array:
        """Return the visible units' activation at ``beta``, in the buffer ``visible``."""
        gain, bias = self._gain(beta), self.model.visible_bias
        self.backend.temper(self.field, gain, self.base.visible_bias, bias, gain, self.visible)
        return self.visible

    def visible_log_ratio(self, start: Array, end: Array) -> Array:
        """Return the part of ``log_ratio`` that comes from summing the visible units out."""
        before = self.model.visible.log_sum(self._activation(start))
        return self.model.visible.log_sum(self._activation(end)) - before

    def log_ratio(self, start: Array, end: Array) -> Array:
        return self.visible_log_ratio(start, end) + (end - start) * self._bias_term()

    def visible_mean(self, out: Array) -> None:
        self.visible[...] = self.field
        self.model.visible.mean(self.visible, self.model.visible_bias)
        out[...] = self.visible

    def draw_visible(self, beta: Array, random: Array) -> Array:
        """Draw ``visible`` given ``hidden``, and return its field on the hidden units."""
        units = self.model.visible
        units.mean(self._activation(beta), self._zero.visible_bias)
        units.draw(self.visible, random)
        self.model.matmul(self.visible, self.model.weights, self._hidden_field)
        return self._hidden_field

    def move_without_refresh(self, beta: Array, random: Array) -> None:
        model, backend = self.model, self.backend
        gain, biases = self._gain(beta), (self.base.hidden_bias, model.hidden_bias)
        backend.temper(self.draw_visible(beta, random), gain, *biases, beta, self.probability)
        backend.sigmoid(self.probability, self._zero.hidden_bias)
        backend.draw_bits(self.probability, self.hidden, random)

    def move(self, beta: Array, random: Array) -> None:
        self.move_without_refresh(beta, random)
        self.refresh()
