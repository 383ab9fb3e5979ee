"""Posterior means against exact conditionals."""

import numpy as np
import oracle
import pytest
from helpers import (
    as_estimator,
    data_for,
    quick,
    random_binary,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

from sklearn_grbm import GaussianBinaryRBM
from sklearn_grbm._inference.condition import posterior


@pytest.fixture(params=["enumerated", "chains"])
def tolerance(request, monkeypatch):
    if request.param == "chains":
        monkeypatch.setattr(posterior, "MAX_ENUMERATED_UNITS", 0)
    return 0.04 if request.param == "chains" else 1e-8


@pytest.mark.parametrize("shape", [(6, 8), (6, 3)])
def test_binary_posterior(shape, tolerance):
    model, cube = random_binary(*shape), oracle.states(6)
    rbm, X, prior = as_estimator(model), cube[::9], model.log_density(cube)
    for noise in (0.2, np.linspace(0.01, 0.5, 6)):
        likelihood = np.log(np.where(X[:, None] == cube, 1 - noise, noise)).sum(axis=2)
        expected = softmax(prior + likelihood, axis=1) @ cube
        assert_allclose(rbm.denoise(X, noise), expected, atol=tolerance)
    assert_allclose(rbm.denoise(X, 0), X, atol=1e-12)
    gaps = np.random.default_rng(0).random(X.shape) < np.linspace(0, 1, len(X))[:, None]
    agrees = ((X[:, None] == cube) | gaps[:, None]).all(axis=2)
    expected = softmax(np.where(agrees, prior, -np.inf), axis=1) @ cube
    assert_allclose(rbm.impute(np.where(gaps, np.nan, X)), expected, atol=tolerance)


@pytest.mark.parametrize("whiten", ["zca", "standardize", None])
def test_gaussian_posterior_against_quadrature(whiten, tolerance):
    X = data_for(GaussianBinaryRBM, 400, 2) @ [[1, 0.3], [0, 0.6]] + 3
    rbm = quick(GaussianBinaryRBM, 5, whiten=whiten, max_iter=200).fit(X)
    axis, noise = np.linspace(-17, 23, 401), np.array([0.5, 1.5])
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    prior = rbm.score_samples(grid)
    likelihood = stats.norm.logpdf(X[:4, None], grid, noise).sum(axis=2)
    expected = softmax(prior + likelihood, axis=1) @ grid
    assert_allclose(rbm.denoise(X[:4], noise), expected, atol=tolerance)
    assert_array_equal(rbm.denoise(X[:4], 0), X[:4])

    def given_second(value):
        return softmax(rbm.score_samples(np.c_[axis, 0 * axis + value])) @ axis

    filled = rbm.impute([[np.nan, 2.0], [1.0, 2.0], [np.nan, np.nan], [np.nan, 4.5]])
    expected = [[given_second(2), 2], [1, 2], softmax(prior) @ grid, [given_second(4.5), 4.5]]
    assert_allclose(filled, expected, atol=2 * tolerance)


def test_impute_recovers_a_duplicated_column():
    X = data_for(GaussianBinaryRBM, 300, 3)
    rbm = quick(GaussianBinaryRBM, whiten="zca").fit(np.c_[X, 2 * X[:, 0]])
    assert_allclose(rbm.impute(np.c_[X[:5], np.full(5, np.nan)])[:, 3], 2 * X[:5, 0], atol=1e-3)


def test_draws_given_bits_follow_bayes_rule(tolerance):
    model, cube = random_binary(5, 4), oracle.states(5)
    agrees = (cube[:, 0] == 1) & (cube[:, 3] == 0)
    drawn = as_estimator(model).sample(4000, 0, given={0: 1, -2: 0})
    counts = (drawn[:, None] == cube[agrees]).all(axis=2).sum(axis=0)
    assert stats.chisquare(counts, 4000 * softmax(model.log_density(cube[agrees]))).pvalue > 1e-3


@pytest.mark.parametrize("params", [{"whiten": "zca"}, {"whiten": "learned", "n_scales": 3}])
def test_drawn_numbers_follow_the_conditional_density(params, tolerance):
    X = data_for(GaussianBinaryRBM, 400, 2) @ [[1, 0.3], [0, 0.6]] + 3
    rbm, axis = (
        quick(GaussianBinaryRBM, 5, max_iter=100, **params).fit(X),
        np.linspace(-30, 30, 6001),
    )
    cumulative = softmax(rbm.score_samples(np.c_[axis, 0 * axis + 2])).cumsum()
    drawn = rbm.impute(np.tile([np.nan, 2.0], (2000, 1)), draw=True, random_state=0)
    assert (drawn[:, 1] == 2).all()
    assert stats.kstest(np.interp(drawn[:, 0], axis, cumulative), "uniform").pvalue > 1e-3
