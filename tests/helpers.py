"""Data for the tests, and builders that put the oracle's models into the package."""

import numpy as np
import oracle
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_digits

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, MixedRBM
from sklearn_grbm._backends import get_backend
from sklearn_grbm._data.rows import Rows
from sklearn_grbm._model.bits import BitBlock
from sklearn_grbm._model.gaussian import GaussianBlock
from sklearn_grbm._model.layer import Layer
from sklearn_grbm._model.rbm import RBM
from sklearn_grbm._training.plan import Plan
from sklearn_grbm._training.state import TrainingState
from sklearn_grbm._training.trainer import Trainer
from sklearn_grbm._training.training_set import TrainingSet

CPU = get_backend("cpu")
ESTIMATORS = {"gaussian": GaussianBinaryRBM, "bernoulli": BernoulliRBMInductive, "mixed": MixedRBM}
BITS = load_digits().data > 7
LAPLACE = np.random.default_rng(0).laplace(scale=0.5**0.5, size=(30_000, 4))
_RNG = np.random.default_rng(0)
BINARY_ROWS, REAL_ROWS = _RNG.integers(2, size=(7, 9)).astype(float), _RNG.normal(size=(7, 3))


def random_binary(n_visible, n_hidden, scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    weights = scale * rng.normal(size=(n_visible, n_hidden))
    return oracle.Binary(
        weights,
        rng.normal(size=n_visible) - weights.sum(axis=1) / 2,
        rng.normal(size=n_hidden) - weights.sum(axis=0) / 2,
    )


def random_gaussian(n_visible, n_hidden, scale=0.7, seed=0):
    rng = np.random.default_rng(seed)
    sigma, b = rng.uniform(0.5, 1.5, n_visible), rng.normal(size=n_visible) / 2
    U = scale * rng.normal(size=(n_visible, n_hidden))
    c = rng.normal(size=n_hidden) - 1 - (U**2).sum(axis=0) / 2 - b / sigma @ U
    return oracle.Gaussian(U * sigma[:, None], b, c, sigma)


def as_estimator(model, **params):
    params.setdefault("random_state", 0)
    if isinstance(model, oracle.Binary):
        return BernoulliRBMInductive.from_parameters(model.W.T, model.c, model.b, **params)
    filters = model.W.T / model.sigma**2
    return GaussianBinaryRBM.from_parameters(filters, model.c, model.b, model.sigma, **params)


def as_oracle(rbm):
    if isinstance(rbm, BernoulliRBMInductive):
        return oracle.Binary(rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_)
    assert rbm.whitener_ is None
    W = rbm.components_.T * rbm.sigma_[:, None] ** 2
    return oracle.Gaussian(W, rbm.intercept_visible_, rbm.intercept_hidden_, rbm.sigma_)


def as_rbm(model):
    if isinstance(model, oracle.Binary):
        return RBM(Layer.of(BitBlock(model.b)), model.W, model.c)
    sigma = model.sigma
    layer = Layer.of(GaussianBlock(model.b / sigma, np.log(sigma)))
    return RBM(layer, model.W / sigma[:, None], model.c)


def from_flat(flat, like):
    """The oracle's model for a vector in the package's own coordinates."""
    W, b, c, log_sigma = np.split(flat, np.cumsum([like.W.size, like.b.size, like.c.size]))
    W, sigma = W.reshape(like.W.shape), np.exp(log_sigma)
    if isinstance(like, oracle.Binary):
        return oracle.Binary(W, b, c)
    return oracle.Gaussian(W * sigma[:, None], b * sigma, c, sigma)


def to_flat(parts):
    """One vector of these arrays, or of an RBM's in the order of its gradient."""
    if isinstance(parts, RBM):
        parts = (
            parts.weights,
            parts.visible.bias,
            parts.hidden_bias,
            parts.visible.gaussian.log_sigma,
        )
    return np.concatenate([part.ravel() for part in parts])


def make_trainer(model, rows, **settings):
    """A trainer that does plain gradient ascent on one batch, unless told otherwise."""
    rbm = model if isinstance(model, RBM) else as_rbm(model)
    plain = dict(
        n_components=rbm.n_hidden,
        sampler="exact",
        n_gibbs_steps=1,
        n_chains=len(rows),
        n_temperatures=4,
        balance_modes=False,
        optimizer="sgd",
        learning_rate=1.0,
        learning_rate_schedule="constant",
        momentum=0.0,
        weight_decay=0.0,
        parametrization="plain",
        averaging=False,
        batch_size=len(rows),
        max_iter=1,
        shuffle=False,
        n_init=1,
        early_stopping=False,
        validation_fraction=0.1,
        n_iter_no_change=3,
        partition="exact",
        device="cpu",
        n_jobs=None,
        verbose=0,
        is_stream=False,
        finishes_on_all_rows=False,
        jumps=False,
    )
    mean = rows.mean(axis=0).clip(0.1, 0.9)
    data = TrainingSet(Rows(rows, np.arange(len(rows))), mean, rbm.visible, max_row_norm=1.0)
    return Trainer(Plan(**plain | settings), data, TrainingState(rbm, 0))


def step(trainer, rows, rate):
    trainer.principle.batch.values[...] = rows
    trainer.step(rate)


def gradient_of(trainer, rows):
    trainer.principle.batch.values[...] = rows
    trainer.model.encode(trainer.principle.batch.values)
    trainer.principle.gradient(trainer.gradient, trainer.random)
    return trainer.gradient.optimized.astype(np.float64)


def numerical_gradient(objective, model, step=1e-5):
    point = to_flat(as_rbm(model))
    return oracle.finite_differences(lambda flat: objective(from_flat(flat, model)), point, step)


def assert_gradient(actual, expected, tolerance=2e-5):
    assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


def data_for(estimator, n_rows=200, n_columns=6, seed=0):
    """Rows from two clusters, valid for this estimator. A table's second column has levels."""
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1.0, 1.0], (n_rows, 1))
    X = 1.5 * signs * np.linspace(-1, 1, n_columns) + rng.normal(size=(n_rows, n_columns))
    if estimator is MixedRBM:
        X[:, 1] = X[:, 1] > 0
    return (X > 0).astype(np.float64) if estimator is BernoulliRBMInductive else X


