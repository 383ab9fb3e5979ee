"""The Gibbs sweep of collapsed chains. Each chain has a lane of a vector."""

from typing import Any

import numpy as np
from numpy import float32, ndarray, uint64

from . import jit
from .jit import HALF, ONE, ZERO, aligned_scratch, inlined, kernel, prefer_wide_vectors
from .kernels import dot
from .vectors import LANES, copy_transposed, is_greater, load, splat, store

_UNITS_PER_PASS = 4  # A pass over the means then has as many products as a core can take.
_WIDTH, _NEVER, _LEAST_BETA = uint64(LANES), float32(1e30), float32(1e-15)


@inlined
def _redrawn(bits: ndarray, thresholds: ndarray, unit: int, field: Any) -> Any:
    """Redraw one unit in all lanes, and return its change."""
    old, new = load(bits, unit * LANES), is_greater(field, load(thresholds, unit * LANES))
    store(bits, unit * LANES, new)
    return new - old


@inlined
def _sweep_lanes(
    bits: ndarray, means: ndarray, thresholds: ndarray, weights: ndarray, dots: ndarray
) -> None:
    """Each pass over the means adds the changes of four units, and takes the next four's fields."""
    end = uint64(len(weights) - 1)
    change_0 = change_1 = change_2 = change_3 = splat(ZERO)
    i0 = i1 = i2 = i3 = end
    for j in range(0, len(weights) + _UNITS_PER_PASS, _UNITS_PER_PASS):
        j0, j1 = min(uint64(j), end), min(uint64(j + 1), end)
        j2, j3 = min(uint64(j + 2), end), min(uint64(j + 3), end)
        field_0 = field_1 = field_2 = field_3 = splat(ZERO)
        for d in range(uint64(weights.shape[1])):
            mean = load(means, d * _WIDTH) + change_0 * splat(weights[i0, d])
            mean = mean + change_1 * splat(weights[i1, d]) + change_2 * splat(weights[i2, d])
            store(means, d * _WIDTH, mean := mean + change_3 * splat(weights[i3, d]))
            field_0 += mean * splat(weights[j0, d])
            field_1 += mean * splat(weights[j1, d])
            field_2 += mean * splat(weights[j2, d])
            field_3 += mean * splat(weights[j3, d])
        i0, i1, i2, i3 = j0, j1, j2, j3
        change_0 = _redrawn(bits, thresholds, j, field_0)
        change_1 = _redrawn(bits, thresholds, j + 1, field_1 + change_0 * splat(dots[1, j1]))
        field_2 += change_0 * splat(dots[2, j2]) + change_1 * splat(dots[1, j2])
        change_2 = _redrawn(bits, thresholds, j + 2, field_2)
        field_3 += change_0 * splat(dots[3, j3]) + change_1 * splat(dots[2, j3])
        change_3 = _redrawn(bits, thresholds, j + 3, field_3 + change_2 * splat(dots[1, j3]))


@inlined
def _fill_thresholds(arrays: Any, dots: ndarray, key: uint64, top: int, out: ndarray) -> None:
    """Draw the field (n_rows, n_bits) above which each bit turns on, from the row ``top`` on."""
    state, _, _, bases, biases, beta = arrays
    flat, first = out.reshape(-1), top * out.shape[1]
    for i in range(len(flat)):
        u = jit.uniform(key, first + i)
        flat[i] = jit.log(u / (ONE - u))
    for n in range(top, top + len(out)):
        base, bias = bases[min(n, len(bases) - 1)], biases[min(n, len(biases) - 1)]
        gain, old, row, squares = ONE / (beta[n] + _LEAST_BETA), state[n], out[n - top], dots[0]
        for j in range(len(row)):
            own = bias[j] + (HALF - old[j]) * squares[j]
            row[j] = gain * (row[j] - base[j]) + base[j] - own


@kernel
def gibbs_sweep(arrays: tuple[ndarray, ...], key: uint64, first: int, last: int) -> None:
    """Sweep the groups of ``LANES`` chains from ``first`` to ``last``."""
    prefer_wide_vectors()
    state, mean, weights = arrays[0], arrays[1], arrays[2]
    n_bits, n_normal = weights.shape
    dots = np.empty((_UNITS_PER_PASS, n_bits), float32)  # Of rows j and j - i of the weights.
    for j in range(n_bits):
        for i in range(_UNITS_PER_PASS):
            dots[i, j] = dot(weights[j], weights[max(j - i, 0)])
    size = (n_bits + 2 * _UNITS_PER_PASS) * LANES
    bits, thresholds = aligned_scratch(size), aligned_scratch(size)
    means, by_row = aligned_scratch(n_normal * LANES), np.empty((LANES, n_bits), float32)
    for j in range(size):
        thresholds[j] = _NEVER  # For the padding.
    for top in range(first * LANES, last * LANES, LANES):
        n_rows, zero, lanes = min(LANES, len(state) - top), np.int64(0), np.int64(LANES)
        _fill_thresholds(arrays, dots, key, top, by_row[:n_rows])
        copy_transposed(by_row, zero, n_bits, thresholds, zero, lanes, n_rows, n_bits)
        copy_transposed(state, top * n_bits, n_bits, bits, zero, lanes, n_rows, n_bits)
        copy_transposed(mean, top * n_normal, n_normal, means, zero, lanes, n_rows, n_normal)
        _sweep_lanes(bits, means, thresholds, weights, dots)
        copy_transposed(bits, zero, lanes, state, top * n_bits, n_bits, n_bits, n_rows)
        copy_transposed(means, zero, lanes, mean, top * n_normal, n_normal, n_normal, n_rows)
