"""What training carries from one call to the next."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..rbm import RBM


@dataclass(frozen=True)
class TrainingState:
    """A checkpoint on the host, from which training resumes bit for bit.

    An array is None before training, or if the settings do not use it. ``average`` has the
    layout of ``DeviceRBM.flat``, and the optimizer's arrays that of ``DeviceRBM.optimized``.
    """

    rbm: RBM
    """The last iterate. With ``averaging``, the fitted model is ``average`` instead."""
    seed: int
    n_updates: int = 0
    n_optimizer_updates: int = 0
    """The updates since the optimizer's arrays were started, for Adam's bias correction."""
    n_averaged: int = 0
    """The updates since ``average`` was started."""
    random: np.ndarray | None = None
    """The state of the device's random stream."""
    hidden_mean: np.ndarray | None = None
    """The running mean (n_hidden,) of the hidden probabilities."""
    chains: np.ndarray | None = None
    """The hidden states (n_chains, n_hidden) of persistent chains."""
    average: np.ndarray | None = None
    velocity: np.ndarray | None = None
    second_moment: np.ndarray | None = None

    def restarted(self, rbm: RBM) -> Self:
        """Return the state for a model of another shape. Its optimizer and chains start anew."""
        return type(self)(rbm, self.seed, self.n_updates, random=self.random)

    def tilted(self, tilt: np.ndarray) -> Self:
        """Return this state with ``tilt`` added to the iterate's and the average's hidden bias."""
        rbm, average = self.rbm, self.average
        if average is not None:
            average, first = average.copy(), rbm.weights.size + len(rbm.weights)
            average[first : first + rbm.n_hidden] += tilt
        return replace(self, rbm=rbm.tilted(tilt), average=average)
