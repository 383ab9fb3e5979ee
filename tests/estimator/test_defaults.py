"""What the estimators learn with their default settings."""

import numpy as np
import pytest
from helpers import (
    BITS,
    data_for,
    untrained,
)
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.slow
def test_digit_features(array_estimator):
    X, y = datasets.load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
    pipeline = make_pipeline(
        array_estimator(128, random_state=0), LogisticRegression(max_iter=1000)
    )
    assert pipeline.fit(X_train, y_train).score(X_test, y_test) >= 0.95
    # Random Gaussian features are 96% accurate too, but at a log-loss of 0.27.
    assert log_loss(y_test, pipeline.predict_proba(X_test)) < 0.18


def test_few_wide_rows_are_not_overfitted(array_estimator):
    X = np.random.default_rng(0).normal(size=(600, 400))
    gaussian = array_estimator is GaussianBinaryRBM
    X, truth = (X, -200 * np.log(2 * np.pi * np.e)) if gaussian else (X > 0, -400 * np.log(2))
    assert array_estimator(64, random_state=0).fit(X[:100]).score(X[100:]) > truth - 10


def test_a_last_batch_of_one_row_does_no_harm():
    rbm = BernoulliRBMInductive(12, max_iter=100, random_state=0)
    first, second = (rbm.fit(BITS[:n]).score(BITS[1400:]) for n in (1300, 1301))
    assert abs(first - second) < 1
    assert second > -21.5  # Untrained: -24.9.


def test_rows_sorted_by_class():
    X = BITS[np.argsort(datasets.load_digits().target, kind="stable")]
    rbm = BernoulliRBMInductive(12, random_state=0)
    assert rbm.fit(X).score(BITS) == pytest.approx(rbm.fit(BITS).score(BITS), abs=0.4)
    assert rbm.score(BITS) > -20


@pytest.mark.parametrize("chunk", [1, 5, 100, 500])
@pytest.mark.slow
def test_a_stream_ends_near_fit(array_estimator, chunk):
    X = data_for(array_estimator, 3000, 10) * (100 if array_estimator is GaussianBinaryRBM else 1)
    n_passes = {1: 2, 5: 5}.get(chunk, 40)
    rbm = array_estimator(6, random_state=0)
    for start in list(range(0, 1000, chunk)) * n_passes:
        assert rbm.partial_fit(X[start : start + chunk]) is rbm
    # As a stream has.
    diagonal_noise = {"whiten": "zca"} if array_estimator is GaussianBinaryRBM else {}
    reference = array_estimator(6, random_state=0, **diagonal_noise).fit(X[:1000]).score(X[1000:])
    assert rbm.score(X[1000:]) > reference - 0.3
    start = untrained(rbm).partial_fit(X[:1000])
    assert rbm.score(X[1000:]) > start.score(X[1000:]) + 1
