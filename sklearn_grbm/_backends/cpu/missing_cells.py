"""Inference for table rows with missing cells, one row at a time. ``free_units.py`` has the terms.

Each row has its own random stream, ``streams[n]``, so its result does not depend on other rows.

Chains start at the model's particles, resampled by how likely each makes the observed cells. If
there are none, as in training, they start at the row's mean-field optimum.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from . import jit
from .free_units import (
    FreeUnits,
    TableModel,
    add_multiple,
    add_product,
    dot,
    draw_states,
    free_units,
    log_joint,
    means_given_hidden,
    orthonormalize,
    step,
    write_cells,
    write_numbers,
)
from .jit import kernel, prefer_wide_vectors, subroutine
from .kernels import add_normal, draw_bits

_MAX_LISTED_STATES = 1024  # Listing so many takes about as long as sampling does.
# Mean-field updates. More hardly change the features, and a start need not be exact.
_N_FEATURE_STEPS, _N_START_STEPS = 6, 3
_LOG_2_PI = np.log(2 * np.pi)
_TINY = 1e-300  # Keeps the log of a probability finite.
# The wide part of the proposal gives a quarter of the draws, at 1.5 times the chains' variance.
_WIDE_DRAWS_PER_NARROW, _WIDENING = 1 / 3, 1.5
# The particles' estimate is used if its variance is below this, or below importance sampling's.
_SMALL_VARIANCE = 1e-4


class ParticleTerms(NamedTuple):
    """Weighted hidden states of a model, with what each predicts of a row."""

    hidden: ndarray
    """Boolean, of shape (n_states, n_hidden)."""
    weights: ndarray
    """They sum to 1."""
    activation: ndarray
    """The Gaussian units', of shape (n_normal, n_states)."""
    log_levels: ndarray
    """The log-probability of each level, of shape (n_levels, n_states)."""
    log_terms: ndarray
    """The log of each state's weight, and of its density for Gaussian states of 0."""
    redundancy: float
    """How many states tell as much as one independent draw. 0 if all states are listed."""


class Effort(NamedTuple):
    """What a row's chains do."""

    n_chains: int
    n_burn_in: int
    n_kept: int
    """The steps after burn-in. Each gives one hidden state for each chain."""


@subroutine
def _normalized(log_weights: ndarray) -> tuple[ndarray, float]:
    """Return weights that sum to 1, and the log of their old sum."""
    prefer_wide_vectors()
    top, total, weights = log_weights[0], 0.0, np.empty(len(log_weights))
    for value in log_weights:
        top = max(top, value)
    for i in range(len(weights)):
        weights[i] = jit.exp(log_weights[i] - top)
        total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total
    return weights, top + np.log(total)


@subroutine
def _weigh_particles(
    model: TableModel, particles: ParticleTerms, free: FreeUnits, cells: ndarray
) -> tuple[ndarray, float]:
    """Return the posterior weights of the particles, and their estimate of log p(row)."""
    prefer_wide_vectors()
    n_normal, n_states = particles.activation.shape
    shared, pull = particles.log_terms.copy(), np.zeros(n_states)
    for unit in range(len(model.edges) - 1):
        if not np.isnan(cells[n_normal + unit]):
            level = model.edges[unit] - n_normal + int(cells[n_normal + unit])
            add_multiple(shared, 1.0, particles.log_levels[level])
    for direction in free.basis:
        along = np.zeros(n_states)
        add_product(along, direction, particles.activation, 1.0)
        for b in range(n_states):
            shared[b] += (along[b] ** 2 + _LOG_2_PI) / 2
    add_product(pull, free.seen, particles.activation, 1.0)
    terms = np.empty((len(model.scales), n_states))
    for i, scale in enumerate(model.scales):
        own, gain = free.log_scale_terms[i], 1 / scale
        for b in range(n_states):
            terms[i, b] = shared[b] + own + gain * pull[b]
    joint, log_total = _normalized(terms.reshape(-1))
    weights = np.zeros(n_states)
    for first in range(0, len(joint), n_states):
        add_multiple(weights, 1.0, joint[first : first + n_states])
    return weights, log_total


@subroutine
def _mean_field(model: TableModel, free: FreeUnits, n_steps: int, random: ndarray) -> ndarray:
    """Return the hidden means (1, n_hidden), from a start at the data's mean."""
    states, totals = np.zeros((1, len(free.bias))), np.zeros(len(free.bias))
    for i in range(free.edges[0], len(free.sources)):
        states[0, i] = model.data_mean[free.sources[i]]
    for i, log_weight in enumerate(model.log_scale_weights):
        states[0, len(free.sources) + i] = np.exp(log_weight)
    for _ in range(n_steps):
        hidden = step(free, states, totals, random, np.bool_(False))
    return hidden


