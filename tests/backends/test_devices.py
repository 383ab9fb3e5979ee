"""Choosing a device, on a machine that may not have it."""

import pickle
import sys

import pytest
from helpers import data_for, quick
from numpy.testing import assert_array_equal

from sklearn_grbm import MixedRBM
from sklearn_grbm._backends import get_backend


def test_a_model_from_a_gpu_opens_without_torch(estimator, monkeypatch):
    X = data_for(estimator)
    rbm = quick(estimator).fit(X)
    expected = rbm.transform(X)
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "platform", "linux")
    opened = pickle.loads(pickle.dumps(rbm.set_params(device="cuda")))
    # A table's features are computed on the host.
    for method in opened.fit, opened.partial_fit if estimator is MixedRBM else opened.transform:
        with pytest.raises(ImportError, match=r"'gpu' extra.*set_params\(device='cpu'\)"):
            method(X)
    assert_array_equal(opened.set_params(device="cpu").transform(X), expected)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CPU", 0, None])
def test_unknown_device(estimator, device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        quick(estimator, device=device).fit(data_for(estimator))


@pytest.mark.parametrize(
    ("platform", "advice"), [("win32", "only a CPU build"), ("darwin", "macOS has no CUDA")]
)
def test_the_advice_suits_the_system(platform, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(ImportError, match=advice):
        get_backend("cuda")
