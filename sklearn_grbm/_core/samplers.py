"""Ways to estimate the model's side of the likelihood gradient."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from .._backends import Array
from .chains import BlockChains, CollapsedChains
from .enumeration import all_states
from .model import RBM, Biases
from .settings import Settings


class Phase(NamedTuple):
    """Weighted rows whose moments stand for the model's. The weights sum to -1."""

    visible: Array
    hidden: Array
    weight: Array


class Sampler(ABC):
    """Fills a ``Phase`` of ``n_rows`` rows for each update."""

    persistent: ClassVar[bool] = True
    """Whether ``hidden`` carries over from one update to the next."""

    gives_means: bool = False
    """Whether the phase holds the visibles' means, without their noise."""

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        self.model, self.backend = model, model.backend
        self.n_steps = settings.n_gibbs_steps
        self.n_rows = settings.n_chains if self.persistent else batch_rows
        self.hidden = self.backend.zeros(self.n_rows, model.n_hidden)

    @abstractmethod
    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        """Fill ``phase``, given the batch's hidden probabilities."""


class PersistentChains(Sampler):
    """PCD-k (Tieleman 2008): block Gibbs chains that run on through training."""

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        model = self.model
        probability = phase.hidden if self.persistent else data_hidden
        for step in range(self.n_steps):
            if step or not self.persistent:
                self.backend.draw_bits(probability, self.hidden, random)
            model.visible_field_of_bits(self.hidden, phase.visible)
            model.visible_mean(phase.visible, model.visible_bias)
            model.draw_visible(phase.visible, random)
            model.hidden_probability(phase.visible, phase.hidden)
            probability = phase.hidden
        if self.persistent:
            self.backend.draw_bits(probability, self.hidden, random)


class ContrastiveDivergence(PersistentChains):
    """CD-k (Eq. 10 of Melchior et al.): the same chains, restarted at each batch."""

    persistent = False


class ParallelTempering(Sampler):
    """Chains at evenly spaced inverse temperatures, which swap states with their neighbours."""

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        super().__init__(model, base, settings, batch_rows)
        backend, n_levels = self.backend, settings.n_temperatures
        self.hidden = backend.zeros(n_levels * self.n_rows, model.n_hidden)
        self._chains = BlockChains(model, base, self.hidden)
        self._beta = backend.from_numpy(np.repeat(np.linspace(1, 0, n_levels), self.n_rows))
        own = np.arange(len(self.hidden))
        self._own = backend.from_numpy(own)
        self._rounds = []
        for parity in (0, 1):
            partner = own + np.where(own // self.n_rows % 2 == parity, self.n_rows, -self.n_rows)
            partner = np.where((partner >= 0) & (partner < len(own)), partner, own)
            leader = np.minimum(own, partner)
            self._rounds.append((backend.from_numpy(partner), backend.from_numpy(leader)))
        self._accepted = backend.zeros(len(own), 1)

    def _swap(self, partner: Array, leader: Array, random: Array) -> None:
        xp, chains = self.backend.xp, self._chains
        gain = chains.log_ratio(self._beta, self._beta[partner])
        self._accepted[:, 0] = xp.exp(xp.clip(gain + gain[partner], -40, 0))
        self.backend.draw_bits(self._accepted, self._accepted, random)
        source = xp.where(self._accepted[leader, 0] > 0, partner, self._own)
        chains.hidden[...] = chains.hidden[source]
        chains.field[...] = chains.field[source]

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        chains = self._chains
        for _ in range(self.n_steps):
            chains.refresh()
            for partner, leader in self._rounds:
                self._swap(partner, leader, random)
            chains.step(self._beta, random)
        phase.visible[...] = chains.visible[: self.n_rows]
        phase.hidden[...] = chains.probability[: self.n_rows]


class Collapsed(Sampler):
    """Persistent chains on the hidden units alone; Gaussian visibles only."""

    gives_means = True

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        super().__init__(model, base, settings, batch_rows)
        self._chains = CollapsedChains(model, base, self.hidden)
        self._beta = self.backend.from_numpy(np.ones(self.n_rows))

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        self._chains.refresh()
        for _ in range(self.n_steps):
            self._chains.move(self._beta, random)
        phase.hidden[...] = self.hidden
        self.model.visible_field_of_bits(self.hidden, phase.visible)
        self.model.visible_mean(phase.visible, self.model.visible_bias)


class Exact(Sampler):
    """Every state of the smaller binary layer, weighted by its probability."""

    persistent = False
    gives_means = True

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        n_bits = self.layer_size(type(model), model.n_visible, model.n_hidden)
        super().__init__(model, base, settings, 0)
        self.n_rows = 2**n_bits
        self._states = self.backend.from_numpy(all_states(n_bits))
        self._lists_hidden = n_bits == model.n_hidden
        self._no_bias = self.backend.zeros(model.n_visible + model.n_hidden - n_bits)

    @staticmethod
    def layer_size(kind: type[RBM], n_visible: int, n_hidden: int) -> int:
        return n_hidden if kind.has_sigma else min(n_visible, n_hidden)

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        model, backend, states = self.model, self.backend, self._states
        visible, hidden, weight = phase
        if self._lists_hidden:
            hidden[...] = states
            model.visible_field(states, visible)
            visible += model.visible_bias
            log_weight = model.log_visible_sum(visible) + states @ model.hidden_bias
            model.visible_mean(visible, self._no_bias)
        else:
            visible[...] = states
            backend.xp.matmul(states, model.weights, out=hidden)
            hidden += model.hidden_bias
            log_weight = backend.softplus_sum(hidden) + states @ model.visible_bias
            backend.sigmoid(hidden, self._no_bias)
        # The clip keeps subnormal numbers out of the matrix product that follows.
        weight[...] = backend.xp.exp(backend.xp.clip(log_weight - log_weight.max(), -30, 0))
        weight /= -weight.sum()


SAMPLERS: dict[str, type[Sampler]] = {
    "cd": ContrastiveDivergence,
    "pcd": PersistentChains,
    "pt": ParallelTempering,
    "collapsed": Collapsed,
    "exact": Exact,
}
