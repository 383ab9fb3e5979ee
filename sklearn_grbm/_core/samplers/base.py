"""The interface of a sampler."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from ..._backends import Array
from ..settings import TrainerContext


class Phase(NamedTuple):
    """Weighted pairs of visible and hidden values, whose moments enter the gradient."""

    visible: Array
    """Of shape (n_rows, n_visible)."""
    hidden: Array
    """States or probabilities, of shape (n_rows, n_hidden)."""
    weight: Array
    """Of shape (n_rows,). In the negative phase they sum to -1, and start out equal."""


class Sampler(ABC):
    """Fills a negative phase of ``n_rows`` rows at each update."""

    persistent: ClassVar[bool] = True
    """Whether the chains' states, ``hidden``, carry over from one update to the next."""

    gives_means: ClassVar[bool] = False
    """Whether the phase holds E[v | h] in place of drawn visible states."""

    def __init__(self, context: TrainerContext) -> None:
        self.model, self.backend = context.model, context.model.backend
        self.n_steps = context.settings.n_gibbs_steps
        self.n_rows = context.settings.n_chains if self.persistent else context.batch_size
        self.hidden = self.backend.zeros(self.n_rows, self.model.n_hidden)

    @abstractmethod
    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        """Fill ``phase``, given the batch's hidden probabilities (batch_size, n_hidden)."""
