"""One update against the textbook's: parametrizations, optimizers and averaging."""

import numpy as np
import oracle
import pytest
from helpers import (
    BINARY_ROWS,
    REAL_ROWS,
    as_rbm,
    assert_gradient,
    from_flat,
    gradient_of,
    make_trainer,
    numerical_gradient,
    random_binary,
    random_gaussian,
    step,
    to_flat,
)
from numpy.testing import assert_allclose
from scipy.special import expit


def test_unscaled_step_is_ascent_in_the_papers_parameters():
    model = random_gaussian(3, 4)

    def objective(flat):
        W, b, c, sigma = np.split(flat, [12, 15, 19])
        return oracle.Gaussian(W.reshape(3, 4), b, c, sigma).log_density(REAL_ROWS).mean()

    before = to_flat(vars(model).values())
    trainer = make_trainer(model, REAL_ROWS, parametrization="unscaled")
    step(trainer, REAL_ROWS, 0.01)
    after = to_flat(vars(from_flat(to_flat(trainer.checkpoint().result), model)).values())
    assert_gradient((after - before) / 0.01, oracle.finite_differences(objective, before), 1e-4)


@pytest.mark.parametrize(
    ("model", "rows", "parametrization"),
    [
        (random_binary(9, 4), BINARY_ROWS, "centered"),
        (random_gaussian(3, 4), REAL_ROWS, "centered_quadratic"),
    ],
)
def test_centered_step_is_ascent_in_centered_parameters(model, rows, parametrization):
    trainer = make_trainer(model, rows, parametrization=parametrization)
    mu, lam = rows.mean(axis=0).clip(0.1, 0.9), trainer.hidden_mean.astype(float)

    def shifted(flat, sign):
        W, b, c, rest = np.split(flat, np.cumsum([model.W.size, model.b.size, model.c.size]))
        W = W.reshape(model.W.shape)
        own_odds = (0.5 - lam) * (W**2).sum(axis=0) if len(rest) else 0
        return to_flat([W, b + sign * W @ lam, c + sign * (mu @ W + own_odds), rest])

    before = shifted(to_flat(as_rbm(model)), 1)
    expected = oracle.finite_differences(
        lambda flat: from_flat(shifted(flat, -1), model).log_density(rows).mean(), before
    )
    step(trainer, rows, 0.1)
    assert_gradient(
        (shifted(to_flat(trainer.checkpoint().result), 1) - before) / 0.1, expected, 1e-4
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_updates_follow_the_textbook(optimizer):
    """Momentum, weight decay, the cap on columns and averaging, over several steps."""
    model, cap, rate = random_binary(9, 4), 0.08, 0.05
    settings = {"momentum": 0.8, "weight_decay": 0.1, "max_update_norm": cap, "averaging": True}
    trainer = make_trainer(model, BINARY_ROWS, optimizer=optimizer, **settings)
    point, first, second, average, n_capped = to_flat(as_rbm(model)), 0, 0, 0, 0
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
    assert_allclose(trainer.model.optimized, point, atol=1e-4)
    assert_allclose(to_flat(trainer.checkpoint().result), average, atol=1e-4)


def test_the_hidden_mean_follows_the_batches():
    model, rows = random_binary(9, 4), 1 - BINARY_ROWS
    trainer = make_trainer(model, BINARY_ROWS)
    first, second = (expit(X @ model.W + model.c).mean(axis=0) for X in (BINARY_ROWS, rows))
    for _ in range(10):
        step(trainer, rows, 0)
    assert_allclose(trainer.hidden_mean, second + 0.95**10 * (first - second), atol=1e-5)


def test_a_long_average_still_weights_iterates_by_the_eighth_power():
    trainer, n_steps = make_trainer(random_binary(9, 4), BINARY_ROWS, averaging=True), 700
    for t in range(1, n_steps + 1):
        trainer.model.hidden_bias[...] = t / n_steps
        step(trainer, BINARY_ROWS, 0)
    assert_allclose(
        trainer.checkpoint().result.hidden_bias, 0.9, atol=0.01
    )  # The mean of t under t**8.


def test_persistent_chains_start_at_the_data():
    model, rows = random_binary(9, 4), np.tile(BINARY_ROWS, (1000, 1))
    chains = make_trainer(model, rows, sampler="pcd").principle.chains
    assert_allclose(chains.mean(axis=0), expit(rows @ model.W + model.c).mean(axis=0), atol=0.02)


def test_the_reconstruction_error_is_in_the_rows_units():
    model = random_gaussian(3, 4)
    restored = model.b + model.hidden_probability(REAL_ROWS) @ model.W.T
    error = make_trainer(model, REAL_ROWS).reconstruction_error(REAL_ROWS)
    assert error == pytest.approx(np.mean((restored - REAL_ROWS) ** 2), rel=1e-5)


def test_a_unit_with_a_large_weight_takes_smaller_steps():
    model = oracle.Gaussian(np.array([[40.0], [1]]), np.zeros(2), np.array([-800.0]), np.ones(2))
    trainer = make_trainer(model, rows := np.array([[0.0, 1], [40, 2], [41, 2]]))
    gradient = gradient_of(trainer, rows)[:2]
    step(trainer, rows, 0.1)
    assert_allclose(
        (trainer.checkpoint().result.weights - model.W).ravel(), gradient * [0.1 / 40, 0.1], 1e-2
    )


def test_sigma_stops_at_its_floor_unless_it_began_below():
    model = oracle.Gaussian(np.zeros((2, 1)), np.zeros(2), np.zeros(1), np.array([1, 0.01]))
    trainer = make_trainer(model, rows := np.zeros((3, 2)))
    for _ in range(20):
        step(trainer, rows, 0.5)
    assert_allclose(
        np.exp(trainer.checkpoint().result.visible.gaussian.log_sigma), [0.05, 0.01], rtol=1e-5
    )