@subroutine
def _starts(
    model: TableModel,
    particles: ParticleTerms,
    free: FreeUnits,
    cells: ndarray,
    n_chains: int,
    random: ndarray,
) -> tuple[ndarray, float, float]:
    """Return the chains' first hidden states, the particles' log p(row), and its variance."""
    hidden = np.zeros((n_chains, len(model.hidden_bias)))
    if not len(particles.weights):
        means = _mean_field(model, free, np.int64(_N_START_STEPS), random)
        for n in range(n_chains):
            add_multiple(hidden[n], 1.0, means[0])
        draw_bits(hidden, hidden, random)
        return hidden, 0.0, 1 / _TINY
    weights, log_likelihood = _weigh_particles(model, particles, free, cells)
    offset, state, total = jit.uniform(jit.next_key(random), 0), 0, weights[0]
    for n in range(n_chains):  # Systematic resampling.
        while total < (n + offset) / n_chains and state < len(weights) - 1:
            state += 1
            total += weights[state]
        for k in range(hidden.shape[1]):
            hidden[n, k] = particles.hidden[state, k]
    add_multiple(weights, -1.0, particles.weights)
    return hidden, log_likelihood, particles.redundancy * dot(weights, weights)


@subroutine
def _run_chains(
    free: FreeUnits, hidden: ndarray, effort: Effort, random: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the kept hidden states, the last free states, and the levels' mean probabilities."""
    states, n_chains = draw_states(free, means_given_hidden(free, hidden), random), len(hidden)
    kept, totals = np.zeros((effort.n_kept * n_chains, hidden.shape[1])), np.zeros(len(free.bias))
    for index in range(-effort.n_burn_in, effort.n_kept):
        if index == 0:
            totals[:] = 0
        hidden = step(free, states, totals, random, np.bool_(True))
        if index >= 0:
            add_multiple(kept.reshape(effort.n_kept, hidden.size)[index], 1.0, hidden.reshape(-1))
    for i in range(len(totals)):
        totals[i] /= len(kept)
    return kept, states, totals


@subroutine
def _all_states(free: FreeUnits) -> ndarray:
    """List the free states if they are few and categorical. Otherwise return none."""
    edges, n_states = free.edges, int(free.edges[0] == 0)
    for unit in range(len(edges) - 1):
        n_states *= edges[unit + 1] - edges[unit]
        n_states *= n_states <= _MAX_LISTED_STATES
    states = np.zeros((n_states, len(free.bias)))
    for n in range(n_states):
        rest = n
        for unit in range(len(edges) - 1):
            rest, level = divmod(rest, edges[unit + 1] - edges[unit])
            states[n, edges[unit] + level] = 1
    return states


@subroutine
def _log_mixture(free: FreeUnits, states: ndarray, means: ndarray) -> ndarray:
    """Return the log of the sum of p(state | h) over the h that have these means."""
    n_normal, result = free.edges[0], np.empty(len(states))
    terms, squares = np.empty((len(free.bias), len(means))), np.zeros(len(means))
    for n in range(len(means)):  # A log-density is linear in the state, up to |t|**2.
        squares[n] = -dot(means[n, :n_normal], means[n]) / 2
        for i in range(len(free.bias)):
            terms[i, n] = means[n, i] if i < n_normal else np.log(means[n, i] + _TINY)
    for n, state in enumerate(states):
        logs = squares.copy()
        add_product(logs, state, terms, 1.0)
        result[n] = _normalized(logs)[1] - (dot(state[:n_normal], state) + n_normal * _LOG_2_PI) / 2
    return result


@subroutine
def _importance_sampling(
    free: FreeUnits, hidden: ndarray, n_rounds: int, random: ndarray
) -> tuple[float, float]:
    """Estimate ``log p(row) + log Z`` and its variance, given hidden states from the posterior.

    The proposal mixes those states' conditionals, which follow the modes, with one wide
    distribution that has their moments and fills the gaps between them.
    """
    means, n_normal, n_free = means_given_hidden(free, hidden), free.edges[0], len(free.bias)
    n_narrow = n_rounds * len(means)
    n_wide = int(_WIDE_DRAWS_PER_NARROW * n_narrow) + 1
    centers = np.zeros((n_narrow + n_wide, n_free))
    for n in range(n_narrow):
        add_multiple(centers[n], 1.0, means[n % len(means)])
        add_multiple(centers[-1], 1 / n_narrow, centers[n])
    center = centers[-1]
    for n in range(n_narrow, len(centers) - 1):
        add_multiple(centers[n], 1.0, center)
    states = draw_states(free, centers, random)

    # The wide covariance is ``root @ root.T``: the identity, plus the spread of the means.
    root, factor = np.zeros((n_normal, len(means) + n_normal)), np.sqrt(_WIDENING / len(means))
    for i in range(n_normal):
        root[i, len(means) + i] = 1
        for n in range(len(means)):
            root[i, n] = factor * (means[n, i] - center[i])
    noise = np.zeros((n_wide, len(means)))
    add_normal(noise, random)
    for n in range(n_wide):
        for i in range(n_normal):
            states[n_narrow + n, i] += dot(noise[n], root[i])
    whitening, log_det = orthonormalize(root)

    log_weights, log_narrow = log_joint(free, states), _log_mixture(free, states, means)
    for n, state in enumerate(states):
        log_wide = log_det - n_normal * _LOG_2_PI / 2
        for i in range(n_normal):
            log_wide -= (dot(whitening[i], state) - dot(whitening[i], center)) ** 2 / 2
        for i in range(n_normal, n_free):
            log_wide += np.log(center[i] + _TINY) if state[i] else 0.0
        log_weights[n] -= np.logaddexp(np.log(n_rounds) + log_narrow[n], np.log(n_wide) + log_wide)
    weights, log_total = _normalized(log_weights)
    return log_total, dot(weights, weights) - 1 / len(weights)


@kernel
def log_likelihoods(
    model: TableModel,
    particles: ParticleTerms,
    effort: Effort,
    n_rounds: int,
    log_z: float,
    cells: ndarray,
    streams: ndarray,
) -> ndarray:
    """Return the log-probability (n_rows,) of each row's observed cells.

    It is exact if the particles or the free states are a full list. Otherwise it comes from the
    particles if the row says little, and else from ``n_rounds`` draws for each kept hidden state.
    """
    result = np.empty(len(cells))
    for n in range(len(cells)):
        free, random = free_units(model, cells[n]), streams[n : n + 1]
        listed = _all_states(free)
        if len(listed) and len(free.sources) < len(model.bias):  # Particles give an empty row 0.
            result[n] = _normalized(log_joint(free, listed))[1] - log_z
            continue
        n_chains = effort.n_chains
        hidden, result[n], variance = _starts(model, particles, free, cells[n], n_chains, random)
        if variance > _SMALL_VARIANCE:
            kept = _run_chains(free, hidden, effort, random)[0]
            estimate, own_variance = _importance_sampling(free, kept, n_rounds, random)
            if own_variance < variance:
                result[n] = estimate - log_z
    return result


@kernel
def hidden_means(model: TableModel, cells: ndarray) -> ndarray:
    """Return the mean-field estimate (n_rows, n_hidden) of P(h = 1 | observed cells)."""
    result, unused = np.zeros((len(cells), len(model.hidden_bias))), np.zeros(1, np.uint64)
    for n in range(len(cells)):
        means = _mean_field(model, free_units(model, cells[n]), np.int64(_N_FEATURE_STEPS), unused)
        add_multiple(result[n], 1.0, means[0])
    return result


@kernel
def draw_cells(
    model: TableModel,
    particles: ParticleTerms,
    n_burn_in: int,
    cells: ndarray,
    streams: ndarray,
    hidden: ndarray,
    is_started: ndarray,
) -> None:
    """Fill each row's missing cells with the last state of one chain, in place.

    ``hidden`` (n_rows, n_hidden) gets the chains' hidden states. A chain that ``is_started`` goes
    on from there, for one step.
    """
    for n in range(len(cells)):
        free, random = free_units(model, cells[n]), streams[n : n + 1]
        if is_started[n]:
            start, effort = hidden[n : n + 1].astype(np.float64), Effort(1, 0, 1)
        else:
            effort = Effort(1, n_burn_in, 1)
            start = _starts(model, particles, free, cells[n], effort.n_chains, random)[0]
        kept, states, _ = _run_chains(free, start, effort, random)
        write_cells(model, free, states[0], cells[n])
        for k in range(hidden.shape[1]):
            hidden[n, k] = kept[0, k] > 0


@kernel
def summarize(
    model: TableModel, particles: ParticleTerms, effort: Effort, cells: ndarray, streams: ndarray
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Describe the posterior of each missing cell. Entries for observed cells are 0.

    Return the probability (n_rows, n_visible) of each level, and three arrays that describe each
    of the kept hidden states. Those are the mean and the deviation (n_rows, n_states, n_normal) of
    each number, and the probability (n_rows, n_states, n_units) of each unit's first level.
    """
    n_rows, n_states, n_normal = len(cells), effort.n_chains * effort.n_kept, len(model.encoding)
    levels = np.zeros((n_rows, len(model.bias)))
    centers = np.zeros((n_rows, n_states, n_normal))
    spreads = np.zeros_like(centers)
    first_levels = np.zeros((n_rows, n_states, len(model.edges) - 1))
    for n in range(n_rows):
        free, random = free_units(model, cells[n]), streams[n : n + 1]
        listed, n_missing = _all_states(free), free.edges[0]
        if len(listed):
            totals = np.zeros(len(free.bias))
            add_product(totals, _normalized(log_joint(free, listed))[0], listed, 1.0)
        else:
            hidden = _starts(model, particles, free, cells[n], effort.n_chains, random)[0]
            kept, _, totals = _run_chains(free, hidden, effort, random)
            for index, mean in enumerate(means_given_hidden(free, kept)):
                scale = write_numbers(model, free, mean, centers[n, index])
                for j in range(n_missing):
                    variance = 0.0
                    for i in range(n_missing):
                        variance += free.decoding[i, j] ** 2
                    spreads[n, index, free.sources[j]] = scale * np.sqrt(variance)
                first = 0
                for unit in range(len(model.edges) - 1):
                    if np.isnan(cells[n, n_normal + unit]):
                        first_levels[n, index, unit], first = mean[free.edges[first]], first + 1
        for i in range(n_missing, len(free.sources)):
            levels[n, free.sources[i]] = totals[i]
    return levels, centers, spreads, first_levels
