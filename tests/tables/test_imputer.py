"""``RBMImputer`` as one of scikit-learn's imputers."""

import inspect
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import mixed_table, quick, with_holes
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.impute.tests import test_common as suite
from sklearn.linear_model import LinearRegression

from sklearn_grbm import MixedRBM, RBMImputer

ROWS, MODEL = with_holes(mixed_table(80)), MixedRBM(4, max_iter=5)


def suite_cases():
    for name, test in inspect.getmembers(suite, inspect.isfunction):
        if name.startswith("test_") and "sparse" not in name:
            marks = [mark.args for mark in test.pytestmark if mark.name == "parametrize"]
            grid = {key: values for key, values in marks if key != "imputer"}
            for values in product(*grid.values()):
                yield pytest.param(test, dict(zip(grid, values, strict=True)), id=f"{name}{values}")


@pytest.mark.parametrize(("test", "arguments"), list(suite_cases()))
def test_the_imputer_suite(test, arguments):
    test(imputer=RBMImputer(MODEL), **arguments)


def test_it_fills_as_its_model_does_and_seeds_it():
    weights = np.arange(80)
    imputer = RBMImputer(MODEL, random_state=3).fit(ROWS, sample_weight=weights)
    model = clone(MODEL).set_params(random_state=3).fit(ROWS, sample_weight=weights)
    assert_frame_equal(imputer.transform(ROWS), model.impute(ROWS))
    with pytest.raises(ValueError, match="estimator must be None or a MixedRBM"):
        RBMImputer(LinearRegression()).fit(ROWS)


def test_calls_draw_anew_and_a_seed_fixes_their_sequence():
    X = np.random.default_rng(0).normal(size=(300, 2))
    imputer = RBMImputer(quick(MixedRBM, 2), sample_posterior=True, random_state=0)
    first, second = (
        [each.transform([[0, np.nan]])[0, 1] for _ in range(60)]
        for each in (clone(imputer).fit(X), clone(imputer).fit(X))
    )
    assert first == second and np.std(first) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("form", [lambda x: x, pl.from_pandas, pa.table, pd.DataFrame.to_numpy])
def test_set_output_gives_typed_columns(form, output):
    imputer = RBMImputer(MODEL, add_indicator=True).set_output(transform=output)
    filled = imputer.fit_transform(form(ROWS.astype({"member": "boolean"})))
    assert type(filled).__module__.startswith(output) and filled.shape == (80, 10)
    assert list(filled.columns) == list(imputer.get_feature_names_out())
    kinds = [np.asarray(filled[name]).dtype.kind for name in filled.columns]
    assert kinds[1:] == [*"fffbiiiii"]


def test_a_marker_and_an_empty_column_in_a_frame():
    X = ROWS.assign(kind=ROWS.kind.fillna("lost"), empty=np.nan)
    imputer = RBMImputer(MODEL, missing_values="lost").fit(X)
    assert_frame_equal(
        imputer.transform(X), RBMImputer(MODEL).fit_transform(X.replace("lost", None))
    )
    assert list(imputer.transform(X)) == list(ROWS)
    assert_array_equal(imputer.set_params(keep_empty_features=True).transform(X)["empty"], 0)
