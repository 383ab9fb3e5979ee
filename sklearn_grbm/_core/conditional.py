"""Means under an RBM whose biases differ from row to row.

Conditioning on noisy or missing cells gives such an RBM: each kind of unit works out the biases
in its ``posterior_mean``. Small models are enumerated, and larger ones average over Markov chains.

Chains do not cross between far modes, so their starts decide the modes' weights. They start at a
*prior* sample of the model's hidden states, resampled by how likely each makes the row's evidence.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from .._backends import Array, Backend
from .enumeration import all_states
from .rbm import RBM
from .samplers.chains import BaseDistribution, CollapsedChains
from .weighted import WeightedStates, systematic_sample

MAX_ENUMERATED_UNITS = 12
"""Its 4,096 states are fewer than the 6,400 steps that a small model's chains take for a row."""

# A row's chains take about this many multiplications after burn-in, within the limits below. A mode
# gets whole chains, so even a large model needs several.
_COST_PER_ROW, _CHAINS_PER_ROW, _N_KEPT_STEPS = 2**23, (16, 64), (16, 70)
_N_BURN_IN_STEPS = 20


def _chains_per_row(rbm: RBM) -> int:
    return int(
        np.clip(_COST_PER_ROW // (_N_KEPT_STEPS[1] * rbm.weights.size + 1), *_CHAINS_PER_ROW)
    )


def _chain_average(backend: Backend, rbm: RBM, step: Callable[[], Array]) -> np.ndarray:
    """Average what ``step`` returns after burn-in, over its calls and each row's chains."""
    n_chains = _chains_per_row(rbm)
    n_kept = int(np.clip(_COST_PER_ROW // (n_chains * rbm.weights.size + 1), *_N_KEPT_STEPS))
    for _ in range(_N_BURN_IN_STEPS):
        step()
    total = step() + 0  # A copy, as a step may return its own buffer.
    for _ in range(n_kept - 1):
        total += step()
    sums = backend.to_numpy(total).reshape(-1, n_chains, total.shape[1])
    return sums.mean(axis=1, dtype=float) / n_kept


def starting_states(
    rbm: RBM, prior: WeightedStates, log_likelihoods: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Resample the prior by log p(row | state), of shape (n_rows, n_states).

    Return a state for each chain of each row, and each row's effective number of prior states.
    """
    weights, n_chains = softmax(prior.log_weights + log_likelihoods, axis=1), _chains_per_row(rbm)
    chosen = np.hstack([systematic_sample(row, n_chains, rng.random()) for row in weights])
    return prior.hidden[chosen], 1 / (weights**2).sum(axis=1)


def enumerated_visible_mean(rbm: RBM, visible_biases: np.ndarray) -> np.ndarray:
    """Return E[x] exactly, for each row of ``visible_biases`` (n_rows, n_visible)."""
    states = all_states(rbm.n_hidden)
    field, hidden_terms, means = states @ rbm.weights.T, states @ rbm.hidden_bias, []
    for bias in visible_biases:
        activation = field + bias
        probability = softmax(hidden_terms + rbm.visible.log_sum(activation))
        means.append(probability @ rbm.visible.mean(activation))
    return np.array(means)


def sampled_visible_mean(
    backend: Backend,
    rbm: RBM,
    visible_biases: np.ndarray,
    start: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Estimate E[v] by block Gibbs chains from ``start``: visible means, one for each chain."""
    model, visible = rbm.on_device(backend), backend.from_numpy(start)
    biases = backend.from_numpy(np.repeat(visible_biases, _chains_per_row(rbm), axis=0))
    hidden, no_bias = backend.zeros(len(visible), model.n_hidden), backend.zeros(model.n_visible)
    random = backend.random_stream(int(rng.integers(2**63)))

    def step() -> Array:
        model.visible.draw(visible, random)
        model.hidden_given_states(visible, hidden)
        backend.draw_bits(hidden, hidden, random)
        backend.bits_matmul(hidden, model.weights.T, visible)
        visible[...] += biases
        model.visible.mean(visible, no_bias)
        return visible

    return _chain_average(backend, rbm, step)


def collapsed_hidden_mean(
    backend: Backend,
    rbm: RBM,
    hidden_biases: np.ndarray,
    prior: WeightedStates | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return E[h] where ``log p(h) = hidden_biases[n].h + |W.h|**2 / 2``, for each row n.

    ``rbm`` must have zero biases, and units that the collapsed sampler serves. Without a
    ``prior`` all states are listed. Its weights must be for the uniform distribution: those of a
    model's sample, divided by that model's p(h).
    """
    states = all_states(rbm.n_hidden) if prior is None else 1.0 * prior.hidden
    log_posterior = hidden_biases @ states.T + rbm.visible.log_sum(states @ rbm.weights.T)
    if prior is None:
        return softmax(log_posterior, axis=1) @ states
    model, n_chains = rbm.on_device(backend), _chains_per_row(rbm)
    random = backend.random_stream(int(rng.integers(2**63)))
    biases = backend.from_numpy(np.repeat(hidden_biases, n_chains, axis=0))
    hidden = backend.from_numpy(starting_states(rbm, prior, log_posterior, rng)[0])
    chains = CollapsedChains(model, BaseDistribution.zeros(model), hidden)
    chains.refresh()
    chains.coupled_input += biases
    beta = backend.zeros(len(biases)) + 1

    def step() -> Array:
        chains.move(beta, random)
        return chains.conditional_probability()

    return _chain_average(backend, rbm, step)
