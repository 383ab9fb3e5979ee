"""Chains that sample p(h) one unit at a time, with the normal units summed out."""

from typing import NamedTuple

from .._backends import Array
from .._model.device import DeviceRBM
from .chains import BaseDistribution, BlockChains, Chains

# Above so many hidden units, their whole coupling matrix costs more than it saves. Training
# computes it at every update, and annealing only once.
MAX_COUPLED_IN_TRAINING = 512
MAX_COUPLED_IN_ANNEALING = 2 * MAX_COUPLED_IN_TRAINING
_GROUP_SIZE = 64  # Smaller groups make a flip cheaper, but each costs a few calls.


class CollapsedChains(Chains):
    """Gibbs sampling of p(h) one unit at a time, for units whose ``log_sum(a)`` is ``|a|**2 / 2``.

    Then ``log p(h) = bias.h + h.coupling.h / 2`` up to a constant (Eq. 30 of Melchior et al.). The
    coupling is ``W.T @ W`` with its diagonal moved into that bias, and ``coupled_input`` caches
    ``hidden @ coupling``. Large weights do not trap these chains, as they do block Gibbs chains.

    The path is that of a zero base visible bias and a gain of sqrt(beta), whatever ``base`` says.
    """

    def __init__(self, model: DeviceRBM, base: BaseDistribution, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        self._coupling = self.backend.zeros(model.n_hidden, model.n_hidden)
        self._diagonal = self._coupling.reshape(-1)[:: model.n_hidden + 1]
        self._bias = self.backend.zeros(model.n_hidden)
        self.coupled_input = self.backend.zeros(*hidden.shape)
        n_normal = model.n_normal
        self._weights, self._visible_bias = model.weights[:n_normal], model.visible_bias[:n_normal]

    def refresh(self) -> None:
        model, weights = self.model, self._weights
        self.backend.xp.matmul(weights.T, weights, out=self._coupling)
        self._bias[...] = model.hidden_bias + self._visible_bias @ weights + self._diagonal / 2
        self._diagonal[...] = 0
        self.backend.bits_matmul(self.hidden, self._coupling, self.coupled_input)

    def log_ratio(self, start: Array, end: Array) -> Array:
        bias = self._visible_bias
        quadratic = self.backend.row_dots(self.hidden, self.coupled_input) + bias @ bias
        return (end - start) * (self._bias_term(self._bias) + quadratic / 2)

    def move(self, beta: Array, random: Array, field: Array | None = None) -> None:
        """``field`` (n_chains, n_hidden) is an input from other units, for this sweep alone."""
        arrays = self.hidden, self.coupled_input, self._coupling, self.base.hidden_bias, self._bias
        if field is not None:
            self.coupled_input += field
        self.backend.gibbs_sweep(*arrays, beta, random)
        if field is not None:
            self.coupled_input -= field

    def conditional_probability(self) -> Array:
        """Return each unit's probability of being on given the others, at beta = 1."""
        logits = self.backend.xp.copy(self.coupled_input)
        self.backend.sigmoid(logits, self._bias)
        return logits


class _Group(NamedTuple):
    """Adjacent hidden units, with contiguous buffers for their columns of each chain."""

    units: slice
    by_unit: Array
    """Their weights (size, n_normal), which BLAS reads faster than a transposed view."""
    coupling: Array
    """Among themselves, with a zero diagonal."""
    hidden: Array
    coupled_input: Array
    base_bias: Array


class GroupedCollapsedChains(Chains):
    """The same sweep without the whole coupling, at a cost that is linear in the hidden units.

    Each chain keeps its field ``m = W.h`` on the normal units, so unit j has the coupled input
    ``w_j.m - h_j |w_j|**2``. The units are swept in groups: two products with m come before and
    after a group, and its own small coupling serves within it.
    """

    def __init__(self, model: DeviceRBM, base: BaseDistribution, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        n_normal, zeros = model.n_normal, self.backend.zeros
        self._weights, self._visible_bias = model.weights[:n_normal], model.visible_bias[:n_normal]
        self._field, self._bias = zeros(len(hidden), n_normal), zeros(model.n_hidden)
        self._squared_norms, self._groups = zeros(model.n_hidden), []
        for first in range(0, model.n_hidden, _GROUP_SIZE):
            size = min(_GROUP_SIZE, model.n_hidden - first)
            weights = zeros(size, n_normal), zeros(size, size)
            states = *zeros(2, len(hidden), size), zeros(*base.hidden_bias.shape[:-1], size)
            self._groups.append(_Group(slice(first, first + size), *weights, *states))

    def refresh(self) -> None:
        for group in self._groups:
            weights = self._weights[:, group.units]
            group.by_unit[...] = weights.T
            self.backend.xp.matmul(group.by_unit, weights, out=group.coupling)
            diagonal = group.coupling.reshape(-1)[:: len(group.coupling) + 1]
            self._squared_norms[group.units] = diagonal
            diagonal[...] = 0
            group.base_bias[...] = self.base.hidden_bias[..., group.units]
        own_input = self._visible_bias @ self._weights + self._squared_norms / 2
        self._bias[...] = self.model.hidden_bias + own_input
        self.backend.bits_matmul(self.hidden, self._weights.T, self._field)

    def log_ratio(self, start: Array, end: Array) -> Array:
        mean = self._field + self._visible_bias
        quadratic = self.backend.row_dots(mean, mean)
        return (end - start) * (self._bias_term(self.model.hidden_bias) + quadratic / 2)

    def move(self, beta: Array, random: Array, field: Array | None = None) -> None:
        """See ``CollapsedChains.move``."""
        backend = self.backend
        for units, by_unit, coupling, hidden, coupled_input, base_bias in self._groups:
            weights, old = self._weights[:, units], self.hidden[:, units]
            hidden[...] = old
            backend.xp.matmul(self._field, weights, out=coupled_input)
            coupled_input -= hidden * self._squared_norms[units]
            if field is not None:
                coupled_input += field[:, units]
            biases = base_bias, self._bias[units]
            backend.gibbs_sweep(hidden, coupled_input, coupling, *biases, beta, random)
            self._field += (hidden - old) @ by_unit
            old[...] = hidden


class PartlyCollapsedChains(Chains):
    """For normal units beside discrete ones: draw those, and sweep with their field added."""

    def __init__(self, normal: CollapsedChains | GroupedCollapsedChains) -> None:
        model, base = normal.model, normal.base
        super().__init__(model, base, normal.hidden)
        visible_bias = model.backend.xp.copy(base.visible_bias[..., model.n_normal :])
        base = base._replace(visible_bias=visible_bias)
        self._normal = normal
        self._others = BlockChains(model.without_normal_units(), base, self.hidden)

    def refresh(self) -> None:
        self._normal.refresh()
        self._others.refresh()

    def log_ratio(self, start: Array, end: Array) -> Array:
        return self._normal.log_ratio(start, end) + self._others.visible_log_ratio(start, end)

    def move(self, beta: Array, random: Array) -> None:
        self._normal.move(beta, random, self._others.draw_visible(beta, random))
        self._others.refresh()


def collapsed_chains(model: DeviceRBM, base: BaseDistribution, hidden: Array, limit: int) -> Chains:
    """Return the chains that sum out the model's normal units: block Gibbs, if it has none.

    Up to ``limit`` hidden units, they keep the whole coupling matrix.
    """
    if not model.n_normal:
        return BlockChains(model, base, hidden)
    normal_type = CollapsedChains if model.n_hidden <= limit else GroupedCollapsedChains
    normal = normal_type(model, base, hidden)
    return PartlyCollapsedChains(normal) if model.layer.discrete else normal
