"""The interface of an inductive principle."""

from abc import ABC, abstractmethod

from ..._backends import Array
from ..model import RBM, Biases, FlatParameters
from ..settings import Settings


class Principle(ABC):
    """Owns the buffers of one gradient computation."""

    batch: Array
    """The caller puts the batch here, in the model's own coordinates."""

    chains: Array | None = None
    """Hidden states that carry over between updates, if any."""

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        self.model, self.backend = model, model.backend
        self.batch = self.backend.zeros(batch_rows, model.n_visible)
        self.hidden = self.backend.zeros(batch_rows, model.n_hidden)
        self.activity = self.backend.zeros(model.n_hidden)
        self._unused = self.backend.zeros(model.n_hidden)
        self._row_share = self.backend.zeros(batch_rows) + 1 / batch_rows

    def _infer_hidden(self) -> None:
        """Fill ``hidden`` with P(h = 1 | v), and ``activity`` with its mean over the batch."""
        self.model.hidden_probability(self.batch, self.hidden)
        self._note_activity(self.hidden)

    def _note_activity(self, probability: Array) -> None:
        self.backend.column_moments(probability, self._row_share, self.activity, self._unused)

    @abstractmethod
    def gradient(self, out: FlatParameters, random: Array) -> None:
        """Write the gradient of the batch's mean objective, and update ``activity``."""
