"""The start from independent components, before any training."""

import numpy as np
import pytest
from helpers import (
    LAPLACE,
)
from numpy.testing import assert_allclose
from oracle import finite_differences
from sklearn.decomposition import FastICA

from sklearn_grbm import GaussianBinaryRBM
from sklearn_grbm._training.starts import source_model


@pytest.mark.parametrize(("n_hidden", "floor"), [(1, -5.69), (5, -5.62), (8, -5.53), (40, -5.47)])
def test_the_ica_start_is_already_a_good_model(n_hidden, floor):
    mixing = np.random.default_rng(1).normal(size=(4, 4))
    X = LAPLACE @ mixing
    rbm = GaussianBinaryRBM(n_hidden, init="ica", learning_rate=1e-9, max_iter=1, random_state=0)
    assert rbm.fit(X[:10_000]).score(X[10_000:]) + np.linalg.slogdet(mixing)[1] > floor


def test_source_model_gradient():
    used = np.array([[True, True, True], [True, True, False]])
    data, point = (*source_model.histograms(LAPLACE[:500, :2]), used), LAPLACE[:15, 3] / 2

    def evaluate(flat):
        return source_model.losses_and_gradient(
            source_model.SourceModel.from_flat(flat, (2, 3)), *data
        )

    expected = finite_differences(lambda flat: evaluate(flat)[0].sum(), point)
    assert_allclose(evaluate(point)[1].flat(), expected, atol=1e-7)


def test_the_ica_start_survives_a_singular_iterate(monkeypatch):
    """FastICA in float32 can end on huge or NaN filters, depending on the processor's rounding."""
    fit, X = FastICA.fit, np.random.default_rng(0).laplace(size=(2000, 2))
    rbm = GaussianBinaryRBM(4, init="ica", max_iter=1, random_state=0)
    expected = rbm.fit(X).score(X)
    for damage in np.full((2, 2), 1e10), np.full((2, 2), np.nan):

        def damaged(ica, white, damage=damage):
            fit(ica, white)
            ica.components_ = damage if white.dtype == np.float32 else ica.components_
            return ica

        monkeypatch.setattr(FastICA, "fit", damaged)
        assert rbm.fit(X).score(X) == pytest.approx(expected, abs=0.01)
