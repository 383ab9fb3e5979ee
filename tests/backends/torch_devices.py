"""The PyTorch back ends that can run here, and a stand-in for CUDA graphs that runs on the CPU."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sklearn_grbm._backends import get_backend

HAS_GPU, HAS_TRITON = torch.cuda.is_available(), find_spec("triton") is not None
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton then runs its kernels on CPU tensors.

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"))
INTERPRETED = pytest.param(
    "interpreted",
    marks=pytest.mark.skipif(HAS_GPU or not HAS_TRITON, reason="needs Triton, no GPU"),
)


def backend_for(name):
    if name != "interpreted":
        return get_backend(name)
    from sklearn_grbm._backends.torch.triton_backend import TritonBackend

    return TritonBackend("torch:cpu")


class NoHostArrays(TorchFunctionMode):
    """Refuses what works on CPU tensors alone: mixing them with NumPy arrays."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("__array__", "__array_wrap__", "tolist"), function
        assert not any(isinstance(leaf, np.ndarray) for leaf in tree_leaves((args, kwargs)))
        return function(*args, **kwargs or {})


class Tape(TorchDispatchMode):
    """Records operations with their buffers and constants, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if operation is torch.ops.aten.index.Tensor:  # Only a mask makes its shape dynamic.
            assert all(index is None or index.dtype == torch.int64 for index in args[1])
        else:
            assert not waits & set(operation.tags), f"{operation} waits for the device"
        result = operation(*args, **kwargs or {})
        if not (operation.is_view or torch.Tag.inplace_view in operation.tags):
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = operation(*args, **kwargs)
            if fresh is not result:
                result.copy_(fresh.view(result.shape))


class TapeReplayer:
    """Runs a step's Python code on the first call only."""

    def __init__(self):
        self.tape = None

    def __call__(self, step):
        if self.tape:
            self.tape.replay()
        else:
            with Tape() as self.tape:
                step()
