"""Tables as people have them: each library, each type, and each way to be wrong."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import mixed_table, quick, with_holes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_grbm import MixedRBM
from sklearn_grbm._columns.numbers import NumberCodec

# These fits are too short to learn much.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TABLE, RNG = mixed_table(120), np.random.default_rng(0)
HOLED = with_holes(TABLE)
OBJECTS = HOLED.to_numpy(object, na_value=None)


def fitted(X, **params):
    return quick(MixedRBM, 3, **{"max_iter": 3} | params).fit(X)


def as_polars(rows):
    schema = dict(
        zip(TABLE, [pl.String, pl.Float64, pl.Int32, pl.Float64, pl.Boolean], strict=True)
    )
    return pl.DataFrame(rows.tolist(), orient="row", schema=schema, strict=False)


FORMS = {
    "nullable": HOLED.convert_dtypes(),
    "objects with NA": HOLED.astype(object).fillna(pd.NA),
    "integer names": HOLED.set_axis([9, 0, 1, 2, 3], axis=1),
    "odd index": HOLED.set_index(HOLED.index % 3),
    "categorical": HOLED.astype({"kind": "category"}),
    "polars": as_polars(OBJECTS),
    "polars enum": as_polars(OBJECTS).cast({"kind": pl.Enum(["a", "b", "c"])}),
    "polars categorical": as_polars(OBJECTS).cast({"kind": pl.Categorical}),
    "array": OBJECTS,
    "list": OBJECTS.tolist(),
    "masked": np.ma.array(TABLE.to_numpy(object), mask=HOLED.isna().to_numpy()),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_model_and_comes_back_in_kind(name):
    types = {0: "categorical"} if name == "polars enum" else "auto"  # An Enum has an order.
    rbm, expected = fitted(X := FORMS[name], column_types=types), fitted(HOLED)
    assert_allclose(rbm.score_samples(X), expected.score_samples(HOLED))
    filled, drawn = rbm.impute(X), rbm.sample(4, 0)
    assert_array_equal(np.array(filled)[:, [0, 4]], expected.impute(HOLED)[["kind", "member"]])
    assert not pd.isna(np.array(filled)).any()
    assert_allclose(rbm.score_samples(X), expected.score_samples(HOLED))  # X is as it was.
    if hasattr(X, "columns"):
        for table in filled, drawn:
            assert type(table) is type(X) and list(table.columns) == list(X.columns)
            assert list(table.dtypes) == list(X.dtypes)
    else:
        assert type(filled) is type(drawn) is np.ndarray and drawn.shape == (4, 5)
    if isinstance(X, pd.DataFrame):
        assert filled.index.equals(X.index)


def test_only_a_column_of_integer_type_gets_rounded_means():
    rbm, missing = fitted(TABLE), HOLED.age.isna()
    means, rounded = (rbm.impute(X).age[missing] for X in (HOLED, HOLED.astype({"age": "Int16"})))
    assert (means % 1 > 0).all() and list(rounded) == list(means.round())
    assert rbm.sample(3).dtypes.equals(TABLE.dtypes)
    assert rbm.sample(1, given={"age": 30.5}).age[0] == 30.5


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool, "U3"])
def test_arrays_keep_their_type(dtype):
    X = (RNG.integers(2, size=(60, 2)) * [1, 3]).astype(dtype)
    rbm = fitted(X)
    filled = rbm.impute(np.ma.array(X, mask=np.eye(60, 2)))
    assert filled.dtype == rbm.sample(2).dtype == X.dtype
    assert_array_equal(filled[2:], X[2:])
    assert set(filled[:, 1]) == set(X[:, 1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_fit_drops_unused_levels_and_a_stream_keeps_them(library):
    levels = ["c", "removed", "a", "b"]
    X = HOLED.astype({"kind": pd.CategoricalDtype(levels, ordered=True)})
    X = X if library == "pandas" else as_polars(OBJECTS).cast({"kind": pl.Enum(levels)})
    rbm = fitted(X)
    assert list(rbm.categories_["kind"]) == ["c", "a", "b"] and b"removed" not in pickle.dumps(rbm)
    assert rbm.column_types_["kind"] == "ordinal" and list(rbm.impute(X).dtypes) == list(X.dtypes)
    stream = quick(MixedRBM, 3).partial_fit(X)
    assert list(stream.categories_["kind"]) == levels
    assert stream.predict_proba(X, "kind")[:, 1].mean() < 0.02
    assert list(stream.sample(2).dtypes) == list(X.dtypes)


def test_intervals_are_levels():
    X = HOLED.assign(band=pd.cut(HOLED.age, 3))
    assert list((rbm := fitted(X)).sample(2).dtypes) == list(rbm.impute(X).dtypes) == list(X.dtypes)


def test_a_column_whose_type_cannot_hold_the_fill_changes_it():
    rbm = fitted(TABLE)
    lacking = TABLE.assign(kind=pd.Categorical([None] * 119 + ["c"]))
    for X in TABLE.assign(kind=np.nan), lacking, as_polars(OBJECTS).with_columns(kind=None):
        assert "a" in set(rbm.impute(X)["kind"]) <= {"a", "b", "c"}


def test_an_unseen_category_scores_low_and_is_otherwise_missing():
    rbm, unseen, missing = fitted(TABLE), TABLE[:5].assign(kind="new"), TABLE[:5].assign(kind=None)
    assert_allclose(rbm.score_samples(unseen), rbm.score_samples(missing) + np.log(1e-6), atol=1e-4)
    assert_array_equal(rbm.transform(unseen), rbm.transform(missing))
    assert set(rbm.impute(unseen.assign(age=np.nan)).kind) == {"new"}
    rbm.transform(TABLE.assign(kind=TABLE.kind.mask(TABLE.index < 50, "new")))
    for method in rbm.transform, rbm.score, rbm.impute:
        with pytest.warns(UserWarning, match=r"Most cells of column\(s\) 'kind'"):
            method(TABLE.assign(kind="new"))


def test_a_level_is_known_by_its_value_in_any_type():
    X = pd.DataFrame({"text": ["1", "2", "x"] * 9, "number": np.float32([0.1, 2, 2] * 9)})
    rbm, rows = fitted(X), pd.DataFrame({"text": [1, 2], "number": ["0.1", "2"]})
    assert_allclose(rbm.score_samples(rows), rbm.score_samples(X[:2]))


@pytest.mark.parametrize("kind", ["categorical", "continuous"])
def test_empty_and_constant_rows_and_columns(kind):
    X = HOLED.assign(constant=0.1, word="same", empty=np.nan).reindex(range(125))
    rbm = fitted(X, column_types={"constant": kind, "empty": kind})
    assert_allclose(rbm.score_samples(X)[120:], 0, atol=1e-5)
    assert np.isfinite(rbm.transform(X)).all()
    for draw in False, True:
        with pytest.warns(UserWarning, match=r"no value in column\(s\) 'empty'"):
            filled = rbm.impute(X, draw=draw)
        assert filled.isna().any().to_dict() == {name: name == "empty" for name in X}
        assert set(filled.constant) == {0.1} and set(filled.word) == {"same"}
    assert rbm.sample(3)["empty"].isna().all()
    assert np.isfinite(rbm.score(X[:5].assign(constant=7.0, empty=3.0)))


@pytest.mark.parametrize("X", [[[1.5, "a"]], [[np.nan], [np.nan]], RNG.normal(size=(12, 30))])
def test_the_least_tables(X):
    rbm = fitted(X, max_iter=20)
    assert np.isfinite(rbm.score(X)) and rbm.sample(2).shape == (2, len(X[0]))


def test_copies_of_a_column_and_extreme_numbers():
    X = TABLE[["weight"]].assign(copy=TABLE.weight * 1e200, tiny=TABLE.weight * 1e-200)
    rbm = fitted(X, max_iter=20)
    assert_allclose(rbm.impute(X.assign(tiny=np.nan)).tiny, X.tiny, rtol=0.1)
    assert -np.inf < rbm.score(X.assign(tiny=1e300)) < rbm.score(X) - 1000


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([np.inf, *range(119)], ValueError, "infinity"),
        ([-np.inf, 1] * 60, ValueError, "infinity"),
        ([[1, 2]] * 120, TypeError, "list"),
        (TABLE.weight * 1j, ValueError, "Complex"),
    ],
)
def test_a_column_that_is_not_what_it_seems_is_named(values, error, message):
    with pytest.raises(error, match=message) as caught:
        fitted(TABLE.assign(odd=values))
    assert "'odd'" in str(caught.value)


def test_column_types_settle_what_a_column_is():
    X = TABLE.assign(text=TABLE.weight.astype(str), code=TABLE.age.astype(str))
    types = {"text": "continuous", "code": "categorical", 2: "categorical"}
    rbm = fitted(X, column_types=types)
    assert [rbm.column_types_[name] for name in ("text", "code", "age")] == list(types.values())
    assert float(rbm.impute(X.assign(text=X.text.mask(X.index == 0))).text[0]) > 0
    with pytest.raises(ValueError, match=r"'text' should hold numbers, but has the value 'x'"):
        rbm.score(X.assign(text="x"))
    with pytest.raises(ValueError, match="'age' continuous, but in the fitted model"):
        rbm.set_params(column_types={"age": "continuous"}).partial_fit(X)


def test_decimals_are_numbers():
    X = pl.DataFrame({"price": [None, *(Decimal(n) / 4 for n in range(40))]})
    rbm = fitted(X)
    assert rbm.column_types_ == {"price": "continuous"}
    assert rbm.impute(X).schema == X.schema and rbm.impute(X)[1:].equals(X[1:])
    quarters = 4 * rbm.sample(500, 0)["price"].cast(pl.Float64).to_numpy()
    assert set(range(1, 39)) <= set(quarters) <= set(range(40))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rbm: fitted(TABLE, column_types={"kind": "ordinal"}), "'kind' has no known order"),
        (lambda rbm: fitted(TABLE, column_types={"kind": "datetime"}), "'kind' should hold date"),
        (lambda rbm: fitted(TABLE, column_types={"age": "derived"}), "determine 'age'"),
        (lambda rbm: fitted(TABLE, column_types={"size": "continuous"}), "names the column 'size'"),
        (
            lambda rbm: fitted(TABLE, column_types={"age": "number"}),
            "must be 'categorical'.* 'continuous'",
        ),
        (lambda rbm: fitted(TABLE, column_types=["age"]), "'auto' or a dict"),
        (lambda rbm: fitted(HOLED, learning_rate=1e6, max_iter=50), "diverged.*learning_rate"),
        (lambda rbm: fitted(HOLED, learning_rate=1e30, optimizer="sgd", max_iter=50), "diverged"),
        (lambda rbm: fitted(TABLE[:0]), "at least one row"),
        (lambda rbm: fitted(sparse.eye(4)), "[Ss]parse"),
        (lambda rbm: fitted(as_polars(OBJECTS).lazy()), "Collect"),
        (lambda rbm: rbm.set_params(n_scales=2).partial_fit(TABLE), "n_scales=2"),
        (lambda rbm: rbm.predict_proba(TABLE, "age"), "'age' has no categories"),
        (lambda rbm: rbm.predict_proba(TABLE.drop(columns="age"), "kind"), "missing:\n- age"),
        (lambda rbm: rbm.sample(1, given={"kind": "z"}), r"'z'.*\['a', 'b', 'c'\]"),
        (lambda rbm: rbm.sample(1, given={"age": "old"}), "'age' should hold numbers"),
        (lambda rbm: rbm.sample(1, given={7: 1}), "given names the column 7"),
        (lambda rbm: rbm.transform(TABLE[TABLE.columns[::-1]]), "same order"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(fitted(TABLE))


def column_of(numbers):
    return NumberCodec().fitted(1.0 * numbers, np.ones(len(numbers)))


def test_spikes_are_masses_and_rounding_is_not():
    rounded = RNG.normal(0, 3, 5000).round()
    assert not len(column_of(rounded).masses)
    assert list(column_of(np.append(rounded, [2] * 3000)).masses) == [2]
    assert list(column_of(RNG.normal(size=5000).clip(-1.5, 1)).masses) == [-1.5, 1]
    assert not len(column_of(np.repeat(RNG.normal(size=30), 20)).masses)


@pytest.mark.parametrize(
    "numbers", [RNG.lognormal(size=3000), -RNG.gamma(2, size=3000), RNG.standard_t(2, 3000)]
)
def test_the_warp_makes_a_column_about_normal(numbers):
    warped = column_of(numbers).warp.forward(numbers)
    assert_allclose(
        np.quantile(warped, [0.023, 0.16, 0.5, 0.84, 0.977]), [-2, -1, 0, 1, 2], atol=0.2
    )


@given(st.sampled_from([0.01, 0.25, 1, 50]), st.sampled_from([0, 7]), st.sampled_from([1, -1]))
def test_drawn_numbers_keep_the_step_and_the_range_and_avoid_the_masses(step, spike, sign):
    numbers = (sign * step * np.append(np.arange(900) % 30, [spike] * 300)).round(2)
    drawn = column_of(numbers)._ordinary(np.append(np.linspace(-4, 4, 500), [-1e4, 1e4]))
    assert set(drawn) == set(numbers) - {numbers[-1]}


def test_a_column_of_few_uneven_values_gets_only_those():
    values = np.round(RNG.lognormal(size=20), 3)
    column = column_of(RNG.choice(values, 1000))
    assert set(column._ordinary(np.linspace(-3, 3, 2000))) == set(values)
    wider = column.updated(RNG.lognormal(size=3000))
    assert len(set(wider._ordinary(np.linspace(-3, 3, 2000)))) > 300
