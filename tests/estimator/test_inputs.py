"""The inputs that users bring."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    ESTIMATORS,
    assert_same_model,
    data_for,
    quick,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracle import states
from scipy import sparse
from scipy.special import logsumexp

from sklearn_grbm import (
    BernoulliRBMInductive,
    GaussianBinaryRBM,
    ICADensity,
    MixedRBM,
    Whitener,
    amari_error,
    datasets,
)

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
    "pandas-sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)),
    "polars": pl.DataFrame,
    "decimal": lambda X: pl.DataFrame(X).cast(pl.Decimal(10, 3)),
    "text": lambda X: X.astype(float).astype(str),
    "csr-bool": lambda X: sparse.csr_matrix(X, dtype=bool),
    "csc-uint8": lambda X: sparse.csc_array(X, dtype=np.uint8),
    "coo": sparse.coo_array,
}


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_results(array_estimator, form):
    X = data_for(BernoulliRBMInductive, 120)
    other = FORMS[form](X.copy())
    first, second = (quick(array_estimator, max_iter=3, verbose=1).fit(rows) for rows in (X, other))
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
def test_bad_input_is_refused_by_every_method(array_estimator, method):
    table = pd.DataFrame(data_for(array_estimator), columns=list("abcdef"))
    call = getattr(quick(array_estimator, max_iter=1).fit(table), method)
    faults = [
        (table.assign(b=np.inf), "infinity"),
        (table.assign(b="north"), "Column 'b'.*'north'"),
        (table.assign(b="north").astype({"b": "category"}), "Column 'b'"),
        (table.assign(c=pd.Timestamp(2020, 1, 1)), "Column 'c'"),
        (table.assign(c=pd.Period("2020-01")), "Column 'c'"),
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


@pytest.mark.parametrize("kind", [GaussianBinaryRBM, BernoulliRBMInductive, ICADensity, Whitener])
@pytest.mark.parametrize("library", [pd, pl])
def test_missing_cells_and_text_are_named_with_the_estimator_that_takes_them(kind, library):
    columns = {"a": [0.0, 1.0, 0.5], "c": [1.0, 0.0, 0.0]}
    for cells in [0.0, None, 1.0], [0.0, np.nan, 1.0], ["north", "south", None]:
        with pytest.raises(ValueError, match=r"[Cc]olumn(\(s\))? 'b'.*MixedRBM"):
            kind().fit(library.DataFrame(columns | {"b": cells}))
    for X in [[0.0, "north"], [1.0, "south"]], sparse.csr_array([[0, np.nan], [1, 0]]):
        with pytest.raises(ValueError, match=r"[Cc]olumn(\(s\))? 1\b.*MixedRBM"):
            kind().fit(X)


def test_polars_dates_are_named():
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2020, 1, 30), eager=True)
    table = pl.DataFrame({"x": np.sin(np.arange(30)), "day": days})
    with pytest.raises(ValueError, match=r"'day'.* dates"):
        Whitener().fit(table)


@pytest.mark.parametrize("form", [np.ma.asarray, list])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_masked_cells_are_missing_cells(array_estimator, form, dtype):
    X = data_for(array_estimator).astype(dtype)
    is_hidden = np.eye(*X.shape, dtype=bool)
    masked, rbm = (
        form(np.ma.masked_equal(np.where(is_hidden, -9999, X), -9999)),
        quick(array_estimator),
    )
    for method in rbm.fit, rbm.fit(X).transform, rbm.score, ICADensity().fit, Whitener().fit:
        with pytest.raises(ValueError, match="masked cells in column"):
            method(masked)
    assert_array_equal(rbm.impute(masked), rbm.impute(np.where(is_hidden, np.nan, X)))
    assert_array_equal(rbm.transform(np.ma.asarray(X)), rbm.transform(X))


def test_a_list_of_masked_rows_is_a_table_with_missing_cells():
    X = np.ma.masked_greater(data_for(GaussianBinaryRBM), 3)
    rbm = quick(MixedRBM, 2, max_iter=1).fit(X)
    assert_array_equal(rbm.impute(list(X)), rbm.impute(X.filled(np.nan)))


def test_no_other_argument_loses_its_mask(array_estimator):
    X, rbm = data_for(array_estimator), quick(array_estimator, 2, max_iter=1)
    square, weights = np.ma.masked_equal(np.eye(2), 0), np.ma.masked_equal(np.arange(200), 3)
    for call in (
        lambda: rbm.fit(X, sample_weight=weights),
        lambda: rbm.fit(X).inverse_transform(square),
        lambda: array_estimator.from_parameters(square, [0, 0], [0, 0]),
        lambda: amari_error(square, np.eye(2)),
    ):
        with pytest.raises(ValueError, match="NaN"):
            call()


@pytest.mark.parametrize("kind", [*ESTIMATORS.values()])
def test_more_rows_than_memory_holds_are_refused(kind):
    rbm = quick(kind, 2, max_iter=1).fit(data_for(kind))
    for make in rbm.sample, datasets.make_laplace_mixture, datasets.load_patches:
        with pytest.raises(ValueError, match=r"=1,000,000,000,000 would not fit.* limit for"):
            make(10**12)
    with pytest.raises(ValueError, match=r"ais_chains .* limit"):
        rbm.set_params(ais_chains=10**10).log_partition()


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
    st.sampled_from([GaussianBinaryRBM, BernoulliRBMInductive]).flatmap(options_of),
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
            causes = "learning_rate", "1 sample", "learns the noise"
            assert any(cause in str(error) for cause in causes)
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
