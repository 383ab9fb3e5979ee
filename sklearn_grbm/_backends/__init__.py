"""Array primitives, one set for each kind of hardware, and the choice of a set by a device's name.

Nothing here knows of RBM training. PyTorch is imported only if the name asks for it.
"""

import re
import sys
from contextlib import AbstractContextManager, nullcontext

from .cpu.backend import CPUBackend
from .interface import Array, Backend
from .threads import serial_blas

__all__ = ["DEVICE_NAMES", "Array", "Backend", "full_precision", "get_backend", "serial_blas"]

DEVICE_NAMES = re.compile(r"cpu|torch:cpu|cuda(:(0|[1-9][0-9]*))?")

_CPU = CPUBackend()
_REMEDY = "or use device='cpu'; a fitted model keeps its parameters under set_params(device='cpu')."


def _how_to_get_cuda() -> str:
    if sys.platform == "darwin":
        return "macOS has no CUDA. Run on another machine"
    build = "a CUDA build of PyTorch, as pytorch.org/get-started describes"
    if sys.platform == "win32":
        return f"On Windows the 'gpu' extra brings only a CPU build. Install {build}"
    return f"Install NVIDIA's driver and {build}"


def get_backend(device: str) -> Backend:
    """Return the back end for a valid name, or raise an error that says what is missing."""
    if device == "cpu":
        return _CPU
    try:
        import torch
    except ImportError as error:
        remedy = "Install sklearn_grbm with its 'gpu' extra"
        remedy = remedy if sys.platform == "linux" or device == "torch:cpu" else _how_to_get_cuda()
        raise ImportError(
            f"device={device!r} needs PyTorch ({error}). {remedy}, {_REMEDY}"
        ) from None
    from .torch import TorchBackend

    if device == "torch:cpu":
        return TorchBackend("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        problem = f"device={device!r} needs a GPU, and PyTorch {torch.__version__} {cause}."
        raise RuntimeError(f"{problem} {_how_to_get_cuda()}, {_REMEDY}")
    # Each thread has its own current device, and may change it between calls.
    index = int(device.partition(":")[2] or torch.cuda.current_device())
    if index >= (count := torch.cuda.device_count()):
        problem = f"device={device!r} does not exist: PyTorch finds {count} GPU(s)."
        raise RuntimeError(f"{problem} Choose 'cuda:0' to 'cuda:{count - 1}', {_REMEDY}")
    backend = TorchBackend(f"cuda:{index}")
    try:
        backend.zeros(1).add_(1)
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise RuntimeError(
            f"This build of PyTorch has no code for the GPU {device!r}. Builds for CUDA 13 need "
            "compute capability 7.5 or more, and those for CUDA 12.6 serve older cards. Install "
            f"the build that suits it, {_REMEDY}"
        ) from None
    return backend


def full_precision(device: object) -> AbstractContextManager[None]:
    """Return the context in which a device's float32 products keep all their digits."""
    # The name is not yet validated. Without PyTorch, no one has lowered the precision.
    if str(device) == "cpu" or sys.modules.get("torch") is None:
        return nullcontext()
    from .torch import full_float32

    return full_float32()
