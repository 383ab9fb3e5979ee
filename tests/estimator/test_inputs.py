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

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM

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
            causes = "learning_rate", "1 sample", "whiten='learned' learns the noise"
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
