"""Searching a model for its modes, from starts that owe nothing to the data."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from ..._backends import Backend
from ..rbm import RBM
from ..seeds import Stream
from .annealing import Annealer
from .summary import N_SUMMARY_STATES, DataSummary

_N_ALIGNMENT_STEPS = 4
_MAX_ALIGNED_SHARE = 0.6  # Only about half of all weight vectors can point the same way.
_N_PILOT_STEPS = 100


class LowerBound(NamedTuple):
    log_z: float
    n_active: float
    """The expected number of hidden units on, in the mode that gave the bound."""


def _scattered_states(rbm: RBM, n_states: int, rng: np.random.Generator) -> np.ndarray:
    """Return hidden states (n_states, n_hidden) that range from all off to all on.

    Half are random. The others turn on units whose weights point the same way, as in a mode far
    from the data. A few steps like those of the power method find such units.
    """
    weights, share_on = rbm.weights, np.linspace(0, 1, n_states)[:, None]
    states = rng.random((n_states, rbm.n_hidden)) < share_on
    alignment = rng.standard_normal((n_states // 2, len(weights))) @ weights
    for _ in range(_N_ALIGNMENT_STEPS):
        ranks = (-alignment).argsort(axis=1).argsort(axis=1)
        states[1::2] = ranks < _MAX_ALIGNED_SHARE * share_on[1::2] * rbm.n_hidden
        alignment = states[1::2] @ weights.T @ weights
    return states


def mean_field_bound(annealer: Annealer, n_starts: int, n_steps: int) -> LowerBound:
    """Return the best mean-field lower bound on log Z over many starts, a quarter from the data.

    Up to rounding it is never too high, and it finds heavy modes that AIS can miss. Each start
    takes ``n_steps`` Gibbs steps, and then as many mean-field updates.
    """
    rbm, backend = annealer.rbm, annealer.backend
    rng = np.random.default_rng([annealer.seed, Stream.LOWER_BOUND])
    from_data = annealer.summary.hidden_states[: n_starts // 4]
    starts = np.vstack([from_data, _scattered_states(rbm, n_starts - len(from_data), rng)])
    chains = annealer.burn_in(starts, n_steps, rng)
    model, hidden, visible = chains.model, chains.hidden, backend.zeros(n_starts, len(rbm.weights))
    for _ in range(n_steps):
        model.visible_given_means(hidden, visible)
        model.hidden_given_means(visible, hidden)
    backend.xp.matmul(hidden, model.weights.T, out=visible)
    summed = backend.to_numpy(model.visible.log_sum(visible + model.visible.bias))
    mean = np.clip(backend.to_numpy(hidden).astype(np.float64), 0, 1)
    bounds = summed + mean @ rbm.hidden_bias + (entr(mean) + entr(1 - mean)).sum(axis=1)
    best = bounds.argmax()
    return LowerBound(float(bounds[best] + rbm.visible.log_constant()), float(mean[best].sum()))


def summary_from_chains(backend: Backend, rbm: RBM, seed: int) -> DataSummary:
    """Summarise a model that has seen no data, by its own chains from scattered states."""
    # Chains at beta = 1 do not depend on the base distribution, so any summary will do for them.
    blank = DataSummary(np.zeros(len(rbm.weights)), np.full(rbm.n_hidden, 0.5), np.empty(0))
    rng = np.random.default_rng([seed, Stream.PILOT_CHAINS])
    starts = _scattered_states(rbm, N_SUMMARY_STATES, rng)
    chains = Annealer(backend, rbm, blank, len(starts), seed).burn_in(starts, _N_PILOT_STEPS, rng)
    states = rng.permutation(backend.to_numpy(chains.hidden) > 0)
    mean = rbm.visible_mean(states.astype(np.float64))
    hidden_mean = expit(rbm.hidden_logits(rbm.visible.draw(mean, rng))).mean(axis=0)
    return DataSummary(mean.mean(axis=0), hidden_mean, states)
