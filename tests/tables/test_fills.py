"""Fills and draws where a model alone would be wrong: past its data, in time, and under rules."""

import numpy as np
import pandas as pd
import pytest
from helpers import mixed_table, quick, with_holes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import r2_score

from sklearn_grbm import MixedRBM

N_ROWS = 600


def fitted(X, n_components=8, max_iter=100, **params):
    return quick(MixedRBM, n_components, max_iter=max_iter, **params).fit(X)


def filled(rbm, name, **cells):
    rows = pd.DataFrame(cells).reindex(columns=rbm.feature_names_in_)
    return rbm.impute(rows)[name].to_numpy()


def test_an_unseen_number_of_an_ordinal_column_acts_as_its_neighbours():
    rng = np.random.default_rng(0)
    rooms = rng.choice([1, 2, 3, 4, 5, 6, 7, 9, 10], N_ROWS)
    rbm = fitted(pd.DataFrame({"rooms": rooms, "price": rng.normal(100 * rooms, 30)}), 32, 300)
    assert rbm.column_types_["rooms"] == "ordinal" and 8 not in rbm.categories_["rooms"]
    assert_allclose(filled(rbm, "price", rooms=[7, 8, 8.5, 12]), [700, 800, 850, 1200], rtol=0.1)
    assert np.diff(filled(rbm, "price", rooms=[7, 8])) == pytest.approx(100, abs=25)
    drawn = rbm.sample(300, 0, given={"rooms": 8})
    assert set(drawn.rooms) == {8} and drawn.price.mean() == pytest.approx(800, rel=0.06)
    near, far = rbm.score_samples(pd.DataFrame({"rooms": [8, 10**9], "price": 800}))
    assert far < near - 30
    with pytest.warns(UserWarning, match="'rooms' have values far outside"):
        assert 300 < filled(rbm, "price", rooms=[-99999]) < 800


def test_a_few_rows_of_numbers_are_numbers():
    x = np.arange(10) * 1.1
    rbm = fitted(pd.DataFrame({"x": x, "y": 2 * x + 1}), max_iter=1000)
    assert set(rbm.column_types_.values()) == {"continuous"}
    assert_allclose(filled(rbm, "y", x=[2.5, 7.5]), [6, 16], atol=1.5)


def test_a_line_goes_on_past_the_data_but_not_past_a_bound():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 10, N_ROWS), rng.normal(size=(5, N_ROWS))
    X = pd.DataFrame({"x": x, "y": 3 * x + noise[0], "unrelated": noise[1]})
    X = X.assign(capped=np.minimum(x + noise[2], 8), positive=np.exp(3 - x / 8 + noise[3] / 9))
    X = X.assign(share=expit(x - 4 + noise[4] / 3))
    for name, low, high in [
        ("y", [33, 54], [39, 66]),
        ("unrelated", -1, 1),
        ("capped", 7, 8),
        ("positive", 0, 6),
        ("share", 0.95, 1),
    ]:
        rbm = fitted(X[["x", name]])
        fills = filled(rbm, name, x=[12, 20])
        assert (low <= fills).all() and (fills <= high).all(), name
    with pytest.warns(UserWarning, match=r"far outside the training rows in column\(s\) 'x'"):
        assert rbm.sample(50, 0, given={"x": 20}).share.between(0.8, 1).all()


