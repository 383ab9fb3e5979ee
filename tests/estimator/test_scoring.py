"""Scores, the cache of log Z, and their use in a search."""

import numpy as np
import oracle
import pytest
from helpers import (
    BITS,
    as_estimator,
    as_oracle,
    data_for,
    quick,
    random_binary,
    random_gaussian,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.01, 1, 10, 300]), st.booleans())
def test_scores_match_enumeration(n_visible, n_hidden, scale, binary):
    model = (random_binary if binary else random_gaussian)(n_visible, n_hidden, scale)
    X = np.random.default_rng(0).normal(size=(6, n_visible))
    X = (X > 0) * 1.0 if binary else X
    rbm = as_estimator(model)
    assert rbm.log_partition() == (pytest.approx(model.log_z()), 0, np.inf, "exact")
    assert_allclose(rbm.free_energy(X), model.free_energy(X), atol=1e-8)
    assert_allclose(rbm.score_samples(X), model.log_density(X), atol=1e-8)


def test_trained_attributes_are_the_papers_parameters(array_estimator):
    X = data_for(array_estimator)
    rbm = quick(
        array_estimator, 6, **({"whiten": None} if array_estimator is GaussianBinaryRBM else {})
    ).fit(X)
    assert_allclose(rbm.score_samples(X), as_oracle(rbm).log_density(X))


@pytest.mark.filterwarnings("ignore:The model gives its modes the wrong shares")
def test_scores_do_not_depend_on_order_company_or_history(estimator):
    X = data_for(estimator, 500, 37)
    rbm, twin = (quick(estimator, 45, partition="ais", max_iter=3).fit(X) for _ in range(2))
    scores, order = rbm.score_samples(X), np.random.default_rng(0).permutation(500)
    twin.sample(1)
    assert_array_equal(twin.score_samples(X[order]), scores[order])
    assert_array_equal(rbm.score_samples(X[7:8]), scores[7:8])
    assert np.ptp(rbm.score_samples(np.tile(X[0], (500, 1)))) == 0


def test_the_remembered_log_z_follows_settings_and_weights(estimator):
    X = data_for(estimator)
    rbm = quick(estimator).fit(X)
    exact = rbm.log_partition()
    few, more = (rbm.set_params(partition="ais", ais_steps=n).log_partition() for n in (50, 90))
    assert (exact.method, few.method) == ("exact", "ais")
    assert len({exact.value, few.value, more.value}) == 3
    assert rbm.set_params(partition="exact").partial_fit(X).log_partition().value != exact.value
    rbm = as_estimator(random_binary(4, 3))
    rbm.log_partition()
    rbm.components_ *= 2
    assert logsumexp(rbm.score_samples(oracle.states(4))) == pytest.approx(0, abs=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:sklearn")
def test_a_search_by_ais_finds_the_winner_by_enumeration(estimator):
    X, scores = data_for(estimator, 600, 12), {}
    for partition in ("ais", "exact"):
        rbm = quick(estimator, 12, partition=partition, ais_steps=300, max_iter=30)
        split = ShuffleSplit(1, test_size=0.3, random_state=0)
        search = GridSearchCV(rbm, {"learning_rate": np.logspace(-4, 1, 6)}, cv=split, refit=False)
        scores[partition] = search.fit(X).cv_results_["mean_test_score"]
    assert np.nanmax(scores["exact"]) > scores["exact"][0] + 0.15  # The choice matters.
    assert scores["exact"][np.nanargmax(scores["ais"])] > np.nanmax(scores["exact"]) - 0.1


def test_a_fit_worse_than_independent_columns_warns():
    rbm = BernoulliRBMInductive(12, principle="gsm", smoothing=0, max_iter=30, random_state=0)
    with pytest.warns(ConvergenceWarning, match="worse than independent columns"):
        rbm.fit(BITS)
    with pytest.warns(ConvergenceWarning, match="worse than independent columns"):
        assert rbm.score(BITS) < -26


def test_enumeration_out_of_reach_is_refused(estimator):
    X = data_for(estimator, 50, 100)
    with pytest.raises(ValueError, match=r"the limit is \d+ units"):
        estimator(200, partition="exact").fit(X)
    with pytest.raises(ValueError, match=r"the limit is \d+ units"):
        quick(estimator, 200, max_iter=1).fit(X).log_partition("exact")
