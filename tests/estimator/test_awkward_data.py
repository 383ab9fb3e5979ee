"""Rows and columns that a density would get wrong without a word."""

import copy
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import quick
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import bernoulli
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError

from sklearn_grbm import GaussianBinaryRBM, ICADensity, MixedRBM, Whitener, _ica, _whitening
from sklearn_grbm._data.discrete import two_valued
from sklearn_grbm._estimator.weights import merged_copies
from sklearn_grbm._model.gaussian import SIGMA_FLOOR

L = np.random.default_rng(0).laplace(size=(2000, 5))
MODELS = {
    "gaussian": lambda: quick(GaussianBinaryRBM),
    "ica": lambda: ICADensity(random_state=0),
    "whitener": Whitener,
    "mixed": lambda: quick(MixedRBM, 4, max_iter=3),
}


def rank_of(model):
    if isinstance(model, ICADensity):
        return len(model.components_)
    return getattr(model, "whitener_", model).rank_


def with_sentinel(value, rows=17, columns=slice(None)):
    X = L.copy()
    X[rows, columns] = value
    return X


@pytest.mark.parametrize("name", ["gaussian", "ica", "whitener"])
@pytest.mark.parametrize(
    ("value", "dtype"), [(-999, "f8"), (-99999, "f8"), (-99999, "f4"), (2**31 - 1, "f8")]
)
def test_a_sentinel_row_is_named_and_removes_no_direction(name, value, dtype):
    with pytest.warns(UserWarning, match=r"row\(s\) 17: row 17 has"):
        assert rank_of(MODELS[name]().fit(with_sentinel(value).astype(dtype))) == 5


def test_a_sentinel_row_costs_the_other_rows_only_one_wide_direction():
    X = with_sentinel(-99999)
    with pytest.warns(UserWarning, match="row 17"):
        rbm = GaussianBinaryRBM(random_state=0, max_iter=20).fit(X)
    one_gaussian = -np.linalg.slogdet(2 * np.pi * np.e * np.cov(X.T))[1] / 2
    assert rbm.score(L) > one_gaussian


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.parametrize("name", MODELS)
def test_sentinel_cells_are_named_with_their_column(name):
    table = pd.DataFrame(with_sentinel(9999, [3, 1500], 2), columns=list("abcde"))
    with pytest.warns(UserWarning, match=r"row\(s\) 3, 1500: row 3 has 9999 in column 'c'"):
        MODELS[name]().fit(table)


def test_a_sentinel_is_named_in_a_stream_unless_it_has_no_weight():
    rbm, X = quick(GaussianBinaryRBM).partial_fit(L[:200]), with_sentinel(-99999)
    rbm.partial_fit(X[:100], sample_weight=np.arange(100) != 17)
    with pytest.warns(UserWarning, match=r"row\(s\) 0:"):
        rbm.partial_fit(X[17:18])


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_and_sparse_columns_are_no_sentinels(seed):
    rng, shape = np.random.default_rng(seed), (5000, 2)
    spiked = (rng.random(shape) < 0.05) * rng.gamma(2, 1000, shape)
    X = np.c_[rng.lognormal(0, 2, shape), rng.standard_t(2, shape), spiked]
    with warnings.catch_warnings(action="error"):
        assert Whitener().fit(X).rank_ == 6


def under_a_hum(amplitude):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(3000, 6))
    return sources, sources @ rng.normal(size=(6, 7)) + amplitude * np.sin(np.arange(3000))[:, None]


@pytest.mark.parametrize(("amplitude", "dtype"), [(1e4, "f8"), (1e9, "f8"), (1e3, "f4")])
def test_weak_sources_are_found_under_a_strong_one(amplitude, dtype):
    sources, X = under_a_hum(amplitude)
    found = ICADensity(random_state=0).fit_transform(X.astype(dtype))
    assert found.shape[1] == Whitener().fit(X.astype(dtype)).rank_ == 7
    assert np.abs(np.corrcoef(sources.T, found.T)[:6, 6:]).max(axis=1).min() > 0.98


@pytest.mark.parametrize("whiten", ["zca", "learned"])
def test_an_rbm_models_weak_sources_under_a_strong_one(whiten):
    _, X = under_a_hum(1e8)
    rbm = quick(GaussianBinaryRBM, 14, whiten=whiten).fit(X)
    assert rbm.whitener_.rank_ == 7
    assert rbm.score(X) == pytest.approx(ICADensity(random_state=0).fit(X).score(X), abs=0.6)


@given(
    st.sampled_from(["f2", "f4", "f8"]),
    st.sampled_from([3, 20, 200]),
    st.sampled_from([0, 3]),
    st.booleans(),
)
def test_rounding_errors_are_no_direction(dtype, n_columns, offset, is_widened):
    X = (np.random.default_rng(0).normal(size=(400, n_columns)) + offset).astype(dtype)
    X -= X.mean(axis=1, keepdims=True, dtype="f8" if dtype == "f2" else dtype)
    assert Whitener().fit(X.astype("f8") if is_widened else X).rank_ == n_columns - 1


@pytest.mark.parametrize("name", ["gaussian", "ica", "mixed"])
@pytest.mark.parametrize("factor", [1e-170, 1e140])
def test_tiny_and_huge_units_give_the_scaled_result(name, factor):
    scaled, plain = (MODELS[name]().fit(X).score(X) for X in (L * factor, L))
    assert scaled + 5 * np.log(factor) == pytest.approx(plain, abs=0.02)


