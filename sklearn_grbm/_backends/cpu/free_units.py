"""The RBM over the missing cells of one table row, and the steps of its Markov chains.

A row of *cells* holds a number z for each Gaussian unit, and then a level's index for each
categorical unit. NaN marks a missing cell. Given the others, the missing cells and the hidden units
are again an RBM, whose visible units we call *free*:

- The Gaussian states are ``z @ encoding / scale``. Missing numbers move them within a subspace,
  and their coordinates t in an orthonormal basis of it are normal given h, with unit variance.
- Each missing category is a softmax unit, as it was.
- The row's scale is one more softmax unit, the last one. Its weights are the field of the observed
  numbers, divided by each scale.

``states`` and ``means`` have shape (n_chains, n_free), with one-hot levels. ``hidden`` has shape
(n_chains, n_hidden). All are float64.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from . import jit
from .jit import in_place, inlined, inlined_sum, prefer_wide_vectors, subroutine
from .kernels import add_normal, softplus_sum
from .levels import draw_levels


class TableModel(NamedTuple):
    """An RBM with Gaussian and then categorical units, as plain arrays."""

    encoding: ndarray
    """Of shape (n_normal, n_normal)."""
    bias: ndarray
    weights: ndarray
    hidden_bias: ndarray
    edges: ndarray
    """The visible units where each categorical unit's levels start, and where the last ones end."""
    scales: ndarray
    log_scale_weights: ndarray
    data_mean: ndarray
    """Of the visible units. A missing category starts at its levels' shares."""


class FreeUnits(NamedTuple):
    """``log p(row, states, h) + log Z`` is the sum of ``constant``, ``-|t - bias|**2 / 2`` for the
    normal units, ``bias.states`` for the others, and ``h.(hidden_bias + states @ weights)``."""

    constant: float
    bias: ndarray
    weights: ndarray
    hidden_bias: ndarray
    edges: ndarray
    """Those of the softmax units. The first is the number of normal units."""
    sources: ndarray
    """For each free unit but the scales, the model's visible unit that it stands for."""
    basis: ndarray
    """Of shape (n_missing_numbers, n_normal)."""
    decoding: ndarray
    """The missing numbers are ``(scale * t - origin) @ decoding``."""
    origin: ndarray
    seen: ndarray
    """The part (n_normal,) of ``z @ encoding`` that the missing numbers cannot change."""
    log_scale_terms: ndarray
    """The part (n_scales,) of the scales' bias that does not depend on the model's own bias."""


# Products by plain loops: a row's matrices are too small to repay a call of BLAS.


@inlined_sum
def dot(left: ndarray, right: ndarray) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@in_place  # A copy in each of its many callers would be slow to compile.
def add_multiple(out: ndarray, factor: float, vector: ndarray) -> None:
    prefer_wide_vectors()
    for k in range(len(vector)):
        out[k] += factor * vector[k]


@inlined
def add_product(out: ndarray, factors: ndarray, matrix: ndarray, sign: float) -> None:
    """``out += sign * factors @ matrix``, skipping the factors that are 0."""
    for j in range(len(factors)):
        if factors[j] != 0:
            factor = sign * factors[j]
            for k in range(len(out)):
                out[k] += factor * matrix[j, k]


@in_place
def normalize(logs: ndarray) -> float:
    """Replace log-weights by weights that sum to 1, and return the log of their old sum."""
    prefer_wide_vectors()
    top, total = logs[0], 0.0
    for i in range(len(logs)):
        top = logs[i] if logs[i] > top else top
    for i in range(len(logs)):
        logs[i] = jit.exp(logs[i] - top)
        total += logs[i]
    for i in range(len(logs)):
        logs[i] /= total
    return top + np.log(total)


@subroutine
def orthonormalize(vectors: ndarray) -> tuple[ndarray, float]:
    """Gram-Schmidt on the rows, in place. Return it as a matrix, and that one's log-determinant."""
    matrix, log_det = np.zeros((len(vectors), len(vectors))), 0.0
    for i in range(len(vectors)):
        matrix[i, i] = 1
        for j in range(i):
            overlap = dot(vectors[i], vectors[j])
            add_multiple(vectors[i], -overlap, vectors[j])
            add_multiple(matrix[i], -overlap, matrix[j])
        factor = 1 / np.sqrt(dot(vectors[i], vectors[i]))
        add_multiple(vectors[i], factor - 1, vectors[i])
        add_multiple(matrix[i], factor - 1, matrix[i])
        log_det += np.log(factor)
    return matrix, log_det


