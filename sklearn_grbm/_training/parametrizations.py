"""The parameters in which the optimizer takes its steps. They change its path and its prior."""

from itertools import groupby

import numpy as np

from .._backends import Array
from .._model.device import DeviceRBM
from .optimizers import Correction
from .state import TrainerContext

_OWN_VARIANCE = 0.25  # Of an ordered level's weight, beside the 1 that it shares with neighbours.


class Plain:
    """The model's own parameters W, b and c."""

    def __init__(self, context: TrainerContext) -> None:
        self.model, self.backend = context.model, context.model.backend
        self.weight_decay = context.plan.weight_decay
        self.correction = Correction.zeros(self.backend, *self.model.weights.shape)
        self.correction.right[2] = -self.weight_decay

    def convert_gradient(self, gradient: DeviceRBM) -> None:
        """Apply the chain rule, to ``gradient`` in place or by way of ``correction``."""

    def apply_step(self, step: DeviceRBM) -> None:
        """Change the model by a step in these parameters."""
        self.model.optimized += step.optimized


class Centered(Plain):
    """Each layer is measured from its mean (Melchior, Fischer & Wiskott 2016).

    The centred biases are ``b + W.hidden_mean`` and ``c + data_mean.W``.
    """

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        self.data_mean = self.backend.from_numpy(context.data_mean)
        self.hidden_mean = context.hidden_mean
        self.correction.left[0] = self.data_mean
        self._visible_shift = self.backend.zeros(self.model.n_visible)
        self._hidden_shift, self._norm_growth = self.backend.zeros(2, self.model.n_hidden)

    def convert_gradient(self, gradient: DeviceRBM) -> None:
        left, right = self.correction  # `Correction` explains the rows.
        left[1], right[0], right[1] = gradient.visible_bias, gradient.hidden_bias, self.hidden_mean

    def apply_step(self, step: DeviceRBM) -> None:
        means = self.data_mean, self.hidden_mean
        results = self._hidden_shift, self._visible_shift, self._norm_growth
        self.backend.add_and_project(self.model.weights, step.weights, *means, *results)
        step.visible_bias -= self._visible_shift
        step.hidden_bias -= self._hidden_shift
        self.model.vectors += step.vectors


class CenteredQuadratic(Centered):
    """For a quadratic log p(h): a step of the weights also keeps each hidden unit's odds fixed.

    The centred hidden bias is ``c + data_mean.W + (1/2 - hidden_mean) |w|**2``: the unit's log-odds
    with the others at their means. For a unit that is rarely on, this holds the tau of Melchior et
    al. (Eq. 37) while its weights move.
    """

    def convert_gradient(self, gradient: DeviceRBM) -> None:
        super().convert_gradient(gradient)
        self._excess = self.hidden_mean - 0.5
        self.correction.right[2] = 2 * self._excess * gradient.hidden_bias - self.weight_decay

    def apply_step(self, step: DeviceRBM) -> None:
        super().apply_step(step)
        self.model.hidden_bias += self._excess * self._norm_growth


class SmoothLevels(Centered):
    """Neighbouring levels of an ordinal column get similar weights, unless the data say otherwise.

    The weights' gradient is multiplied by a covariance over the levels. With weight decay, that
    makes it the covariance of their prior.
    """

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        self._groups = []  # The units of one size share a covariance.
        for size, units in groupby(sorted(context.ordered_units, key=len), len):
            ranks = np.linspace(0, 1, size)
            shared = np.exp(-2 * (ranks[:, None] - ranks) ** 2)
            covariance = shared + _OWN_VARIANCE * np.eye(size)
            self._groups.append([*map(self.backend.from_numpy, (np.array([*units]), covariance))])
        self._smooth(self.correction.left[0][:, None])

    def _smooth(self, by_level: Array) -> None:
        for levels, covariance in self._groups:
            by_level[levels] = covariance @ by_level[levels]

    def convert_gradient(self, gradient: DeviceRBM) -> None:
        super().convert_gradient(gradient)
        self._smooth(gradient.weights)
        self._smooth(self.correction.left[1][:, None])


class Unscaled(Plain):
    """sigma W, sigma b, c and sigma = exp(log_sigma): Eqs. 11 to 14 of Melchior et al."""

    def __init__(self, context: TrainerContext) -> None:
        super().__init__(context)
        self.correction.right[2] = 0
        self._unused = self.backend.zeros(self.model.n_hidden)

    def convert_gradient(self, gradient: DeviceRBM) -> None:
        model, weights = self.model, self.model.weights
        if self.weight_decay:  # The penalty is on the model's own weights, so it comes first.
            gradient.weights -= self.weight_decay * weights
        by_weights = self.backend.row_dots(weights, gradient.weights)
        gradient.log_sigma -= by_weights + model.visible_bias * gradient.visible_bias
        inverse_sigma = self.backend.xp.exp(-model.log_sigma)
        self.backend.scale_rows(gradient.weights, inverse_sigma, self._unused)
        gradient.visible_bias *= inverse_sigma
        gradient.log_sigma *= inverse_sigma

    def apply_step(self, step: DeviceRBM) -> None:
        model, xp = self.model, self.backend.xp
        sigma = xp.exp(model.log_sigma)
        new_sigma = xp.maximum(sigma + step.log_sigma, sigma / 2)  # It stays positive.
        self.backend.scale_rows(model.weights, sigma, self._unused)
        model.weights += step.weights
        self.backend.scale_rows(model.weights, 1 / new_sigma, self._unused)
        model.visible_bias[...] = (sigma * model.visible_bias + step.visible_bias) / new_sigma
        model.hidden_bias += step.hidden_bias
        model.log_sigma[...] = xp.log(new_sigma)


PARAMETRIZATIONS: dict[str, type[Plain]] = {
    "plain": Plain,
    "centered": Centered,
    "centered_quadratic": CenteredQuadratic,
    "smooth_levels": SmoothLevels,
    "unscaled": Unscaled,
}
