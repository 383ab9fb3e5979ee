"""Scores and log Z against enumeration, quadrature and closed forms."""

import warnings

import numpy as np
import oracle
import pytest
from helpers import BITS, as_estimator, as_oracle, data_for, quick, random_binary, random_gaussian
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, LikelihoodWarning
from sklearn_grbm._core import chains

MODELS = pytest.mark.parametrize(
    "model", [random_binary(12, 10, 0.8), random_gaussian(8, 10, 0.4)], ids=["binary", "gaussian"]
)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.01, 1, 10, 300]), st.booleans())
def test_scores_match_enumeration(n_visible, n_hidden, scale, binary):
    model = (random_binary if binary else random_gaussian)(n_visible, n_hidden, scale)
    X = np.random.default_rng(0).normal(size=(6, n_visible))
    X = (X > 0) * 1.0 if binary else X
    rbm = as_estimator(model)
    assert rbm.log_partition() == (pytest.approx(model.log_z()), 0, np.inf, "exact")
    assert_allclose(rbm.free_energy(X), model.free_energy(X), atol=1e-8)
    assert_allclose(rbm.score_samples(X), model.log_density(X), atol=1e-8)


@pytest.mark.parametrize("make", [random_binary, random_gaussian])
def test_enumeration_in_several_blocks(make):
    """Two independent halves, whose log Z add up, mixed into one layer of 22 units."""
    first, second = make(12, 11, seed=1), make(12, 11, seed=2)
    order, zeros = np.random.default_rng(0).permutation(22), np.zeros((12, 11))
    joined = {name: np.append(value, vars(second)[name]) for name, value in vars(first).items()}
    joined |= {"W": np.block([[first.W, zeros], [zeros, second.W]])[:, order]}
    rbm = as_estimator(type(first)(**joined | {"c": joined["c"][order]}))
    assert rbm.log_partition("exact").value == pytest.approx(first.log_z() + second.log_z())


@MODELS
@pytest.mark.parametrize("method", ["ais", "reverse_ais"])
@pytest.mark.parametrize("n_steps", ["auto", 300])
def test_ais_matches_enumeration(model, method, n_steps):
    estimate = as_estimator(model, ais_steps=n_steps).log_partition(method)
    assert estimate.method == method
    assert abs(estimate.value - model.log_z()) < 3.5 * estimate.stderr < 0.15
    assert 50 < estimate.ess <= 100


def test_block_ais_of_a_very_wide_gaussian_model(monkeypatch):
    monkeypatch.setattr(chains, "LARGEST_COUPLED_LAYER", 0)
    model = random_gaussian(8, 10, 0.4)
    estimate = as_estimator(model, partition="ais").log_partition()
    assert abs(estimate.value - model.log_z()) < 3.5 * estimate.stderr < 0.15


@pytest.mark.filterwarnings("ignore::sklearn_grbm.LikelihoodWarning")
@pytest.mark.parametrize("model", [random_binary(5, 4), random_gaussian(3, 4)])
@pytest.mark.parametrize(("n_steps", "n_chains"), [(2, 20_000), (10, 5000), (1000, 128)])
def test_mean_importance_weight_is_unbiased(model, n_steps, n_chains):
    estimate = as_estimator(model, ais_steps=n_steps, ais_chains=n_chains).log_partition("ais")
    assert abs(estimate.value - model.log_z()) < 3.5 * estimate.stderr < 0.06


@pytest.mark.parametrize("make", [random_binary, random_gaussian])
def test_ais_is_exact_when_the_target_is_its_base(make):
    model = make(6, 5, scale=1e-12)
    estimate = as_estimator(model, partition="ais", ais_steps=2).log_partition()
    assert estimate.value == pytest.approx(model.log_z(), abs=1e-5)
    assert estimate.stderr < 1e-4


@pytest.mark.parametrize("n_hidden", [3, 50])
def test_all_zero_parameters(n_hidden):
    rbm = BernoulliRBMInductive.from_parameters(
        np.zeros((n_hidden, 64)), np.zeros(n_hidden), np.zeros(64)
    )
    assert_allclose(rbm.score_samples(BITS[:5]), -64 * np.log(2), rtol=1e-12)


