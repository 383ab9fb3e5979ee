"""``sample_weight``, on all three RBMs."""

import numpy as np
import pytest
import sklearn
from helpers import data_for, quick
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_validate

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, MixedRBM
from sklearn_grbm._data.moments import Moments
from sklearn_grbm._data.rows import Rows

WEIGHTS = np.random.default_rng(0).integers(4, size=200)


def in_upper_cluster(X):
    return X[:, 3:].sum(axis=1) > X[:, :3].sum(axis=1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_weight_of_zero_is_no_row_and_only_ratios_matter(estimator, method):
    X = data_for(estimator)

    def features(rows, weights):
        rbm = quick(estimator, 4, max_iter=30)
        for _ in range(2):
            getattr(rbm, method)(rows, sample_weight=weights)
        return rbm.transform(X)

    kept = WEIGHTS > 0
    assert_array_equal(features(X, 3.0 * kept), features(X[kept], None))
    assert_allclose(features(X, WEIGHTS * 2.0**700), features(X[kept], WEIGHTS[kept]), atol=1e-4)


@pytest.mark.parametrize("stops_early", [False, True])
def test_weights_act_as_copies(estimator, stops_early):
    X = data_for(estimator, 600)
    weights = np.where(in_upper_cluster(X), 4, 1)
    rbm = quick(estimator, 3, max_iter=150, early_stopping=stops_early)
    weighted, unweighted = clone(rbm).fit(X, sample_weight=weights), clone(rbm).fit(X)
    repeated = rbm.set_params(max_iter=60).fit(np.repeat(X, weights, axis=0))

    X = data_for(estimator, 1000)
    copies = np.repeat(X, weights := np.where(in_upper_cluster(X), 4, 1), axis=0)
    assert weighted.score(X, sample_weight=weights) == pytest.approx(weighted.score(copies))
    assert weighted.score(copies) == pytest.approx(repeated.score(copies), abs=0.05)
    assert weighted.score(copies) > unweighted.score(copies) + 0.1
    shares = [in_upper_cluster(model.sample(3000, 0)).mean() for model in (weighted, repeated)]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)


@pytest.mark.parametrize("principle", ["pl", "cd"])
def test_other_principles_and_sparse_rows_take_weights(principle):
    X = sparse.csr_array([[1, 1, 0], [0, 0, 1], [1, 0, 0]] * 50)
    rbm = quick(BernoulliRBMInductive, 3, principle=principle, max_iter=50)
    rbm.fit(X, sample_weight=[0, 1, 3] * 50)
    assert_allclose(rbm.sample(2000, 0).mean(axis=0), [0.75, 0, 0.25], atol=0.12)


def test_weights_compare_across_a_streams_chunks():
    """Single rows of two kinds, of which one weighs a ninth of the other."""
    rbm = BernoulliRBMInductive(1, optimizer="sgd", batch_size=1, random_state=0)
    for _ in range(150):
        rbm.partial_fit([[0]], sample_weight=[9]).partial_fit([[1]], sample_weight=[1])
    assert np.exp(rbm.score([[1]])) == pytest.approx(0.1, abs=0.05)


def test_automatic_settings_go_by_the_effective_number_of_rows():
    X = data_for(GaussianBinaryRBM)
    weights = np.where(np.arange(200) < 8, 1, 1e-4)
    rbm = quick(GaussianBinaryRBM, 2, max_iter=1).fit(X, sample_weight=weights)
    assert rbm.whitener_.method == "standardize" != clone(rbm).fit(X).whitener_.method


def test_a_table_gets_no_level_from_rows_without_weight():
    rbm = quick(MixedRBM, 2).fit([["a"], ["b"], ["c"]], sample_weight=[1, 0, 2])
    assert list(rbm.categories_[0]) == ["a", "c"]


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
@pytest.mark.parametrize("weights", [-WEIGHTS, WEIGHTS * np.nan, 0 * WEIGHTS, WEIGHTS[1:], "heavy"])
def test_bad_weights_are_refused(estimator, method, weights):
    rbm = estimator(2, random_state=0).partial_fit(X := data_for(estimator))
    if method == "partial_fit" and np.array_equal(weights, 0 * WEIGHTS):
        weights = weights[1:]  # A chunk may have no weight, but must still say so for each row.
    with pytest.raises(ValueError, match="sample_weight"):
        getattr(rbm, method)(X, sample_weight=weights)


def test_weights_are_routed(estimator):
    X, rbm, folds = data_for(estimator), quick(estimator, 3, max_iter=50), KFold(2)
    train, test = next(folds.split(X))
    fitted = clone(rbm).fit(X[train], sample_weight=WEIGHTS[train])
    with sklearn.config_context(enable_metadata_routing=True):
        rbm.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        scores = cross_validate(rbm, X, cv=folds, params={"sample_weight": WEIGHTS})["test_score"]
    assert scores[0] == fitted.score(X[test], sample_weight=WEIGHTS[test])


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=30))
def test_epochs_and_moments_follow_the_weights(weights):
    weights, rng = np.array(weights) / np.mean(weights), np.random.default_rng(0)
    X = rng.normal(size=(len(weights), 2))
    order = Rows(X, np.arange(len(X)), None, weights).epoch(rng)
    assert np.abs(np.bincount(order, minlength=len(X)) - weights).max() < 1 + 1e-9
    moments = Moments.empty(2, full=True).updated(np.array_split(X, 2), weights=weights)
    assert_allclose(moments.mean, np.average(X, axis=0, weights=weights), atol=1e-12)
    covariance = moments.root.T @ moments.root / len(X)
    assert_allclose(covariance, np.cov(X.T, aweights=weights, bias=True), atol=1e-12)
