"""What only BernoulliRBMInductive does: learning bits, and its input rules."""

import numpy as np
import pytest
from helpers import BITS, REAL, assert_same_model, quick
from numpy.testing import assert_allclose
from oracle import states
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from sklearn_grbm import BernoulliRBMInductive, recipes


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
@pytest.mark.slow
def test_binary_digits(params, floor):
    rbm = BernoulliRBMInductive(12, random_state=0, **params).fit(BITS[:1300])
    assert rbm.score(BITS[1300:]) > floor


@pytest.mark.parametrize("principle", ["sml", "cd", "pl", "rm"])
def test_marlin_recipe(principle):
    settings = recipes.MARLIN_2010 | {"principle": principle}
    rbm = BernoulliRBMInductive(12, random_state=0, **settings).fit(BITS[:1300])
    assert rbm.n_iter_ == 100
    assert rbm.score(BITS[1300:]) > -21.2  # Untrained: -24.9.


def test_bits_under_a_high_threshold():
    rbm = quick(BernoulliRBMInductive, binarize=7).fit(BITS[:200] * 16)
    assert 0 < rbm.impute([[16] * 63 + [np.nan]])[0, -1] < 1
    with pytest.warns(UserWarning, match="binarize=7 makes every value the same"):
        rbm.transform(rbm.sample(5, 0))


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_pixels_and_spins_warn_and_fit_as_bits(low, high):
    X = np.where(BITS[:300], high, low)
    with pytest.warns(UserWarning, match=f"ranges from {low} to {high}.*binarize"):
        rbm = quick(BernoulliRBMInductive).fit(X)
    assert_same_model(rbm, quick(BernoulliRBMInductive).fit(BITS[:300]))
    with_threshold = quick(BernoulliRBMInductive, binarize=0.5).fit(X)
    assert with_threshold.score(X) == rbm.score(BITS[:300])


def test_probabilities_are_drawn_in_fit_and_rounded_in_scores():
    kinds = np.array([[0.1, 0.2, 0.1], [0.9, 0.5, 0.8]])
    rbm = quick(BernoulliRBMInductive, 2, max_iter=400).fit(np.tile(kinds, (250, 1)))
    cube = states(3)
    mixture = np.where(cube[:, None], kinds, 1 - kinds).prod(axis=2).mean(axis=1)
    assert_allclose(np.exp(rbm.score_samples(cube)), mixture, atol=0.01)
    assert rbm.score(kinds) == rbm.score([[0, 0, 0], [1, 1, 1]])


@pytest.mark.filterwarnings("ignore:Scores count only")  # The outlier squeezes the other rows.
def test_min_max_scaler_output():
    quick(BernoulliRBMInductive).fit(BITS[:100] * (1 + 2e-16) - 1e-17)
    X = np.vstack([REAL, 30 * np.ones(6)])
    pipeline = make_pipeline(MinMaxScaler(), quick(BernoulliRBMInductive))
    with pytest.warns(UserWarning, match="clipped"):
        assert np.isfinite(cross_val_score(pipeline, X, cv=2, error_score="raise")).all()


def test_scores_warn_when_their_threshold_drops_most_of_the_mass():
    weights = 0.3 * (np.random.default_rng(0).random((200, 8)) < 0.4)
    rbm = quick(BernoulliRBMInductive, 3).fit(weights)
    rbm.transform(weights)
    with pytest.warns(UserWarning, match="gives 0 ones.*binarize"):
        rbm.score(weights)
    rbm.set_params(binarize=0).fit(weights).score(weights)


@pytest.mark.parametrize(
    ("n_rows", "params", "expected"),
    [
        (700, {}, "sparse"),
        (600, {}, "normal"),
        (700, {"n_components": 49}, "normal"),
        (700, {"max_iter": 100}, "normal"),
        (700, {"optimizer": "sgd"}, "normal"),
    ],
)
def test_automatic_start(n_rows, params, expected):
    rbm = quick(BernoulliRBMInductive, 50, max_iter=150, learning_rate=1e-12, balance_modes=False)
    rbm.set_params(**params).fit(BITS[:n_rows])
    assert_same_model(rbm, clone(rbm).set_params(init=expected).fit(BITS[:n_rows]))
    activity = rbm.transform(BITS).mean()
    assert activity < 0.05 if expected == "sparse" else activity == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_sparse_start_gives_sparse_features_and_as_good_a_density():
    sparse, normal = (
        quick(BernoulliRBMInductive, 64, init=init, max_iter=100).fit(BITS[:1300])
        for init in ("sparse", "normal")
    )
    assert sparse.transform(BITS).mean() < 0.7 * normal.transform(BITS).mean()
    assert sparse.score(BITS[1300:]) > normal.score(BITS[1300:]) - 0.5


def test_a_short_run_gets_a_higher_rate():
    short = quick(BernoulliRBMInductive, 150, max_iter=10, ais_steps=300).fit(BITS[:1300])
    stream = clone(short).partial_fit(BITS[:100])
    assert short.learning_rate_ == pytest.approx(3 * stream.learning_rate_)
    slow = clone(short).set_params(learning_rate=stream.learning_rate_).fit(BITS[:1300])
    assert short.score(BITS[1300:]) > slow.score(BITS[1300:]) + 0.3
