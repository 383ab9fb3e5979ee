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
    normalize,
    orthonormalize,
    step,
    write_cells,
    write_numbers,
)
from .jit import kernel, prefer_wide_vectors, subroutine
from .kernels import add_normal

_MAX_LISTED_STATES = 1024  # Listing so many takes about as long as sampling does.
# Mean-field updates. More hardly change the features, and a start need not be exact.
_N_FEATURE_STEPS, _N_START_STEPS = 6, 3
_LOG_2_PI = np.log(2 * np.pi)
_TINY = 1e-300  # Keeps the log of a probability finite.
# The wide part of the proposal gives a quarter of the draws, at 1.5 times the chains' variance.
_WIDE_DRAWS_PER_NARROW, _WIDENING = 1 / 3, 1.5
# The particles' estimate is used if its variance is below this, or below importance sampling's.
_SMALL_VARIANCE = 1e-4
_SCORE, _FEATURES, _DRAW, _SUMMARY = range(4)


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


class Job(NamedTuple):
    """All that the rows of one call share."""

    model: TableModel
    particles: ParticleTerms
    effort: Effort
    n_rounds: int = 0
    """Of importance sampling. Only scores use it, and ``log_z``."""
    log_z: float = 0.0


@subroutine
def _weigh_particles(job: Job, free: FreeUnits, cells: ndarray) -> tuple[ndarray, float]:
    """Return the posterior weights of the particles, and their estimate of log p(row)."""
    prefer_wide_vectors()
    model, particles = job.model, job.particles
    n_normal, n_states = particles.activation.shape
    shared, pull = particles.log_terms.copy(), np.zeros(n_states)
    for unit in range(len(model.edges) - 1):
        if not np.isnan(cells[n_normal + unit]):
            level = model.edges[unit] - n_normal + int(cells[n_normal + unit])
            add_multiple(shared, 1.0, particles.log_levels[level])
    for i in range(len(free.basis)):
        along = np.zeros(n_states)
        add_product(along, free.basis[i], particles.activation, 1.0)
        for b in range(n_states):
            shared[b] += (along[b] ** 2 + _LOG_2_PI) / 2
    add_product(pull, free.seen, particles.activation, 1.0)
    terms = np.zeros(len(model.scales) * n_states)
    for i in range(len(model.scales)):
        own, gain, part = free.log_scale_terms[i], 1 / model.scales[i], terms[i * n_states :]
        for b in range(n_states):
            part[b] = shared[b] + own + gain * pull[b]
    log_total, weights = normalize(terms), np.zeros(n_states)
    for first in range(0, len(terms), n_states):
        add_multiple(weights, 1.0, terms[first : first + n_states])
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
    job: Job, free: FreeUnits, cells: ndarray, random: ndarray
) -> tuple[ndarray, float, float]:
    """Return the chains' first hidden states, the particles' log p(row), and its variance."""
    particles, n_chains, n_hidden = job.particles, job.effort.n_chains, len(free.hidden_bias)
    hidden, key = np.zeros((n_chains, n_hidden)), jit.next_key(random)
    if not len(particles.weights):
        means = _mean_field(job.model, free, np.int64(_N_START_STEPS), random)
        for n in range(n_chains):
            for k in range(n_hidden):
                hidden[n, k] = jit.uniform(key, n * n_hidden + k) < means[0, k]
        return hidden, 0.0, 1 / _TINY
    weights, log_likelihood = _weigh_particles(job, free, cells)
    offset, state, total = jit.uniform(key, np.int64(0)), 0, weights[0]
    for n in range(n_chains):  # Systematic resampling.
        while total < (n + offset) / n_chains and state < len(weights) - 1:
            state += 1
            total += weights[state]
        add_multiple(hidden[n], 1.0, particles.hidden[state])
    add_multiple(weights, -1.0, particles.weights)
    return hidden, log_likelihood, particles.redundancy * dot(weights, weights)


