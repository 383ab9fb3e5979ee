"""The public whitening transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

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
