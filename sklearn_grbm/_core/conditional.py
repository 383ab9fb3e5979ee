"""Means under an RBM whose biases differ from row to row.

Conditioning on noisy or missing cells gives such an RBM: each kind of unit works out the biases
in its ``posterior_mean``. Small models are enumerated, and larger ones average over Markov chains.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from .._backends import Array, Backend
from .enumeration import all_states
from .rbm import RBM
from .samplers.chains import BaseDistribution, CollapsedChains

MAX_ENUMERATED_UNITS = 12
"""Its 4,096 states are fewer than the 6,400 steps that a small model's chains take for a row."""

_N_BURN_IN_STEPS, _N_KEPT_STEPS = 30, 70
# A small model affords more chains: each row gets about 2**17 multiplications a step.
_COST_PER_STEP, _CHAINS_PER_ROW = 2**17, (4, 64)


def _chains_per_row(rbm: RBM) -> int:
    return int(np.clip(_COST_PER_STEP // max(rbm.weights.size, 1), *_CHAINS_PER_ROW))


def _chain_average(backend: Backend, step: Callable[[], Array], n_chains: int) -> np.ndarray:
    """Average what ``step`` returns after burn-in, over its calls and each row's ``n_chains``."""
    for _ in range(_N_BURN_IN_STEPS):
        step()
    total = step() + 0  # A copy, as a step may return its own buffer.
    for _ in range(_N_KEPT_STEPS - 1):
        total += step()
    sums = backend.to_numpy(total).reshape(-1, n_chains, total.shape[1])
    return sums.mean(axis=1, dtype=float) / _N_KEPT_STEPS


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
    """Estimate E[v] by block Gibbs chains, whose first states have the means ``start``."""
    model, n_chains = rbm.on_device(backend), _chains_per_row(rbm)
    biases = backend.from_numpy(np.repeat(visible_biases, n_chains, axis=0))
    visible = backend.from_numpy(np.repeat(start, n_chains, axis=0))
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

    return _chain_average(backend, step, n_chains)


def collapsed_hidden_mean(
    backend: Backend, rbm: RBM, hidden_biases: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return E[h] where ``log p(h) = hidden_biases[n].h + |W.h|**2 / 2``, for each row n.

    ``rbm`` must have zero biases, and units that the collapsed sampler serves.
    """
    if rbm.n_hidden <= MAX_ENUMERATED_UNITS:
        states = all_states(rbm.n_hidden)
        quadratic = ((states @ (rbm.weights.T @ rbm.weights)) * states).sum(axis=1) / 2
        return softmax(hidden_biases @ states.T + quadratic, axis=1) @ states
    model, n_chains = rbm.on_device(backend), _chains_per_row(rbm)
    random = backend.random_stream(int(rng.integers(2**63)))
    biases = backend.from_numpy(np.repeat(hidden_biases, n_chains, axis=0))
    chains = CollapsedChains(model, BaseDistribution.zeros(model), backend.zeros(*biases.shape))
    chains.refresh()
    chains.coupled_input += biases
    beta = backend.zeros(len(biases)) + 1

    def step() -> Array:
        chains.move(beta, random)
        return chains.conditional_probability()

    return _chain_average(backend, step, n_chains)
