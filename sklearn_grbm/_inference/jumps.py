"""Jumps of persistent chains between modes.

A Gibbs chain stays in its mode, so training never learns how much mass each mode should have. A
jump proposes the hidden state of a random training row: h' is drawn from q(h), the mean of P(h | x)
over some rows x. It is accepted with the probability ``p(h') q(h) / (p(h) q(h'))``, which leaves
the model's distribution invariant (Metropolis-Hastings).

That works only if those rows' states cover the model's, as they do where a row's code holds few
nats. So jumps become rare while they fail.
"""

import numpy as np

from .._backends import Array
from .._data.draws import next_seed
from .._model.bits import MIN_RATE
from .._model.device import DeviceRBM

N_PROPOSAL_ROWS = 500
"""Enough rows to cover a code of about 6 nats."""

_MIN_INTERVAL, _MAX_INTERVAL = 4, 256  # In updates. A jump costs about as much as two of them.
_MIN_ACCEPTANCE = 0.05


class Jumps:
    """Moves ``chains`` (n_chains, n_hidden) in place. It reads results back from the device."""

    def __init__(self, model: DeviceRBM, chains: Array) -> None:
        self._model, self._backend, self._chains = model, model.backend, chains
        self.has_proposals = False
        self.interval = _MIN_INTERVAL
        """The updates from one jump to the next."""

    def propose(self, probability: Array) -> None:
        """Set q from P(h = 1 | x), of shape (n_rows, n_hidden), for random rows."""
        xp, self.has_proposals = self._backend.xp, True
        self._probability = xp.clip(probability, MIN_RATE, 1 - MIN_RATE)
        log_off = xp.log(1 - self._probability)
        self._log_odds, self._log_all_off = xp.log(self._probability) - log_off, log_off.sum(1)
        self._one_group = self._backend.column_groups(np.array([0, len(probability)]))

    def jump(self, rng: np.random.Generator) -> float:
        """Offer each chain a jump, and return the share that accept."""
        backend, n_chains, probability = self._backend, len(self._chains), self._probability
        both = backend.zeros(2 * n_chains, self._model.n_hidden)
        current, proposed = both[:n_chains], both[n_chains:]
        current[...] = self._chains
        sources = backend.from_numpy(rng.integers(len(probability), size=n_chains))
        backend.draw_bits(probability[sources], proposed, backend.random_stream(next_seed(rng)))
        backend.bits_matmul(
            both, self._log_odds.T, terms := backend.zeros(len(both), len(probability))
        )
        backend.add_bias(terms, self._log_all_off)
        log_q = backend.logsumexp_sum(terms, self._one_group)  # Up to a constant.
        log_weights = backend.to_numpy(self._model.log_hidden_marginal(both) - log_q)
        accepted = log_weights[:n_chains] - log_weights[n_chains:] < rng.exponential(size=n_chains)
        self._chains[...] = both[backend.from_numpy(np.arange(n_chains) + n_chains * accepted)]

        interval = self.interval // 2 if accepted.mean() >= _MIN_ACCEPTANCE else self.interval * 2
        self.interval = min(max(interval, _MIN_INTERVAL), _MAX_INTERVAL)
        return float(accepted.mean())
