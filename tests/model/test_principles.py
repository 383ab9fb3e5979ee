"""Each principle's gradient against finite differences of an independent objective."""

import numpy as np
import oracle
import pytest
from helpers import (
    BINARY_ROWS,
    REAL_ROWS,
    as_estimator,
    assert_gradient,
    gradient_of,
    make_trainer,
    numerical_gradient,
    random_binary,
    random_gaussian,
)
from numpy.testing import assert_allclose
from scipy.special import expit

FLIP_LOSSES = {
    "pl": oracle.softplus,
    "rm": lambda ratio: expit(ratio) ** 2,
    "mpf": lambda ratio: np.exp(ratio / 2),
    "gsm": lambda ratio: np.exp(2 * ratio) - 2 * np.exp(-ratio),
}


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (random_binary(9, 4), BINARY_ROWS),
        (random_binary(4, 9), BINARY_ROWS[:, :4]),
        (random_binary(9, 4, scale=30), BINARY_ROWS),
        (random_gaussian(3, 5), REAL_ROWS),
        (random_gaussian(3, 5, scale=4), REAL_ROWS),
        (random_gaussian(3, 1), REAL_ROWS[:1]),
    ],
)
def test_likelihood(model, rows):
    expected = numerical_gradient(lambda m: m.log_density(rows).mean(), model)
    assert_gradient(gradient_of(make_trainer(model, rows), rows), expected, 1e-4)


@pytest.mark.parametrize(
    ("principle", "scale"),
    [(name, 0.7) for name in FLIP_LOSSES] + [("pl", 8), ("rm", 8), ("pl", 60)],
)
def test_one_flip_principles(principle, scale):
    model, loss = random_binary(9, 5, scale), FLIP_LOSSES[principle]
    expected = numerical_gradient(
        lambda m: -loss(m.flip_log_ratios(BINARY_ROWS)).sum(axis=1).mean(), model
    )
    trainer = make_trainer(model, BINARY_ROWS, principle=principle, sampler=None)
    assert_gradient(gradient_of(trainer, BINARY_ROWS), expected)


def test_smoothed_gsm_is_the_published_objective_on_smoothed_data():
    model, rows, noise = random_binary(3, 2, 0.5), np.array([[1.0, 0, 0], [1, 1, 0]]), 0.2
    cube = oracle.states(3)

    def smoothed(X):
        distance = np.abs(X[..., None, :] - rows).sum(axis=-1)
        return (noise**distance * (1 - noise) ** (3 - distance)).mean(axis=-1)

    target = smoothed(np.abs(cube[:, None] - np.eye(3))) / smoothed(cube)[:, None]
    expected = numerical_gradient(
        lambda m: -smoothed(cube) @ ((np.exp(m.flip_log_ratios(cube)) - target) ** 2).sum(1), model
    )
    many = np.tile(rows, (1000, 1))
    trainer = make_trainer(model, many, principle="gsm", sampler=None, smoothing=noise)
    assert_gradient(np.mean([gradient_of(trainer, many) for _ in range(200)], 0), expected, 0.02)


def test_score_matching():
    model, shifts = random_gaussian(3, 4), 1e-2 * np.eye(3)

    def objective(m):
        here = m.free_energy(REAL_ROWS)[:, None]
        up, down = (m.free_energy(REAL_ROWS[:, None] + sign * shifts) for sign in (1, -1))
        slope, curvature = (up - down) / 2e-2, (up - 2 * here + down) / 1e-4
        return (curvature - slope**2 / 2).sum(axis=1).mean()

    trainer = make_trainer(model, REAL_ROWS, principle="sm", sampler=None)
    expected = numerical_gradient(objective, model, step=1e-4)
    assert_gradient(gradient_of(trainer, REAL_ROWS), expected, 2e-4)


@pytest.mark.parametrize(
    ("model", "rows", "principle"),
    [
        pytest.param(model, rows, principle, id=f"{type(model).__name__}-{principle}")
        for model, rows in [(random_binary(9, 4), BINARY_ROWS), (random_gaussian(3, 4), REAL_ROWS)]
        for principle in as_estimator(model)._rules["principle"]
    ],
)
def test_a_weighted_row_counts_as_its_copies(model, rows, principle):
    counts = np.array([3, 0, 1, 2, 0, 1, 5])
    copies = np.repeat(rows, counts, axis=0)
    weighted, repeated = (make_trainer(model, X, principle=principle) for X in (rows, copies))
    weighted.principle.batch.weight[...] = counts / counts.sum()
    assert_gradient(gradient_of(weighted, rows), gradient_of(repeated, copies))
    assert_allclose(
        *(trainer.principle.batch_hidden_mean for trainer in (weighted, repeated)), 1e-5
    )
