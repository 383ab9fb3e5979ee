"""The worked examples of ``docs/architecture.md``, run from the page itself."""

import itertools
import pickle
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import oracle
import pytest
from helpers import (
    BINARY_ROWS,
    assert_gradient,
    gradient_of,
    make_trainer,
    numerical_gradient,
    random_binary,
    to_flat,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import comb, logsumexp
from sklearn.datasets import load_digits

from sklearn_grbm._training.trainer import PRINCIPLES
from sklearn_grbm._model.rbm import RBM
from sklearn_grbm._training.samplers import SAMPLERS
from sklearn_grbm._estimator.persistence import SAVED_TYPES

COUNTS = load_digits().data[:, [20, 28, 36]]
ALL_COUNTS = np.array(list(itertools.product(np.arange(17.0), repeat=3)))


@pytest.fixture
def page(monkeypatch):
    """The page's code as a module, registered as the page says."""
    module = ModuleType("architecture")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), vars(module))
    monkeypatch.setitem(SAVED_TYPES, module.BinomialUnits, "binomial_units")
    monkeypatch.setitem(SAMPLERS, "restarting", module.RestartingChains)
    monkeypatch.setitem(PRINCIPLES, "metropolis", module.MetropolisLoss)
    return module


def log_probability(W, b, c, rows):
    """Of binomial units, by summing over all visible states."""

    def unnormalised(X):
        return np.log(comb(16, X)).sum(axis=1) + X @ b + oracle.softplus(X @ W + c).sum(axis=1)

    return unnormalised(rows) - logsumexp(unnormalised(ALL_COUNTS))


def test_the_new_units_have_the_right_gradient(page):
    model = random_binary(3, 2, 0.2)
    rbm = RBM(page.BinomialUnits(model.b, np.empty(0), 16), model.W, model.c)
    expected = numerical_gradient(
        lambda m: log_probability(m.W, m.b, m.c, COUNTS[:9]).mean(), model
    )
    assert_gradient(gradient_of(make_trainer(rbm, COUNTS[:9]), COUNTS[:9]), expected, 1e-4)


@pytest.mark.filterwarnings("ignore:The model gives its modes the wrong shares")
@pytest.mark.parametrize("sampler", ["cd", "pcd", "pt", "exact"])
def test_the_new_units_learn_with_each_sampler(page, sampler):
    rbm = page.BinomialRBM(6, sampler=sampler, max_iter=40, random_state=0).fit(COUNTS)
    scores = rbm.score_samples(COUNTS)
    parameters = rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_
    assert_allclose(scores, log_probability(*parameters, COUNTS))
    independent = stats.binom(16, COUNTS.mean(axis=0) / 16).logpmf(COUNTS).sum(axis=1)
    assert scores.mean() > independent.mean() + 5


def test_the_new_units_anneal_sample_and_pickle(page):
    rbm = page.BinomialRBM(4, partition="ais", ais_steps=200, ais_chains=1000, max_iter=10)
    rbm.set_params(random_state=0).fit(COUNTS)
    estimate = rbm.log_partition()
    assert abs(estimate.value - rbm.log_partition("exact").value) < 3.5 * estimate.stderr < 0.2
    mean = np.exp(rbm.set_params(partition="exact").score_samples(ALL_COUNTS)) @ ALL_COUNTS
    assert_allclose(rbm.sample(5000, random_state=0).mean(axis=0), mean, atol=0.3)
    saved = pickle.dumps(rbm)
    assert b"BinomialUnits" not in saved
    resumed = (model.partial_fit(COUNTS)._get_rbm() for model in (rbm, pickle.loads(saved)))
    assert_array_equal(*map(to_flat, resumed))


def test_the_new_sampler_nears_the_exact_gradient(page):
    model, rows = random_binary(9, 4, 0.5), np.tile(BINARY_ROWS, (2000, 1))
    trainer = make_trainer(model, rows, sampler="restarting", n_gibbs_steps=30)
    exact = gradient_of(make_trainer(model, rows), rows)
    assert_allclose(gradient_of(trainer, rows), exact, atol=0.02)


def test_the_new_principle_has_the_gradient_of_its_loss(page):
    def objective(m):
        ratio = m.flip_log_ratios(BINARY_ROWS)
        return -np.where(ratio < 0, np.exp(ratio), 1 + ratio).sum(axis=1).mean()

    model = random_binary(9, 4)
    trainer = make_trainer(model, BINARY_ROWS, principle="metropolis")
    assert_gradient(gradient_of(trainer, BINARY_ROWS), numerical_gradient(objective, model))
