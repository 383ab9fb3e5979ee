"""The inputs that users bring."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import BITS, ESTIMATORS, assert_same_model, data_for, quick
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import states
from scipy import sparse
from scipy.special import logsumexp
from sklearn.datasets import load_diabetes, make_swiss_roll
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, Whitener

WHITENINGS = pytest.mark.parametrize("whiten", ["zca", "standardize", None])
REAL = data_for(GaussianBinaryRBM, 400)
READERS = {
    **{name: () for name in ("transform", "score_samples", "free_energy", "reconstruct", "impute")},
    **{"score": (), "gibbs": (), "denoise": (0.1,), "partial_fit": ()},
}


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    **{name: lambda X, name=name: X.astype(name) for name in ("?", "u1", "i8", "f2", ">f8", "O")},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "boolean", 2: "Float32"}),
    "polars": pl.DataFrame,
    "csr-bool": lambda X: sparse.csr_matrix(X, dtype=bool),
    "csc-uint8": lambda X: sparse.csc_array(X, dtype=np.uint8),
    "coo": sparse.coo_array,
}


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_results(estimator, form):
    X = data_for(BernoulliRBMInductive, 120)
    other = FORMS[form](X.copy())
    first, second = (quick(estimator, max_iter=3, verbose=1).fit(rows) for rows in (X, other))
    for name, arguments in READERS.items():
        expected, actual = (
            getattr(first, name)(X, *arguments),
            getattr(second, name)(other, *arguments),
        )
        if name != "partial_fit":
            assert_array_equal(actual, expected)
    assert_same_model(first, second)
    assert_array_equal(other.toarray() if sparse.issparse(other) else np.array(other, float), X)


@pytest.mark.parametrize("method", ["fit", *READERS])
def test_bad_input_is_refused_by_every_method(estimator, method):
    table = pd.DataFrame(data_for(estimator), columns=list("abcdef"))
    call = getattr(quick(estimator, max_iter=1).fit(table), method)
    faults = [
        (table.assign(b=np.inf), "infinity"),
        (table.assign(b="north"), "Column 'b'.*convert string"),
        (table.assign(b="north").astype({"b": "category"}), "Column 'b'"),
        (table.assign(c=pd.Timestamp(2020, 1, 1)), "Column 'c'"),
        (table[:0], "0 sample"),
    ]
    if method != "impute":
        faults += [
            (table.assign(b=np.nan), "NaN"),
            (table.astype("Float64").assign(b=pd.NA), "NaN|NA"),
        ]
    if method != "fit":
        faults += [(table[list("bacdef")], "same order"), (table[list("abc")], "missing")]
    for rows, message in faults:
        with pytest.raises(ValueError, match=message):
            call(rows, *READERS.get(method, ()))


def test_one_row():
    with pytest.raises(ValueError, match="1 sample"):
        GaussianBinaryRBM().fit(REAL[:1])
    assert quick(GaussianBinaryRBM).fit(REAL).score_samples(REAL[:1]).shape == (1,)


@WHITENINGS
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e8), (1e3, -1e8)])
def test_units_do_not_matter(whiten, factor, shift):
    X = np.c_[REAL, np.ones(len(REAL))]
    plain, moved = (
        quick(GaussianBinaryRBM, 4, whiten=whiten).fit(rows) for rows in (X, factor * X + shift)
    )
    expected = plain.score_samples(X) - 7 * np.log(factor)
    assert_allclose(moved.score_samples(factor * X + shift), expected, atol=1e-3)
    assert_allclose(moved.transform(factor * X + shift), plain.transform(X), atol=1e-3)


def test_raw_diabetes():
    X = load_diabetes(scaled=False, as_frame=True).data
    with pytest.warns(UserWarning, match=r"floor.*column\(s\) sex\b"):
        rbm = GaussianBinaryRBM(random_state=0).fit(X[:300])
    assert rbm.sigma_[1] == pytest.approx(0.05, rel=0.05)
    assert rbm.score(X[300:]) > GaussianMixture().fit(X[:300].values).score(X[300:].values)


@pytest.mark.filterwarnings("ignore:sigma stopped", "ignore::sklearn_grbm.LikelihoodWarning")
@pytest.mark.parametrize("max_iter", ["auto", 100])
def test_a_two_valued_column_does_not_derail_training(max_iter):
    roll = make_swiss_roll(3000, noise=0.3, random_state=0)[0]
    X = np.c_[roll, np.random.default_rng(0).random(3000) < 0.3]
    rbm = GaussianBinaryRBM(max_iter=max_iter, ais_steps=300, random_state=0).fit(X[:2000])
    assert rbm._state["n_updates"] > 1000
    assert rbm.sample(2000, 0)[:, 3].mean() == pytest.approx(0.3, abs=0.05)


def test_bits_under_a_high_threshold():
    rbm = quick(BernoulliRBMInductive, binarize=7).fit(BITS[:200] * 16)
    assert rbm.impute([[16] * 63 + [np.nan]]).max() == 1
    with pytest.warns(UserWarning, match="binarize=7 makes every value the same"):
        rbm.transform(rbm.sample(5, 0))


def test_a_mostly_zero_column_is_named():
    X = np.c_[REAL, (np.arange(len(REAL)) % 20 == 0) * REAL[:, 0]]
    with pytest.warns(UserWarning, match=r"column\(s\) 6\."):
        quick(GaussianBinaryRBM, 6).fit(X)


@pytest.mark.parametrize(
    ("X", "rank"),
    [
        (np.c_[REAL, np.full(len(REAL), 0.1)], 6),
        (np.c_[REAL, REAL[:, :2] * 1e5], 6),
        ((REAL - REAL.mean(axis=1, keepdims=True)).astype(np.float32), 5),
        (REAL.T, 5),
    ],
    ids=["constant", "duplicate", "mean-removed", "wide"],
)
def test_deficient_data(X, rank):
    rbm = quick(GaussianBinaryRBM, whiten="zca").fit(X)
    assert rbm.whitener_.rank_ == len(rbm.sigma_) == rank
    off = X[:1].copy()
    off[0, -1] += X[:, -1].std() + 1
    assert -np.inf < rbm.score(off) < rbm.score_samples(X).min() - 1000
    assert np.abs(rbm.transform(off) - rbm.transform(X[:1])).max() < 0.9
    assert np.isfinite(quick(GaussianBinaryRBM).fit(X).score(off))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_far_outlier_gets_the_lowest_finite_score(dtype):
    rbm = quick(GaussianBinaryRBM).fit(REAL.astype(dtype))
    X = np.vstack([REAL, 1e4 * REAL.std(axis=0)]).astype(dtype)
    scores = rbm.score_samples(X)
    assert np.isfinite(scores).all() and np.isfinite(rbm.transform(X)).all()
    assert scores.argmin() == len(REAL)


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflows"):
        GaussianBinaryRBM().fit(REAL * 1e200)
    with pytest.raises(ValueError, match="row 0 overflows"):
        quick(GaussianBinaryRBM).fit(REAL).score(REAL * 1e200)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_pixels_and_spins_warn_and_fit_as_bits(low, high):
    X = np.where(BITS[:300], high, low)
    with pytest.warns(UserWarning, match=f"ranges from {low} to {high}.*binarize"):
        rbm = quick(BernoulliRBMInductive).fit(X)
    assert_same_model(rbm, quick(BernoulliRBMInductive).fit(BITS[:300]))
    with_threshold = quick(BernoulliRBMInductive, binarize=0.5).fit(X)
    assert with_threshold.score(X) == rbm.score(BITS[:300])


def test_probabilities_are_drawn_in_fit_and_rounded_in_scores():
    X = np.full((500, 3), [0.2, 0.5, 0.9])
    X[0] = 0.3
    rbm = quick(BernoulliRBMInductive, 2, max_iter=100).fit(X)
    cube = states(3)
    assert_allclose(np.exp(rbm.score_samples(cube)) @ cube, X[1], atol=0.02)
    assert rbm.score(X[1:2]) == rbm.score([[0, 1, 1]])


@pytest.mark.filterwarnings("ignore:Scores count only")  # The outlier squeezes the other rows.
def test_min_max_scaler_output():
    quick(BernoulliRBMInductive).fit(BITS[:100] * (1 + 2e-16) - 1e-17)
    X = np.vstack([REAL, 30 * np.ones(6)])
    pipeline = make_pipeline(MinMaxScaler(), quick(BernoulliRBMInductive))
    with pytest.warns(UserWarning, match="clipped"):
        assert np.isfinite(cross_val_score(pipeline, X, cv=2, error_score="raise")).all()


@pytest.mark.parametrize("method", ["zca", "pca"])
@pytest.mark.parametrize("n_rows", [100, 10_000])
def test_whitener(method, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, 4)) * [0.1, 1, 3, 10] + 100
    whitener = Whitener(method).fit(X)
    white, (variances, vectors) = whitener.transform(X), np.linalg.eigh(np.cov(X.T, bias=True))
    assert_allclose(white.T @ white / n_rows, np.eye(4), atol=1e-8)
    assert_allclose(whitener.inverse_transform(white), X)
    assert whitener.log_det_ == pytest.approx(-np.log(variances).sum() / 2)
    principal = (vectors / np.sqrt(variances)).T
    if method == "zca":
        assert_allclose(whitener.components_, vectors @ principal, atol=1e-7)
    else:
        assert_allclose(abs(whitener.components_), abs(principal[::-1]), atol=1e-7)


@WHITENINGS
def test_a_stream_whose_columns_wake_up_late(whiten):
    X = REAL.copy()
    X[:100, 2] = 0
    rbm = GaussianBinaryRBM(6, whiten=whiten, random_state=0)
    for chunk in np.split(X, [1, 2, 3, 100]) + [X] * 100:
        assert np.isfinite(rbm.partial_fit(chunk).score(X[:3]))
    assert (
        rbm.score(X)
        > quick(GaussianBinaryRBM, 6, whiten=whiten, max_iter=100).fit(X).score(X) - 0.3
    )


def options_of(estimator):
    rules = estimator._rules
    names = [
        name for name, rule in rules.items() if all(isinstance(o, str | bool | None) for o in rule)
    ]
    choices = {name: st.sampled_from(rules[name]) for name in names}
    choices |= {
        "batch_size": st.sampled_from([1, 7, 1000]),
        "learning_rate": st.sampled_from(["auto", 1e-5, 0.5, 30.0]),
        "momentum": st.sampled_from([0.0, 0.9]),
        "max_update_norm": st.sampled_from([None, 0.01]),
        "n_init": st.integers(1, 2),
        "n_chains": st.sampled_from(["auto", 1]),
        "n_gibbs_steps": st.integers(1, 2),
    }
    del choices["partition"]
    return st.tuples(st.just(estimator), st.fixed_dictionaries({}, optional=choices))


@settings(max_examples=150)
@given(
    st.sampled_from(ESTIMATORS).flatmap(options_of),
    st.tuples(st.sampled_from([1, 2, 3, 30, 130]), st.integers(1, 5), st.integers(1, 10)),
    st.sampled_from(["f8", "f4", "i4", "?"]),
    st.sampled_from([1e-8, 1, 1e6]),
    st.sampled_from(["fit", "partial_fit"]),
)
def test_any_fit_is_finite_and_normalised_or_clearly_refused(case, sizes, dtype, scale, method):
    (estimator, options), (n_rows, n_columns, n_hidden) = case, sizes
    X = (scale * data_for(GaussianBinaryRBM, n_rows, n_columns)).astype(dtype)
    rbm = quick(estimator, n_hidden, max_iter=3, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            getattr(rbm, method)(X)
        except ValueError as error:
            assert "learning_rate" in str(error) or "1 sample" in str(error)
            return
        outputs = rbm.score_samples(X), rbm.transform(X), rbm.gibbs(X), rbm.sample(3, 0)
        assert all(np.isfinite(output).all() for output in (*outputs, rbm.denoise(X[:2], 0.1)))
        if estimator is BernoulliRBMInductive:
            assert logsumexp(rbm.score_samples(states(n_columns))) == pytest.approx(0, abs=1e-8)
        elif (
            n_columns == 1 and X.std() > 0 and options.get("learning_rate") in (None, "auto", 1e-5)
        ):
            width = 30 * (
                1 if options.get("variance") == "fixed" and rbm.whitener_ is None else X.std()
            )
            axis, step = np.linspace(
                X.mean() - width, X.mean() + width, 2001, retstep=True, dtype=float
            )
            if scale < 1e6 or options.get("variance") != "fixed":
                assert np.exp(rbm.score_samples(axis[:, None])).sum() * step == pytest.approx(
                    1, abs=1e-3
                )


def test_scores_warn_when_their_threshold_drops_most_of_the_mass():
    weights = 0.3 * (np.random.default_rng(0).random((200, 8)) < 0.4)
    rbm = quick(BernoulliRBMInductive, 3).fit(weights)
    rbm.transform(weights)
    with pytest.warns(UserWarning, match="gives 0 ones.*binarize"):
        rbm.score(weights)
    rbm.set_params(binarize=0).fit(weights).score(weights)
