"""What ``MixedRBM`` and ``RBMImputer`` learn and answer, through their public methods."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_table, quick, with_holes
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_grbm import MixedRBM, RBMImputer

TRAIN, TEST = mixed_table(1000), mixed_table(300, seed=1)


@pytest.fixture(scope="module")
def rbm():
    """It has seen no complete table, and is too large for conditionals to be enumerated."""
    return quick(MixedRBM, 22, max_iter=100).fit(with_holes(TRAIN))


@pytest.fixture(scope="module")
def small():
    return quick(MixedRBM, 5, max_iter=30).fit(TRAIN[["kind", "bonus", "member"]])


def bonus_grid(n_points):
    """Points on the whole line, but not at 0, with the length that each stands for."""
    bent, step = np.linspace(-30, 30, n_points, retstep=True)
    return 50 * np.sinh(bent), 50 * np.cosh(bent) * step


def test_columns_are_described(rbm):
    kinds = ["categorical", *["continuous"] * 3, "categorical"]
    assert rbm.column_types_ == dict(zip(TRAIN, kinds, strict=True))
    assert {name: list(x) for name, x in rbm.categories_.items()} == {
        "kind": ["a", "b", "c"],
        "member": [False, True],
    }
    masses = {name: list(values) for name, values in rbm.point_masses_.items()}
    assert masses == {"weight": [], "age": [], "bonus": [0]}


@pytest.mark.filterwarnings("ignore:Most cells")
def test_masses_and_densities_sum_to_one(small):
    points, lengths = bonus_grid(30_000)  # The density has steps, so the sum converges slowly.
    total = 0
    for kind, member in product(["a", "b", "c", "unseen"], [False, True]):
        rows = pd.DataFrame({"kind": kind, "bonus": np.append(0, points), "member": member})
        total += np.exp(small.score_samples(rows)) @ np.append(1, lengths)
    assert total == pytest.approx(1, abs=1e-4)


def test_a_missing_cell_is_its_integral_and_is_filled_with_its_mean(rbm):
    points, lengths = bonus_grid(4000)
    for index in range(6):
        row = TEST.iloc[[index]].assign(bonus=np.nan)
        values = np.append(0, points)
        line = row.iloc[[0] * len(values)].assign(bonus=values)
        masses = np.exp(rbm.score_samples(line)) * np.append(1, lengths)
        assert rbm.score(row) == pytest.approx(np.log(masses.sum()), abs=0.1)
        mean = masses @ values.clip(0, 2 * TRAIN.bonus.max()) / masses.sum()
        assert rbm.impute(row).bonus.item() == pytest.approx(mean, abs=0.15 * TRAIN.bonus.std())


def test_predict_proba_follows_bayes_rule_and_finds_the_kind(rbm):
    rows = with_holes(TEST)
    joint = np.column_stack([rbm.score_samples(rows.assign(kind=kind)) for kind in "abc"])
    chances = rbm.predict_proba(rows, "kind")
    assert_allclose(chances, softmax(joint, axis=1))
    assert_array_equal(rbm.predict_proba(rows.drop(columns="kind"), 0), chances)
    assert_array_equal(rbm.predict_proba(rows[:5])[:, :3], chances[:5])
    assert np.mean(rbm.categories_["kind"][chances.argmax(axis=1)] == TEST.kind) > 0.87


def test_the_probabilities_of_many_levels_follow_bayes_rule():
    X = TEST[["age", "member"]].assign(band=(TEST.weight * 12).round().astype(int))
    rbm = quick(MixedRBM, 14, column_types={"band": "categorical"}).fit(X)
    rows, levels = with_holes(X[:10]), rbm.categories_["band"]
    joint = np.column_stack([rbm.score_samples(rows.assign(band=level)) for level in levels])
    assert len(levels) > 40
    assert_allclose(rbm.predict_proba(rows, "band"), softmax(joint, axis=1), atol=0.015)


def test_a_rows_answers_do_not_depend_on_the_other_rows(rbm):
    rows, order = with_holes(TEST[:60]), np.arange(60)[::-7]
    for method in rbm.transform, rbm.score_samples, rbm.impute:
        assert_array_equal(method(rows.iloc[order]), np.asarray(method(rows))[order])


def test_impute_is_accurate_and_keeps_observed_cells(rbm):
    rows = with_holes(TEST)
    filled, missing = rbm.impute(rows), rows.isna()
    assert_frame_equal(filled.mask(missing), rows)
    assert filled.notna().all(axis=None)
    assert (filled.age - TEST.age)[missing.age].std() < 0.45 * TEST.age.std()
    assert (filled.kind == TEST.kind)[missing.kind].mean() > 0.8


def test_draws_cover_the_hidden_numbers(rbm):
    rows = TEST.assign(weight=np.nan)
    draws = np.array([rbm.impute(rows, draw=True, random_state=n).weight for n in range(19)])
    assert 0.85 <= TEST.weight.between(draws.min(axis=0), draws.max(axis=0)).mean() <= 0.95
    assert_array_equal(rbm.impute(rows, draw=True, random_state=0).weight, draws[0])


def test_samples_look_like_the_table(rbm):
    drawn = rbm.sample(20_000, random_state=0)
    assert drawn.dtypes.equals(with_holes(TRAIN).dtypes)
    assert (drawn.age % 1 == 0).all() and drawn.bonus.min() == 0 and drawn.weight.min() > 0
    assert_allclose(drawn.bonus, drawn.bonus.round(1))
    for summary in (
        lambda t: pd.crosstab(t.kind, t.bonus == 0, normalize=True),
        lambda t: t[["age", "weight"]].corr(),
    ):
        assert_allclose(summary(drawn), summary(TRAIN), atol=0.04)


def test_samples_given_cells(rbm):
    drawn, real = rbm.sample(1000, 0, given={"kind": "b", 3: 0}), TRAIN.query("kind == 'b'")
    assert set(drawn.kind) == {"b"} and set(drawn.bonus) == {0}
    assert drawn.age.mean() == pytest.approx(real.age.mean(), abs=1.5)
    assert drawn.member.mean() == pytest.approx(real.member.mean(), abs=0.1)
    assert (rbm.sample(200, 0, given={"age": 30.5}).kind == "a").mean() > 0.9


def test_missing_cells_are_not_taken_for_typical_ones():
    """y is missing wherever x is large, so the observed y are far too low."""
    x, noise = np.random.default_rng(0).normal(size=(2, 1500))
    y = x + noise / 2
    rbm = quick(MixedRBM, 3, max_iter=60).fit(np.c_[x, np.where(x > 0.3, np.nan, y)])
    assert y[x <= 0.3].mean() < -0.5
    assert rbm.sample(4000, 0)[:, 1].mean() == pytest.approx(y.mean(), abs=0.12)


def test_a_stream_learns_and_resumes_from_a_pickle():
    rbm, chunks = MixedRBM(6, random_state=0), [with_holes(mixed_table(500, n)) for n in range(40)]
    first = rbm.partial_fit(chunks[0]).score(TEST)
    for chunk in chunks[1:]:
        rbm.partial_fit(chunk)
    assert rbm.score(TEST) > first + 1
    saved = pickle.dumps(rbm)
    assert saved.count(b"sklearn_grbm") == 1 and b"pandas." not in saved
    loaded = pickle.loads(saved).partial_fit(TEST)
    assert_array_equal(loaded.score_samples(TEST), rbm.partial_fit(TEST).score_samples(TEST))


def test_restarts_do_not_depend_on_n_jobs():
    rbm, rows = quick(MixedRBM, 4, max_iter=3, n_init=2), with_holes(TEST)
    assert_array_equal(rbm.fit_transform(rows), rbm.set_params(n_jobs=2).fit_transform(rows))


def test_a_search_prefers_the_trained_model_and_survives_a_rare_category():
    rows = with_holes(TEST)
    rows.loc[0, "kind"] = "once"
    search = GridSearchCV(quick(MixedRBM, 4, max_iter=60), {"learning_rate": [1e-6, 0.02]}, cv=2)
    assert search.fit(rows).best_params_ == {"learning_rate": 0.02}


def test_the_imputer_and_features_in_pipelines():
    X, y, model = with_holes(TEST.drop(columns="kind")), TEST.kind, quick(MixedRBM, 6, max_iter=60)
    columns = make_column_transformer((model, ["weight", "age", "member"]))
    for step in RBMImputer(model), columns:
        assert make_pipeline(step, LogisticRegression(max_iter=2000)).fit(X, y).score(X, y) > 0.8


def test_ais_agrees_with_enumeration():
    rbm = quick(MixedRBM, 10, partition="ais", ais_steps=300).fit(mixed_table())
    estimate = rbm.log_partition()
    assert abs(estimate.value - rbm.log_partition("exact").value) < 4 * estimate.stderr < 0.3


def test_complete_rows_are_predicted_without_annealing(monkeypatch):
    rbm = quick(MixedRBM, 40).fit(TRAIN)
    monkeypatch.delattr("sklearn_grbm._inference.annealer.Annealer.run")
    assert (TEST.bonus == 0).any()  # A point mass leaves a unit free.
    assert_allclose(rbm.predict_proba(TEST, "kind").sum(axis=1), 1)
    with pytest.raises(AttributeError, match="run"):
        rbm.score(TEST)