@subroutine
def _list_missing(model: TableModel, cells: ndarray) -> tuple[ndarray, ndarray]:
    """Return the ``sources`` and the ``edges`` of a row's free units."""
    n_normal, n_free, n_softmax = len(model.encoding), 0, 0
    sources, edges = np.empty(len(model.bias), np.int64), np.empty(len(cells) + 2, np.int64)
    for j in range(len(cells)):
        if np.isnan(cells[j]):
            first, last = j, j + 1
            if j >= n_normal:
                first, last = model.edges[j - n_normal], model.edges[j - n_normal + 1]
                edges[n_softmax], n_softmax = n_free, n_softmax + 1
            for unit in range(first, last):
                sources[n_free], n_free = unit, n_free + 1
    edges[n_softmax], edges[n_softmax + 1] = n_free, n_free + len(model.scales)
    return sources[:n_free], edges[: n_softmax + 2]


@subroutine
def free_units(model: TableModel, cells: ndarray) -> FreeUnits:
    """Condition the model on the observed cells of one row."""
    sources, edges = _list_missing(model, cells)
    n_normal, n_missing, n_hidden = len(model.encoding), edges[0], len(model.hidden_bias)
    seen, hidden_bias, constant = np.zeros(n_normal), model.hidden_bias.copy(), 0.0
    for j in range(len(cells)):
        if np.isnan(cells[j]):
            continue
        if j < n_normal:
            add_multiple(seen, cells[j], model.encoding[j])
        else:
            level = model.edges[j - n_normal] + int(cells[j])
            add_multiple(hidden_bias, 1.0, model.weights[level])
            constant += model.bias[level]

    basis, origin = np.zeros((n_missing, n_normal)), np.zeros(n_missing)
    for i in range(n_missing):
        add_multiple(basis[i], 1.0, model.encoding[sources[i]])
    decoding, log_jacobian = orthonormalize(basis)
    bias, weights = np.zeros(edges[-1]), np.zeros((edges[-1], n_hidden))
    constant -= dot(model.bias[:n_normal], model.bias) / 2
    for i in range(n_missing):
        origin[i], bias[i] = dot(basis[i], seen), dot(basis[i], model.bias)
        add_multiple(seen, -origin[i], basis[i])
        add_product(weights[i], basis[i], model.weights, 1.0)
        constant += bias[i] ** 2 / 2
    for i in range(n_missing, len(sources)):
        bias[i] = model.bias[sources[i]]
        add_multiple(weights[i], 1.0, model.weights[sources[i]])

    field, terms = np.zeros(n_hidden), model.log_scale_weights.copy()
    add_product(field, seen, model.weights, 1.0)
    for i, scale in enumerate(model.scales):
        terms[i] += log_jacobian - (n_normal - n_missing) * np.log(scale)
        terms[i] -= dot(seen, seen) / (2 * scale**2)
        bias[len(sources) + i] = terms[i] + dot(seen, model.bias) / scale
        add_multiple(weights[len(sources) + i], 1 / scale, field)
    return FreeUnits(
        constant, bias, weights, hidden_bias, edges, sources, basis, decoding, origin, seen, terms
    )


@subroutine
def hidden_logits(states: ndarray, weights: ndarray, hidden_bias: ndarray) -> ndarray:
    logits = np.zeros((len(states), len(hidden_bias)))
    for n in range(len(states)):
        add_multiple(logits[n], 1.0, hidden_bias)
        add_product(logits[n], states[n], weights, 1.0)
    return logits


@subroutine
def log_joint(free: FreeUnits, states: ndarray) -> ndarray:
    """Return ``log p(row, state) + log Z`` for each state, with the hidden units summed out."""
    logits = hidden_logits(states, free.weights, free.hidden_bias)
    result, n_normal = softplus_sum(logits), free.edges[0]
    for n in range(len(states)):
        result[n] += free.constant + dot(states[n, n_normal:], free.bias[n_normal:])
        for i in range(n_normal):
            result[n] -= (states[n, i] - free.bias[i]) ** 2 / 2
    return result


