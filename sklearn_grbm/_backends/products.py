"""CPU kernels that turn sums of softplus into products, with no exp or log in the inner loop.

With p = expit(a) and q = expit(-a), softplus(a + w) - softplus(a) = log(q + p exp(w)), and each
such factor lies between 1 and exp(w).
"""

import math

import numpy as np
from numpy import float32, float64, ndarray

from .jit import ONE, ZERO, exp, expit, kernel, prefer_wide_vectors, softplus

# Four factors are multiplied in float32 (up to e**88), and those products in float64 (e**709).
# A row of weights past either limit takes the slower path through softplus.
_LARGEST_WEIGHT = 20.0
_LARGEST_EXPONENT = 690.0
_PADDING = 64  # Units are padded with neutral factors, so that no loop has a remainder.
_TILE = 4  # Rows of weights that stay in the first-level cache while the batch passes by.


class FlipWorkspace:
    """Buffers that the value and the gradient of ``flip_softplus`` share."""

    def __init__(self, n_rows: int, n_bits: int, n_units: int) -> None:
        width = -(-n_units // _PADDING) * _PADDING
        self.on = aligned_zeros(n_rows, width)
        self.off = aligned_zeros(n_rows, width)
        self.off += 1
        self.row_totals = aligned_zeros(n_rows, width)
        self.factors = aligned_zeros(_TILE, 2, width)
        self.bit_totals = aligned_zeros(_TILE, width)
        self.moderate = np.zeros(n_bits, bool)
        self.inputs: tuple[ndarray, ...] = ()


def aligned_zeros(*shape: int) -> ndarray:
    """Allocate float32 zeros that start on a cache line, where wide loads are fastest."""
    size = math.prod(shape)
    raw = np.zeros(size + 16, float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size].reshape(shape)


@kernel
def prepare_flips(
    logits: ndarray, weights: ndarray, on: ndarray, off: ndarray, moderate: ndarray
) -> None:
    prefer_wide_vectors()
    for n in range(logits.shape[0]):
        for k in range(logits.shape[1]):
            odds = exp(logits[n, k])
            off[n, k] = ONE / (ONE + odds)
            on[n, k] = odds / (ONE + odds)
    for d in range(weights.shape[0]):
        total = n_large = ZERO
        for k in range(weights.shape[1]):
            size = abs(weights[d, k])
            total += size
            n_large += ONE if size > float32(_LARGEST_WEIGHT) else ZERO
        moderate[d] = n_large == 0 and total < _LARGEST_EXPONENT


@kernel
def _exponentiate(weights: ndarray, start: int, stop: int, factors: ndarray) -> None:
    prefer_wide_vectors()
    for d in range(start, stop):
        for k in range(weights.shape[1]):
            factor = exp(weights[d, k])
            factors[d - start, 0, k] = factor
            factors[d - start, 1, k] = ONE / factor


@kernel
def flip_softplus(
    signs: ndarray,
    logits: ndarray,
    weights: ndarray,
    on: ndarray,
    off: ndarray,
    moderate: ndarray,
    factors: ndarray,
    out: ndarray,
) -> None:
    prefer_wide_vectors()
    n_rows, n_bits = signs.shape
    quarter = on.shape[1] // 4
    p, q = on.reshape(n_rows, 4, quarter), off.reshape(n_rows, 4, quarter)
    e = factors.reshape(_TILE, 2, 4, quarter)
    for start in range(0, n_bits, _TILE):
        stop = min(start + _TILE, n_bits)
        _exponentiate(weights, start, stop, factors)
        for n in range(n_rows):
            for d in range(start, stop):
                sign, t = signs[n, d], d - start
                if moderate[d]:
                    side, product = int(sign < 0), 1.0
                    for k in range(quarter):
                        product *= float64(
                            (q[n, 0, k] + p[n, 0, k] * e[t, side, 0, k])
                            * (q[n, 1, k] + p[n, 1, k] * e[t, side, 1, k])
                            * (q[n, 2, k] + p[n, 2, k] * e[t, side, 2, k])
                            * (q[n, 3, k] + p[n, 3, k] * e[t, side, 3, k])
                        )
                    out[n, d] = math.log(product)
                else:
                    total = 0.0
                    for k in range(weights.shape[1]):
                        logit = logits[n, k]
                        total += softplus(logit + sign * weights[d, k]) - softplus(logit)
                    out[n, d] = total


@kernel
def flip_softplus_gradient(
    signs: ndarray,
    logits: ndarray,
    weights: ndarray,
    on: ndarray,
    off: ndarray,
    moderate: ndarray,
    factors: ndarray,
    slopes: ndarray,
    row_totals: ndarray,
    bit_totals: ndarray,
    weight_gradient: ndarray,
) -> None:
    """Sum ``slopes * expit(logits + signs * weights)`` over bits and, signed, over rows."""
    prefer_wide_vectors()
    n_rows, n_bits = signs.shape
    for start in range(0, n_bits, _TILE):
        stop = min(start + _TILE, n_bits)
        _exponentiate(weights, start, stop, factors)
        for n in range(n_rows):
            for d in range(start, stop):
                sign, slope, t = signs[n, d], slopes[n, d], d - start
                if abs(slope) < float32(1e-12):  # It would only make subnormal numbers.
                    continue
                if moderate[d]:
                    side = int(sign < 0)
                    for k in range(on.shape[1]):
                        moved = on[n, k] * factors[t, side, k]
                        term = slope * (moved / (off[n, k] + moved))
                        row_totals[n, k] += term
                        bit_totals[t, k] += sign * term
                else:
                    for k in range(weights.shape[1]):
                        term = slope * expit(logits[n, k] + sign * weights[d, k])
                        row_totals[n, k] += term
                        bit_totals[t, k] += sign * term
        for d in range(start, stop):
            for k in range(weights.shape[1]):
                weight_gradient[d, k] = bit_totals[d - start, k]
                bit_totals[d - start, k] = ZERO


@kernel
def _log_products(on: ndarray, off: ndarray, factors: ndarray, block: int, out: ndarray) -> None:
    prefer_wide_vectors()
    for i in range(on.shape[0]):
        for j in range(factors.shape[0]):
            for start in range(0, on.shape[1], block):
                product = 1.0
                for k in range(np.uint64(start), np.uint64(min(start + block, on.shape[1]))):
                    product *= off[i, k] + on[i, k] * factors[j, k]
                out[i, j] += math.log(product)


def pairwise_softplus(left: ndarray, right: ndarray) -> ndarray:
    """Return ``softplus(left[i] + right[j]).sum()`` for all i and j, in float64."""
    largest = max(float(np.abs(right).max()), 1e-3)
    if largest > _LARGEST_EXPONENT / 2:
        return np.array([np.logaddexp(0, row + right).sum(axis=1) for row in left])
    plain = np.logaddexp(0, left)
    out = np.repeat(plain.sum(axis=1, keepdims=True), len(right), axis=1)
    block = int(_LARGEST_EXPONENT / largest)
    _log_products(np.exp(left - plain), np.exp(-plain), np.exp(right), block, out)
    return out
