"""The PyTorch devices that can run here, and a GPU's rules for tensors on the CPU."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HAS_GPU = torch.cuda.is_available()
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"))


class NoHostArrays(TorchFunctionMode):
    """Refuses what works on CPU tensors alone: mixing them with NumPy arrays."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("__array__", "__array_wrap__", "tolist"), function
        assert not any(isinstance(leaf, np.ndarray) for leaf in tree_leaves((args, kwargs)))
        return function(*args, **kwargs or {})
