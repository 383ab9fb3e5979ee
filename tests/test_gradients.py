"""Every gradient against finite differences of an independent objective."""

import numpy as np
import oracle
import pytest
from helpers import (
    as_parameters,
    from_flat,
    gradient_of,
    make_trainer,
    random_binary,
    random_gaussian,
    step,
    to_flat,
)
from numpy.testing import assert_allclose
from scipy.special import expit

RNG = np.random.default_rng(0)
BINARY_ROWS = RNG.integers(2, size=(7, 9)).astype(float)
REAL_ROWS = RNG.normal(size=(7, 3))

FLIP_LOSSES = {
    "pl": oracle.softplus,
    "rm": lambda ratio: expit(ratio) ** 2,
    "mpf": lambda ratio: np.exp(ratio / 2),
    "gsm": lambda ratio: np.exp(2 * ratio) - 2 * np.exp(-ratio),
}


def numerical_gradient(objective, model, step=1e-5):
    point = to_flat(as_parameters(model))
    return oracle.finite_differences(lambda flat: objective(from_flat(flat, model)), point, step)


def assert_gradient(actual, expected, tolerance=2e-5):
    assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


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


def test_unscaled_step_is_ascent_in_the_papers_parameters():
    model = random_gaussian(3, 4)

    def objective(flat):
        W, b, c, sigma = np.split(flat, [12, 15, 19])
        return oracle.Gaussian(W.reshape(3, 4), b, c, sigma).log_density(REAL_ROWS).mean()

    before = to_flat(vars(model).values())
    trainer = make_trainer(model, REAL_ROWS, coordinates="unscaled")
    step(trainer, REAL_ROWS, 0.01)
    after = to_flat(vars(from_flat(to_flat(trainer.result()), model)).values())
    assert_gradient((after - before) / 0.01, oracle.finite_differences(objective, before), 1e-4)


@pytest.mark.parametrize(
    ("model", "rows", "coordinates"),
    [
        (random_binary(9, 4), BINARY_ROWS, "centered"),
        (random_gaussian(3, 4), REAL_ROWS, "centered_gaussian"),
    ],
)
def test_centered_step_is_ascent_in_centered_parameters(model, rows, coordinates):
    trainer = make_trainer(model, rows, coordinates=coordinates)
    mu, lam = rows.mean(axis=0).clip(0.1, 0.9), trainer.activity.astype(float)

    def shifted(flat, sign):
        W, b, c, rest = np.split(flat, np.cumsum([model.W.size, model.b.size, model.c.size]))
        W = W.reshape(model.W.shape)
        own_odds = (0.5 - lam) * (W**2).sum(axis=0) if len(rest) else 0
        return to_flat([W, b + sign * W @ lam, c + sign * (mu @ W + own_odds), rest])

    before = shifted(to_flat(as_parameters(model)), 1)
    expected = oracle.finite_differences(
        lambda flat: from_flat(shifted(flat, -1), model).log_density(rows).mean(), before
    )
    step(trainer, rows, 0.1)
    assert_gradient((shifted(to_flat(trainer.result()), 1) - before) / 0.1, expected, 1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_updates_follow_the_textbook(optimizer):
    """Momentum, weight decay, the cap on columns and averaging, over several steps."""
    model, cap, rate = random_binary(9, 4), 0.08, 0.05
    settings = {"momentum": 0.8, "weight_decay": 0.1, "max_update_norm": cap, "averaging": True}
    trainer = make_trainer(model, BINARY_ROWS, optimizer=optimizer, **settings)
    point, first, second, average, n_capped = to_flat(as_parameters(model)), 0, 0, 0, 0
    for t in range(1, 7):
        step(trainer, BINARY_ROWS, rate)
        gradient = numerical_gradient(
            lambda m: m.log_density(BINARY_ROWS).mean() - 0.05 * (m.W**2).sum(),
            from_flat(point, model),
        )
        first, second = 0.8 * first + gradient, 0.999 * second + 0.001 * gradient**2
        update = rate * first
        if optimizer == "adam":
            update *= 0.2 / (1 - 0.8**t) / np.sqrt(second / (1 - 0.999**t))
        columns = update[:36].reshape(9, 4)
        n_capped += (np.linalg.norm(columns, axis=0) > cap).sum()
        columns *= np.minimum(1, cap / np.linalg.norm(columns, axis=0))
        point = point + update
        average += 9 / (8 + t) * (point - average)
    assert n_capped
    assert_allclose(trainer.model.flat, point, atol=1e-4)
    assert_allclose(to_flat(trainer.result()), average, atol=1e-4)
