"""Rows with missing cells, against the enumerated mixture."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from table_oracle import Mixture, plain_schema, random_model

from sklearn_grbm._columns.categories import UNSEEN_MASS
from sklearn_grbm._inference.condition import condition
from sklearn_grbm._inference.condition.row_by_row import rough_free_energy
from sklearn_grbm._inference.particles import Particles


def fitted_model(rbm, mixture):
    """Its particles are a small sample of the model, as annealed ones are."""
    rng = np.random.default_rng(0)
    particles = Particles(rng.choice(mixture.hidden, 1000, p=mixture.weights) > 0, np.zeros(1000))
    schema = plain_schema(rbm, mixture.draw(200, rng))
    results = {"particles": lambda: particles, "log_z": lambda: mixture.log_z}
    return SimpleNamespace(rbm=rbm, columns=schema, seed=0, **results)


def log_likelihood(model, rows):
    return -condition(model, rows).free_energy() - model.log_z()


def holed_rows(mixture, n_rows, share):
    cells = mixture.draw(n_rows, rng := np.random.default_rng(1))
    return np.where(rng.random(cells.shape) < share, np.nan, cells)


@pytest.fixture(scope="module")
def large():
    """It has too many hidden units for the package to list, but not for the oracle."""
    mixture = Mixture(rbm := random_model(8, [3, 2, 6, 4, 12, 5], 13))
    return fitted_model(rbm, mixture), mixture


@given(st.integers(0, 3), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 99))
def test_a_small_model_integrates_exactly(n_normal, sizes, seed):
    mixture = Mixture(rbm := random_model(n_normal, sizes, 5, scales=seed % 2, seed=seed))
    rows = holed_rows(mixture, 8, 0.5)
    scores = log_likelihood(fitted_model(rbm, mixture), rows)
    assert_allclose(scores, mixture.log_density(rows), atol=1e-5 + len(sizes) * UNSEEN_MASS)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_large_model_integrates_without_bias(large, share):
    model, mixture = large
    rows = holed_rows(mixture, 80, share)
    errors = log_likelihood(model, rows) - mixture.log_density(rows)
    assert abs(errors.mean()) < 0.05 and errors.std() < 0.15


def test_a_few_categories_are_summed_exactly_and_an_empty_row_is_certain(large):
    model, mixture = large
    rows = holed_rows(mixture, 5, 0)
    rows[:, 8:11], rows[0] = np.nan, np.nan
    assert_allclose(log_likelihood(model, rows), mixture.log_density(rows), atol=1e-5)


def test_rough_scores_are_near_enough_to_compare_models(large):
    model, mixture = large
    rows, rng = holed_rows(mixture, 80, 0.2), np.random.default_rng(0)
    energy = rough_free_energy(model.rbm, model.columns, rows, rng)
    assert np.mean(-energy - mixture.log_z - mixture.log_density(rows)) == pytest.approx(0, abs=0.1)


def level_probabilities(mixture, cells, unit):
    posterior = mixture.joint(cells).sum(axis=0)
    return posterior @ mixture.levels[unit] / posterior.sum()


def test_means_likeliest_levels_and_features(large):
    model, mixture = large
    rows = holed_rows(mixture, 40, 0.3)
    filled, missing = condition(model, rows).mean(), np.isnan(rows)
    errors = (filled[:, :8] - [mixture.number_means(cells) for cells in rows])[missing[:, :8]]
    assert np.sqrt(np.mean(errors**2)) < 0.1 * np.nanstd(rows[:, :8])
    for row, unit in np.argwhere(missing[:, 8:]):
        chances = level_probabilities(mixture, rows[row], unit)
        assert chances[int(filled[row, 8 + unit])] > chances.max() - 0.08
    joints = np.array([mixture.joint(cells).sum(axis=0) for cells in rows])
    exact = joints @ mixture.hidden / joints.sum(axis=1, keepdims=True)
    assert (
        np.abs(condition(model, rows).hidden_mean() - exact).mean() < exact.std(axis=0).mean() / 4
    )


def test_probabilities_and_draws_follow_bayes_rule(large):
    model, mixture = large
    row = holed_rows(mixture, 1, 0)
    row[0, [0, 3, 4, 8, 10]] = np.nan
    chances = level_probabilities(mixture, row[0], 2)
    with_levels = np.tile(row, (6, 1))
    with_levels[:, 10] = range(6)
    assert_allclose(softmax(log_likelihood(model, with_levels)), chances, atol=0.04)

    drawn = condition(model, np.tile(row, (2000, 1))).draw(np.random.default_rng(0))
    assert_allclose(np.bincount(drawn[:, 10].astype(int), minlength=6) / 2000, chances, atol=0.035)
    grid, step = np.linspace(-15, 15, 121, retstep=True)
    points = np.tile(row, (len(grid), 1))
    points[:, 3] = grid
    cumulative = np.exp(mixture.log_density(points) - mixture.log_density(row)).cumsum() * step
    assert_allclose((drawn[:, [3]] < grid + step / 2).mean(axis=0), cumulative, atol=0.04)