def test_missing_cells_do_not_widen_a_range_that_the_rows_fill():
    X = with_holes(pd.DataFrame({"hour": np.arange(N_ROWS) % 24, "month": np.arange(N_ROWS) // 50}))
    drawn = fitted(X, max_iter=5).sample(2000, 0)
    assert set(drawn.hour) == set(range(24)) and set(drawn.month) == set(range(12))


def test_a_code_for_missing_numbers_is_named_and_trained_as_missing():
    X = mixed_table(200)
    with pytest.warns(UserWarning, match=r"row\(s\) 7: row 7 has -99999 in column 'weight'"):
        rbm = fitted(X.assign(weight=X.weight.mask(X.index == 7, -99999)), max_iter=3)
    expected = fitted(X.assign(weight=X.weight.mask(X.index == 7)), max_iter=3)
    assert_array_equal(rbm.transform(X), expected.transform(X))


def test_rows_that_lack_a_column_do_not_drown_those_that_have_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3500, 5)) + 2 * rng.normal(size=(3500, 1))
    y = x[:, 0] - x[:, 1] + rng.normal(size=3500) / 4
    rbm = fitted(np.c_[x, np.where(np.arange(3500) < 90, y, np.nan)][:3000], max_iter=50)
    fills = rbm.impute(np.c_[x, y * np.nan][3000:])[:, -1]
    assert r2_score(y[3000:], fills) > 0.85


def test_a_column_that_only_one_group_has_leaves_the_groups_shares():
    x = np.random.default_rng(0).normal(size=(2000, 2))
    X = np.c_[x[:, 0], np.where((x[:, 0] > 1) & (np.arange(2000) % 3 == 0), x[:, 1], np.nan)]
    drawn = fitted(X, 4, 30).sample(4000, 0)
    assert np.mean(drawn[:, 0] > 1) == pytest.approx(np.mean(x[:, 0] > 1), abs=0.03)


def test_tight_clusters_are_drawn_and_have_a_density():
    rng = np.random.default_rng(0)
    towns = rng.random((12, 2)) * [5, 10]
    X = rng.normal(rng.choice(towns, 1500), 0.05)
    rbm = fitted(X, 32, 150)
    assert np.mean(cdist(rbm.sample(1000, 0), towns).min(axis=1) < 0.2) > 0.8
    assert np.median(np.abs(rbm.impute(X[:100] * [np.nan, 1]) - X[:100])[:, 0]) < 0.2
    line, step = np.linspace(-1, 11, 5000, retstep=True)
    densities = np.exp(fitted(X[:, 1:], 3, 10).score_samples(line[:, None]))
    assert 0.95 < densities.sum() * step < 1.001  # A cluster's tails end where the next begins.


def test_neighbouring_levels_learn_from_each_other():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(1300, 3)) @ rng.normal(size=(3, 12)) / 2
    ratings = np.clip(rng.normal(4 + traits).round(), 1, 7)
    ordinal, unordered = (
        fitted(ratings[:300], 12, 300, column_types=dict.fromkeys(range(12), kind))
        for kind in ("ordinal", "categorical")
    )
    assert ordinal.score(ratings[300:]) > unordered.score(ratings[300:]) + 0.2


@pytest.fixture(scope="module")
def visits():
    """Office hours on working days. Mornings and Mondays are busier, and so is each later day."""
    rng = np.random.default_rng(0)
    days = rng.choice(pd.bdate_range("2021-01-01", periods=100), 1500)
    when = pd.Series(days + rng.integers(9 * 60, 17 * 60, 1500) * np.timedelta64(1, "m"))
    load = 4 * (when.dt.hour < 12) + 4 * (when.dt.day_of_week == 0) + when.dt.day_of_year / 20
    X = pd.DataFrame({"when": when.dt.tz_localize("America/New_York"), "load": rng.normal(load)})
    return X, fitted(X, 12, 60)


def test_dates_keep_their_trend_weekday_and_hour(visits):
    X, rbm = visits
    drawn = rbm.sample(1000, 0).when
    assert drawn.dtype == X.when.dtype and drawn.between(X.when.min(), X.when.max()).all()
    assert set(drawn.dt.day_of_week) == set(range(5)) and set(drawn.dt.hour) == set(range(9, 17))
    assert not drawn.dt.second.any()
    assert np.std(filled(rbm, "load", when=X.when) - X.load) < 1.3
    in_utc = X.when.dt.tz_convert("UTC")
    for same in in_utc, in_utc.dt.strftime("%Y-%m-%dT%H:%M:%SZ"):
        assert_array_equal(rbm.transform(X.assign(when=same)), rbm.transform(X))


def test_the_density_of_a_date_sums_to_one(visits):
    hours = pd.date_range("2020-09-01 00:30", "2021-10-01", freq="h", tz="America/New_York")
    rbm = fitted(visits[0][["when"]], 3, 10)
    assert np.exp(rbm.score_samples(hours.to_frame(name="when"))).sum() * 3600 == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m", "%Y-%m-%dT%H:%M:%S+02:00", "%H:%M"])
def test_iso_text_comes_back_in_its_form(visits, form):
    X = with_holes(visits[0][:200].assign(when=visits[0].when.dt.strftime(form)))
    rbm = fitted(X, 3, 2)
    assert rbm.column_types_["when"] == "datetime"
    for text in rbm.sample(20, 0).when, rbm.impute(X).when:
        assert pd.to_datetime(text, format=form).dt.strftime(form).tolist() == text.tolist()


