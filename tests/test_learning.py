"""What the estimators learn with their default settings."""

import numpy as np
import pytest
from helpers import BITS, as_oracle, data_for
from numpy.testing import assert_allclose
from oracle import finite_differences
from scipy.stats import multivariate_normal
from sklearn import datasets
from sklearn.decomposition import FastICA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, recipes
from sklearn_grbm._core import staircase

LAPLACE = np.random.default_rng(0).laplace(scale=0.5**0.5, size=(30_000, 4))


@pytest.mark.parametrize(
    ("params", "floor"),
    [
        ({"principle": "pl"}, -20),
        ({"principle": "rm"}, -20.5),
        ({"principle": "sml"}, -21),
        ({"sampler": "pt"}, -21),
        ({"principle": "mpf"}, -21),
        ({"principle": "cd"}, -22),
        ({"principle": "gsm"}, -22.5),
        ({"optimizer": "sgd"}, -21),
    ],
    ids=str,
)
def test_binary_digits(params, floor):
    rbm = BernoulliRBMInductive(12, random_state=0, **params).fit(BITS[:1300])
    assert rbm.score(BITS[1300:]) > floor


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize(
    "params",
    [{"sampler": name} for name in ("cd", "pcd", "pt", "collapsed", "exact")]
    + [{"principle": "sm"}],
    ids=str,
)
def test_laplace_columns(params, init):
    rbm = GaussianBinaryRBM(12, init=init, random_state=0, **params).fit(LAPLACE[:10_000])
    assert rbm.score(LAPLACE[10_000:]) > -5.62


@pytest.mark.filterwarnings("ignore:sigma stopped")
def test_digit_features(estimator):
    X, y = datasets.load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
    pipeline = make_pipeline(estimator(128, random_state=0), LogisticRegression(max_iter=1000))
    assert pipeline.fit(X_train, y_train).score(X_test, y_test) >= 0.94


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_features_of_raw_tables(load):
    pipeline = make_pipeline(GaussianBinaryRBM(random_state=0), LogisticRegression(max_iter=1000))
    assert cross_val_score(pipeline, *load(return_X_y=True)).mean() >= 0.94


@pytest.mark.filterwarnings("ignore::sklearn_grbm.LikelihoodWarning")
def test_wine_density_keeps_up_with_a_full_gaussian():
    X, folds = datasets.load_wine().data, KFold(5, shuffle=True, random_state=0)
    gaussian = [
        multivariate_normal(X[a].mean(0), np.cov(X[a].T)).logpdf(X[b]).mean()
        for a, b in folds.split(X)
    ]
    scores = cross_val_score(GaussianBinaryRBM(random_state=0), X, cv=folds)
    assert scores.mean() >= np.mean(gaussian) - 0.2


def test_one_column_with_three_modes():
    rng = np.random.default_rng(0)
    X = 5 * rng.integers(3, size=(3000, 1)) + rng.normal(size=(3000, 1))
    assert GaussianBinaryRBM(16, random_state=0).fit(X[:500]).score(X[500:]) > -2.65  # Truth -2.5.


def test_few_wide_rows_are_not_overfitted(estimator):
    X = np.random.default_rng(0).normal(size=(600, 400))
    gaussian = estimator is GaussianBinaryRBM
    X, truth = (X, -200 * np.log(2 * np.pi * np.e)) if gaussian else (X > 0, -400 * np.log(2))
    assert estimator(64, random_state=0).fit(X[:100]).score(X[100:]) > truth - 10


def test_a_last_batch_of_one_row_does_no_harm():
    rbm = BernoulliRBMInductive(12, max_iter=100, random_state=0)
    first, second = (rbm.fit(BITS[:n]).score(BITS[1400:]) for n in (1300, 1301))
    assert abs(first - second) < 1


def test_rows_sorted_by_class():
    X = BITS[np.argsort(datasets.load_digits().target, kind="stable")]
    rbm = BernoulliRBMInductive(12, random_state=0)
    assert rbm.fit(X).score(BITS) == pytest.approx(rbm.fit(BITS).score(BITS), abs=0.4)


