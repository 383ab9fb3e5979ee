"""One accuracy suite, which every sampler passes."""

import numpy as np
import oracle
import pytest
from helpers import as_estimator, gradient_of, make_trainer, random_binary, random_gaussian
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

BINARY, GAUSSIAN = random_binary(5, 4), random_gaussian(3, 4)
CASES = [
    pytest.param(model, sampler, id=f"{type(model).__name__}-{sampler}")
    for model in (BINARY, GAUSSIAN)
    for sampler in as_estimator(model)._rules["sampler"]
    if sampler not in ("auto", "exact")
]


def settled_trainer(model, sampler, n_rows=4000, n_gibbs_steps=60, **settings):
    rows = np.random.default_rng(0).integers(2, size=(n_rows, len(model.b))).astype(float)
    trainer = make_trainer(model, rows, sampler=sampler, n_gibbs_steps=n_gibbs_steps, **settings)
    gradient_of(trainer, rows)
    return trainer, rows


def counts(bits):
    numbers = bits @ 2 ** np.arange(bits.shape[1])[::-1]
    return np.bincount(numbers.astype(int), minlength=2 ** bits.shape[1])


def assert_drawn_from(bits, probabilities):
    expected = probabilities * len(bits)
    assert stats.chisquare(counts(bits), expected).pvalue > 1e-3


@pytest.mark.parametrize(("model", "sampler"), CASES)
def test_hidden_states_follow_the_model(model, sampler):
    trainer, rows = settled_trainer(model, sampler)
    hidden = trainer.principle.sampler.hidden[: len(rows)]
    assert_drawn_from(hidden, oracle.hidden_distribution(model))


@pytest.mark.parametrize(("model", "sampler"), CASES)
def test_gradient_approaches_the_exact_one(model, sampler):
    trainer, rows = settled_trainer(model, sampler, n_gibbs_steps=30)
    mean = np.mean([gradient_of(trainer, rows) for _ in range(10)], axis=0)
    assert_allclose(mean, gradient_of(make_trainer(model, rows), rows), atol=0.03)


def test_cd_1_is_one_gibbs_step_from_the_data():
    rows = np.tile([1.0, 0, 0, 1, 1], (20_000, 1))
    trainer = make_trainer(BINARY, rows, sampler="cd")
    H, V = oracle.states(4), oracle.states(5)
    transition = softmax(H @ (rows[0] @ BINARY.W + BINARY.c)) @ softmax(
        (H @ BINARY.W.T + BINARY.b) @ V.T, axis=1
    )
    for _ in range(2):  # The second call must not go on from the first.
        gradient_of(trainer, rows)
    assert_drawn_from(trainer.principle.negative_phase.visible, transition)


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        (oracle.Gaussian(np.array([[14.0]]), np.zeros(1), np.array([-99.0]), np.ones(1)), "pt"),
        (
            oracle.Gaussian(np.array([[14.0]]), np.zeros(1), np.array([-99.0]), np.ones(1)),
            "collapsed",
        ),
        (oracle.Binary(np.full((6, 1), 8.0), np.full(6, -4.0), np.array([-25.0])), "pt"),
    ],
)
def test_crosses_a_barrier_that_stops_block_gibbs(model, sampler):
    share = oracle.hidden_distribution(model)[1]
    assert share == pytest.approx(expit(-1))

    def share_from_all_off(name):
        trainer, rows = settled_trainer(model, name, 2000, n_gibbs_steps=1, n_temperatures=8)
        trainer.principle.chains[...], trainer.hidden_mean[...] = 0, 0.5
        for _ in range(300):
            gradient_of(trainer, rows)
        return trainer.principle.chains[: len(rows)].mean()

    assert share_from_all_off("pcd") < 0.05
    assert share_from_all_off(sampler) == pytest.approx(share, abs=0.04)


def test_gibbs_reaches_the_binary_model():
    rbm, rows = as_estimator(BINARY), np.zeros((5000, 5))
    for _ in range(40):
        rows = rbm.gibbs(rows)
    assert_drawn_from(rows, np.exp(BINARY.log_density(oracle.states(5))))


def test_gibbs_reaches_the_gaussian_model():
    rbm, rows = as_estimator(GAUSSIAN), np.zeros((5000, 3))
    for _ in range(40):
        rows = rbm.gibbs(rows)
    weights, means = oracle.hidden_distribution(GAUSSIAN), GAUSSIAN.means()
    for d, column in enumerate(rows.T):
        levels = stats.norm.cdf(column[:, None], means[:, d], GAUSSIAN.sigma[d]) @ weights
        assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_the_hottest_chains_have_the_datas_hidden_means():
    trainer, rows = settled_trainer(BINARY, "pt", n_gibbs_steps=1)
    trainer.hidden_mean[...] = [0.1, 0.3, 0.6, 0.9]
    gradient_of(trainer, rows)
    hottest = trainer.principle.chains[-len(rows) :]
    assert_allclose(hottest.mean(axis=0), trainer.hidden_mean, atol=0.03)


@pytest.mark.parametrize(("model", "sampler"), [case for case in CASES if "cd" not in case.values])
def test_persistent_chains_reach_the_model_one_step_at_a_time(model, sampler):
    trainer, rows = settled_trainer(model, sampler, n_gibbs_steps=1)
    trainer.principle.chains[...] = 0
    for _ in range(60):
        gradient_of(trainer, rows)
    assert_drawn_from(trainer.principle.chains[: len(rows)], oracle.hidden_distribution(model))
