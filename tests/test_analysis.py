import numpy as np
import oracle
import pytest
from helpers import as_estimator, data_for, quick, random_binary, random_gaussian
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import expit, logsumexp
from sklearn.exceptions import NotFittedError

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, analysis

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(1, 4), st.integers(1, 6))
def test_the_mixture_is_the_oracles(seed, n_visible, n_hidden):
    model = random_gaussian(n_visible, n_hidden, seed=seed)
    rbm, expected = as_estimator(model), oracle.hidden_distribution(model)
    mixture = analysis.mixture_components(rbm)
    index = mixture.states @ 2 ** np.arange(n_hidden)[::-1]
    assert sorted(index) == list(range(2**n_hidden))
    np.testing.assert_allclose(mixture.weights, expected[index])
    np.testing.assert_allclose(mixture.means, model.means()[index])
    np.testing.assert_allclose(mixture.covariance, np.diag(model.sigma**2))
    by_order = np.bincount(oracle.states(n_hidden).sum(axis=1).astype(int), expected)
    np.testing.assert_allclose(analysis.weight_by_active_units(rbm), by_order)
    np.testing.assert_allclose(analysis.weight_by_active_units(rbm, 1), by_order[:2])


@pytest.mark.parametrize("whiten", ["zca", "standardize", None])
def test_the_mixture_is_in_the_users_units_empty_directions_included(whiten):
    X = data_for(GaussianBinaryRBM, n_columns=3) * [1, 5, 0.5] + 7
    X = np.column_stack([X, X[:, 0] - X[:, 1], np.ones(len(X))])
    rbm = quick(GaussianBinaryRBM, 3, whiten=whiten).fit(X)
    mixture, rows = analysis.mixture_components(rbm), X[:9] + 1e-3
    terms = [stats.multivariate_normal(m, mixture.covariance).logpdf(rows) for m in mixture.means]
    scores = logsumexp(terms, b=mixture.weights[:, None], axis=0)
    np.testing.assert_allclose(scores, rbm.score_samples(rows), atol=1e-5)


def test_a_wide_model_lists_low_orders_only():
    rbm = GaussianBinaryRBM.from_parameters(0.5 * np.eye(60), np.full(60, -3.0), np.zeros(60))
    expected = stats.binom(60, expit(-3 + 0.5**2 / 2)).pmf([0, 1, 2])
    np.testing.assert_allclose(analysis.weight_by_active_units(rbm, 2), expected, rtol=0.1)
    for function in (analysis.weight_by_active_units, analysis.mixture_components):
        with pytest.raises(ValueError, match="Pass max_active=4 or less"):
            function(rbm)


@given(SEEDS)
def test_each_expert_is_two_wide_gaussians(seed):
    model, X = random_gaussian(3, 4, seed=seed), np.random.default_rng(seed).normal(size=(5, 3))
    experts = analysis.log_experts(as_estimator(model), X)
    np.testing.assert_allclose(experts.sum(axis=1), -model.free_energy(X))
    for j, w in enumerate(model.W.T):  # Eq. 20.
        shifted, variance = model.b + 4 * w, 4 * model.sigma**2
        log_factor = model.c[j] + ((shifted**2 - model.b**2) / variance).sum() / 2
        off, on = (-((X - mean) ** 2 / variance).sum(axis=1) / 2 for mean in (model.b, shifted))
        np.testing.assert_allclose(experts[:, j], np.logaddexp(off, on + log_factor))


def test_binary_experts_multiply_to_the_model():
    model, X = random_binary(4, 3), oracle.states(4)
    experts = analysis.log_experts(as_estimator(model), 0.2 + 0.6 * X)
    np.testing.assert_allclose(experts.sum(axis=1), -model.free_energy(X))
    assert (analysis.log_experts(as_estimator(model, binarize=127), 255 * X) == experts).all()


