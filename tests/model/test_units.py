"""What every kind of visible unit must satisfy, on the host and on the device."""

import numpy as np
import oracle
import pytest
from helpers import CPU, as_rbm, random_binary, random_gaussian
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_grbm._data.rows import Rows
from sklearn_grbm._model.rbm import RBM, Units
from sklearn_grbm._core.units import gaussian
from sklearn_grbm._core.units.bernoulli import BernoulliUnits

KINDS = pytest.mark.parametrize("make", [random_binary, random_gaussian])
SIZES = st.integers(1, 6)


@KINDS
@given(n_visible=SIZES, n_hidden=SIZES, seed=st.integers(0, 100))
def test_the_hidden_marginal_matches_the_oracle(make, n_visible, n_hidden, seed):
    model = make(n_visible, n_hidden, seed=seed)
    rbm = as_rbm(model)
    assert_allclose(rbm.log_hidden_marginal(oracle.states(n_hidden)), model.log_hidden_weights())
    for enumeration in rbm.visible.enumeration(rbm), Units.enumeration(rbm.visible, rbm):
        assert enumeration.log_total() == pytest.approx(model.log_z())


@KINDS
def test_the_device_agrees_with_the_host(make):
    rbm, rng = as_rbm(make(4, 3)), np.random.default_rng(0)
    units, device = rbm.visible, rbm.on_device(CPU).visible
    activation = rng.normal(size=(1, 4))
    assert_allclose(device.log_sum(CPU.from_numpy(activation)), units.log_sum(activation), 1e-5)
    states = CPU.from_numpy(np.tile(activation - units.bias, (50_000, 1)))
    device.mean(states, device.bias)
    assert_allclose(states[:1], units.encode(units.mean(activation)), atol=1e-5)
    device.draw(states, CPU.random_stream(0))
    device.decode(states)
    rows = units.draw(np.tile(units.mean(activation), (50_000, 1)), rng)
    for moment in np.mean, np.std:
        assert_allclose(moment(states, 0, float), moment(rows, 0), atol=0.025)


@pytest.mark.parametrize("binary", [True, False])
def test_independent_units_are_the_best_without_a_hidden_layer(binary):
    X = np.random.default_rng(0).normal([1, -1, 0], [0.5, 1, 2], (500, 3))
    X, blank = (1.0 * (X > 0), BernoulliUnits(np.zeros(3))) if binary else (X, None)
    blank = blank or gaussian.GaussianUnits.standard(3)
    units = blank.fit_independent(Rows(X, np.arange(500)), X.mean(axis=0))
    rbm = RBM(units, np.empty((3, 0)), np.empty(0))
    scores = -rbm.free_energy(X) - rbm.log_hidden_marginal(np.empty((1, 0)))
    best = stats.bernoulli(X.mean(0)).logpmf if binary else stats.norm(X.mean(0), X.std(0)).logpdf
    assert_allclose(scores, best(X).sum(axis=1), atol=1e-4)


def test_a_binary_model_starts_with_the_datas_mean():
    mean = np.array([0.05, 0.5, 0.8])
    rbm = BernoulliUnits(np.zeros(3)).initial_rbm(mean, 300, np.random.default_rng(0))
    model, cube = oracle.Binary(rbm.weights, rbm.visible.bias, rbm.hidden_bias), oracle.states(3)
    weights = np.exp(model.free_energy(cube[0]) - model.free_energy(cube))
    assert_allclose(weights @ cube / weights.sum(), mean, atol=0.003)


def test_a_gaussian_model_starts_standardised_with_a_fifth_of_its_units_on():
    rbm = gaussian.GaussianUnits.standard(6).initial_rbm(np.zeros(6), 12, np.random.default_rng(0))
    hidden, _ = rbm.visible.enumeration(rbm).draw(50_000, rng := np.random.default_rng(1))
    rows = rbm.visible.draw(rbm.visible_mean(hidden), rng)
    assert hidden.mean() == pytest.approx(0.2, abs=0.02)
    assert_allclose(rows.mean(axis=0), 0, atol=0.07)
    assert rows.var() == pytest.approx(1, abs=0.07)


def test_columns_keep_their_parameters_when_others_join():
    rbm = as_rbm(random_gaussian(2, 3))
    wider = gaussian.with_columns(rbm, np.array([0, 4]), np.array([0, 2, 4]))
    X = np.random.default_rng(0).normal(size=(5, 3))
    assert_allclose(wider.free_energy(X), rbm.free_energy(X[:, ::2]) + X[:, 1] ** 2 / 2)
