"""Element-wise and random CPU kernels. ``interface.Backend`` says what each computes."""

import numpy as np
from numpy import float32, ndarray, uint64

from . import jit
from .jit import HALF, ONE, TWO, ZERO, aligned_scratch, kernel, prefer_wide_vectors
from .vectors import LANES, copy_run, greater_lanes, load, lowest_one, splat, store

# Smaller values are set to zero: arithmetic on subnormal numbers is a hundred times slower.
_NEGLIGIBLE = float32(1e-15)
_EPSILON_SQUARED = float32(1e-16)  # Adam's usual epsilon of 1e-8, under the square root.


@kernel
def draw_bits(probability: ndarray, out: ndarray, random: ndarray) -> None:
    prefer_wide_vectors()
    key = jit.next_key(random)
    source, target = probability.reshape(-1), out.reshape(-1)
    if source.ctypes.data == target.ctypes.data:  # LLVM's check for overlap would go scalar.
        for i in range(target.size):
            target[i] = ONE if jit.uniform(key, i) < target[i] else ZERO
    else:
        for i in range(target.size):
            target[i] = ONE if jit.uniform(key, i) < source[i] else ZERO


@kernel
def add_normal(values: ndarray, random: ndarray) -> None:
    """Box-Muller. Each pair of draws is shared between the two halves of ``values``."""
    prefer_wide_vectors()
    radius_key, angle_key = jit.next_key(random), jit.next_key(random)
    flat = values.reshape(-1)
    half = flat.size // 2
    first, second = flat[:half], flat[half:]
    for i in range(half):
        x, y = jit.normal_pair(radius_key, angle_key, i)
        first[i] += x
        second[i] += y
    if flat.size % 2:
        second[half] += jit.normal_pair(radius_key, angle_key, half)[0]


@kernel
def add_bias(field: ndarray, bias: ndarray) -> None:
    for n in range(field.shape[0]):
        for k in range(field.shape[1]):
            field[n, k] += bias[k]


@kernel
def sigmoid(field: ndarray, bias: ndarray) -> None:
    prefer_wide_vectors()
    add_bias(field, bias)
    flat = field.reshape(-1)  # One long loop has one remainder instead of one a row.
    for i in range(flat.size):
        flat[i] = jit.expit(flat[i])


MAX_FACTORS = 1000  # A product of so many factors of up to 2 stays within float64.
_MIN_TAILS = 1e-7  # If the terms exp(-|x|) sum to less, that sum is more precise than the log.


@kernel
def softplus_sum(logits: ndarray) -> ndarray:
    """softplus(x) is max(x, 0) + log(1 + exp(-|x|)), and many such logs are that of one product."""
    prefer_wide_vectors()
    out, width = np.zeros(len(logits)), logits.shape[1]
    for n in range(logits.shape[0]):
        for first in range(0, width, MAX_FACTORS):
            total, product, tails = np.float64(0), np.float64(1), ZERO
            for k in range(uint64(first), uint64(min(first + MAX_FACTORS, width))):
                logit = logits[uint64(n), k]
                total += logit if logit > ZERO else ZERO
                tail = jit.exp(-abs(logit))
                product *= 1.0 + tail
                tails += tail
            out[n] += total + (np.log(product) if tails > _MIN_TAILS else tails)
    return out


@kernel
def temper(
    field: ndarray, gain: ndarray, base: ndarray, bias: ndarray, beta: ndarray, out: ndarray
) -> None:
    prefer_wide_vectors()
    bases = base.reshape(-1, field.shape[1]) if field.size else field
    for n in range(field.shape[0]):
        row_gain, row_beta, m = gain[n], beta[n], min(n, len(bases) - 1)
        for k in range(field.shape[1]):
            out[n, k] = row_gain * field[n, k] + bases[m, k] + row_beta * (bias[k] - bases[m, k])


@kernel
def row_dots(left: ndarray, right: ndarray) -> ndarray:
    prefer_wide_vectors()
    out = np.empty(len(left), float32)
    for n in range(left.shape[0]):
        total = ZERO
        for k in range(left.shape[1]):
            total += left[n, k] * right[n, k]
        out[n] = total
    return out


@kernel
def column_moments(values: ndarray, weight: ndarray, first: ndarray, second: ndarray) -> None:
    prefer_wide_vectors()
    for k in range(values.shape[1]):
        first[k] = second[k] = ZERO
    for n in range(values.shape[0]):
        row_weight = weight[n]
        for k in range(values.shape[1]):
            value = values[n, k]
            first[k] += row_weight * value
            second[k] += row_weight * value * value


@kernel
def scale_rows(values: ndarray, weight: ndarray, total: ndarray) -> None:
    prefer_wide_vectors()
    for k in range(values.shape[1]):
        total[k] = ZERO
    for n in range(values.shape[0]):
        row_weight = weight[n]
        for k in range(values.shape[1]):
            value = values[n, k] * row_weight
            values[n, k] = value
            total[k] += value


