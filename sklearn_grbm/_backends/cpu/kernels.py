"""Element-wise and random CPU kernels. ``interface.Backend`` says what each computes."""

import numpy as np
from numpy import float32, ndarray, uint64

from . import jit
from .jit import (
    ONE,
    TWO,
    ZERO,
    inlined_sum,
    kernel,
    prefer_wide_vectors,
)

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
def next_key(random: ndarray) -> uint64:
    return jit.next_key(random)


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
    field: ndarray, gain: ndarray, bases: ndarray, bias: ndarray, beta: ndarray, out: ndarray
) -> None:
    prefer_wide_vectors()
    for n in range(field.shape[0]):
        row_gain, row_beta, m = gain[n], beta[n], min(n, len(bases) - 1)
        for k in range(field.shape[1]):
            out[n, k] = row_gain * field[n, k] + bases[m, k] + row_beta * (bias[k] - bases[m, k])


@inlined_sum
def dot(left: ndarray, right: ndarray) -> float32:
    total = ZERO
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@kernel
def row_dots(left: ndarray, right: ndarray) -> ndarray:
    prefer_wide_vectors()
    out = np.empty(len(left), float32)
    for n in range(len(left)):
        out[n] = dot(left[n], right[n])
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
