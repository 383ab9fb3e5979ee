"""The compiled kernels against plain float64 formulas."""

import numpy as np
import pytest
from helpers import CPU
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import softplus
from scipy import stats
from scipy.special import expit

from sklearn_grbm._backends.cpu.softplus import pairwise_softplus

sizes = st.sampled_from([1, 2, 3, 7, 16, 33, 130])
edges = st.sampled_from([1, 2, 7, 8, 9, 15, 16, 17, 63, 64, 65, 80, 131, 1030])
scales = st.sampled_from([1e-3, 0.3, 3.0, 12.0, 100.0, 3000.0])


def normal(rng, *shape, scale=1.0):
    """A device array and its exact float64 value."""
    array = CPU.from_numpy(scale * rng.normal(size=shape))
    return array, array.astype(np.float64)


@given(sizes, sizes, scales)
def test_sigmoid_and_softplus(n_rows, width, scale):
    rng = np.random.default_rng(0)
    field, x = normal(rng, n_rows, width, scale=scale)
    assert_allclose(CPU.softplus_sum(field), softplus(x).sum(axis=1), rtol=1e-6, atol=1e-17)
    bias = normal(rng, width)[0]
    expected = expit((field + bias).astype(np.float64))
    CPU.sigmoid(field, bias)
    assert_allclose(field, expected, rtol=1e-6, atol=1e-19)


@given(sizes, sizes)
def test_linear_primitives(n_rows, width):
    rng, close = np.random.default_rng(0), {"rtol": 1e-4, "atol": 1e-4}
    (left, A), (right, B) = normal(rng, n_rows, width), normal(rng, n_rows, width)
    (tall, u), (other_tall, v) = normal(rng, n_rows), normal(rng, n_rows)
    (wide, s), (other_wide, t) = normal(rng, width), normal(rng, width)
    first, second, out = CPU.zeros(width) + 9, CPU.zeros(width) + 9, CPU.zeros(n_rows, width)

    assert_allclose(CPU.row_dots(left, right), (A * B).sum(axis=1), **close)
    assert_allclose(CPU.column_dots(left, right), (A * B).sum(axis=0), **close)
    CPU.column_moments(left, tall, first, second)
    assert_allclose([first, second], [u @ A, u @ A**2], **close)
    CPU.temper(left, tall, wide, other_wide, other_tall, out)
    assert_allclose(out, u[:, None] * A + s + np.outer(v, t - s), **close)
    CPU.temper(left, tall, right, other_wide, other_tall, out)
    assert_allclose(out, u[:, None] * A + B + v[:, None] * (t - B), **close)
    out[...] = left
    CPU.add_bias(out, other_wide)
    assert_allclose(out, A + t, **close)
    CPU.add_and_project(left, right, tall, wide, first, other_tall, second)
    assert_allclose([first, second], [u @ B, ((A + B) ** 2 - A**2).sum(axis=0)], **close)
    assert_allclose(other_tall, B @ s, **close)
    CPU.scale_rows(left, tall, first)
    expected = u[:, None] * (A + B)
    assert_allclose(left, expected, **close)
    assert_allclose(first, expected.sum(axis=0), **close)


@pytest.mark.parametrize("scale", [1e-3, 0.3, 1.5, 4.0, 12.0, 100.0, 3000.0])
@pytest.mark.parametrize(("n_bits", "n_units"), [(1, 1), (8, 3), (13, 70), (8, 700), (67, 32)])
@pytest.mark.parametrize("one_sided", [False, True])
def test_flip_kernels(n_bits, n_units, scale, one_sided):
    rng = np.random.default_rng(0)
    weights = normal(rng, n_bits, n_units, scale=scale)[0]
    weights = np.abs(weights) if one_sided else weights
    (logits, a), (slopes, g) = normal(rng, 5, n_units, scale=3 * scale), normal(rng, 5, n_bits)
    signs = CPU.from_numpy(rng.choice([-1.0, 1.0], (5, n_bits)))
    moved = a[:, None] + signs[:, :, None] * weights.astype(np.float64)

    out, by_logit, by_weight = CPU.zeros(5, n_bits), CPU.zeros(*a.shape), CPU.zeros(*weights.shape)
    workspace = CPU.flip_workspace(5, n_bits, n_units)
    for _ in range(2):  # The workspace must come back clean.
        CPU.flip_softplus(signs, logits, weights, out, workspace)
        CPU.flip_softplus_gradient(slopes, by_logit, by_weight, workspace)
    expected = (softplus(moved) - softplus(a[:, None])).sum(axis=2)
    assert_allclose(out, expected, rtol=1e-5, atol=5e-5 * max(scale, 1))
    tolerance = 2e-5 * max(scale / 10, 1)
    change = expit(moved) - expit(a[:, None])
    assert_allclose(by_logit, np.einsum("nd,ndk->nk", g, change), atol=tolerance)
    assert_allclose(by_weight, np.einsum("nd,ndk->dk", g * signs, expit(moved)), atol=tolerance)


