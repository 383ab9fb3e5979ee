"""compare_with_fastica."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse, stats

from sklearn_grbm import GaussianBinaryRBM, ICADensity, compare_with_fastica
from sklearn_grbm.datasets import make_laplace_mixture

MIXTURE = make_laplace_mixture(8000, whiten=False, random_state=0)
X = MIXTURE.data
TRAIN, TEST = X[:5000], X[5000:]


def compare(train=TRAIN, test=TEST, **options):
    short = {"rbm": GaussianBinaryRBM(4, max_iter=5), "n_trials": 1, "random_state": 0}
    return compare_with_fastica(train, test, **short | options)


def test_the_table_feeds_pandas_and_names_the_winner():
    table = compare(mixing=MIXTURE.mixing, n_trials=2)
    frame = pd.DataFrame(table).set_index(["model", "trial"])
    assert frame.shape == (10, 4)
    gaussian = stats.multivariate_normal(TRAIN.mean(axis=0), np.cov(TRAIN.T, ddof=0))
    row = frame.loc["Gaussian", 1]
    assert row.train_log_likelihood == pytest.approx(gaussian.logpdf(TRAIN).mean())
    assert row.test_log_likelihood == pytest.approx(gaussian.logpdf(TEST).mean())
    assert np.isnan(row.amari_error)
    assert frame.loc["FastICA (laplace)"].amari_error.max() < 0.05
    assert frame.loc["GRBM"].test_log_likelihood.nunique() == 2
    scores = frame.groupby("model").test_log_likelihood.mean()
    lines, gap = str(table).splitlines(), scores.max() - scores["GRBM"]
    assert lines[2].startswith("FastICA (laplace)")
    assert lines[-1] == f"Best on the test rows: FastICA (laplace), {gap:.4f} nats above GRBM."
    assert str(pickle.loads(pickle.dumps(table))) == str(table)


def test_all_models_share_units_on_deficient_data():
    """A column that repeats the others, in other units, moves every score alike."""
    extend = 100 * np.array([[1.0, 0, 1], [0, 1, -2]])
    plain = compare(n_gaussians=1)["test_log_likelihood"]
    wide = compare(sparse.csr_array(TRAIN @ extend), TEST @ extend, n_gaussians=1)
    shift = wide["test_log_likelihood"] - plain
    np.testing.assert_allclose(shift, shift[3], atol=0.05)
    assert "Amari" not in str(wide)


def test_workers_and_the_length_of_mixing_columns_change_nothing():
    serial = compare(mixing=MIXTURE.mixing, n_trials=2)
    with parallel_config(backend="threading"):
        parallel = compare(mixing=MIXTURE.mixing * [100, -0.1], n_trials=2, n_jobs=2)
    for column in ("test_log_likelihood", "amari_error"):
        np.testing.assert_allclose(parallel[column], serial[column], rtol=1e-6)


def test_source_recovery_never_starts_from_ica():
    def score(init, **options):
        rbm = GaussianBinaryRBM(4, init=init, max_iter=2)
        table = compare(rbm=rbm, n_gaussians=1, **options)
        assert rbm.init == init
        assert not hasattr(rbm, "components_")
        return table["test_log_likelihood"][0]

    assert score("auto", mixing=MIXTURE.mixing) == score("random") != score("auto")


def test_too_few_units_have_no_amari_error():
    table = compare(mixing=MIXTURE.mixing, rbm=GaussianBinaryRBM(1, max_iter=2))
    assert np.isnan(table["amari_error"]).tolist() == [True, False, False, True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixing": np.eye(2), "rbm": GaussianBinaryRBM(init="ica")}, "init='random'"),
        ({"mixing": np.eye(3)}, "mixing must have shape"),
        ({"test": np.ones((4, 3))}, "X_test .* 3 features"),
        ({"test": [[0, np.nan]]}, "X_test .* NaN"),
        ({"train": np.ones((9, 2))}, "are the same"),
        ({"train": X[:2]}, "n_gaussians=3"),
        ({"n_trials": 0}, "n_trials must be"),
        ({"rbm": ICADensity()}, "rbm must be a GaussianBinaryRBM"),
    ],
)
def test_the_comparison_refuses(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**options)
