"""CPU kernels of softmax units. Unit g has the columns from ``edges[g]`` up to ``edges[g + 1]``.

A unit has too few levels to fill a vector register. So each loop here runs down the rows, on a
transposed copy of a block of them. Columns outside all units are left alone.
"""

import numpy as np
from numpy import ndarray, uint64

from . import jit
from .jit import ONE, ZERO, inlined, kernel, prefer_wide_vectors
from .kernels import add_bias

_BLOCK = 64  # Rows at a time: with a hundred levels, their copy stays in the first-level cache.
_MAX_FACTORS = 64  # A product of so many units' sums of odds stays within float64.


@inlined
def _odds(rows: ndarray, first: int, end: int, odds: ndarray, tops: ndarray, sums: ndarray) -> None:
    """For one unit, fill ``odds[level, n] = exp(rows[n, level] - tops[n])`` and its ``sums``."""
    n_rows, levels = uint64(len(rows)), range(uint64(first), uint64(end))
    for k in levels:
        for n in range(n_rows):
            odds[k, n] = rows[n, k]
    for n in range(n_rows):
        tops[n], sums[n] = odds[uint64(first), n], ZERO
    for k in levels:
        for n in range(n_rows):
            tops[n] = odds[k, n] if odds[k, n] > tops[n] else tops[n]
    for k in levels:
        for n in range(n_rows):
            odds[k, n] = jit.exp(odds[k, n] - tops[n])
            sums[n] += odds[k, n]


@kernel
def _each_unit(logits: ndarray, edges: ndarray, out: ndarray) -> ndarray:
    """Add the units' log-sums to ``out`` (n_rows,), or if it is empty, normalise the logits."""
    prefer_wide_vectors()
    scratch = np.empty((logits.shape[1] + 2, min(_BLOCK, len(logits))), logits.dtype)
    odds, tops, sums = scratch[2:], scratch[0], scratch[1]
    products, n_units = np.ones(_BLOCK), len(edges) - 1
    for start in range(0, len(logits), _BLOCK):
        rows, totals = logits[start : start + _BLOCK], out[start : start + _BLOCK]
        for unit in range(n_units):
            _odds(rows, edges[unit], edges[unit + 1], odds, tops, sums)
            for n in range(uint64(len(totals))):
                totals[n] += tops[n]
                products[n] *= sums[n]
            if not len(out):
                for n in range(uint64(len(rows))):
                    sums[n] = ONE / sums[n]
                for k in range(uint64(edges[unit]), uint64(edges[unit + 1])):
                    for n in range(uint64(len(rows))):
                        rows[n, k] = odds[k, n] * sums[n]
            elif (n_units - 1 - unit) % _MAX_FACTORS == 0:
                for n in range(len(rows)):
                    totals[n], products[n] = totals[n] + np.log(products[n]), 1.0
    return out


def softmax(field: ndarray, bias: ndarray, groups: ndarray) -> None:
    add_bias(field, bias)
    _each_unit(field, groups, np.empty(0))


def logsumexp_sum(logits: ndarray, groups: ndarray) -> ndarray:
    return _each_unit(logits, groups, np.zeros(len(logits)))


@inlined
def _draw_levels(probability: ndarray, edges: ndarray, key: uint64) -> None:
    n_units = len(edges) - 1
    for n in range(len(probability)):
        for unit in range(n_units):
            threshold, total, last = jit.uniform(key, n * n_units + unit), ZERO, edges[unit + 1] - 1
            for k in range(uint64(edges[unit]), uint64(last)):
                before, total = total, total + probability[uint64(n), k]
                probability[uint64(n), k] = (before <= threshold) & (threshold < total)
            probability[n, last] = total <= threshold


@kernel
def draw_levels(probability: ndarray, edges: ndarray, random: ndarray) -> None:
    _draw_levels(probability, edges, jit.next_key(random))  # It must sum in order.
