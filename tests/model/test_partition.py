"""log Z and samples against enumeration and closed forms."""

import re
import warnings

import numpy as np
import oracle
import pytest
from helpers import (
    BITS,
    CPU,
    as_estimator,
    as_rbm,
    quick,
    random_binary,
    random_gaussian,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, LikelihoodWarning
from sklearn_grbm._inference import modes, one_base, sampling
from sklearn_grbm._inference.annealer import Annealer, refined_schedule
from sklearn_grbm._inference.modes import mean_field_bound, summary_from_chains

MODELS = pytest.mark.parametrize(
    "model", [random_binary(12, 10, 0.8), random_gaussian(8, 10, 0.4)], ids=["binary", "gaussian"]
)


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


def test_ais_of_a_gaussian_model_with_more_columns_than_units():
    model = random_gaussian(30, 10, 0.2)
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


@pytest.mark.parametrize("method", [None, "ais", "reverse_ais"])
def test_too_short_a_run_warns_and_says_how_large_the_doubt_is(method):
    rbm = as_estimator(random_binary(40, 16, 1.5), partition="ais", ais_steps=3, ais_tol=0.05)
    with pytest.warns(LikelihoodWarning, match="the tolerance is 0.05") as caught:
        estimate = rbm.log_partition(method)
    doubt = float(re.search(r"by about (\S+) nats", str(caught[0].message))[1])
    assert doubt >= 0.99 * estimate.stderr > 0.05
    assert rbm.set_params(ais_tol=2 * doubt).log_partition(method) == estimate  # With no warning.


def test_wrong_shares_of_modes_show_as_disagreement():
    """The data put half their rows in a mode that the model gives 5%, behind a high wall."""
    X = np.repeat([[0.0] * 60, [1.0] * 60], 50, axis=0)
    rbm = quick(BernoulliRBMInductive, 1, partition="ais", ais_steps=1000, max_iter=50).fit(X)
    rbm.components_, rbm.intercept_visible_ = np.full((1, 60), 10.0), np.full(60, -5.0)
    rbm.intercept_hidden_ = np.array([-303.0])
    with pytest.warns(LikelihoodWarning, match="from one base distribution"):
        rbm.log_partition("reverse_ais")
    assert rbm.log_partition().value == pytest.approx(rbm.log_partition("exact").value, abs=0.03)


def with_hidden_mode(n_hidden=16, excess=30.0):
    """A model fitted to one Gaussian, with a heavy far mode that needs all its units on."""
    rbm = GaussianBinaryRBM(n_hidden, whiten=None, init="melchior", max_iter=1, random_state=0)
    rbm.fit(np.random.default_rng(0).normal(size=(200, 2)))
    rbm.components_ = np.tile([3 / rbm.sigma_[0], 0], (n_hidden, 1))
    rbm.intercept_hidden_ = np.full(n_hidden, (excess - (3 * n_hidden) ** 2 / 2) / n_hidden)
    return rbm


def test_a_mode_that_both_directions_miss_cannot_flatter_the_score():
    rbm = with_hidden_mode().set_params(partition="ais")
    with pytest.warns(LikelihoodWarning, match="from one base distribution"):
        forward = rbm.log_partition("ais")
    chosen = rbm.log_partition()
    assert forward.value < chosen.value - 20
    assert abs(chosen.value - rbm.log_partition("exact").value) < 3.5 * chosen.stderr < 0.075


@pytest.mark.filterwarnings("ignore:The model fits its training rows worse")
def test_a_heavy_mode_that_only_one_start_found_is_in_the_error(monkeypatch):
    """Others like it may have been missed. Optima within a broad mode say nothing of that."""

    def found_once(*arguments):
        optima, counts = search(*arguments)
        return optima, np.ones_like(counts)

    search = modes.heaviest_optima
    monkeypatch.setattr(modes, "heaviest_optima", found_once)
    rbm = with_hidden_mode().set_params(partition="ais", ais_tol=0.15, learning_rate=1e-12)
    rbm.partial_fit(np.random.default_rng(0).normal(size=(200, 2)))  # No row leads to the mode.
    with pytest.warns(LikelihoodWarning, match="in doubt"):
        assert rbm.log_partition().stderr > 0.15
    broad = as_estimator(random_gaussian(30, 40, 0.4), partition="ais", ais_tol=0.03)
    assert broad.log_partition().stderr < 0.03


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


def annealer_for(model):
    rbm = as_rbm(model)
    return Annealer(CPU, rbm, summary_from_chains(CPU, rbm, 0), 100, 0)


@MODELS
def test_the_rough_estimate_is_near_enumeration(model, monkeypatch):
    monkeypatch.setattr(one_base, "enumeration_cost", lambda *_: np.inf)
    value, error = one_base.rough_log_z(annealer_for(model), 100)
    assert abs(value - model.log_z()) < 4 * error < 0.4


@MODELS
def test_the_lower_bound_is_below_log_z_and_near_it(model):
    bound = mean_field_bound(annealer_for(model), 32, 10)
    assert model.log_z() - 1.5 < bound < model.log_z()


def test_a_longer_schedule_crowds_where_the_weights_spread():
    betas = refined_schedule(np.linspace(0, 1, 5), np.array([0, 0, 1.0, 0]), 101)
    assert (betas[0], betas[-1]) == (0, 1)
    assert np.mean((betas > 0.5) & (betas < 0.75)) == pytest.approx(0.85, abs=0.02)


def test_samples_from_few_chains_are_not_copies(monkeypatch):
    monkeypatch.setattr(sampling, "BUDGET", 1)
    annealer = annealer_for(random_binary(4, 30, 0.1))
    states = sampling.draw_states(annealer, 9, 500, np.random.default_rng(0))
    assert len(np.unique(states, axis=0)) > 490
