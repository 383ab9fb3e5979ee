"""The worked examples of ``docs/architecture.md``, run from the page itself."""

import itertools
import pickle
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import oracle
import pandas as pd
import pytest
from helpers import (
    BINARY_ROWS,
    assert_gradient,
    gradient_of,
    make_trainer,
    numerical_gradient,
    quick,
    random_binary,
    to_flat,
    with_holes,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import comb, logsumexp, softmax
from sklearn.datasets import load_digits

from sklearn_grbm import MixedRBM
from sklearn_grbm._model.layer import Layer
from sklearn_grbm._model.rbm import RBM
from sklearn_grbm._training.samplers import SAMPLERS
from sklearn_grbm._training.trainer import PRINCIPLES

COUNTS = load_digits().data[:, [20, 28, 36]]
ALL_COUNTS = np.array(list(itertools.product(np.arange(17.0), repeat=3)))
ALL_ARE_COUNTS = {"column_types": dict.fromkeys(range(3), "count")}


@pytest.fixture
def page(monkeypatch):
    """The page's code as a module, registered as the page says."""
    module = ModuleType("architecture")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), vars(module))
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
    rbm = RBM(Layer.of(page.BinomialUnits(model.b)), model.W, model.c)
    expected = numerical_gradient(
        lambda m: log_probability(m.W, m.b, m.c, COUNTS[:9]).mean(), model
    )
    assert_gradient(gradient_of(make_trainer(rbm, COUNTS[:9]), COUNTS[:9]), expected, 1e-4)


@pytest.mark.filterwarnings("ignore:The model gives its modes the wrong shares")
@pytest.mark.parametrize("sampler", ["cd", "pcd", "pt", "exact"])
def test_the_new_units_learn_with_each_sampler(page, sampler):
    rbm = quick(MixedRBM, 6, sampler=sampler, max_iter=40, **ALL_ARE_COUNTS).fit(COUNTS)
    scores, model = rbm.score_samples(COUNTS), rbm._get_rbm()
    parameters = model.weights, model.visible.bias, model.hidden_bias
    assert_allclose(scores, log_probability(*parameters, COUNTS))
    independent = stats.binom(16, COUNTS.mean(axis=0) / 16).logpmf(COUNTS).sum(axis=1)
    assert scores.mean() > independent.mean() + 5


def test_the_new_units_anneal_sample_and_pickle(page):
    rbm = quick(MixedRBM, 4, partition="ais", ais_steps=200, ais_chains=1000, max_iter=10)
    rbm.set_params(**ALL_ARE_COUNTS).fit(COUNTS)
    estimate = rbm.log_partition()
    assert abs(estimate.value - rbm.log_partition("exact").value) < 3.5 * estimate.stderr < 0.2
    mean = np.exp(rbm.set_params(partition="exact").score_samples(ALL_COUNTS)) @ ALL_COUNTS
    assert_allclose(rbm.sample(5000, random_state=0).mean(axis=0), mean, atol=0.3)
    saved = pickle.dumps(rbm)
    assert b"BinomialUnits" not in saved
    resumed = (model.partial_fit(COUNTS)._get_rbm() for model in (rbm, pickle.loads(saved)))
    assert_array_equal(*map(to_flat, resumed))


@pytest.mark.parametrize(("n_hidden", "tolerance"), [(5, 1e-4), (14, 0.1)])
def test_the_new_units_work_inside_a_table_with_missing_cells(page, n_hidden, tolerance):
    rng = np.random.default_rng(0)
    is_dark = rng.random(600) < 0.4
    table = pd.DataFrame(
        {
            "pixel": rng.binomial(16, np.where(is_dark, 0.8, 0.2)),
            "shade": np.where(is_dark, "dark", "light"),
            "ink": 3 * is_dark + rng.normal(size=600),
        }
    )
    types = {"pixel": "count", "shade": "categorical"}  # No count here has both shades.
    rbm = quick(MixedRBM, n_hidden, max_iter=100, column_types=types)
    rbm.fit(with_holes(table))
    assert rbm.column_types_ == {"pixel": "count", "shade": "categorical", "ink": "continuous"}
    row = pd.DataFrame({"pixel": [np.nan], "shade": "dark", "ink": 2.5})
    joint = rbm.score_samples(row.iloc[[0] * 17].assign(pixel=range(17)))
    assert rbm.score(row) == pytest.approx(logsumexp(joint), abs=tolerance)
    assert rbm.impute(row).pixel.item() == pytest.approx(softmax(joint) @ range(17), abs=0.2)
    drawn = rbm.sample(1000, 0, given={"shade": "dark"}).pixel
    assert drawn.isin(range(17)).all() and drawn.mean() == pytest.approx(16 * 0.8, abs=0.5)
    assert rbm.predict_proba(table.assign(ink=np.nan), "shade")[is_dark, 0].mean() > 0.95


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
