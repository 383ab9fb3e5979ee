"""Array primitives, one set per kind of hardware. Nothing here knows of RBM training."""

from .devices import DEVICE_NAMES, get_backend
from .interface import Array, Backend
from .threads import steady_rounding

__all__ = ["DEVICE_NAMES", "Array", "Backend", "get_backend", "steady_rounding"]
