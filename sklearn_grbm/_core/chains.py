"""Markov chains on the path from a base distribution (beta = 0) to the model (beta = 1).

A chain's state is its hidden vector, with the visibles integrated out. Parallel tempering, the
collapsed sampler and annealed importance sampling all run on these.
"""

from abc import ABC, abstractmethod

import numpy as np

from .._backends import Array
from .model import RBM, Biases

LARGEST_COUPLED_LAYER = 4096
"""Past this many hidden units, their couplings cost too much to be chosen unasked."""


class Chains(ABC):
    """A set of chains; ``beta`` holds one inverse temperature for each."""

    def __init__(self, model: RBM, base: Biases, hidden: Array) -> None:
        self.model, self.base, self.hidden = model, base, hidden

    @abstractmethod
    def refresh(self) -> None:
        """Catch up with a change in the model or in ``hidden``. Call it before the rest."""

    @abstractmethod
    def log_ratio(self, start: Array, end: Array) -> Array:
        """How much each chain's unnormalised log-probability rises between two betas."""

    @abstractmethod
    def move(self, beta: Array, random: Array) -> None:
        """Take one step that leaves the distribution at ``beta`` unchanged."""


class BlockChains(Chains):
    """Block Gibbs sampling: all visibles, then all hiddens."""

    def __init__(self, model: RBM, base: Biases, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        zeros = model.backend.zeros
        self.field = zeros(len(hidden), model.n_visible)
        self.visible = zeros(len(hidden), model.n_visible)
        self.probability = zeros(len(hidden), model.n_hidden)
        self._product = zeros(len(hidden), model.n_hidden)
        self._no_bias = Biases(zeros(model.n_visible), zeros(model.n_hidden))

    def refresh(self) -> None:
        self.model.visible_field_of_bits(self.hidden, self.field)

    def _activate_visible(self, beta: Array) -> Array:
        model, gain = self.model, self.model.weight_gain(beta)
        model.backend.temper(
            self.field, gain, self.base.visible, model.visible_bias, gain, self.visible
        )
        return self.visible

    def log_ratio(self, start: Array, end: Array) -> Array:
        model = self.model
        before = model.log_visible_sum(self._activate_visible(start))
        after = model.log_visible_sum(self._activate_visible(end))
        slope = self.hidden @ (model.hidden_bias - self.base.hidden)
        return after - before + (end - start) * slope

    def step(self, beta: Array, random: Array) -> None:
        """Like ``move``, but leave ``field`` out of date."""
        model, backend = self.model, self.model.backend
        model.visible_mean(self._activate_visible(beta), self._no_bias.visible)
        model.draw_visible(self.visible, random)
        model.multiply_states(self.visible, model.weights, self._product)
        gain = model.weight_gain(beta)
        backend.temper(
            self._product, gain, self.base.hidden, model.hidden_bias, beta, self.probability
        )
        backend.sigmoid(self.probability, self._no_bias.hidden)
        backend.draw_bits(self.probability, self.hidden, random)

    def move(self, beta: Array, random: Array) -> None:
        self.step(beta, random)
        self.refresh()


class CollapsedChains(Chains):
    """Single-unit Gibbs sampling of a Gaussian model's p(h), Eq. 30 of Melchior et al.

    There ``log p(h) = theta.h + h.J.h / 2`` up to a constant, where J is ``W.T @ W`` with its
    diagonal moved into theta. A long weight vector is no barrier to these moves, as it is to
    block Gibbs sampling.
    """

    def __init__(self, model: RBM, base: Biases, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        zeros, n_hidden = model.backend.zeros, model.n_hidden
        self._coupling = zeros(n_hidden, n_hidden)
        self._diagonal = self._coupling.reshape(-1)[:: n_hidden + 1]
        self._theta = zeros(n_hidden)
        self.field = zeros(len(hidden), n_hidden)

    def refresh(self) -> None:
        model, backend = self.model, self.model.backend
        backend.xp.matmul(model.weights.T, model.weights, out=self._coupling)
        self._theta[...] = (
            model.hidden_bias + model.visible_bias @ model.weights + self._diagonal / 2
        )
        self._diagonal[...] = 0
        backend.bits_matmul(self.hidden, self._coupling, self.field)

    def log_ratio(self, start: Array, end: Array) -> Array:
        bias = self.model.visible_bias
        quadratic = self.model.backend.row_dots(self.hidden, self.field) + bias @ bias
        return (end - start) * (self.hidden @ (self._theta - self.base.hidden) + quadratic / 2)

    def move(self, beta: Array, random: Array) -> None:
        self.model.backend.sweep(
            self.hidden, self.field, self._coupling, self.base.hidden, self._theta, beta, random
        )

    def probability(self) -> Array:
        """Each unit's chance of being on given the others, at beta = 1."""
        logits = self.field + 0
        self.model.backend.sigmoid(logits, self._theta)
        return logits


def best_chains(model: RBM, base: Biases, hidden: np.ndarray) -> Chains:
    """Start the kind of chains that mixes best on this model from host states."""
    collapses = model.has_sigma and model.n_hidden <= LARGEST_COUPLED_LAYER
    kind = CollapsedChains if collapses else BlockChains
    chains = kind(model, base, model.backend.from_numpy(hidden))
    chains.refresh()
    return chains
