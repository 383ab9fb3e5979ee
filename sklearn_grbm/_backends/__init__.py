"""Array primitives, one set per kind of hardware. Nothing here knows of RBM training."""

from .cpu import CPUBackend
from .interface import Array, Backend

__all__ = ["BACKENDS", "Array", "Backend"]

BACKENDS: dict[str, Backend] = {"cpu": CPUBackend()}
