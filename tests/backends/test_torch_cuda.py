"""What is particular to CUDA: finding the card, its memory and its precision."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from helpers import BITS, as_estimator, data_for, quick, random_binary

torch = pytest.importorskip("torch")

from torch_devices import CUDA, HAS_GPU

from sklearn_grbm import BernoulliRBMInductive, GaussianBinaryRBM
from sklearn_grbm._backends import full_precision, get_backend
from sklearn_grbm._backends.torch import TorchBackend


def with_gpus(monkeypatch, n_gpus):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)


@pytest.mark.parametrize(
    ("n_gpus", "name", "message"), [(0, "cuda", "needs a GPU"), (2, "cuda:2", "finds 2 GPU")]
)
def test_missing_gpu(n_gpus, name, message, monkeypatch):
    with_gpus(monkeypatch, n_gpus)
    with pytest.raises(RuntimeError, match=f"{message}.*device='cpu'"):
        quick(BernoulliRBMInductive, device=name).fit(BITS)


def test_cuda_is_the_device_that_is_current_at_each_call(monkeypatch):
    with_gpus(monkeypatch, 2)
    monkeypatch.setattr(TorchBackend, "zeros", lambda self, *shape: torch.zeros(shape))
    for index in 0, 1, 0:
        monkeypatch.setattr(torch.cuda, "current_device", lambda index=index: index)
        assert get_backend("cuda").device == torch.device("cuda", index)


def test_a_card_that_the_build_does_not_serve(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    with_gpus(monkeypatch, 1)
    monkeypatch.setattr(TorchBackend, "zeros", refuse)
    with pytest.raises(RuntimeError, match=r"CUDA 12\.6.*device='cpu'"):
        get_backend("cuda:0")


def watch(monkeypatch, primitive, look):
    """Return a list that gets ``look(*arguments)`` at each call of a primitive."""
    seen, run = [], getattr(TorchBackend, primitive)
    monkeypatch.setattr(
        TorchBackend, primitive, lambda self, *a: seen.append(look(*a)) or run(self, *a)
    )
    return seen


@pytest.mark.parametrize("device", ["torch:cpu", CUDA])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_diverged_fit_is_freed_without_the_garbage_collector(device, method, monkeypatch):
    gradients = watch(monkeypatch, "optimizer_step", lambda gradient, *_: weakref.ref(gradient))
    rbm = quick(GaussianBinaryRBM, learning_rate=1e10, batch_size=1, max_iter=1, device=device)
    gc.disable()
    try:
        with contextlib.suppress(ValueError):
            getattr(rbm, method)(data_for(GaussianBinaryRBM))
        assert not hasattr(rbm, "components_")
        assert gradients and all(gradient() is None for gradient in gradients)
    finally:
        gc.enable()


@pytest.fixture(params=["set_float32_matmul_precision", "fp32_precision"])
def users_tf32(request):
    """Turn TF32 on through one of PyTorch's two interfaces."""
    matmul = torch.backends.cuda.matmul
    if not hasattr(matmul, "fp32_precision"):
        pytest.skip("needs PyTorch 2.9")
    if request.param == "fp32_precision":
        matmul.fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision("high")
    yield matmul
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("device", ["torch:cpu", CUDA])
def test_the_users_lower_precision_stays_outside(device, users_tf32, monkeypatch):
    seen = watch(monkeypatch, "optimizer_step", lambda *_: users_tf32.fp32_precision)
    X, rbm = data_for(GaussianBinaryRBM, 200, 32), quick(GaussianBinaryRBM, 32, device=device)
    with torch.autocast("cuda" if HAS_GPU else "cpu", enabled=(device == "cuda") == HAS_GPU):
        first = rbm.fit(X).components_
    assert set(seen) == {"ieee"} and users_tf32.fp32_precision == "tf32"
    torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(first, rbm.fit(X).components_)


def test_the_last_of_overlapping_calls_restores_the_precision(users_tf32):
    first, second = full_precision("cuda"), full_precision("cuda")
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert users_tf32.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert users_tf32.fp32_precision == "tf32"


@pytest.mark.parametrize("device", ["torch:cpu", CUDA])
def test_a_device_anneals_all_its_chains_at_once(device, monkeypatch):
    sizes = watch(monkeypatch, "draw_bits", lambda probability, *_: len(probability))
    model = random_binary(8, 6, 0.5)
    rbm = as_estimator(model, device=device, ais_chains=1000, ais_steps=50)
    assert rbm.log_partition("ais").value == pytest.approx(model.log_z(), abs=0.02)
    assert 1000 in sizes
