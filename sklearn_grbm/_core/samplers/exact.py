"""The exact negative phase of a small model."""

from ..._backends import Array
from ..enumeration import all_states
from ..settings import TrainerContext
from .base import Phase, Sampler

_MIN_LOG_WEIGHT = -30  # Lower weights would put slow subnormal numbers into the gradient's product.


class Exact(Sampler):
    """Each state of one binary layer, weighted by its probability, with the other's means."""

    persistent = False
    gives_means = True

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        n_bits = context.units.n_enumerated(self.model.n_hidden)
        self.n_rows = 2**n_bits
        self._states = self.backend.from_numpy(all_states(n_bits))
        self._no_bias = self.backend.zeros(self.model.n_visible + self.model.n_hidden - n_bits)

    def draw(self, data_hidden: Array, phase: Phase, random: Array) -> None:
        model, xp, states = self.model, self.backend.xp, self._states
        visible, hidden, weight = phase
        if states.shape[1] == model.n_hidden:
            hidden[...] = states
            xp.matmul(states, model.weights.T, out=visible)
            visible += model.visible.bias
            log_weight = model.visible.log_sum(visible) + states @ model.hidden_bias
            model.visible.mean(visible, self._no_bias)
        else:
            visible[...] = states
            xp.matmul(states, model.weights, out=hidden)
            hidden += model.hidden_bias
            log_weight = self.backend.softplus_sum(hidden) + states @ model.visible.bias
            self.backend.sigmoid(hidden, self._no_bias)
        weight[...] = xp.exp(xp.maximum(log_weight - log_weight.max(), _MIN_LOG_WEIGHT))
        weight /= -weight.sum()
