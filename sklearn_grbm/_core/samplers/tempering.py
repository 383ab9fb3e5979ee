"""Parallel tempering."""

import numpy as np

from ..._backends import Array
from ..settings import TrainerContext
from .base import Phase, Sampler
from .chains import BaseDistribution, BlockChains

_MIN_BASE_RATE = 1e-3  # Even a hidden unit that the data never use flips at beta = 0.
_MIN_LOG_ACCEPTANCE = -40  # As good as zero, and exp of it is not a slow subnormal number.


class ParallelTempering(Sampler):
    """Chains at evenly spaced inverse temperatures, which swap states with their neighbours.

    ``hidden`` has ``n_rows`` chains for each temperature, starting with those at beta = 1. At
    beta = 0 all units are independent, with the means that they have on the data.
    """

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        backend, n_temperatures = self.backend, context.settings.n_temperatures
        self.hidden = backend.zeros(n_temperatures * self.n_rows, self.model.n_hidden)
        self._hidden_mean, base = context.hidden_mean, BaseDistribution.zeros(self.model)
        base.visible_bias[...] = backend.from_numpy(context.units.bias_for_mean(context.data_mean))
        self._chains = BlockChains(self.model, base, self.hidden)
        self._beta = backend.from_numpy(np.repeat(np.linspace(1, 0, n_temperatures), self.n_rows))
        own = np.arange(len(self.hidden))
        self._own, self._accepted = backend.from_numpy(own), backend.zeros(len(own), 1)
        self._pairings = []  # Temperatures (0, 1), (2, 3), ... and then (1, 2), (3, 4), ...
        for parity in (0, 1):
            partner = own + np.where(own // self.n_rows % 2 == parity, self.n_rows, -self.n_rows)
            partner = np.where((partner >= 0) & (partner < len(own)), partner, own)
            decider = np.minimum(own, partner)
            self._pairings.append((backend.from_numpy(partner), backend.from_numpy(decider)))

    def _swap(self, partner: Array, decider: Array, random: Array) -> None:
        """Propose to swap each chain with its ``partner``. The ``decider`` draws for both."""
        xp, chains = self.backend.xp, self._chains
        log_ratio = chains.log_ratio(self._beta, self._beta[partner])
        log_acceptance = xp.clip(log_ratio + log_ratio[partner], _MIN_LOG_ACCEPTANCE, 0)
        self._accepted[:, 0] = xp.exp(log_acceptance)
        self.backend.draw_bits(self._accepted, self._accepted, random)
        source = xp.where(self._accepted[decider, 0] > 0, partner, self._own)
        chains.hidden[...] = chains.hidden[source]
        chains.field[...] = chains.field[source]

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        xp, chains = self.backend.xp, self._chains
        rate = xp.clip(self._hidden_mean, _MIN_BASE_RATE, 1 - _MIN_BASE_RATE)
        chains.base.hidden_bias[...] = xp.log(rate / (1 - rate))
        for _ in range(self.n_steps):
            chains.refresh()
            for partner, decider in self._pairings:
                self._swap(partner, decider, random)
            chains.move_without_refresh(self._beta, random)
        phase.visible[...] = chains.visible[: self.n_rows]
        phase.hidden[...] = chains.probability[: self.n_rows]
