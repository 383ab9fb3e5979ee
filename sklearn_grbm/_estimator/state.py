"""What a fitted RBM estimator remembers besides its public attributes."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._columns.codec import Columns
from .._data.moments import Moments
from .._inference.annealer import DataSummary
from .._model.rbm import RBM
from .._training.state import TrainingState


@dataclass
class FitState:
    """An array estimator's model is not here: it is the public attributes, which users may edit."""

    seed: int
    """Drawn once from ``random_state``. Every random stream of the model derives from it."""
    training: TrainingState | None = None
    """Where training resumes. None only while the first fit is running."""
    summary: DataSummary | None = None
    """None for a model that has seen no data."""
    checksum: str = ""
    """Of the model as training left it, to detect a user's edits."""
    max_useful_log_z: float = math.inf
    """The log Z above which the RBM fits its training rows worse than independent columns do."""
    n_training_steps: int = 0
    """The time that training has taken, as steps of one Markov chain."""
    n_gibbs_calls: int = 0

    # The columns. Each estimator uses some of these.
    columns: Columns | None = None
    whiten: str | None = None
    """What the first plan chose."""
    rbm: RBM | None = None
    """A table's model."""
    covariance: np.ndarray | None = None
    """Of a table's first warped numbers, for a full noise covariance."""
    decorrelation: np.ndarray | None = None
    """For ``whiten="learned"``: what ``whitener_`` does after ``columns``."""
    moments: Moments | None = None
    """Of the Gaussian model's first rows and all streamed since."""
    n_ones: np.ndarray | float = 0.0
    """The sum (n_features,) of the binary model's last fit, and of all streamed since."""

    # The rows seen
    n_rows_seen: int = 0
    mean_weight: float = 1.0
    """Their mean ``sample_weight``."""
    efficiency: float = 1.0
    """Their effective number, as a share of ``n_rows_seen``. Unequal weights lower it."""
    n_idle_calls: int = 0
    """The calls of ``partial_fit`` in a row that drew no row, so that the next draws anew."""
    max_row_norm: float = 0.0
    """The longest, as visible values. It is only kept for ``max_update_norm``."""

    cache: dict[Any, Any] = field(default_factory=dict, init=False)
    """Results about the model. They are not saved, as reading a model must not change its file."""