@kernel
def column_dots(left: ndarray, right: ndarray) -> ndarray:
    out = np.zeros(left.shape[1], float32)
    for n in range(left.shape[0]):
        for k in range(left.shape[1]):
            out[k] += left[n, k] * right[n, k]
    return out


@kernel
def lerp(values: ndarray, other: ndarray, fraction: float) -> None:
    step = float32(fraction)
    for i in range(values.size):
        values[i] += step * (other[i] - values[i])


@kernel
def add_and_project(
    matrix: ndarray,
    change: ndarray,
    row_weight: ndarray,
    column_weight: ndarray,
    column_sums: ndarray,
    row_sums: ndarray,
    growth: ndarray,
) -> None:
    prefer_wide_vectors()
    for k in range(matrix.shape[1]):
        column_sums[k] = growth[k] = ZERO
    for n in range(matrix.shape[0]):
        weight, total = row_weight[n], ZERO
        for k in range(matrix.shape[1]):
            step, old = change[n, k], matrix[n, k]
            matrix[n, k] = old + step
            column_sums[k] += weight * step
            growth[k] += step * (TWO * old + step)
            total += step * column_weight[k]
        row_sums[n] = total


@kernel
def optimizer_step(
    gradient: ndarray,
    values: ndarray,
    left: ndarray,
    right: ndarray,
    velocity: ndarray,
    second_moment: ndarray,
    rate: float,
    scale: float,
    momentum: float,
    second_rate: float,
) -> None:
    prefer_wide_vectors()
    step_size = float32(rate)
    scale32, momentum32, second_rate32 = float32(scale), float32(momentum), float32(second_rate)
    for n in range(gradient.shape[0]):
        a, b = left[0, n], left[1, n]
        for k in range(gradient.shape[1]):
            value = gradient[n, k] - a * right[0, k] - b * right[1, k] + right[2, k] * values[n, k]
            value = ZERO if abs(value) < _NEGLIGIBLE else scale32 * value
            step = step_size
            if second_rate32 > 0:  # The compiler moves both tests out of the loop.
                old = second_moment[n, k]
                square = old + second_rate32 * (value * value + _EPSILON_SQUARED - old)
                second_moment[n, k] = square
                step = step_size / np.sqrt(square)
            if momentum32 > 0:
                value += momentum32 * velocity[n, k]
                velocity[n, k] = ZERO if abs(value) < _NEGLIGIBLE else value
            gradient[n, k] = step * value


@kernel
def gibbs_sweep(
    state: ndarray,
    field: ndarray,
    coupling: ndarray,
    base: ndarray,
    bias: ndarray,
    beta: ndarray,
    random: ndarray,
) -> None:
    """Draws a threshold for each bit, then tests sixteen bits at a time for the next flip."""
    prefer_wide_vectors()
    key, (n_rows, n_bits) = jit.next_key(random), state.shape
    width = -(-n_bits // LANES) * LANES
    sums, bits, threshold = aligned_scratch(width), aligned_scratch(width), aligned_scratch(width)
    threshold[n_bits:] = 1e30  # The padding never turns on.
    # The last vector of each row of couplings, padded, so that no read passes the matrix's end.
    last, tails = width - LANES, aligned_scratch(n_bits * LANES)
    for j in range(n_bits):
        copy_run(coupling, j * n_bits + last, tails, j * LANES, n_bits - last)
    bases = base.reshape(-1, n_bits)
    for n in range(n_rows):
        row_beta, m = beta[n], min(n, len(bases) - 1)
        for j in range(n_bits):
            u = jit.uniform(key, n * n_bits + j)
            threshold[j] = jit.log(u / (ONE - u)) - bases[m, j] - row_beta * (bias[j] - bases[m, j])
        copy_run(field, n * n_bits, sums, 0, n_bits)
        copy_run(state, n * n_bits, bits, 0, n_bits)
        for first in range(0, width, LANES):
            limit, is_on = load(threshold, first), greater_lanes(load(bits, first), splat(HALF))
            flips = greater_lanes(splat(row_beta) * load(sums, first), limit) ^ is_on
            while flips:
                lane = lowest_one(flips)
                j = first + lane
                bits[uint64(j)] = ONE - bits[uint64(j)]
                change = splat(TWO * bits[uint64(j)] - ONE)
                for k in range(0, last, LANES):
                    store(sums, k, load(sums, k) + change * load(coupling, j * n_bits + k))
                store(sums, last, load(sums, last) + change * load(tails, j * LANES))
                flips = greater_lanes(splat(row_beta) * load(sums, first), limit) ^ is_on
                flips &= ~uint64(1) << uint64(lane)
        copy_run(sums, 0, field, n * n_bits, n_bits)
        copy_run(bits, 0, state, n * n_bits, n_bits)
