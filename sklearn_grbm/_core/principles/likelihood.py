"""Maximum likelihood, with any sampler."""

import numpy as np

from ..._backends import Array
from ..data.batches import Batch
from ..device import DeviceRBM
from ..samplers import SAMPLERS
from ..samplers.base import Phase
from ..settings import TrainerContext
from .base import Principle


class MaximumLikelihood(Principle):
    """Eq. 9 of Melchior et al.: the data's moments less the model's.

    The batch (the positive phase) and the sampler's rows (the negative phase) are stacked with
    weights of opposite sign, so that one matrix product gives the difference of their moments.
    """

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        self.sampler = SAMPLERS[str(context.settings.sampler)](context)
        self.chains = self.sampler.hidden if self.sampler.persistent else None
        n_data, n_model = context.batch_size, self.sampler.n_rows
        self._stacked = Phase(
            self.backend.zeros(n_data + n_model, self.model.n_visible),
            self.backend.zeros(n_data + n_model, self.model.n_hidden),
            self.backend.from_numpy(np.repeat([1 / n_data, -1 / n_model], [n_data, n_model])),
        )
        # The batch becomes a view of the stack, so loading it needs no further copy.
        values, self.hidden, weight = (part[:n_data] for part in self._stacked)
        self.batch = Batch(values, weight)
        self.negative_phase = Phase(*(part[n_data:] for part in self._stacked))
        self._squares = self.backend.zeros(self.model.n_visible)

    def gradient(self, out: DeviceRBM, random: Array) -> None:
        units, backend, from_means = self.model.visible, self.backend, self.sampler.gives_means
        self._infer_hidden()
        self.sampler.draw(self.hidden, self.negative_phase, random)
        visible, hidden, weight = self._stacked
        # hidden *= weight, for the product below. Its column sums are the hidden bias's gradient.
        backend.scale_rows(hidden, weight, out.hidden_bias)
        backend.column_moments(visible, weight, out.visible.bias, self._squares)
        matmul = backend.xp.matmul if from_means else units.matmul
        matmul(visible.T, hidden, out.weights)
        weights = self.model.weights
        units.dispersion_gradient(self._squares, weights, out.weights, out.visible, from_means)
