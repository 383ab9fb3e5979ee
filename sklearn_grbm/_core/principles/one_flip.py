"""Principles that compare each binary row with its neighbours one flipped bit away.

With ``l[d] = log P(x with bit d flipped) / P(x)``, each minimises ``sum_d L(l[d])``, and they
differ only in L (Marlin et al., section 3).
"""

from abc import abstractmethod

import numpy as np

from ..._backends import Array
from ..model import RBM, Biases, FlatParameters
from ..settings import Settings
from .base import Principle

# Exponential losses go on as straight lines past this log-ratio, so that they cannot overflow.
_LARGEST_LOG_RATIO = 12.0


class OneFlip(Principle):
    """The gradient that all of them share."""

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        super().__init__(model, base, settings, batch_rows)
        zeros = self.backend.zeros
        self._signs = zeros(batch_rows, model.n_visible)
        self._log_ratios = zeros(batch_rows, model.n_visible)
        self._own_terms = zeros(batch_rows, model.n_visible)
        self._logits = zeros(batch_rows, model.n_hidden)
        self._flip_gradient = zeros(model.n_visible, model.n_hidden)
        self._no_bias = Biases(zeros(model.n_visible), zeros(model.n_hidden))
        self._workspace = self.backend.flip_workspace(batch_rows, model.n_visible, model.n_hidden)

    @abstractmethod
    def slope(self, log_ratio: Array) -> Array:
        """The derivative of L. It may overwrite its argument."""

    def _expit(self, log_ratio: Array) -> Array:
        self.backend.sigmoid(log_ratio, self._no_bias.visible)
        return log_ratio

    def _exp(self, log_ratio: Array) -> Array:
        xp = self.backend.xp
        return xp.exp(xp.clip(log_ratio, -40, _LARGEST_LOG_RATIO))

    def gradient(self, out: FlatParameters, random: Array) -> None:
        model, backend, multiply = self.model, self.backend, self.backend.xp.multiply
        signs, log_ratios, logits = self._signs, self._log_ratios, self._logits
        backend.bits_matmul(self.batch, model.weights, logits)
        backend.add_bias(logits, model.hidden_bias)
        multiply(self.batch, -2, out=signs)
        signs += 1
        backend.flip_softplus(signs, logits, model.weights, log_ratios, self._workspace)
        log_ratios += multiply(signs, model.visible_bias, out=self._own_terms)

        ascent = self.slope(log_ratios)
        ascent *= -1 / len(signs)
        backend.flip_softplus_gradient(ascent, self.hidden, self._flip_gradient, self._workspace)
        backend.bits_matmul(self.batch.T, self.hidden, out.weights)
        out.weights += self._flip_gradient
        out.hidden_bias[...] = self.hidden.sum(0)
        out.visible_bias[...] = backend.column_dots(ascent, signs)
        backend.sigmoid(logits, self._no_bias.hidden)
        self._note_activity(logits)


class PseudoLikelihood(OneFlip):
    """L = softplus(l)."""

    def slope(self, log_ratio: Array) -> Array:
        return self._expit(log_ratio)


class RatioMatching(OneFlip):
    """L = expit(l) ** 2."""

    def slope(self, log_ratio: Array) -> Array:
        flip = self._expit(log_ratio)
        return 2 * flip * flip * (1 - flip)


class ProbabilityFlow(OneFlip):
    """L = exp(l / 2)."""

    def slope(self, log_ratio: Array) -> Array:
        return self._exp(log_ratio / 2) / 2


class GeneralizedScoreMatching(OneFlip):
    """L = (exp(l) - t) ** 2, on rows with each bit flipped with probability e.

    The target t is (1 - e) / e for a flipped bit and e / (1 - e) for the others. Up to a
    constant, that is the published objective on the smoothed data, and it is bounded below.
    At e = 0 it is the published L = exp(2 l) - 2 exp(-l), which is not.
    """

    def __init__(self, model: RBM, base: Biases, settings: Settings, batch_rows: int) -> None:
        super().__init__(model, base, settings, batch_rows)
        self._smoothing = settings.smoothing
        self._chance = self.backend.from_numpy(np.full(self.batch.shape, self._smoothing))
        self.flipped = self.backend.zeros(*self.batch.shape)

    def gradient(self, out: FlatParameters, random: Array) -> None:
        self.backend.draw_bits(self._chance, self.flipped, random)
        self.batch[...] = abs(self.batch - self.flipped)
        super().gradient(out, random)

    def slope(self, log_ratio: Array) -> Array:
        ratio = self._exp(log_ratio)
        if self._smoothing == 0:
            return 2 * (ratio * ratio + self._exp(-log_ratio))
        odds = self._smoothing / (1 - self._smoothing)
        return 2 * ratio * (ratio - odds - self.flipped * (1 / odds - odds))