REAL = data_for(GaussianBinaryRBM, 400)


def clustered(estimator, shares, n_rows=600, n_columns=30, seed=0):
    """Rows from tight clusters with these shares, and a function that gives any rows' shares."""
    rng, is_real = np.random.default_rng(seed), estimator is not BernoulliRBMInductive
    centers = rng.normal(size=(len(shares), n_columns))
    centers = 2 * centers if is_real else 1.0 * (centers > 0)
    X = centers[np.repeat(np.arange(len(shares)), np.round(n_rows * np.array(shares)).astype(int))]
    X = X + rng.normal(size=X.shape) if is_real else abs(X - (rng.random(X.shape) < 0.05))

    def shares_of(rows):
        nearest = ((rows[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        return np.bincount(nearest, minlength=len(shares)) / len(rows)

    return rng.permutation(X), shares_of


def grid_2d(low, high, n_points=301):
    """The points of a square grid, and the area of a cell, for quadrature."""
    axis, step = np.linspace(low, high, n_points, retstep=True)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2), step**2


def quick(estimator, n_components=10, **params):
    return estimator(n_components, **{"max_iter": 20, "random_state": 0} | params)


def untrained(rbm):
    """The same estimator, left at its start. A test of learning must not pass with it."""
    return clone(rbm).set_params(learning_rate=1e-12, max_iter=1)


def parameters_of(rbm):
    """All of an estimator's parameters, in one vector. A table model has no public ones."""
    if isinstance(rbm, MixedRBM):
        return to_flat(rbm._get_rbm())
    return to_flat([rbm.components_, rbm.intercept_hidden_, rbm.intercept_visible_])


def assert_same_model(first, second):
    np.testing.assert_array_equal(parameters_of(first), parameters_of(second))


def two_modes(is_binary, share=0.3, n_hidden=14):
    """All hidden units off, or all on, with that share. The last visible unit tells little."""
    noise = np.random.default_rng(0).normal(size=(24, n_hidden)) / 20
    W = noise + np.append(np.full(23, 0.5), 0.05)[:, None]
    if is_binary:
        model = oracle.Binary(W, -W.sum(axis=1) / 2, np.zeros(n_hidden))
    else:
        model = oracle.Gaussian(W / 2, np.zeros(24), np.zeros(n_hidden), np.ones(24))
    off, on = as_rbm(model).log_hidden_marginal(np.outer([0, 1], np.ones(n_hidden)))
    model.c[:] = (off - on + np.log(share / (1 - share))) / n_hidden
    return model


def mixed_table(n_rows=600, seed=0):
    """Rows from three kinds, with skewed, whole and spiked numbers, and text."""
    rng = np.random.default_rng(seed)
    kind, noise = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2]), rng.normal(size=(3, n_rows))
    size = np.array([-1.0, 1.0, 2.5])[kind] + noise[0] / 2
    has_bonus = rng.random(n_rows) < np.array([0.1, 0.6, 0.3])[kind]
    return pd.DataFrame(
        {
            "kind": np.array(["a", "b", "c"])[kind],
            "weight": np.exp(size / 2 + noise[1] / 10),
            "age": np.rint(40 + 8 * size + 2 * noise[2]).astype(int),
            "bonus": has_bonus * rng.gamma(3, 100, n_rows).round(1),
            "member": rng.random(n_rows) < np.array([0.1, 0.9, 0.5])[kind],
        }
    )


def with_holes(table, share=0.2):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)
