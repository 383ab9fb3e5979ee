"""Very sparse rows, which are computed with by their non-zeros."""

import numpy as np
import pytest
from helpers import quick
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm._data import rows

pytestmark = pytest.mark.filterwarnings("ignore:sigma stopped", "ignore:The model fits")

RNG = np.random.default_rng(0)
BITS = 1.0 * (RNG.random((300, 600)) < 0.03)
COUNTS = BITS * RNG.integers(1, 5, BITS.shape)


def in_two_parts(X):
    """A CSR matrix that stores each cell as two halves."""
    X = sparse.csr_array(X)
    return sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr))


@pytest.mark.parametrize("form", [sparse.csr_matrix, in_two_parts])
@pytest.mark.parametrize(
    ("kind", "params", "X"),
    [
        (BernoulliRBMInductive, {}, BITS),
        (BernoulliRBMInductive, {}, COUNTS / 4),
        (BernoulliRBMInductive, {"binarize": 2}, COUNTS),
        (BernoulliRBMInductive, {"binarize": -1}, -COUNTS),
        (GaussianBinaryRBM, {}, COUNTS),
        (GaussianBinaryRBM, {"whiten": None, "variance": "spherical"}, COUNTS),
        (GaussianBinaryRBM, {"whiten": "zca"}, COUNTS),
        (GaussianBinaryRBM, {"n_scales": 3}, COUNTS),
    ],
)
def test_features_and_free_energies_are_those_of_dense_rows(kind, params, X, form):
    rbm = quick(kind, max_iter=2, **params).fit(X)
    assert_allclose(rbm.transform(form(X)), rbm.transform(X), atol=1e-10)
    assert_allclose(rbm.free_energy(form(X)), rbm.free_energy(X), atol=1e-8)


def test_a_constant_column_keeps_its_part_of_the_free_energy():
    X = COUNTS * (np.arange(600) != 7)
    rbm = quick(GaussianBinaryRBM, max_iter=2).fit(X)
    assert_allclose(rbm.free_energy(sparse.csr_array(COUNTS)), rbm.free_energy(COUNTS))


@pytest.mark.parametrize("weights", [None, np.arange(300) % 3 + 1])
@pytest.mark.parametrize(
    "params", [{}, {"sampler": "cd"}, {"sampler": "pt"}, {"n_components": 4}, {"principle": "pl"}]
)
def test_training_takes_the_path_of_dense_rows(params, weights):
    rbm = quick(BernoulliRBMInductive, max_iter=2, optimizer="sgd").set_params(**params)
    expected = rbm.fit(BITS, sample_weight=weights).free_energy(BITS)
    rbm.fit(sparse.csr_array(BITS), sample_weight=weights)
    assert_allclose(rbm.free_energy(BITS), expected, atol=1e-4)


def test_fractions_are_learned_as_probabilities():
    X = BITS / 4
    dense, stored = (
        quick(BernoulliRBMInductive, max_iter=100).fit(form(X)).sample(3000, 0).mean()
        for form in (np.asarray, sparse.csr_array)
    )
    assert stored == pytest.approx(dense, rel=0.1) and stored == pytest.approx(X.mean(), rel=0.3)


def test_the_rows_are_never_made_dense(array_estimator, monkeypatch):
    X, sizes, toarray = sparse.csr_array(np.tile(BITS, (10, 1))), [], sparse.csr_array.toarray
    rbm = quick(array_estimator, max_iter=1).fit(X)
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda self: sizes.append(self.shape[0]) or toarray(self)
    )
    rbm.transform(X), rbm.free_energy(X)
    assert sum(sizes) <= rows._rows_per_chunk(X)  # One chunk is examined for a warning.
    if array_estimator is BernoulliRBMInductive:
        counts = []
        for n_epochs in 1, 3:
            sizes.clear()
            rbm.set_params(max_iter=n_epochs, balance_modes=False).fit(X)
            counts.append(sum(sizes))
        assert counts[0] == counts[1]
