"""Principles that compare each binary row with its neighbours one flipped bit away.

With the log-ratio ``l[d] = log P(x with bit d flipped) / P(x)``, each minimises ``sum_d L(l[d])``.
They differ only in the loss L (Marlin et al., section 3).
"""

from abc import abstractmethod

from .._backends import Array
from .._model.device import MIN_EXPONENT, DeviceRBM
from .principles import Principle
from .state import TrainerContext

# The exponent in a slope is clipped to this range. Below it exp is as good as zero. Above it the
# loss goes on as a straight line, so that it cannot overflow.
_EXPONENT_RANGE = MIN_EXPONENT, 12.0


class OneFlip(Principle):
    """The gradient for any loss L. ``hidden`` holds the gradient by the hidden logits."""

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        zeros, (n_rows, n_visible) = self.backend.zeros, self.batch.values.shape
        self._signs, self._log_ratios, self._scratch = (zeros(n_rows, n_visible) for _ in range(3))
        self._logits = zeros(*self.hidden.shape)
        self._direct_gradient = zeros(*self.model.weights.shape)
        self._no_visible_bias, self._no_hidden_bias = zeros(n_visible), zeros(self.model.n_hidden)
        self._workspace = self.backend.flip_workspace(n_rows, *self.model.weights.shape)

    @abstractmethod
    def slope(self, log_ratio: Array) -> Array:
        """Return the derivative of L, of shape (batch_size, n_visible). It may reuse its input."""

    def _expit(self, log_ratio: Array) -> Array:
        self.backend.sigmoid(log_ratio, self._no_visible_bias)
        return log_ratio

    def _exp(self, log_ratio: Array) -> Array:
        return self.backend.xp.exp(self.backend.xp.clip(log_ratio, *_EXPONENT_RANGE))

    def gradient(self, out: DeviceRBM, random: Array) -> None:
        model, backend, multiply = self.model, self.backend, self.backend.xp.multiply
        bits, signs, logits = self.batch.values, self._signs, self._logits
        backend.bits_matmul(bits, model.weights, logits)
        backend.add_bias(logits, model.hidden_bias)
        multiply(bits, -2, out=signs)
        signs += 1  # What a flip adds to each bit.
        backend.flip_softplus(signs, logits, model.weights, self._log_ratios, self._workspace)
        self._log_ratios += multiply(signs, model.visible_bias, out=self._scratch)

        # The weights enter a log-ratio through the logits, and directly through the flipped bit.
        slopes = self.slope(self._log_ratios)
        slopes *= -self.batch.weight[:, None]
        backend.flip_softplus_gradient(slopes, self.hidden, self._direct_gradient, self._workspace)
        backend.bits_matmul(bits.T, self.hidden, out.weights)
        out.weights += self._direct_gradient
        out.hidden_bias[...] = self.hidden.sum(0)
        out.visible_bias[...] = backend.column_dots(slopes, signs)
        backend.sigmoid(logits, self._no_hidden_bias)
        self._set_hidden_mean(logits)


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
    """L = (exp(l) - t) ** 2, on rows with each bit flipped with probability e = ``smoothing``.

    The target t is (1 - e) / e for a flipped bit and e / (1 - e) for the others. Up to a
    constant, that is the published objective on the smoothed data, and it is bounded below.
    At e = 0 it is the published L = exp(2 l) - 2 exp(-l), which is not.
    """

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        self._smoothing = context.plan.smoothing
        self._flipped = self.backend.zeros(*self.batch.values.shape)

    def gradient(self, out: DeviceRBM, random: Array) -> None:
        self._flipped[...] = self._smoothing
        self.backend.draw_bits(self._flipped, self._flipped, random)
        self.batch.values[...] = abs(self.batch.values - self._flipped)
        super().gradient(out, random)

    def slope(self, log_ratio: Array) -> Array:
        ratio = self._exp(log_ratio)
        if self._smoothing == 0:
            return 2 * (ratio * ratio + self._exp(-log_ratio))
        odds = self._smoothing / (1 - self._smoothing)
        return 2 * ratio * (ratio - odds - self._flipped * (1 / odds - odds))