def test_the_histogram_draws_states():
    rbm = GaussianBinaryRBM.from_parameters(np.ones((5, 1)), np.zeros(5), [0.0])
    counts = analysis.active_unit_histogram(rbm, np.full((20_000, 1), -1.0), random_state=0)
    assert counts.sum() == 20_000
    np.testing.assert_allclose(counts / 20_000, stats.binom(5, expit(-1)).pmf(range(6)), atol=0.01)


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_noise_measures_match_enumeration(noise):
    model, row, noisy = random_binary(4, 3), np.array([1.0, 0, 0, 1]), oracle.states(4)
    chance = np.where(noisy == row, 1 - noise / 2, noise / 2).prod(axis=1)
    restored = expit(expit(noisy @ model.W + model.c) @ model.W.T + model.b)
    values = {
        analysis.denoising_error: ((restored - row) ** 2).mean(axis=1),
        analysis.novelty: model.free_energy(noisy) - model.free_energy(row),
    }
    X = np.tile(row, (20_000, 1))
    for measure, value in values.items():
        mean = chance @ value
        error = np.sqrt(chance @ (value - mean) ** 2 / len(X))
        found = measure(as_estimator(model), X, noise, random_state=0)
        assert found == pytest.approx(mean, abs=4 * error + 1e-12)
        assert measure(as_estimator(model), sparse.csr_array(X), noise, random_state=0) == found
        assert measure(as_estimator(model, binarize=127), 255 * X, noise, random_state=0) == found


def test_gaussian_noise_is_a_standard_deviation_in_the_users_units():
    rbm, X = GaussianBinaryRBM.from_parameters([[0, 0]], [0], [1, 1], 2.0), np.ones((20_000, 2))
    assert analysis.novelty(rbm, X, 6, random_state=0) == pytest.approx(9, rel=0.03)
    assert analysis.denoising_error(rbm, X + 3, 6, random_state=0) == pytest.approx(9)


def test_bad_calls():
    binary, X = as_estimator(random_binary(4, 3)), oracle.states(4)
    with pytest.raises(ValueError, match=r"noise must be a number in \[0, 1\]"):
        analysis.denoising_error(binary, X, 30)
    with pytest.raises(ValueError, match="3 features"):
        analysis.novelty(binary, X[:, :3], 0.1)
    with pytest.raises(NotFittedError):
        analysis.novelty(BernoulliRBMInductive(), X, 0.1)
    with pytest.raises(TypeError, match="must be a GaussianBinaryRBM; got Bernoulli"):
        analysis.mixture_components(binary)
    with pytest.raises(ValueError, match="too small"):
        analysis.fit_gabors(np.ones((1, 4)))


def gabor(shape, x0, y0, angle, frequency, width, length, phase):
    y, x = np.indices(shape)
    across = (x - x0) * np.cos(angle) + (y - y0) * np.sin(angle)
    along = (y - y0) * np.cos(angle) - (x - x0) * np.sin(angle)
    envelope = np.exp(-(across**2) / (2 * width**2) - along**2 / (2 * length**2))
    return envelope * np.cos(2 * np.pi * frequency * across + phase)


@given(SEEDS)
def test_gabor_fits_recover_known_filters(seed):
    rng = np.random.default_rng(seed)
    truth = rng.uniform([3, 3, 0.05, 0.15, 1.3, 1.5, 0], [12, 9, 3.1, 0.4, 2.2, 3.5, 6.3])
    image = gabor((13, 16), *truth) + 0.003 * rng.normal(size=(13, 16))
    fit = analysis.fit_gabors([1e-200 * image.ravel()], (13, 16))
    names = "x", "y", "orientation", "frequency", "width", "length"
    np.testing.assert_allclose([fit[name][0] for name in names], truth[:6], rtol=0.03, atol=0.01)
    assert fit.explained[0] > 0.99


def test_bandwidths_are_those_of_the_spectrum():
    image = gabor((32, 32), 15, 16, 0, 0.25, 2.5, 4, 1)
    noise = np.random.default_rng(0).normal(size=1024)
    fit = analysis.fit_gabors([image.ravel(), np.zeros(1024), noise])
    spectrum = np.abs(np.fft.rfft2(image, (1000, 1000)))
    inside = spectrum > spectrum.max() / 2
    assert fit.bandwidth[0] == pytest.approx(inside[0].sum() / 1000, rel=0.02)
    angle = 2 * np.arctan(inside[:, 250].sum() / 2 / 250)
    assert fit.orientation_bandwidth[0] == pytest.approx(angle, rel=0.02)
    assert np.isnan(fit.x[1])
    assert fit.explained[1] == 0 < fit.explained[2] < 0.1