def _ruled():
    rng, names = np.random.default_rng(0), np.array([f"town {x}" for x in "abcdefghijkl"])
    town, (a, b) = rng.integers(12, size=N_ROWS), rng.integers(1, 40, (2, N_ROWS))
    x, day = rng.normal(25, 5, N_ROWS), pd.Timestamp(0) + pd.to_timedelta(a * 91 + b, "D")
    return {
        "region": ({"town": names[town]}, lambda t: t.town.str[-1].map(lambda x: ord(x) % 4)),
        "code": ({"town": names[town]}, lambda t: t.town.str[-1].map(ord) ** 2 % 101),
        "sum": ({"a": 10 * a, "b": b}, lambda t: t.a + t.b),
        "rest": ({"a": a, "b": b}, lambda t: 100 - t.a - t.b),
        "product": ({"a": (x * 1.01).round(2), "b": b}, lambda t: (t.a * t.b).round(2)),
        "tax": ({"a": (x * 50).round(2)}, lambda t: (0.19 * t.a).round(2)),
        "band": ({"a": a}, lambda t: np.array([*"xyz"])[np.digitize(t.a, [10, 30])]),
        "pair": ({"a": a % 3, "b": b % 4}, lambda t: (t.a + t.b) % 2 == 0),
        "long tail": (
            {"town": [f"t{n % 250}" for n in rng.zipf(1.3, N_ROWS)]},
            lambda t: t.town.str[-1] < "5",
        ),
        "mean": ({"a": 9 * a, "b": 7 * b}, lambda t: (t.a + t.b) // 2),
        "refund": ({"a": x.round(2), "b": b - 5}, lambda t: (t.a * t.b).round(2)),
        "small fee": ({"a": (x**4).round(2), "b": b / 100}, lambda t: (t.a + t.b).round(2)),
        "year": ({"day": day}, lambda t: t.day.dt.year),
        "weekday": ({"day": day}, lambda t: t.day.dt.day_name()),
        "end": ({"day": day, "b": b}, lambda t: t.day + pd.to_timedelta(t.b, "D")),
    }


@pytest.mark.parametrize("case", _ruled())
def test_drawn_and_filled_rows_keep_a_rule(case):
    parents, rule = _ruled()[case]
    X = pd.DataFrame(parents).assign(child=rule, other=np.random.default_rng(1).random(N_ROWS))
    holed = with_holes(X)
    rbm = fitted(X if case == "long tail" else holed, 4, 15)  # A lone town must show its child.
    assert [name for name, kind in rbm.column_types_.items() if kind == "derived"] == ["child"]
    given = rbm.sample(50, 0, given={"child": X.child[0]})
    assert set(given.child) == {X.child[0]}
    for rows in rbm.sample(500, 0), given, rbm.impute(holed), rbm.impute(holed, draw=True):
        assert np.mean(rule(rows) != rows.child) <= 0.005
        assert not (
            (rows.select_dtypes("number") < 0).any() > (X.select_dtypes("number") < 0).any()
        ).any()
    broken = X[:50].assign(child=np.roll(X.child[:50], 1))
    assert rbm.score(broken) < rbm.score(X[:50]) - 4


def test_a_date_and_its_parts_give_each_other():
    day = pd.Series(_ruled()["year"][0]["day"])
    X = pd.DataFrame({"date": day, "y": day.dt.year, "m": day.dt.month, "d": day.dt.day})
    rbm = fitted(X, 4, 5)
    assert rbm.impute(X[:50].assign(date=pd.NaT)).date.tolist() == day[:50].tolist()
    assert filled(rbm, "y", date=pd.to_datetime(["1985-06-01"])) == 1985
    with pytest.raises(ValueError, match="contradicts the rule between columns 'date', 'm'"):
        rbm.sample(given={"date": "1975-03-01", "m": 4})


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "W-MON", "B"])
def test_drawn_dates_keep_their_frequency(frequency):
    dates = pd.date_range("2000-01-01", periods=10 if frequency == "B" else 100, freq=frequency)
    assert fitted(dates.to_frame(name="t"), 2, 2).sample(300, 0).t.isin(dates).all()


def test_a_stream_refines_a_step_and_refuses_a_type_that_its_first_rows_hid():
    X = mixed_table(300)[["weight"]].round(2)
    drawn = (
        MixedRBM(2)
        .partial_fit(X[:40].round() * 2 + np.arange(40)[:, None])
        .partial_fit(X)
        .sample(99, 0)
    )
    assert (drawn.weight % 1 > 0).any()
    days = pd.DataFrame({"t": pd.date_range("2020", periods=30)})
    ids = pd.DataFrame({"id": [f"id{n}" for n in range(100)]})
    for first, later in (0 * X, X), (days[:1], days), (ids[:3], ids):
        with pytest.raises(ValueError, match="too few values in column"):
            MixedRBM(2).partial_fit(first).partial_fit(later)


