"""From the name of a device to its back end. PyTorch is imported only if the name asks for it."""

import copyreg
import re
import warnings
from functools import cache
from typing import Any

from .cpu.backend import CPUBackend
from .interface import Backend

DEVICE_NAMES = re.compile(r"cpu|torch:cpu|cuda(:(0|[1-9][0-9]*))?")

_REMEDY = "or use device='cpu'; a fitted model keeps its parameters under set_params(device='cpu')."


def _reopen_in_worker(backend: Any) -> tuple[Any, ...]:
    """Pickle a back end by name, so that a worker process checks its own GPU and Triton."""
    return get_backend, (backend.name,)


@cache
def get_backend(device: str) -> Backend:
    """Return the back end for a valid name, or raise an error that says what is missing."""
    if device == "cpu":
        return CPUBackend()
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            f"device={device!r} needs PyTorch ({error}). Install sklearn_grbm with its 'gpu' "
            f"extra, {_REMEDY}"
        ) from None
    from .torch.backend import TorchBackend

    copyreg.pickle(TorchBackend, _reopen_in_worker)
    if device == "torch:cpu":
        return TorchBackend(device)
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise RuntimeError(
            f"device={device!r} needs a GPU, and PyTorch {torch.__version__} {cause}. Install a "
            f"CUDA build of PyTorch and NVIDIA's driver, {_REMEDY}"
        )
    if int(device.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        raise RuntimeError(
            f"device={device!r} does not exist: PyTorch finds {count} GPU(s). Choose 'cuda:0' to "
            f"'cuda:{count - 1}', {_REMEDY}"
        )
    plain = TorchBackend(device)
    probe = plain.zeros(1, 1), plain.zeros(1)  # Outside the try: a failure is not Triton's.
    try:
        from .torch.triton_backend import TritonBackend

        copyreg.pickle(TritonBackend, _reopen_in_worker)
        backend = TritonBackend(device)
        backend.sigmoid(*probe)
    except Exception as error:  # Triton raises many types for a missing compiler or an old GPU.
        warnings.warn(
            f"Triton cannot run on {device!r} ({error}), so plain PyTorch operations take the "
            "place of its kernels, and are slower. Install triton and a C compiler.",
            stacklevel=2,
        )
        return plain
    return backend
