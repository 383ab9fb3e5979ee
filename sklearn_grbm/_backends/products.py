"""CPU kernels that turn sums of softplus into products, with no exp or log in the inner loop.

With p = expit(a) and q = expit(-a), softplus(a + w) - softplus(a) = log(q + p exp(w)), and each
such factor lies between 1 and exp(w).
"""

import math

import numpy as np
from numpy import float32, ndarray, uint64

from .jit import ONE, ZERO, exp, expit, kernel, log, prefer_wide_vectors, softplus

# A product is cut into blocks whose exponent cannot pass these.
_FLOAT32_EXPONENT, _FLOAT64_EXPONENT = 84.0, 690.0
_LARGEST_WEIGHT = 20.0  # With a larger one, clipped logits would show.
_PADDING = 64  # Units are padded with neutral factors, so that no loop has a remainder.
_TILE = 4  # Rows of weights that are handled together, while the batch passes by.


class FlipWorkspace:
    """Buffers that the value and the gradient of ``flip_softplus`` share."""

    def __init__(self, n_rows: int, n_bits: int, n_units: int) -> None:
        width = -(-n_units // _PADDING) * _PADDING
        self.on = aligned_zeros(n_rows, width)
        self.off = aligned_zeros(n_rows, width)
        self.off += 1
        self.row_totals = aligned_zeros(n_rows, width)
        self.factors = aligned_zeros(2 * _TILE, width)
        self.bit_totals = aligned_zeros(_TILE, width)
        self.blocks = np.zeros(-(-n_bits // _TILE), np.int64)
        self.inputs: tuple[ndarray, ...] = ()


def aligned_zeros(*shape: int) -> ndarray:
    """Allocate float32 zeros that start on a cache line, where wide loads are fastest."""
    size = math.prod(shape)
    raw = np.zeros(size + 16, float32)
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size].reshape(shape)


@kernel
def _largest_exponent(weights: ndarray, start: int, block: int) -> float:
    """The most that any block of a tile's rows can add to, or take from, a log-product."""
    largest = 0.0
    for d in range(start, min(start + _TILE, len(weights))):
        for first in range(0, weights.shape[1], block):
            total = size = n_large = ZERO
            for k in range(uint64(first), uint64(min(first + block, weights.shape[1]))):
                total += weights[d, k]
                size += abs(weights[d, k])
                n_large += ONE if abs(weights[d, k]) > float32(_LARGEST_WEIGHT) else ZERO
            largest = max(
                largest, float(size + abs(total)) / 2 + float(n_large) * _FLOAT32_EXPONENT
            )
    return largest


@kernel
def prepare_flips(
    logits: ndarray, weights: ndarray, on: ndarray, off: ndarray, blocks: ndarray
) -> None:
    """Fill in p, q and each tile's block length, which is 0 if products will not do."""
    prefer_wide_vectors()
    for n in range(logits.shape[0]):
        for k in range(logits.shape[1]):
            odds = exp(logits[n, k])
            off[n, k] = ONE / (ONE + odds)
            on[n, k] = odds / (ONE + odds)
    for tile in range(len(blocks)):
        block = on.shape[1]
        while block and _largest_exponent(weights, tile * _TILE, block) >= _FLOAT32_EXPONENT:
            block = block // (2 * _PADDING) * _PADDING
        blocks[tile] = block


@kernel
def _exponentiate(weights: ndarray, start: int, factors: ndarray) -> None:
    """Row 2t of ``factors`` gets exp(weights[start + t]), and the next row its reciprocal."""
    prefer_wide_vectors()
    for t in range(_TILE):
        for k in range(weights.shape[1]):
            factor = exp(weights[start + t, k])
            factors[2 * t, k] = factor
            factors[2 * t + 1, k] = ONE / factor


@kernel
def flip_softplus(
    signs: ndarray,
    logits: ndarray,
    weights: ndarray,
    on: ndarray,
    off: ndarray,
    blocks: ndarray,
    factors: ndarray,
    out: ndarray,
) -> None:
    prefer_wide_vectors()
    (n_rows, n_bits), width = signs.shape, on.shape[1]
    for tile in range(len(blocks)):
        d, block = tile * _TILE, blocks[tile]
        if not block or d + _TILE > n_bits:
            for n in range(n_rows):
                for bit in range(d, min(d + _TILE, n_bits)):
                    sign, total = signs[n, bit], 0.0
                    for k in range(weights.shape[1]):
                        logit = logits[n, k]
                        total += softplus(logit + sign * weights[bit, k]) - softplus(logit)
                    out[n, bit] = total
            continue
        _exponentiate(weights, d, factors)
        for n in range(n_rows):
            e0, e1 = 0 + (signs[n, d] < 0), 2 + (signs[n, d + 1] < 0)
            e2, e3 = 4 + (signs[n, d + 2] < 0), 6 + (signs[n, d + 3] < 0)
            log0 = log1 = log2 = log3 = ZERO
            first = 0
            while first < width:
                product0 = product1 = product2 = product3 = ONE
                for k in range(uint64(first), uint64(min(first + block, width))):
                    p, q = on[n, k], off[n, k]
                    product0 *= q + p * factors[e0, k]
                    product1 *= q + p * factors[e1, k]
                    product2 *= q + p * factors[e2, k]
                    product3 *= q + p * factors[e3, k]
                log0, log1 = log0 + log(product0), log1 + log(product1)
                log2, log3 = log2 + log(product2), log3 + log(product3)
                first += block
            out[n, d], out[n, d + 1], out[n, d + 2], out[n, d + 3] = log0, log1, log2, log3


@kernel
def flip_softplus_gradient(
    signs: ndarray,
    logits: ndarray,
    weights: ndarray,
    on: ndarray,
    off: ndarray,
    blocks: ndarray,
    factors: ndarray,
    slopes: ndarray,
    row_totals: ndarray,
    bit_totals: ndarray,
    weight_gradient: ndarray,
) -> None:
    """Sum ``slopes * expit(logits + signs * weights)`` over bits and, signed, over rows."""
    prefer_wide_vectors()
    n_rows, n_bits = signs.shape
    for tile in range(len(blocks)):
        d = tile * _TILE
        n_in_tile = min(_TILE, n_bits - d)
        if not blocks[tile] or n_in_tile < _TILE:
            for n in range(n_rows):
                for t in range(n_in_tile):
                    sign, slope = signs[n, d + t], slopes[n, d + t]
                    for k in range(weights.shape[1]):
                        term = slope * expit(logits[n, k] + sign * weights[d + t, k])
                        row_totals[n, k] += term
                        bit_totals[t, k] += sign * term
        else:
            _exponentiate(weights, d, factors)
            for n in range(n_rows):
                for t in range(0, _TILE, 2):  # Two bits share one division.
                    sign0, sign1 = signs[n, d + t], signs[n, d + t + 1]
                    slope0, slope1 = slopes[n, d + t], slopes[n, d + t + 1]
                    e0, e1 = 2 * t + (sign0 < 0), 2 * t + 2 + (sign1 < 0)
                    for k in range(on.shape[1]):
                        p, q = on[n, k], off[n, k]
                        up0, up1 = p * factors[e0, k], p * factors[e1, k]
                        inverse = ONE / ((q + up0) * (q + up1))
                        term0 = slope0 * up0 * (q + up1) * inverse
                        term1 = slope1 * up1 * (q + up0) * inverse
                        row_totals[n, k] += term0 + term1
                        bit_totals[t, k] += sign0 * term0
                        bit_totals[t + 1, k] += sign1 * term1
        for t in range(n_in_tile):
            for k in range(weights.shape[1]):
                weight_gradient[d + t, k] = bit_totals[t, k]
                bit_totals[t, k] = ZERO


@kernel
def _log_products(on: ndarray, off: ndarray, factors: ndarray, block: int, out: ndarray) -> None:
    prefer_wide_vectors()
    for i in range(on.shape[0]):
        for j in range(factors.shape[0]):
            for start in range(0, on.shape[1], block):
                product = 1.0
                for k in range(uint64(start), uint64(min(start + block, on.shape[1]))):
                    product *= off[i, k] + on[i, k] * factors[j, k]
                out[i, j] += math.log(product)


def pairwise_softplus(left: ndarray, right: ndarray) -> ndarray:
    """Return ``softplus(left[i] + right[j]).sum()`` for all i and j, in float64."""
    largest = max(float(np.abs(right).max()), 1e-3)
    if largest > _FLOAT64_EXPONENT / 2:
        return np.array([np.logaddexp(0, row + right).sum(axis=1) for row in left])
    plain = np.logaddexp(0, left)
    out = np.repeat(plain.sum(axis=1, keepdims=True), len(right), axis=1)
    block = int(_FLOAT64_EXPONENT / largest)
    _log_products(np.exp(left - plain), np.exp(-plain), np.exp(right), block, out)
    return out
