"""Reading large, sparse and wide data."""

import numpy as np
import pytest
from helpers import BITS, assert_same_model, data_for, quick
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM, Whitener
from sklearn_grbm._data import moments, rows


@pytest.mark.filterwarnings("ignore:sigma stopped")
@pytest.mark.parametrize("storage", ["sparse", "memmap"])
def test_large_input_is_read_a_little_at_a_time(array_estimator, storage, tmp_path, monkeypatch):
    X = np.maximum(data_for(array_estimator, 5000, 30), 0).astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    stored = sparse.csr_array(X) if storage == "sparse" else np.load(tmp_path / "X.npy", "r")
    expected, sizes, dense = quick(array_estimator, max_iter=1).fit(X), [], rows.dense
    monkeypatch.setattr(rows, "dense", lambda block: sizes.append(block.shape[0]) or dense(block))
    assert rows.Rows.of(stored, lambda block: block).matrix is stored
    rbm = quick(array_estimator, max_iter=1).fit(stored)
    assert rbm.score(stored) == pytest.approx(expected.score(X))
    assert_allclose(rbm.transform(stored), expected.transform(X), atol=1e-5)
    assert 0 < max(sizes) <= 1024


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_wide_data_needs_no_square_matrix():
    X = np.random.default_rng(0).normal(size=(20, 100_000))
    rbm = quick(GaussianBinaryRBM, 2, max_iter=1).fit(X)
    assert rbm.whitener_.method == "standardize"
    assert np.isfinite(rbm.denoise(X[:2], 1.0)).all()
    white = rbm.set_params(whiten="zca").fit(X).whitener_.transform(X)
    assert_allclose(white.T @ white / 20, np.eye(19), atol=1e-8)
    with pytest.raises(ValueError, match="limit is 16,384 columns"):
        rbm.denoise(X[:2], 1.0)


def test_a_whitening_that_is_large_on_both_sides_is_refused(monkeypatch):
    monkeypatch.setattr(moments, "_MAX_ROOT_SIZE", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 numbers"):
        Whitener().fit(np.random.default_rng(0).normal(size=(40, 40)))


@pytest.mark.parametrize("n_chunks", [1, 3, 30])
@pytest.mark.parametrize("n_columns", [4, 29, 31, 80])
def test_the_root_of_any_shape_gives_the_covariance(n_columns, n_chunks):
    X = np.random.default_rng(0).normal(size=(30, n_columns)) + 5
    root = moments.Moments.empty(n_columns, full=True).updated(np.array_split(X, n_chunks)).root
    assert len(root) <= min(n_columns, 30 + n_chunks)
    assert_allclose(root.T @ root / 30, np.cov(X.T, bias=True), atol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, np.float64])
def test_bits_read_in_place_give_the_model_that_a_copy_gives(dtype):
    X, rbm = BITS[:300].astype(dtype), quick(BernoulliRBMInductive, 4, max_iter=2)
    assert_same_model(clone(rbm).fit(X), rbm.fit(np.asfortranarray(X)))
