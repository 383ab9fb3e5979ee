"""Chains that sample p(h) one unit at a time, with the normal units summed out."""

import numpy as np

from .._backends import Array
from .._model.device import DeviceRBM
from .._model.gaussian import GaussianBlock
from .._model.layer import Layer
from .._model.rbm import RBM
from .chains import BaseDistribution, BlockChains, Chains


def with_fewest_units(rbm: RBM) -> RBM:
    """Return a model with the same p(h), and for Gaussian units at most n_hidden + 1 of them.

    Only the length of their activation counts, and a rotation keeps that.
    """
    if rbm.visible.discrete or len(rbm.weights) <= rbm.n_hidden + 1:
        return rbm
    parts = np.linalg.qr(np.c_[rbm.weights, rbm.visible.bias], mode="r")
    layer = Layer.of(GaussianBlock.standard(len(parts))).with_bias(parts[:, -1])
    return RBM(layer, parts[:, :-1], rbm.hidden_bias)


class CollapsedChains(Chains):
    """Gibbs sampling of one hidden unit at a time, with ``log p(h) = c.h + |b + W.h|**2 / 2``.

    That is Eq. 30 of Melchior et al. Large weights do not trap these chains, as they do block Gibbs
    chains. Any discrete units are drawn first, and add their field to c.

    The path is that of a zero base visible bias and a gain of sqrt(beta), whatever ``base`` says.
    """

    def __init__(self, model: DeviceRBM, base: BaseDistribution, hidden: Array) -> None:
        super().__init__(model, base, hidden)
        n, self._others = model.n_normal, None
        self._by_unit = self.backend.zeros(model.n_hidden, n)  # Their weights, transposed.
        self.mean = self.backend.zeros(len(hidden), n)
        """Each chain's b + W.h on the normal units."""
        self.hidden_bias = model.hidden_bias
        """c, which the caller may replace by one for each chain."""
        if model.layer.discrete:
            base = base._replace(visible_bias=self.backend.xp.copy(base.visible_bias[..., n:]))
            self._others = BlockChains(model.without_normal_units(), base, hidden)

    def refresh(self) -> None:
        self._by_unit[...] = self.model.weights[: self.model.n_normal].T
        self.backend.bits_matmul(self.hidden, self._by_unit, self.mean)
        self.backend.add_bias(self.mean, self.model.visible_bias[: self.model.n_normal])
        if self._others:
            self._others.refresh()

    def log_ratio(self, start: Array, end: Array) -> Array:
        slope = self._bias_term() + self.backend.row_dots(self.mean, self.mean) / 2
        others = self._others.visible_log_ratio(start, end) if self._others else 0
        return (end - start) * slope + others

    def move(self, beta: Array, random: Array) -> None:
        bias = self.hidden_bias
        if self._others:
            self.backend.add_bias(bias := self._others.draw_visible(beta, random), self.hidden_bias)
        arrays = self.hidden, self.mean, self._by_unit, self.base.hidden_bias, bias
        self.backend.gibbs_sweep(*arrays, beta, random)
        if self._others:
            self._others.refresh()

    def visible_mean(self, out: Array) -> None:
        out[:, : self.model.n_normal] = self.mean
        if self._others:
            self._others.visible_mean(out[:, self.model.n_normal :])

    def conditional_probability(self) -> Array:
        """Return each unit's probability of being on given the others, for normal units alone."""
        logits = self.mean @ self._by_unit.T + self.hidden_bias
        logits += (0.5 - self.hidden) * self.backend.row_dots(self._by_unit, self._by_unit)
        self.backend.sigmoid(logits, self.backend.zeros(self.model.n_hidden))
        return logits


def chains_for(model: DeviceRBM, base: BaseDistribution, hidden: Array) -> Chains:
    """Return the chains that sum out the model's normal units: block Gibbs, if it has none."""
    return (CollapsedChains if model.n_normal else BlockChains)(model, base, hidden)
