"""Maximum likelihood, with any sampler."""

import numpy as np

from ..._backends import Array
from ..model import RBM, Biases, FlatParameters
from ..samplers import SAMPLERS, Phase
from ..settings import Settings
from .base import Principle


class MaximumLikelihood(Principle):
    """Eq. 9 of Melchior et al.: the data's moments less the model's.

    The two phases are stacked with weights of opposite sign, so that one matrix product gives
    their difference.
    """

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        super().__init__(model, base, settings, batch_rows)
        sampler = SAMPLERS[str(settings.sampler)](model, base, settings, batch_rows)
        self.sampler = sampler
        self.chains = sampler.hidden if sampler.persistent else None
        sizes = [batch_rows, sampler.n_rows]
        self._both = Phase(
            self.backend.zeros(sum(sizes), model.n_visible),
            self.backend.zeros(sum(sizes), model.n_hidden),
            self.backend.from_numpy(np.repeat([1 / batch_rows, -1 / sampler.n_rows], sizes)),
        )
        self.batch, self.hidden, _ = (part[:batch_rows] for part in self._both)
        self.phase = Phase(*(part[batch_rows:] for part in self._both))
        self._squares = self.backend.zeros(model.n_visible)

    def gradient(self, out: FlatParameters, random: Array) -> None:
        model, backend = self.model, self.backend
        self._infer_hidden()
        self.sampler.draw(self.hidden, self.phase, random)
        visible, hidden, weight = self._both
        backend.scale_rows(hidden, weight, out.hidden_bias)
        squares = out.log_sigma if model.has_sigma else self._squares
        backend.column_moments(visible, weight, out.visible_bias, squares)
        if self.sampler.gives_means:
            backend.xp.matmul(visible.T, hidden, out=out.weights)
        else:
            model.multiply_states(visible.T, hidden, out.weights)
        if model.has_sigma:
            out.log_sigma -= model.visible_bias * out.visible_bias
            out.log_sigma -= backend.row_dots(model.weights, out.weights)
            if self.sampler.gives_means:
                out.log_sigma -= 1