def test_a_column_too_small_to_divide_by_is_refused():
    with pytest.raises(ValueError, match=r"Column 1 .* Multiply it"):
        Whitener().fit(L * [1, 1e-305, 1, 1, 1])


@pytest.mark.parametrize("name", ["gaussian", "ica"])
def test_a_constant_column_is_named_by_fit_and_by_score(name):
    table = pd.DataFrame(L, columns=list("abcde"))
    with pytest.warns(UserWarning, match=r"Column\(s\) 'b', 'd' of X are constant"):
        model = MODELS[name]().fit(table.assign(b=1.0, d=0.0))
    fold = table[:200].assign(b=1.0, d=0.0)
    assert model.score(fold) > -6
    fold.loc[150, "d"] = 1
    with pytest.warns(UserWarning, match=r"Column\(s\) 'd' make .* row 150 loses"):
        model.score(fold)


def test_a_table_says_which_constant_column_costs_a_row():
    table = pd.DataFrame(L[:300, :2], columns=list("ab")).assign(c=1.5)
    rbm = MODELS["mixed"]().fit(table)
    with pytest.warns(UserWarning, match=r"'c' were constant.* 13\.8 nats"):
        assert rbm.score(table) - rbm.score(table.assign(c=2.0)) == pytest.approx(13.8, abs=0.05)


@pytest.mark.parametrize("kind", [GaussianBinaryRBM, MixedRBM])
def test_copies_of_rows_give_the_model_of_the_rows(kind):
    rng = np.random.default_rng(0)
    train, test = np.split(rng.permutation(load_wine().data), [100])
    plain, copied = (
        kind(8, random_state=0).fit(rows).score(test)
        for rows in (train, rng.permutation(np.repeat(train, 20, axis=0)))
    )
    assert copied == pytest.approx(plain, abs=1)


def test_copies_become_weights_but_a_common_row_stays_a_mass():
    X = np.vstack([L[:300], L[:100], np.zeros((90, 5))])
    rows, weights = merged_copies(X, np.arange(490.0), np.arange(5))
    assert_array_equal(rows, np.vstack([L[:300], np.zeros((90, 5))]))
    assert_array_equal(weights, np.r_[300:500:2, 100:300, 400:490])


@pytest.mark.parametrize("X", [L > 0, L[:, :2].round(), L[:, :1].round(2), np.tile(L[:4], (9, 1))])
def test_rows_that_repeat_by_chance_are_not_merged(X):
    rows, weights = merged_copies(X, None, np.arange(X.shape[1]))
    assert rows is X and weights is None


@pytest.mark.filterwarnings("ignore:sigma stopped", "ignore:The model gives its modes")
@pytest.mark.parametrize("n_ones", [1, 10, 30, 100, 150, 185, 9815, 9970])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_column_of_bits_with_any_share(n_ones, seed):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(10_000, 3))
    X[:, 2] = np.arange(10_000) < n_ones
    X = rng.permutation(X)
    one_gaussian = -np.log(2 * np.pi * np.e * X.var(axis=0)).sum() / 2
    gain = quick(GaussianBinaryRBM, max_iter=5, random_state=seed).fit(X).score(X) - one_gaussian
    # The best model has the bit's entropy, and noise at the floor in place of a unit variance.
    best = 0.5 - np.log(SIGMA_FLOOR) - bernoulli.entropy(n_ones / 10_000)
    assert gain > -0.5 if n_ones == 1 else gain == pytest.approx(best, abs=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_two_valued_columns_are_those_that_counting_finds(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=40) + (rng.random((500, 40)) < rng.choice([0, 0.01, 0.03, 0.5, 0.97], 40))
    X[rng.integers(500, size=10), rng.integers(40, size=10)] = 7  # A stray value in some columns.
    weights = rng.random(500) * np.where(X[:, 0] == X[:, 0].max(), 1e-9 if seed % 2 else 1, 1)
    expected = {}
    for index, column in enumerate(X.T):
        counts, share = Counter(column).values(), np.average(column != column[0], weights=weights)
        if len(counts) == 2 and min(counts) >= 10 and 1e-4 <= share <= 1 - 1e-4:
            expected[index] = column[0], column[column != column[0]][0], share
    found = two_valued(np.array_split(X, 1 + 3 * seed), weights)
    assert list(found.columns) == list(expected)
    assert_allclose(np.transpose(found[1:]), list(expected.values()))


@pytest.mark.parametrize(("name", "module"), [("ica", _ica), ("whitener", _whitening)])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_fit_leaves_the_estimator_as_it_was(name, module, error, monkeypatch):
    table = pd.DataFrame(L * [1, 2, 3, 4, 5], columns=list("abcde"))
    fitted, fresh = MODELS[name]().fit(table), MODELS[name]()
    untouched = copy.deepcopy(fitted)

    def fail(*arguments):
        raise error

    monkeypatch.setattr(module, "fit_leading_whitening", fail)
    for model in fitted, fresh:
        with pytest.raises(error):
            model.fit(table[list("edcba")])
    assert_allclose(fitted.transform(table), untouched.transform(table))
    with pytest.raises(NotFittedError):
        fresh.transform(table)