@given(sizes, scales)
def test_pairwise_softplus(width, scale):
    left, right = scale * np.random.default_rng(0).normal(size=(2, 4, width))
    expected = softplus(left[:, None] + right).sum(axis=2)
    assert_allclose(pairwise_softplus(left, right), expected, rtol=1e-10, atol=1e-10 * scale)


def test_normal_draws_are_normal_and_independent():
    random, draws = CPU.random_stream(0), CPU.zeros(2, 1000, 500)
    for block in draws:
        CPU.add_normal(block, random)
    first, second = draws.reshape(2, -1).astype(np.float64)
    assert stats.kstest(first, "norm").pvalue > 1e-3
    assert 0.7 < np.mean(np.abs(draws) > 3.5) / (2 * stats.norm.sf(3.5)) < 1.3
    pairs = [(first, second)] + [(first[lag:], first[:-lag]) for lag in (1, 2, 16, 500, 250_000)]
    for a, b in pairs:
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(len(a))
        assert abs(np.corrcoef(a**2, b**2)[0, 1]) < 4 / np.sqrt(len(a))


def test_bits_have_their_probabilities_also_in_place():
    chance = np.array([0, 1e-3, 0.2, 0.5, 0.999, 1])
    probability = CPU.from_numpy(np.tile(chance, (200_000, 1)))
    bits = CPU.zeros(*probability.shape)
    CPU.draw_bits(probability, bits, CPU.random_stream(0))
    assert (abs(bits.mean(0, float) - chance) <= 4 * np.sqrt(chance * (1 - chance) / 2e5)).all()
    CPU.draw_bits(probability, probability, CPU.random_stream(0))
    np.testing.assert_array_equal(probability, bits)


@settings(max_examples=200)
@given(*[edges] * 3, st.sampled_from([0, 0.05, 0.5, 0.9, 1]), st.booleans(), st.booleans())
def test_bits_matmul(n_rows, n_bits, width, density, flip_left, flip_right):
    rng = np.random.default_rng(0)
    bits, matrix = rng.random((n_rows, n_bits)) < density, rng.normal(size=(n_bits, width))
    left = CPU.from_numpy(bits.T).T if flip_left else CPU.from_numpy(bits)
    right = CPU.from_numpy(matrix.T).T if flip_right else CPU.from_numpy(matrix)
    fenced = CPU.zeros(n_rows + 2, width) + 9
    CPU.bits_matmul(left, right, fenced[1:-1])
    assert_allclose(fenced[1:-1], bits @ matrix, atol=2e-4)
    assert (fenced[[0, -1]] == 9).all()


@given(sizes, st.sampled_from([1, 2, 15, 16, 17, 32, 70]), st.booleans())
def test_sweep_is_gibbs_sampling_of_one_bit_after_another(n_rows, width, own_bases):
    rng = np.random.default_rng(0)
    weights, offset = rng.normal(size=(n_rows + 2, width)) / 3, rng.normal(size=n_rows + 2)
    bits, beta = (rng.random((n_rows, width)) < 0.4).astype(float), rng.random(n_rows)
    base, bias = rng.normal(size=(2, n_rows, width) if own_bases else (2, width))
    beta[0], mean = 0, bits @ weights.T + offset
    arrays = [CPU.from_numpy(x) for x in (bits, mean, weights.T, base, bias, beta)]
    CPU.gibbs_sweep(*arrays, CPU.random_stream(0))
    for j in range(width):
        # Under one key, `draw_bits` draws the same uniform numbers.
        chance = np.zeros_like(bits)
        off = bits @ weights.T + offset - bits[:, [j]] * weights[:, j]
        gain = ((off + weights[:, j]) ** 2 - off**2).sum(axis=1) / 2
        chance[:, j] = expit((1 - beta) * base[..., j] + beta * (bias[..., j] + gain))
        drawn = CPU.zeros(n_rows, width)
        CPU.draw_bits(CPU.from_numpy(chance), drawn, CPU.random_stream(0))
        bits[:, j] = drawn[:, j]
    np.testing.assert_array_equal(arrays[0], bits)
    assert_allclose(arrays[1], bits @ weights.T + offset, atol=1e-4)
