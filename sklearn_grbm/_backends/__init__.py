"""Array primitives, one set for each kind of hardware. Nothing here knows of RBM training."""

from .devices import check_device, get_backend
from .interface import Array, Backend
from .threads import serial_blas

__all__ = ["Array", "Backend", "check_device", "get_backend", "serial_blas"]
