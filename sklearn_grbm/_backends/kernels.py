"""Element-wise and random CPU kernels. ``interface.Backend`` says what each computes."""

import numpy as np
from numpy import float32, ndarray

from .jit import (
    HALF,
    ONE,
    TWO,
    ZERO,
    expit,
    kernel,
    log,
    next_key,
    prefer_wide_vectors,
    softplus,
    uniform,
)

# Smaller values are set to zero: arithmetic on subnormal numbers is a hundred times slower.
_NEGLIGIBLE = float32(1e-15)


@kernel
def draw_bits(probability: ndarray, out: ndarray, random: ndarray) -> None:
    prefer_wide_vectors()
    key = next_key(random)
    source, target = probability.reshape(-1), out.reshape(-1)
    if source.ctypes.data == target.ctypes.data:  # LLVM's check for overlap would go scalar.
        for i in range(target.size):
            target[i] = ONE if uniform(key, i) < target[i] else ZERO
    else:
        for i in range(target.size):
            target[i] = ONE if uniform(key, i) < source[i] else ZERO


@kernel
def add_normal(values: ndarray, random: ndarray) -> None:
    """Box-Muller, with the cosine written as the sine of an angle within a quarter turn."""
    prefer_wide_vectors()
    radius_key, angle_key = next_key(random), next_key(random)
    flat = values.reshape(-1)
    for i in range(flat.size):
        radius = np.sqrt(-TWO * log(uniform(radius_key, i)))
        angle = float32(np.pi) * (uniform(angle_key, i) - HALF)
        q = angle * angle
        series = float32(-1 / 5040) + q * (float32(1 / 362880) - q * float32(1 / 39916800))
        series = ONE + q * (float32(-1 / 6) + q * (float32(1 / 120) + q * series))
        flat[i] += radius * angle * series


@kernel
def sigmoid(field: ndarray, bias: ndarray) -> None:
    prefer_wide_vectors()
    for n in range(field.shape[0]):
        for k in range(field.shape[1]):
            field[n, k] += bias[k]
    flat = field.reshape(-1)  # One long loop has one remainder instead of one a row.
    for i in range(flat.size):
        flat[i] = expit(flat[i])


@kernel
def softplus_sum(logits: ndarray, out: ndarray) -> None:
    prefer_wide_vectors()
    for n in range(logits.shape[0]):
        total = 0.0
        for k in range(logits.shape[1]):
            total += softplus(logits[n, k])
        out[n] = total


@kernel
def temper(
    field: ndarray, gain: ndarray, base: ndarray, bias: ndarray, beta: ndarray, out: ndarray
) -> None:
    prefer_wide_vectors()
    for n in range(field.shape[0]):
        row_gain, row_beta = gain[n], beta[n]
        for k in range(field.shape[1]):
            out[n, k] = row_gain * field[n, k] + base[k] + row_beta * (bias[k] - base[k])


@kernel
def row_dots(left: ndarray, right: ndarray, out: ndarray) -> None:
    for n in range(left.shape[0]):
        total = ZERO
        for k in range(left.shape[1]):
            total += left[n, k] * right[n, k]
        out[n] = total


@kernel
def column_moments(values: ndarray, weight: ndarray, first: ndarray, second: ndarray) -> None:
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
    for k in range(values.shape[1]):
        total[k] = ZERO
    for n in range(values.shape[0]):
        row_weight = weight[n]
        for k in range(values.shape[1]):
            value = values[n, k] * row_weight
            values[n, k] = value
            total[k] += value


@kernel
def add_scaled(values: ndarray, other: ndarray, factor: ndarray) -> None:
    for n in range(values.shape[0]):
        for k in range(values.shape[1]):
            values[n, k] += factor[k] * other[n, k]


@kernel
def column_dots(left: ndarray, right: ndarray, out: ndarray) -> None:
    for n in range(left.shape[0]):
        for k in range(left.shape[1]):
            out[k] += left[n, k] * right[n, k]


@kernel
def blend(values: ndarray, other: ndarray, share: ndarray) -> None:
    fraction = share[0]
    for i in range(values.size):
        values[i] += fraction * (other[i] - values[i])


@kernel
def subtract_outers(matrix: ndarray, a: ndarray, b: ndarray, c: ndarray, d: ndarray) -> None:
    for n in range(matrix.shape[0]):
        a_n, c_n = a[n], c[n]
        for k in range(matrix.shape[1]):
            matrix[n, k] -= a_n * b[k] + c_n * d[k]


@kernel
def add_and_project(
    matrix: ndarray, change: ndarray, left: ndarray, right: ndarray, columns: ndarray, rows: ndarray
) -> None:
    for n in range(matrix.shape[0]):
        left_n, total = left[n], ZERO
        for k in range(matrix.shape[1]):
            value = change[n, k]
            matrix[n, k] += value
            columns[k] += left_n * value
            total += value * right[k]
        rows[n] = total


@kernel
def momentum_update(gradient: ndarray, velocity: ndarray, momentum: float, rate: ndarray) -> None:
    keep, step = float32(momentum), rate[0]
    for i in range(gradient.size):
        value = keep * velocity[i] + gradient[i]
        value = ZERO if abs(value) < _NEGLIGIBLE else value
        velocity[i] = value
        gradient[i] = step * value


@kernel
def adam_update(
    gradient: ndarray, first: ndarray, second: ndarray, decays: tuple[float, float], rate: ndarray
) -> None:
    prefer_wide_vectors()
    first_share, second_share, step = float32(1 - decays[0]), float32(1 - decays[1]), rate[0]
    for i in range(gradient.size):
        value = gradient[i]
        value = ZERO if abs(value) < _NEGLIGIBLE else value
        mean = first[i] + first_share * (value - first[i])
        mean = ZERO if abs(mean) < _NEGLIGIBLE else mean
        # The constant is Adam's epsilon, squared.
        square = second[i] + second_share * (value * value + float32(1e-16) - second[i])
        first[i], second[i] = mean, square
        gradient[i] = step * mean / np.sqrt(square)


@kernel
def sweep(
    state: ndarray,
    field: ndarray,
    coupling: ndarray,
    base: ndarray,
    bias: ndarray,
    beta: ndarray,
    random: ndarray,
    threshold: ndarray,
) -> None:
    prefer_wide_vectors()
    n_bits = state.shape[1]
    for n in range(state.shape[0]):
        key, row_beta = next_key(random), beta[n]
        for j in range(n_bits):
            u = uniform(key, j)
            threshold[j] = log(u / (ONE - u)) - base[j] - row_beta * (bias[j] - base[j])
        for j in range(n_bits):
            if (row_beta * field[n, j] > threshold[j]) != (state[n, j] > HALF):
                change = ONE - TWO * state[n, j]
                state[n, j] += change
                for k in range(n_bits):
                    field[n, k] += change * coupling[j, k]
