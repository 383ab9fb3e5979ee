"""Decorators that decide what a failed method call leaves behind, and what it says."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def all_or_nothing(method: _Method) -> _Method:
    """Run a fitting method on a shallow copy, and take over its attributes only if it succeeds.

    The method may therefore set attributes freely, but must copy an array or a record before it
    changes it.
    """

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        self.__dict__ = method(copy.copy(self), *arguments, **options).__dict__
        return self

    return cast(_Method, wrapper)


def explains_memory_errors(method: _Method) -> _Method:
    """Make an estimator's method say what to change when the GPU's memory runs out."""

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except RuntimeError as error:
            torch = sys.modules.get("torch")
            if torch is None or not isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            cause = str(error)
        # Raised outside the except block, so that no traceback keeps the call's tensors alive.
        raise MemoryError(
            f"device={self.device!r} has too little free memory for this model. Lower "
            "n_components, batch_size or n_chains, free the GPU, or use device='cpu'. "
            f"PyTorch reports: {cause}"
        )

    return cast(_Method, wrapper)