@subroutine
def means_given_hidden(free: FreeUnits, hidden: ndarray) -> ndarray:
    means = np.zeros((len(hidden), len(free.bias)))
    for n in range(len(hidden)):
        for i in range(len(free.bias)):
            means[n, i] = free.bias[i] + dot(hidden[n], free.weights[i])
        for unit in range(len(free.edges) - 1):
            normalize(means[n, free.edges[unit] : free.edges[unit + 1]])
    return means


@subroutine
def _add_noise(states: ndarray, n_normal: int, random: ndarray) -> None:
    noise = np.zeros((len(states), n_normal))
    add_normal(noise, random)
    for n in range(len(states)):
        add_multiple(states[n], 1.0, noise[n])


@subroutine
def draw_states(free: FreeUnits, means: ndarray, random: ndarray) -> ndarray:
    states = means.copy()
    draw_levels(states, free.edges, random)
    _add_noise(states, free.edges[0], random)
    return states


@subroutine
def step(
    free: FreeUnits, states: ndarray, totals: ndarray, random: ndarray, is_random: bool
) -> ndarray:
    """Move ``states`` in place, and return the hidden states that were drawn on the way.

    Each softmax unit is drawn with the hidden units summed out, so that those cannot hold it at one
    level. Its probabilities are added to ``totals`` (n_free,). Unless ``is_random``, every draw is
    replaced by its mean, which makes this a mean-field update.
    """
    prefer_wide_vectors()
    hidden = hidden_logits(states, free.weights, free.hidden_bias)
    edges, n_hidden = free.edges, hidden.shape[1]
    for unit in range(len(edges) - 1):
        first, last = edges[unit], edges[unit + 1]
        weights = free.weights[first:last]
        options = np.empty(weights.shape, np.float32)  # The hidden logits for each level.
        for n in range(len(states)):
            add_product(hidden[n], states[n, first:last], weights, -1.0)
            for level in range(last - first):
                for k in range(n_hidden):
                    options[level, k] = hidden[n, k] + weights[level, k]
            summed = softplus_sum(options)
            for level in range(last - first):
                states[n, first + level] = free.bias[first + level] + summed[level]
            normalize(states[n, first:last])
            for level in range(first, last):
                totals[level] += states[n, level]
        if is_random:
            draw_levels(states, edges[unit : unit + 2], random)
        for n in range(len(states)):
            add_product(hidden[n], states[n, first:last], weights, 1.0)
    key = jit.next_key(random) if is_random else np.uint64(0)
    for n in range(len(states)):
        for k in range(n_hidden):
            mean = jit.expit(hidden[n, k])
            hidden[n, k] = jit.uniform(key, n * n_hidden + k) < mean if is_random else mean
        for i in range(edges[0]):
            states[n, i] = free.bias[i] + dot(hidden[n], free.weights[i])
    if is_random:
        _add_noise(states, edges[0], random)
    return hidden


@in_place
def write_numbers(model: TableModel, free: FreeUnits, state: ndarray, cells: ndarray) -> float:
    """Write the missing numbers of one state into ``cells``, and return the state's scale."""
    scale = dot(model.scales, state[len(free.sources) :])
    for j in range(free.edges[0]):
        column = free.decoding[:, j]
        cells[free.sources[j]] = scale * dot(column, state) - dot(column, free.origin)
    return scale


@in_place
def write_cells(model: TableModel, free: FreeUnits, state: ndarray, cells: ndarray) -> None:
    """Replace the missing ones of a row's cells by one drawn state."""
    write_numbers(model, free, state, cells)
    n_normal, i = len(model.encoding), free.edges[0]
    for unit in range(len(model.edges) - 1):
        if np.isnan(cells[n_normal + unit]):
            for level in range(model.edges[unit + 1] - model.edges[unit]):
                if state[i] > 0 or level == 0:  # A diverged model may have drawn no level.
                    cells[n_normal + unit] = level
                i += 1
