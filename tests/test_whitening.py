"""The public whitening transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from sklearn_grbm import Whitener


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


def spread_rows(n_rows=500):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, 5)) @ rng.normal(size=(5, 5)) * [0.1, 1, 3, 10, 1] + 100


@pytest.mark.parametrize("method", ["zca", "pca"])
@pytest.mark.parametrize("n_components", [1, 3, 5])
@pytest.mark.parametrize("has_copy", [False, True])
def test_n_components_keeps_what_pca_keeps(method, n_components, has_copy):
    X = spread_rows()[:, [0, 1, 2, 3, 4] + [1] * has_copy]
    whitener, pca = Whitener(method, n_components=n_components).fit(X), PCA(n_components).fit(X)
    white = whitener.transform(X)
    assert_allclose(white.T @ white / len(X), np.eye(n_components), atol=1e-8)
    assert_allclose(white, (X - whitener.mean_) @ whitener.components_.T, atol=1e-8)
    assert_allclose(whitener.inverse_transform(white), pca.inverse_transform(pca.transform(X)))
    assert len(whitener.get_feature_names_out()) == whitener.rank_ == n_components
    if not has_copy:
        assert whitener.log_det_ == pytest.approx(-np.log(pca.transform(X).std(axis=0)).sum())
    if method == "pca":
        assert_allclose(abs(white), abs(pca.transform(X) / pca.transform(X).std(axis=0)), atol=1e-6)


def test_zca_of_the_leading_components_stays_near_the_columns():
    X = np.random.default_rng(0).normal(size=(2000, 4)) * [10, 0.1, 10, 0.1]
    white = Whitener(n_components=2).fit_transform(X)
    assert_allclose(white, X[:, [0, 2]] / 10, atol=0.2)


def test_n_components_that_cannot_be_given():
    X = spread_rows()
    with pytest.warns(UserWarning, match="varies in only 5 direction"):
        assert_allclose(Whitener(n_components=6).fit_transform(X), Whitener().fit_transform(X))
    with pytest.raises(ValueError, match="Use method='pca'"):
        Whitener("standardize", n_components=2).fit(X)
    with pytest.raises(ValueError, match="n_components"):
        Whitener(n_components=0).fit(X)
