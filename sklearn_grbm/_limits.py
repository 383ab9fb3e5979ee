"""Limits of size: those checked before anything is allocated, and a GPU's memory."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._core.settings import Settings

_Method = TypeVar("_Method", bound=Callable[..., Any])

MOST_CELLS = 2**28
"""The most numbers in any one matrix that training holds: 1 GiB of float32."""


def _check_cells(what: str, n_cells: int, remedy: str) -> None:
    if n_cells > MOST_CELLS:
        raise ValueError(
            f"{what} would hold more than the limit of {MOST_CELLS:,} numbers. {remedy}"
        )


def check_size(n_visible: int, n_hidden: int) -> None:
    what = f"The weights of {n_visible:,} columns by n_components={n_hidden:,}"
    _check_cells(what, n_visible * int(n_hidden), "Lower n_components, or use fewer columns.")


def check_sampler(settings: Settings, n_visible: int, n_hidden: int, n_listed: int) -> None:
    """``n_listed`` is the size of the layer that the exact sampler would enumerate."""
    width = n_visible + n_hidden
    if settings.sampler == "exact":
        limit = min(20, (MOST_CELLS // width).bit_length() - 1)
        if n_listed > limit:
            raise ValueError(
                f"sampler='exact' would enumerate {n_listed} units, and the limit at this width "
                f"is {limit}. Lower n_components, or use sampler='auto'."
            )
    elif settings.sampler in ("pcd", "pt", "collapsed"):
        n_rows = settings.n_chains * (settings.n_temperatures if settings.sampler == "pt" else 1)
        _check_cells(f"{n_rows:,} chains", n_rows * width, "Lower n_chains or n_temperatures.")
    if settings.sampler == "collapsed":
        what = f"The couplings of sampler='collapsed' at n_components={n_hidden:,}"
        _check_cells(what, n_hidden**2, "Use sampler='pcd'.")


def explains_memory_errors(method: _Method) -> _Method:
    """Make an estimator's method say what to change when the GPU's memory runs out."""

    @functools.wraps(method)
    def explained(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except RuntimeError as error:
            torch = sys.modules.get("torch")
            if torch is None or not isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            cause = str(error)
        # Raised out here, it does not keep the failed call's tensors alive by its traceback.
        raise MemoryError(
            f"device={self.device!r} has too little free memory for this model. Lower "
            "n_components, batch_size or n_chains, free the GPU, or use device='cpu'. "
            f"PyTorch reports: {cause}"
        )

    return cast(_Method, explained)