def test_a_derived_category_keeps_its_probabilities_and_naming_a_type_ends_the_rule():
    parents, rule = _ruled()["region"]
    X = pd.DataFrame(parents).assign(child=rule)
    rbm = fitted(X, 4, 5)
    assert_allclose(rbm.predict_proba(X, "child")[np.arange(N_ROWS), X.child], 1, atol=1e-3)
    assert set(rbm.sample(200, 0, given={"child": 1}).town) == set(X.town[X.child == 1])
    assert fitted(X, 4, 1, column_types=rbm.column_types_).column_types_["child"] == "derived"
    assert fitted(X, 4, 1, column_types={1: "ordinal"}).column_types_["child"] == "ordinal"


@pytest.mark.parametrize("seed", range(5))
def test_chance_copies_and_close_relations_make_no_rule(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N_ROWS)
    near, sign = rng.normal(x, 1e-3), rng.normal(x, 0.05) > 0
    tables = [
        pd.DataFrame({"x": x, "near": near, "sign": sign}),
        pd.DataFrame({"apart": x + 20 * (x > 0.5), "cluster": x > 0.5}),
        pd.DataFrame(rng.integers(3, size=(12, 30))),
        pd.DataFrame(rng.random((300, 20)) < 0.01),
        pd.concat([mixed_table(40, seed)] * 10),
        pd.concat(
            [pd.DataFrame(rng.choice([*"abcdefgh"], (60, 4)), columns=[*"pqrs"]).assign(x=x[:60])]
            * 4
        ),
        pd.DataFrame({"height": x[:40].repeat(9), "sex": sign[40:80].repeat(9), "new": x[:360]}),
        pd.DataFrame({"start": (x * 1e8).round(), "end": (x * 1e8 + 99 * rng.random(600)).round()}),
    ]
    for X in tables:
        assert "derived" not in fitted(X, 1, 1).column_types_.values()


def test_a_stream_adds_levels_extends_a_rule_and_drops_a_broken_one():
    parents, rule = _ruled()["region"]
    X = pd.DataFrame(parents).assign(child=rule, x=np.random.default_rng(1).normal(size=N_ROWS))
    rbm, later = MixedRBM(4, random_state=0).partial_fit(X), X.copy()
    later.loc[:199, ["town", "child"]], later.loc[:199, "x"] = ("a new town", -1), X.x + 3
    for _ in range(60):
        rbm.partial_fit(later.sample(frac=1))
    assert rbm.categories_["town"][-1] == "a new town" and rbm.categories_["child"][0] == -1
    drawn = rbm.sample(1000, 0)
    assert (is_new := drawn.town == "a new town").mean() == pytest.approx(1 / 3, abs=0.1)
    assert is_new.equals(drawn.child == -1) and drawn.x[is_new].mean() > 2
    assert rbm.partial_fit(later.assign(child=2)).column_types_["child"] == "ordinal"


def test_each_small_chunk_shows_and_one_without_weight_does_not(estimator):
    X = np.random.default_rng(0).random((1000, 3))
    rbm, answers = quick(estimator, 3, batch_size=10).partial_fit(X), []
    for start in range(8):
        answers.append(rbm.partial_fit(X[start::100]).transform(X[:1]))
    assert len(np.unique(answers, axis=0)) == 8
    assert_array_equal(
        rbm.partial_fit(X, sample_weight=np.zeros(1000)).transform(X[:1]), answers[-1]
    )


def test_where_keeps_the_rows_that_pass():
    rbm = fitted(mixed_table(), 4, 10)
    everyone = rbm.sample(6000, 0)
    old = rbm.sample(700, 0, where=lambda rows: rows.age > 50)
    assert list(old.index) == list(range(700)) and old.age.min() > 50
    assert old.age.mean() == pytest.approx(everyone.age[everyone.age > 50].mean(), abs=1)
    both = rbm.sample(9, 0, given={"kind": "b"}, where=lambda rows: rows.member)
    assert len(both) == 9 and both.member.all() and set(both.kind) == {"b"}
    with pytest.raises(ValueError, match=r"pass rate of 0\.000%"):
        rbm.sample(1, where=lambda rows: rows.age > 1000)
    with pytest.raises(ValueError, match="one boolean for each"):
        rbm.sample(1, where=lambda rows: rows.age)
