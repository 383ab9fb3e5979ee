"""Release 0.1.0 pickled ``LogPartition`` under this module's name. Nothing else uses it."""

from .partition.annealing import LogPartition

__all__ = ["LogPartition"]
