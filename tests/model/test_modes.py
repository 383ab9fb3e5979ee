"""Scores, samples and conditionals of models whose modes no chain can cross between."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from helpers import (
    CPU,
    as_estimator,
    as_rbm,
    clustered,
    quick,
    random_binary,
    random_gaussian,
    two_modes,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm._data.clusters import k_means, nearest_center
from sklearn_grbm._data.draws import systematic_sample
from sklearn_grbm._inference import anneal, stratified
from sklearn_grbm._inference.annealer import Annealer
from sklearn_grbm._inference.modes import summary_from_chains
from sklearn_grbm._inference.particles import Particles, bennett
from sklearn_grbm._inference.shares import share_gap


def annealer_for(model, n_chains=100):
    rbm = as_rbm(model)
    return Annealer(CPU, rbm, summary_from_chains(CPU, rbm, 0), n_chains, 0)


def design_for(annealer, n_betas):
    return anneal.scout(annealer, anneal.Budget(100, is_for_log_z=True)).next_design(n_betas)


@pytest.mark.parametrize("spread", [0.1, 1, 2.5])
def test_bennetts_estimate_and_its_error_on_normal_log_weights(spread):
    """Forward and reverse log weights lie half their variance below and above log Z."""
    rng, truth = np.random.default_rng(0), np.linspace(-300, 300, 400)
    groups, back = np.arange(400).repeat(100), np.tile(np.arange(100) < 40, 400)
    log_weights = rng.normal(truth[groups] + (back - 0.5) * spread**2, spread)
    joined, variances = bennett(log_weights, back, groups)
    errors = logsumexp(joined.reshape(400, 100), axis=1) - truth
    assert abs(errors.mean()) < 0.15 * errors.std()
    assert np.sqrt(variances.mean()) == pytest.approx(errors.std(), rel=0.12)
    forward = logsumexp(log_weights[~back].reshape(400, 60), axis=1, b=1 / 60) - truth
    assert np.mean(errors**2) < np.mean(forward**2) / (1.4 if spread < 2 else 4)


def test_without_reverse_chains_it_is_the_mean_weight():
    log_weights, none = np.random.default_rng(0).normal(50, 2, 30), np.zeros(30, int)
    assert_allclose(bennett(log_weights, none > 0, none)[0], log_weights - np.log(30), atol=1e-3)


@pytest.mark.parametrize("model", [random_binary(5, 4), random_gaussian(3, 4)])
@pytest.mark.parametrize("sharpness", [0.02, 0.7])
@pytest.mark.parametrize("n_betas", [2, 5])
def test_any_regions_give_the_right_weights(model, sharpness, n_betas):
    """So few temperatures leave the work to the weights."""
    annealer = annealer_for(model)
    design = design_for(annealer, n_betas)._replace(sharpness=sharpness)
    run = stratified.Run.of(annealer, design, 30_000, np.random.default_rng(0))
    states, cube = run.particles, oracle.states(4)
    for estimate in run.estimate(), states.estimate:
        assert abs(estimate.value - model.log_z()) < 3.5 * estimate.stderr < 0.15
    found = states.weights @ (states.hidden[:, None] == cube).all(axis=2)
    assert_allclose(found, softmax(as_rbm(model).log_hidden_marginal(cube)), atol=0.03)


@pytest.mark.parametrize("share", [1e-6, 0.1, 0.9, 1 - 1e-6])
def test_the_datas_shares_do_not_bias_the_score_of_a_model_with_others(share):
    """Half of the reverse chains start in each mode."""
    model = two_modes(True, share)
    annealer = replace(annealer_for(two_modes(True, 0.5)), rbm=as_rbm(model))
    states = np.random.default_rng(0).permutation(np.arange(1024) % 2)[:, None] > np.zeros(14)
    annealer = replace(annealer, summary=replace(annealer.summary, hidden_states=states))
    budget = anneal.Budget(100, tolerance=anneal.Tolerance(None, np.inf, 0), is_for_log_z=True)
    estimate = anneal.anneal(annealer, budget, np.random.default_rng(0)).estimate
    truth = as_estimator(model).log_partition("exact").value
    assert abs(estimate.value - truth) < 3 * estimate.stderr < 0.16


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("share", [0.03, 0.3, 0.97])
def test_a_model_without_data_is_scored_in_both_modes(is_binary, share):
    rbm = as_estimator(two_modes(is_binary, share), partition="ais")
    estimate = rbm.log_partition()
    assert abs(estimate.value - rbm.log_partition("exact").value) < 3.5 * estimate.stderr < 0.1


@pytest.mark.filterwarnings("ignore:The model gives its modes the wrong shares")
@pytest.mark.parametrize("how", ["fit", "stream", "pruned"])
def test_a_model_of_clusters_is_scored_and_sampled_as_by_enumeration(array_estimator, how):
    X, shares_of = clustered(array_estimator, [0.4, 0.3, 0.2, 0.1])
    rbm = quick(array_estimator, 14, max_iter=150, balance_modes=False, random_state=1)
    if how == "stream":
        for chunk in np.split(np.tile(X, (100, 1)), 200):
            rbm.partial_fit(chunk)
    else:
        rbm.fit(X)
    if how == "pruned":
        rbm.components_, rbm.intercept_hidden_ = rbm.components_[1:], rbm.intercept_hidden_[1:]
    truth, true_shares = rbm.log_partition("exact").value, shares_of(rbm.sample(4000, 0))
    estimate = rbm.set_params(partition="ais").log_partition()
    assert abs(estimate.value - truth) < 3.5 * estimate.stderr < 0.25
    assert_allclose(shares_of(rbm.sample(1000, 0)), true_shares, atol=0.06)


def test_an_edited_model_is_not_judged_by_its_old_data():
    X, _ = clustered(BernoulliRBMInductive, [0.5, 0.5])
    rbm = quick(BernoulliRBMInductive).fit(X)
    before = rbm.log_partition().value
    rbm.intercept_hidden_ = rbm.intercept_hidden_ + 10
    assert rbm.log_partition().value > before + 50  # With no warning of a useless fit.


def test_a_few_rows_after_an_edit_do_not_judge_the_shares():
    X, _ = clustered(BernoulliRBMInductive, [0.5, 0.5])
    rbm = quick(BernoulliRBMInductive, max_iter=200).fit(X)
    before = rbm.score(X)
    rbm.intercept_hidden_ = rbm.intercept_hidden_ + 1e-6
    rbm.set_params(learning_rate=1e-9).partial_fit(X[[0] * 5])
    assert rbm.score(X) == pytest.approx(before, abs=0.5)  # With no warning.


def test_a_region_ends_before_the_next_mode():
    """However soft it is, as the mass that it claimed there would be lost."""
    model = two_modes(True)
    design = design_for(annealer_for(model), 2)._replace(sharpness=0.1)
    is_on = design.strata.base.hidden_bias[1:].mean(axis=1) > 0
    regions = np.exp(design.log_regions(np.outer([0, 1], np.ones(14)), design.allocation))
    assert_allclose(regions @ is_on, [0, 1], atol=1e-4)


def test_the_error_allows_for_mass_that_an_earlier_run_found():
    annealer, rng = annealer_for(random_binary(8, 6, 0.3)), np.random.default_rng(0)
    run = stratified.Run.of(annealer, design_for(annealer, 50), 100, rng)
    heavier = replace(run, chains=run.chains._replace(log_weights=run.chains.log_weights + 2))
    assert anneal._checked(heavier, run).stderr < 0.1
    assert anneal._checked(run, heavier).stderr > 1.7


def test_ais_tol_sets_the_error():
    model = random_binary(12, 10, 1.5)
    loose, tight = (as_estimator(model, partition="ais", ais_tol=tol) for tol in (0.3, 0.005))
    estimate = tight.log_partition()
    assert abs(estimate.value - model.log_z()) < 3.5 * estimate.stderr < 3.5 * 0.005
    assert 0.01 < loose.log_partition().stderr < 0.3


def test_effort_follows_training_and_stops_early_on_a_useless_model(monkeypatch):
    monkeypatch.setattr(anneal, "CHEAP_BUDGET", 0)
    model = random_binary(12, 10, 1.5)
    annealer, truth = annealer_for(model), as_estimator(model).log_partition().value

    def effort(gain, requested=None, training_cost=0):
        tolerance = anneal.Tolerance(requested, truth + gain, training_cost)
        budget = anneal.Budget(4, tolerance=tolerance, is_for_log_z=True)
        particles = anneal.anneal(annealer, budget, np.random.default_rng(0))
        assert particles.estimate.stderr < tolerance.at(truth)
        return len(particles.hidden) * particles.n_betas

    assert effort(gain=50) < effort(gain=50, training_cost=1e12)
    assert effort(gain=-50) == effort(gain=-50, training_cost=1e12)
    assert effort(gain=-50) < effort(gain=-50, requested=0.05)


@pytest.mark.parametrize("n_chains", [2, 3, 7])
@pytest.mark.filterwarnings("ignore::sklearn_grbm.LikelihoodWarning")
def test_very_few_chains(n_chains):
    model = random_binary(6, 5, 0.5)
    rbm = as_estimator(model, partition="ais", ais_chains=n_chains, ais_steps=500)
    assert rbm.log_partition().value == pytest.approx(model.log_z(), abs=0.5)
    assert rbm.sample(3).shape == (3, 6)


@pytest.mark.parametrize("is_binary", [True, False])
def test_impute_and_denoise_weigh_far_modes(is_binary):
    model, cube = two_modes(is_binary), oracle.states(14)
    rbm, core = as_estimator(model), as_rbm(model)
    log_prior, means = core.log_hidden_marginal(cube), core.visible_mean(cube)
    row, gap = np.append(np.full(23, np.nan), 1.0), np.ptp(means[:, 0])
    seen = np.log(means[:, -1]) if is_binary else -((1 - means[:, -1]) ** 2) / 2
    expected = softmax(log_prior + seen) @ means
    assert 0.2 < (expected[0] - means[0, 0]) / gap < 0.6
    assert_allclose(rbm.impute([row])[0, :-1], expected[:-1], atol=0.05 * gap)

    noise, noisy = (0.49, np.ones(24)) if is_binary else (40.0, np.full(24, 3.0))
    if is_binary:
        chance = noise + (1 - 2 * noise) * means
        seen, posterior = np.log(chance).sum(axis=1), means * (1 - noise) / chance
    else:
        seen = -((noisy - means) ** 2).sum(axis=1) / (2 * (1 + noise**2))
        posterior = means + (noisy - means) / (1 + noise**2)
    expected = softmax(log_prior + seen) @ posterior
    assert_allclose(rbm.denoise([noisy], noise)[0], expected, atol=0.05 * gap)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_large_model_of_constant_data_imputes_the_constants():
    rbm = quick(GaussianBinaryRBM, 14).fit(np.tile([1.0, 2, 3], (200, 1)))
    assert_allclose(rbm.impute([[np.nan] * 3]), [[1, 2, 3]])


def test_the_starts_of_impute_do_not_depend_on_earlier_settings():
    used, fresh = (as_estimator(random_binary(24, 14)) for _ in range(2))
    used.impute([[np.nan] * 24])
    priors = (rbm.set_params(ais_chains=4)._distribution().particles() for rbm in (used, fresh))
    assert_array_equal(*(prior.log_weights for prior in priors))


def test_evidence_finds_a_mode_with_almost_no_mass():
    model = two_modes(False, share=1e-12)
    far = model.W.sum(axis=1)
    filled = as_estimator(model).impute([np.append(np.nan, far[1:])])
    assert filled[0, 0] == pytest.approx(far[0], abs=0.3)


@given(st.lists(st.integers(0, 9), min_size=1).filter(any), st.integers(1, 50), st.floats(0, 0.999))
def test_systematic_draws_are_within_one_of_their_shares(weights, n_draws, offset):
    counts = np.bincount(systematic_sample(np.array(weights), n_draws, offset), None, len(weights))
    assert np.abs(counts - n_draws * np.array(weights) / sum(weights)).max() < 1 + 1e-9
    assert not counts[np.equal(weights, 0)].any()


def test_k_means_finds_a_small_far_cluster_and_makes_no_copies():
    points = np.repeat(np.eye(3), [500, 300, 2], axis=0)
    centers = k_means(points, 10, np.random.default_rng(0))
    assert len(centers) == 3
    assert_array_equal(centers[nearest_center(points, centers)], points)


def test_a_gap_in_the_shares_is_told_from_noise():
    rng, proven = np.random.default_rng(0), []
    data = np.repeat(np.eye(4), [100, 200, 300, 400], axis=0) > 0
    for _ in range(100):
        proven.append(share_gap(rng.choice(data, 60), np.full(60, 1 / 60), data, 1000).proven)
    assert np.mean(np.greater(proven, 0)) < 0.1
    gap = share_gap(data, softmax(np.log(1 + 8 * data[:, 0])), data, 1000)
    assert (gap.in_model, gap.in_data) == pytest.approx((0.5, 0.1))
    assert gap.proven > 0.3


def test_a_tilt_of_a_sample_is_a_sample_of_the_tilted_model():
    rbm, cube, tilt = as_rbm(random_binary(5, 4)), oracle.states(4), np.array([1, -2, 0, 0.5])
    states = Particles(cube > 0, rbm.log_hidden_marginal(cube)).tilted(tilt)
    free_energies = rbm.tilted(tilt).free_energy(oracle.states(5))
    assert states.log_total == pytest.approx(logsumexp(-free_energies))
