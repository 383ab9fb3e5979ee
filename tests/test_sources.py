"""``analysis.separate_sources``."""

import numpy as np
import pytest
from helpers import BITS, quick
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, sparse

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm.analysis import separate_sources


def mixed(n_sources, seed=0, n_rows=2000):
    """Return Laplace sources, a mixing matrix with rows in very different units, and the rows."""
    rng = np.random.default_rng(seed)
    sources = rng.laplace(scale=0.5**0.5, size=(n_rows, n_sources))
    rotation = np.linalg.qr(rng.normal(size=(n_sources, n_sources)))[0]
    mixing = (rotation + 0.3 * np.eye(n_sources)) * np.logspace(-2, 2, n_sources)[:, None]
    return sources, mixing, sources @ mixing.T + 5


def with_filters(filters):
    """A model whose units are each half on at the rows' mean, which is 5 in every column."""
    return GaussianBinaryRBM.from_parameters(filters, -5 * filters.sum(1), 0 * filters[0])


def best_correlations(found, truth):
    return np.abs(np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :]).max(axis=1)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(0, 2))
def test_opposite_filters_give_one_source_each(seed, n_found, n_missed):
    sources, mixing, X = mixed(n_found + n_missed, seed)
    true = np.linalg.inv(mixing)[:n_found]
    idle = np.zeros((1, len(mixing)))
    result = separate_sources(with_filters(np.vstack([true, -3 * true, idle])), X)
    assert result.unmixing.shape == result.mixing.T.shape == (n_found, len(mixing))
    assert best_correlations(result.sources, sources[:, :n_found]).min() > 0.995
    assert_allclose(result.sources, (X - result.mean) @ result.unmixing.T)
    assert_allclose(result.sources.T @ result.sources / len(X), np.eye(n_found), atol=1e-9)
    least_squares = np.linalg.lstsq(result.sources, X - X.mean(axis=0), rcond=None)[0]
    assert_allclose(result.mixing, least_squares.T, atol=1e-6)
    assert (np.diff(np.linalg.norm(result.mixing, axis=0)) <= 0).all()
    assert_allclose(result.mixing.max(axis=0), np.abs(result.mixing).max(axis=0))


def test_n_sources_keeps_the_strongest_filters_unmixed():
    sources, mixing, X = mixed(3)
    filters = np.linalg.inv(mixing) * np.array([[1], [0.7], [2]])
    result = separate_sources(with_filters(np.vstack([filters, -filters])), X, n_sources=2)
    assert best_correlations(result.sources, sources[:, [0, 2]]).min() > 0.999


def test_a_model_from_a_random_start_finds_the_sources():
    sources, _, X = mixed(3, n_rows=10_000)
    X = X[:, [0, 1, 2, 1]]  # The copy adds no source.
    rbm = quick(GaussianBinaryRBM, 8, whiten="zca", init="random", max_iter=60).fit(X)
    result = separate_sources(rbm, X)
    assert result.sources.shape == (10_000, 3)
    assert best_correlations(result.sources, sources).min() > 0.98
    assert_allclose(result.sources @ result.mixing.T + result.mean, X, atol=1e-6)
    assert_allclose(separate_sources(rbm, sparse.csr_array(X)).sources, result.sources)


def test_sources_that_the_filters_cannot_give():
    _, mixing, X = mixed(3)
    first = np.linalg.inv(mixing)[0]
    rbm = with_filters(np.array([first, -first]))
    with pytest.warns(UserWarning, match="only 1 distinct source|leave sources mixed"):
        assert np.isfinite(separate_sources(rbm, X, 2).mixing).all()
    with pytest.raises(ValueError, match="Pass n_sources=2 or less"):
        separate_sources(rbm, X, 3)
    with pytest.raises(ValueError, match="n_sources"):
        separate_sources(rbm, X, 0)
    with pytest.raises(ValueError, match="No hidden unit's output varies"):
        separate_sources(rbm, X[[0, 0]])
    with pytest.raises(TypeError, match="must be a GaussianBinaryRBM"):
        separate_sources(quick(BernoulliRBMInductive).fit(BITS[:100]), BITS)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_triangle_and_a_square_wave(seed):
    time = np.linspace(0, 8, 2000)
    waves = np.c_[signal.sawtooth(2 * np.pi * time, 0.5), np.sign(np.sin(3 * time))]
    X = waves @ np.random.default_rng(seed).normal(size=(2, 2))
    rbm = GaussianBinaryRBM(4, whiten="zca", random_state=seed).fit(X)
    assert best_correlations(separate_sources(rbm, X).sources, waves).min() > 0.97


def test_filters_that_mix_or_miss_sources_get_a_warning():
    _, mixing, X = mixed(2)
    true = np.linalg.inv(mixing)
    with pytest.warns(UserWarning, match=r"mixed: .* only 0\.9\d .* Use ICADensity"):
        separate_sources(with_filters(np.array([[1, 0.4], [-0.4, 1]]) @ true), X)
    with pytest.warns(UserWarning, match=r"only 1 distinct source\(s\) of 2"):
        assert separate_sources(with_filters(np.outer([1, -1, 2, -2], true[0])), X).mixing.size == 2