@pytest.mark.parametrize("whiten", ["zca", "standardize", None])
@pytest.mark.parametrize("variance", ["diag", "spherical", "fixed"])
def test_density_integrates_to_one_in_the_users_units(whiten, variance):
    X = data_for(GaussianBinaryRBM, n_columns=2) @ [[2, 0.5], [0, 0.7]] + 3
    rbm = quick(GaussianBinaryRBM, 4, whiten=whiten, variance=variance, max_iter=200).fit(X)
    axis, step = np.linspace(-27, 33, 301, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert np.exp(rbm.score_samples(grid)).sum() * step**2 == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("whiten", ["zca", None])
def test_density_integrates_to_one_with_an_empty_direction(whiten):
    column = np.random.default_rng(0).laplace(3, size=300)
    slope = 2.0 if whiten else 0.0
    rbm = quick(GaussianBinaryRBM, 2, whiten=whiten).fit(np.c_[column, slope * column + 5])
    along, step = np.linspace(-20, 26, 300, retstep=True)
    across, small_step = np.linspace(-0.05, 0.05, 200, retstep=True)
    u, v = (values.ravel() for values in np.meshgrid(along, across))
    total = np.exp(rbm.score_samples(np.c_[u, slope * u + 5 + v])).sum() * step * small_step
    assert total == pytest.approx(1, abs=1e-4)


def test_trained_attributes_are_the_papers_parameters(estimator):
    X = data_for(estimator)
    rbm = quick(estimator, 6, **({"whiten": None} if estimator is GaussianBinaryRBM else {})).fit(X)
    assert_allclose(rbm.score_samples(X), as_oracle(rbm).log_density(X))


def test_scores_do_not_depend_on_order_company_or_history(estimator):
    X = data_for(estimator, 500, 37)
    rbm, twin = (quick(estimator, 45, partition="ais", max_iter=3).fit(X) for _ in range(2))
    scores, order = rbm.score_samples(X), np.random.default_rng(0).permutation(500)
    twin.gibbs(X)
    assert_array_equal(twin.score_samples(X[order]), scores[order])
    assert_array_equal(rbm.score_samples(X[7:8]), scores[7:8])
    assert np.ptp(rbm.score_samples(np.tile(X[0], (500, 1)))) == 0


def test_the_remembered_log_z_follows_settings_and_weights(estimator):
    X = data_for(estimator)
    rbm = quick(estimator).fit(X)
    exact = rbm.log_partition()
    few, more = (rbm.set_params(partition="ais", ais_steps=n).log_partition() for n in (50, 90))
    assert (exact.method, few.method) == ("exact", "ais")
    assert len({exact.value, few.value, more.value}) == 3
    assert rbm.set_params(partition="exact").partial_fit(X).log_partition().value != exact.value
    rbm = as_estimator(random_binary(4, 3))
    rbm.log_partition()
    rbm.components_ *= 2
    assert logsumexp(rbm.score_samples(oracle.states(4))) == pytest.approx(0, abs=1e-12)


def test_too_short_a_run_warns_and_takes_the_larger_figure():
    rbm = as_estimator(random_binary(40, 16, 1.5), partition="ais", ais_steps=3)
    with pytest.warns(LikelihoodWarning, match="effective sample size is low"):
        chosen, forward, reverse = map(rbm.log_partition, [None, "ais", "reverse_ais"])
    assert chosen.value >= max(forward.value, reverse.value)


def test_wrong_shares_of_modes_show_as_disagreement():
    """The data put half their rows in a mode that the model gives 5%, behind a high wall."""
    X = np.repeat([[0.0] * 60, [1.0] * 60], 50, axis=0)
    rbm = quick(BernoulliRBMInductive, 1, partition="ais", ais_steps=1000, max_iter=50).fit(X)
    rbm.components_, rbm.intercept_visible_ = np.full((1, 60), 10.0), np.full(60, -5.0)
    rbm.intercept_hidden_ = np.array([-303.0])
    with pytest.warns(LikelihoodWarning, match="forward and reverse AIS disagree"):
        chosen, forward, reverse = map(rbm.log_partition, [None, "ais", "reverse_ais"])
    assert chosen.value >= max(forward.value, reverse.value)
    assert chosen.value == pytest.approx(rbm.log_partition("exact").value, abs=0.25)


def with_hidden_mode(n_hidden=16, excess=30.0):
    """A model fitted to one Gaussian, with a heavy far mode that needs all its units on."""
    rbm = GaussianBinaryRBM(n_hidden, whiten=None, init="melchior", max_iter=1, random_state=0)
    rbm.fit(np.random.default_rng(0).normal(size=(200, 2)))
    rbm.components_ = np.tile([3 / rbm.sigma_[0], 0], (n_hidden, 1))
    rbm.intercept_hidden_ = np.full(n_hidden, (excess - (3 * n_hidden) ** 2 / 2) / n_hidden)
    return rbm


def test_a_mode_that_both_directions_miss_cannot_flatter_the_score():
    rbm = with_hidden_mode().set_params(partition="ais")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        chosen, forward = rbm.log_partition(), rbm.log_partition("ais")
    assert "spurious mode" in str(caught[0].message)
    assert forward.value < chosen.value - 20
    assert chosen.value == pytest.approx(rbm.log_partition("exact").value, abs=0.01)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_calibration_over_easy_and_hard_models():
    covered = warned = 0
    for seed in range(24):
        make, scale = [random_binary, random_gaussian][seed % 2], [0.3, 1, 4][seed % 3]
        model = make(10, 10, scale, seed)
        rbm = as_estimator(model, partition="ais", ais_steps=200, random_state=seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            estimate = rbm.log_partition()
        warned += bool(caught)
        covered += bool(caught) or abs(estimate.value - model.log_z()) < 3 * estimate.stderr
    assert covered >= 23
    assert warned <= 8


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:sklearn")
def test_a_search_by_ais_finds_the_winner_by_enumeration(estimator):
    X, scores = data_for(estimator, 600, 12), {}
    for partition in ("ais", "exact"):
        rbm = quick(estimator, 12, partition=partition, ais_steps=300, max_iter=30)
        split = ShuffleSplit(1, test_size=0.3, random_state=0)
        search = GridSearchCV(rbm, {"learning_rate": np.logspace(-4, 1, 6)}, cv=split, refit=False)
        scores[partition] = search.fit(X).cv_results_["mean_test_score"]
    assert scores["exact"][np.nanargmax(scores["ais"])] > np.nanmax(scores["exact"]) - 0.1


def test_a_fit_worse_than_independent_columns_warns():
    rbm = BernoulliRBMInductive(12, principle="gsm", smoothing=0, max_iter=30, random_state=0)
    with pytest.warns(ConvergenceWarning, match="worse than independent columns"):
        rbm.fit(BITS)
    with pytest.warns(ConvergenceWarning, match="worse than independent columns"):
        assert rbm.score(BITS) < -26


def test_enumeration_out_of_reach_is_refused(estimator):
    X = data_for(estimator, 50, 100)
    with pytest.raises(ValueError, match=r"the limit is \d+ units"):
        estimator(200, partition="exact").fit(X)
    with pytest.raises(ValueError, match=r"the limit is \d+ units"):
        quick(estimator, 200, max_iter=1).fit(X).log_partition("exact")
