"""Samples and posterior means, against exact conditionals."""

import numpy as np
import oracle
import pytest
from helpers import BITS, as_estimator, data_for, quick, random_binary, random_gaussian
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, LikelihoodWarning
from sklearn_grbm._core import posterior


@pytest.fixture(params=["enumerated", "chains"])
def tolerance(request, monkeypatch):
    if request.param == "chains":
        monkeypatch.setattr(posterior, "_MOST_LISTED_BITS", 0)
    return 0.04 if request.param == "chains" else 1e-8


@pytest.mark.parametrize("partition", ["auto", "ais"])
@pytest.mark.parametrize("shape", [(4, 7), (5, 3)])
def test_binary_samples(partition, shape):
    model, cube = random_binary(*shape, 0.7), oracle.states(shape[0])
    rows = as_estimator(model, partition=partition).sample(5000, random_state=0)
    counts = (rows[:, None] == cube).all(axis=2).sum(axis=0)
    assert stats.chisquare(counts, 5000 * np.exp(model.log_density(cube))).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::sklearn_grbm.LikelihoodWarning")
@pytest.mark.parametrize("partition", ["auto", "ais"])
def test_far_modes_get_their_shares(partition):
    """Modes at 0 and 30, which neither block Gibbs nor single flips can connect."""
    model = oracle.Gaussian(np.full((1, 3), 10.0), np.zeros(1), np.full(3, -150.4), np.ones(1))
    rbm = as_estimator(model, partition=partition, ais_chains=200)
    rows = rbm.sample(4000, random_state=0)
    assert (rows > 15).mean() == pytest.approx(expit(-1.2), abs=0.03)


def test_sampling_warns_when_annealing_is_in_doubt():
    with pytest.warns(LikelihoodWarning, match="wrong shares"):
        as_estimator(random_binary(40, 16, 1.5), partition="ais", ais_steps=3).sample(5)


def test_zero_weights_sample_their_sigma():
    rbm = GaussianBinaryRBM.from_parameters(np.zeros((3, 2)), np.zeros(3), [5, -5], sigma=2)
    rows = rbm.sample(20_000, random_state=0)
    assert_allclose([rows.mean(axis=0), rows.std(axis=0)], [[5, -5], [2, 2]], atol=0.05)
    assert_array_equal(rows, rbm.sample(20_000, random_state=0))


@pytest.mark.parametrize("whiten", ["zca", "standardize", None])
def test_samples_are_in_the_users_units(whiten):
    X = np.c_[data_for(GaussianBinaryRBM, 1000, 3) * [1e-3, 1, 1e3] + 7, np.full(1000, 4.0)]
    rows = quick(GaussianBinaryRBM, 4, whiten=whiten, max_iter=60).fit(X).sample(5000, 0)
    assert_allclose(((rows - X.mean(0))[:, :3] / X.std(0)[:3]).mean(axis=0), 0, atol=0.1)
    assert_allclose(rows.std(axis=0)[:3], X.std(axis=0)[:3], rtol=0.1)
    assert 0 < np.abs(rows[:, 3] - 4).max() < 0.02


def test_the_winner_of_a_search_samples(estimator):
    search = GridSearchCV(quick(estimator), {"learning_rate": [0.001, 0.01]}, cv=2)
    assert search.fit(data_for(estimator)).best_estimator_.sample(5).shape == (5, 6)


@pytest.mark.parametrize("model", [random_binary(5, 3), random_gaussian(5, 3)])
def test_inverse_transform_and_reconstruct(model):
    rbm, H = as_estimator(model), oracle.states(3)
    mean = H @ model.W.T + model.b
    assert_allclose(rbm.inverse_transform(H), expit(mean) if len(vars(model)) == 3 else mean)
    assert_allclose(rbm.reconstruct(np.eye(5)), rbm.inverse_transform(rbm.transform(np.eye(5))))
    with pytest.raises(ValueError, match="3 hidden units"):
        rbm.inverse_transform(np.eye(5))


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


@pytest.mark.filterwarnings("ignore:sigma stopped")
def test_digits_are_denoised_and_imputed(estimator):
    rng, binary = np.random.default_rng(0), estimator is BernoulliRBMInductive
    X = BITS * 1.0 if binary else load_digits().data
    rbm, clean = estimator(48, random_state=0).fit(X[:1500]), X[1500:1600]
    draws, noise = rng.random(clean.shape), 0.15 if binary else 4.0
    noisy = abs(clean - (draws < noise)) if binary else clean + noise * stats.norm.ppf(draws)
    assert np.mean((rbm.denoise(noisy, noise) - clean) ** 2) < 0.6 * np.mean((noisy - clean) ** 2)
    gaps = draws < 0.3
    filled = rbm.impute(np.where(gaps, np.nan, clean))
    assert_array_equal(filled[~gaps], clean[~gaps])
    assert np.mean((filled - clean)[gaps] ** 2) < 0.7 * np.mean((X.mean(0) - clean)[gaps] ** 2)


@pytest.mark.parametrize("noise", [-1, np.nan, [0.1, 0.2], "high"])
def test_bad_noise(estimator, noise):
    X = data_for(estimator)
    with pytest.raises(ValueError, match="noise"):
        quick(estimator).fit(X).denoise(X, noise)
