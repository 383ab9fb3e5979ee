"""The methods that return rows."""

import numpy as np
import oracle
import pytest
from helpers import (
    BITS,
    as_estimator,
    data_for,
    quick,
    random_binary,
    random_gaussian,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from sklearn_grbm import BernoulliRBMInductive


def test_the_winner_of_a_search_samples(estimator):
    search = GridSearchCV(quick(estimator), {"learning_rate": [0.001, 0.01]}, cv=2)
    assert search.fit(data_for(estimator)).best_estimator_.sample(5).shape == (5, 6)


@pytest.mark.parametrize("model", [random_binary(5, 3), random_gaussian(5, 3)])
def test_inverse_transform_and_reconstruct(model):
    rbm, H = as_estimator(model), oracle.states(3)
    mean = H @ model.W.T + model.b
    assert_allclose(rbm.inverse_transform(H), expit(mean) if len(vars(model)) == 3 else mean)
    assert_allclose(rbm.reconstruct(np.eye(5)), rbm.inverse_transform(rbm.transform(np.eye(5))))
    with pytest.raises(ValueError, match="3 hidden units"):
        rbm.inverse_transform(np.eye(5))


@pytest.mark.filterwarnings("ignore:sigma stopped")
def test_digits_are_denoised_and_imputed(array_estimator):
    rng, binary = np.random.default_rng(0), array_estimator is BernoulliRBMInductive
    X = BITS * 1.0 if binary else load_digits().data
    rbm, clean = array_estimator(48, random_state=0).fit(X[:1500]), X[1500:1600]
    draws, noise = rng.random(clean.shape), 0.15 if binary else 4.0
    noisy = abs(clean - (draws < noise)) if binary else clean + noise * stats.norm.ppf(draws)
    assert np.mean((rbm.denoise(noisy, noise) - clean) ** 2) < 0.6 * np.mean((noisy - clean) ** 2)
    gaps = draws < 0.3
    filled = rbm.impute(np.where(gaps, np.nan, clean))
    assert_array_equal(filled[~gaps], clean[~gaps])
    assert np.mean((filled - clean)[gaps] ** 2) < 0.7 * np.mean((X.mean(0) - clean)[gaps] ** 2)


@pytest.mark.parametrize("noise", [-1, np.nan, [0.1, 0.2], "high"])
def test_bad_noise(array_estimator, noise):
    X = data_for(array_estimator)
    with pytest.raises(ValueError, match="noise"):
        quick(array_estimator).fit(X).denoise(X, noise)


def test_draws_keep_the_given_cells_and_follow_them(estimator):
    X = data_for(estimator, 400)
    rbm, high = quick(estimator, 6, max_iter=150).fit(X), X[:, -1] > 0.5
    value = np.median(X[high, -1])
    drawn = rbm.sample(500, 0, given={5: value})
    assert_array_equal(drawn, rbm.sample(500, 0, given={-1: value}))
    filled = rbm.impute(np.tile([*[np.nan] * 5, value], (500, 1)), draw=True, random_state=1)
    for rows in drawn, filled:
        assert (rows[:, -1] == value).all()
        assert rows[:, 0].mean() == pytest.approx(X[high, 0].mean(), abs=0.25 * X[:, 0].std())
        assert rows[:, 0].std() > X[high, 0].std() / 2
    with pytest.raises(ValueError, match="given names the column 'age'"):
        rbm.sample(given={"age": 1})


@pytest.mark.parametrize(("binarize", "value", "message"), [(None, 5, "clipped"), (7, 1, "bits")])
def test_given_bits_follow_the_input_rules(binarize, value, message):
    rbm = quick(BernoulliRBMInductive, binarize=binarize).fit(BITS[:100] * (16 if binarize else 1))
    with pytest.warns(UserWarning, match=message):
        rbm.sample(given={0: value})


@pytest.mark.filterwarnings("ignore:X ranges from")
@pytest.mark.parametrize("binarize", [None, 2])
@pytest.mark.parametrize("draw", [False, True])
def test_impute_returns_observed_cells_of_bits_untouched(binarize, draw):
    rbm = BernoulliRBMInductive.from_parameters([[3, 3, 3]], [-4], [-1, -1, -1], binarize=binarize)
    X = np.array([[5, np.nan, 0], [0.3, -2, 7]])
    filled = rbm.impute(X, draw=draw, random_state=0)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    as_bits = rbm.set_params(binarize=None).impute([[1, np.nan, 0]], draw=draw, random_state=0)
    assert filled[0, 1] == as_bits[0, 1]
    assert_array_equal(rbm.impute(sparse.csr_array(X[1:])), X[1:])