@subroutine
def _run_chains(
    free: FreeUnits, hidden: ndarray, effort: Effort, random: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the kept hidden states, the last free states, and the levels' summed probabilities."""
    states, n_chains = draw_states(free, means_given_hidden(free, hidden), random), len(hidden)
    kept, totals = np.zeros((effort.n_kept * n_chains, hidden.shape[1])), np.zeros(len(free.bias))
    for index in range(-effort.n_burn_in, effort.n_kept):
        if index == 0:
            totals[:] = 0
        hidden = step(free, states, totals, random, np.bool_(True))
        for n in range(n_chains if index >= 0 else 0):
            add_multiple(kept[index * n_chains + n], 1.0, hidden[n])
    return kept, states, totals


@subroutine
def _all_states(free: FreeUnits) -> ndarray:
    """List the free states if they are few and categorical. Otherwise return none."""
    edges, n_states = free.edges, np.int64(free.edges[0] == 0)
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
    n_normal, result = free.edges[0], np.zeros(len(states))
    terms, squares = np.zeros((len(free.bias), len(means))), np.zeros(len(means))
    for n in range(len(means)):  # A log-density is linear in the state, up to |t|**2.
        squares[n] = -dot(means[n, :n_normal], means[n]) / 2
        for i in range(len(free.bias)):
            terms[i, n] = means[n, i] if i < n_normal else np.log(means[n, i] + _TINY)
    for n in range(len(states)):
        state, logs = states[n], squares.copy()
        add_product(logs, state, terms, 1.0)
        result[n] = normalize(logs) - (dot(state[:n_normal], state) + n_normal * _LOG_2_PI) / 2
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
    center, centers = np.zeros(n_free), np.zeros((n_narrow + n_wide, n_free))
    for n in range(len(means)):
        add_multiple(center, 1 / len(means), means[n])
    for n in range(len(centers)):
        add_multiple(centers[n], 1.0, means[n % len(means)] if n < n_narrow else center)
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

    weights, log_narrow = log_joint(free, states), _log_mixture(free, states, means)  # All in logs.
    for n in range(len(states)):
        state, log_wide = states[n], log_det - n_normal * _LOG_2_PI / 2
        for i in range(n_normal):
            log_wide -= (dot(whitening[i], state) - dot(whitening[i], center)) ** 2 / 2
        for i in range(n_normal, n_free):
            log_wide += np.log(center[i] + _TINY) if state[i] else 0.0
        weights[n] -= np.logaddexp(np.log(n_rounds) + log_narrow[n], np.log(n_wide) + log_wide)
    log_total = normalize(weights)
    return log_total, dot(weights, weights) - 1 / len(weights)


@subroutine
def _score_row(job: Job, free: FreeUnits, cells: ndarray, random: ndarray) -> float:
    listed = _all_states(free)
    if len(listed) and len(free.sources) < len(job.model.bias):  # Particles give an empty row 0.
        return normalize(log_joint(free, listed)) - job.log_z
    hidden, result, variance = _starts(job, free, cells, random)
    if variance > _SMALL_VARIANCE:
        kept = _run_chains(free, hidden, job.effort, random)[0]
        estimate, own_variance = _importance_sampling(free, kept, job.n_rounds, random)
        if own_variance < variance:
            result = estimate - job.log_z
    return result


@subroutine
def _sum_up_row(job: Job, free: FreeUnits, cells: ndarray, random: ndarray, out: ndarray) -> None:
    """``out`` gets the levels' probabilities, and then each state's three parts in turn."""
    model, listed, n_missing = job.model, _all_states(free), free.edges[0]
    n_normal, totals = len(model.encoding), np.zeros(len(free.bias))
    if len(listed):
        weights = log_joint(free, listed)
        normalize(weights)
        add_product(totals, weights, listed, 1.0)
    else:
        hidden = _starts(job, free, cells, random)[0]
        kept, _, sums = _run_chains(free, hidden, job.effort, random)
        add_multiple(totals, 1 / len(kept), sums)
        means = means_given_hidden(free, kept)
        for index in range(len(means)):
            own, first = out[len(model.bias) + index * (n_normal + len(cells)) :], 0
            scale = write_numbers(model, free, means[index], own)
            for j in range(n_missing):
                variance = dot(free.decoding[:, j], free.decoding[:, j])
                own[n_normal + free.sources[j]] = scale * np.sqrt(variance)
            for j in range(n_normal, len(cells)):
                if np.isnan(cells[j]):
                    own[n_normal + j], first = means[index, free.edges[first]], first + 1
    for i in range(n_missing, len(free.sources)):
        out[free.sources[i]] = totals[i]


@kernel
def _each_row(task: int, job: Job, cells: ndarray, streams: ndarray, out: ndarray) -> ndarray:
    """Fill and return ``out`` (n_rows, width).

    It comes with zeros, or for draws with the chains' hidden states, which are NaN before a start.
    The tasks share most of their code, and a kernel for each would compile that once more.
    """
    for n in range(len(cells)):
        free, row, random = free_units(job.model, cells[n]), cells[n], streams[n : n + 1]
        if task == _SCORE:
            out[n, 0] = _score_row(job, free, row, random)
        elif task == _FEATURES:
            means = _mean_field(job.model, free, np.int64(_N_FEATURE_STEPS), random)
            add_multiple(out[n], 1.0, means[0])
        elif task == _DRAW:
            start, effort = out[n : n + 1], Effort(1, 0, 1)
            if np.isnan(start[0, 0]):
                start, effort = _starts(job, free, row, random)[0], job.effort
            kept, states, _ = _run_chains(free, start, effort, random)
            write_cells(job.model, free, states[0], row)
            for k in range(out.shape[1]):
                out[n, k] = kept[0, k]
        else:
            _sum_up_row(job, free, row, random, out[n])
    return out


def log_likelihoods(job: Job, cells: ndarray, streams: ndarray) -> ndarray:
    """Return the log-probability (n_rows,) of each row's observed cells.

    It is exact if the particles or the free states are a full list. Otherwise it comes from the
    particles if the row says little, and else from ``n_rounds`` draws for each kept hidden state.
    """
    return _each_row(_SCORE, job, cells, streams, np.zeros((len(cells), 1)))[:, 0]


def hidden_means(job: Job, cells: ndarray) -> ndarray:
    """Return the mean-field estimate (n_rows, n_hidden) of P(h = 1 | observed cells)."""
    out = np.zeros((len(cells), len(job.model.hidden_bias)))
    return _each_row(_FEATURES, job, cells, np.zeros(len(cells), np.uint64), out)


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
    job = Job(model, particles, Effort(1, n_burn_in, 1))
    hidden[:] = _each_row(_DRAW, job, cells, streams, np.where(is_started[:, None], hidden, np.nan))


def summarize(job: Job, cells: ndarray, streams: ndarray) -> tuple[ndarray, ...]:
    """Describe the posterior of each missing cell. Entries for observed cells are 0.

    Return the probability (n_rows, n_visible) of each level, and three arrays that describe each
    of the kept hidden states. Those are the mean and the deviation (n_rows, n_states, n_normal) of
    each number, and the probability (n_rows, n_states, n_units) of each unit's first level.
    """
    n_normal, n_visible = len(job.model.encoding), len(job.model.bias)
    n_states, width = job.effort.n_chains * job.effort.n_kept, n_normal + cells.shape[1]
    out = np.zeros((len(cells), n_visible + n_states * width))
    levels, rest = np.hsplit(_each_row(_SUMMARY, job, cells, streams, out), [n_visible])
    return levels, *np.dsplit(rest.reshape(-1, n_states, width), [n_normal, 2 * n_normal])
