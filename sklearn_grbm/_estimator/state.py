"""What a fitted RBM estimator remembers besides its public attributes."""

import math
from dataclasses import dataclass, field

from .._core.partition.annealing import LogPartition
from .._core.partition.log_z import AISResult
from .._core.partition.summary import DataSummary
from .._core.training.state import TrainingState


@dataclass
class FitState:
    """The model itself is not here: it is the public attributes, which users may edit."""

    seed: int
    """Drawn once from ``random_state``. Every random stream of the model derives from it."""
    n_rows_seen: int = 0
    max_row_norm: float = 0.0
    """The longest training row, in the RBM's coordinates. Only kept for ``max_update_norm``."""
    training: TrainingState | None = None
    """Where training resumes. None only while the first fit is running."""
    summary: DataSummary | None = None
    """None for a model that has seen no data."""
    checksum: str = ""
    """Of the public attributes as training left them, to detect a user's edits."""
    max_useful_log_z: float = math.inf
    """The log Z above which the RBM fits its training rows worse than independent columns do."""
    exact_cache: dict[str, LogPartition] = field(default_factory=dict)
    """By checksum."""
    ais_cache: dict[str, AISResult] = field(default_factory=dict)
    """By checksum, ``ais_chains`` and ``ais_steps``, joined with spaces."""
    n_gibbs_calls: int = 0