def test_melchior_recipe():
    X = LAPLACE[:20_000, :2] @ [[2, 1], [0, 1]] + 5
    settings = recipes.MELCHIOR_2017 | {"max_iter": 30}
    rbm = GaussianBinaryRBM(4, random_state=0, **settings).fit(X)
    assert_allclose(rbm.intercept_visible_, X.mean(axis=0))
    assert rbm.score(X) + np.log(2) > -2.8


def test_melchior_start():
    X = LAPLACE[:500] - LAPLACE[:500].mean(axis=0)
    rbm = GaussianBinaryRBM(
        8, init="melchior", tau=0.03, whiten=None, variance="fixed", learning_rate=1e-12, max_iter=1
    )
    model = as_oracle(rbm.fit(X))
    log_weights = model.log_hidden_weights()
    assert_allclose(np.exp(log_weights[2 ** np.arange(8)] - log_weights[0]), 0.03, rtol=1e-5)
    assert 0.5 < np.abs(model.W).max() <= np.sqrt(6 / 12)


@pytest.mark.parametrize("principle", ["sml", "cd", "pl", "rm"])
def test_marlin_recipe(principle):
    settings = recipes.MARLIN_2010 | {"principle": principle}
    rbm = BernoulliRBMInductive(12, random_state=0, **settings).fit(BITS[:1300])
    assert rbm.n_iter_ == 100
    assert rbm.score(BITS[1300:]) > -24


@pytest.mark.parametrize(("n_hidden", "floor"), [(1, -5.7), (5, -5.62), (8, -5.53), (40, -5.47)])
def test_the_ica_start_is_already_a_good_model(n_hidden, floor):
    mixing = np.random.default_rng(1).normal(size=(4, 4))
    X = LAPLACE @ mixing
    rbm = GaussianBinaryRBM(n_hidden, init="ica", learning_rate=1e-9, max_iter=1, random_state=0)
    assert rbm.fit(X[:10_000]).score(X[10_000:]) + np.linalg.slogdet(mixing)[1] > floor


def test_staircase_gradient():
    used = np.array([[True, True, True], [True, True, False]])
    data, point = (*staircase.histograms(LAPLACE[:500, :2]), used), LAPLACE[:15, 3] / 2

    def evaluate(flat):
        return staircase.losses_and_gradient(staircase.Staircase.from_flat(flat, (2, 3)), *data)

    expected = finite_differences(lambda flat: evaluate(flat)[0].sum(), point)
    assert_allclose(evaluate(point)[1], expected, atol=1e-7)


@pytest.mark.parametrize("chunk", [1, 5, 100, 500])
def test_a_stream_ends_near_fit(estimator, chunk):
    X = data_for(estimator, 3000, 10) * (100 if estimator is GaussianBinaryRBM else 1)
    n_passes = {1: 4, 5: 8}.get(chunk, 40)
    rbm = estimator(6, random_state=0)
    for start in list(range(0, 1000, chunk)) * n_passes:
        assert rbm.partial_fit(X[start : start + chunk]) is rbm
    reference = estimator(6, random_state=0).fit(X[:1000]).score(X[1000:])
    assert rbm.score(X[1000:]) > reference - 0.3


def test_the_ica_start_survives_a_singular_iterate(monkeypatch):
    """FastICA in float32 can end on huge or NaN filters, depending on the processor's rounding."""
    fit, X = FastICA.fit, np.random.default_rng(0).laplace(size=(2000, 2))
    rbm = GaussianBinaryRBM(4, init="ica", max_iter=1, random_state=0)
    expected = rbm.fit(X).score(X)
    for damage in np.full((2, 2), 1e10), np.full((2, 2), np.nan):

        def damaged(ica, white, damage=damage):
            fit(ica, white)
            ica.components_ = damage if white.dtype == np.float32 else ica.components_
            return ica

        monkeypatch.setattr(FastICA, "fit", damaged)
        assert rbm.fit(X).score(X) == pytest.approx(expected, abs=0.01)
