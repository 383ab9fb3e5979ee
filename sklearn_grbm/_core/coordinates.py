"""The coordinates in which the optimizer sees the model. They change its path, not the model."""

from .._backends import Array
from .model import RBM, FlatParameters
from .optimizers import Correction


class Plain:
    """The model's own parameters."""

    def __init__(self, model: RBM, data_mean: Array, activity: Array, weight_decay: float) -> None:
        self.model, self.backend = model, model.backend
        self.data_mean, self.activity, self.weight_decay = data_mean, activity, weight_decay
        self.correction = Correction.none(self.backend, model.n_visible, model.n_hidden)
        self.correction.right[2] = -weight_decay

    def pull_back(self, gradient: FlatParameters) -> None:
        """Apply the chain rule, to ``gradient`` in place or by way of ``correction``."""

    def move(self, update: FlatParameters) -> None:
        """Change the model by a step in these coordinates."""
        self.model.flat += update.flat


class Centered(Plain):
    """Each layer is measured from its mean (Melchior, Fischer & Wiskott 2016)."""

    def __init__(self, model: RBM, data_mean: Array, activity: Array, weight_decay: float) -> None:
        super().__init__(model, data_mean, activity, weight_decay)
        self.correction.left[0] = data_mean
        self._shift = self.backend.zeros(len(model.vectors))
        self._visible_shift = self._shift[: model.n_visible]
        self._hidden_shift = self._shift[model.n_visible :][: model.n_hidden]
        self._growth = self.backend.zeros(model.n_hidden)

    def pull_back(self, gradient: FlatParameters) -> None:
        left, right = self.correction
        left[1], right[0], right[1] = gradient.visible_bias, gradient.hidden_bias, self.activity

    def move(self, update: FlatParameters) -> None:
        model = self.model
        self.backend.add_and_project(
            model.weights,
            update.weights,
            self.data_mean,
            self.activity,
            self._hidden_shift,
            self._visible_shift,
            self._growth,
        )
        update.vectors -= self._shift
        model.vectors += update.vectors


class CenteredGaussian(Centered):
    """Also holds still the odds of each hidden unit in p(h), given the others at their means.

    Those odds include ``(1/2 - activity) |w|**2``. For a unit that is rarely on, this fixes the
    scaling factor tau of Melchior et al. (Eq. 37) while its component moves.
    """

    def pull_back(self, gradient: FlatParameters) -> None:
        super().pull_back(gradient)
        self._excess = self.activity - 0.5
        self.correction.right[2] = 2 * self._excess * gradient.hidden_bias - self.weight_decay

    def move(self, update: FlatParameters) -> None:
        super().move(update)
        self.model.hidden_bias += self._excess * self._growth


class Unscaled(Plain):
    """W, b, c and sigma in the data's units: Eqs. 11 to 14 of Melchior et al."""

    def __init__(self, model: RBM, data_mean: Array, activity: Array, weight_decay: float) -> None:
        super().__init__(model, data_mean, activity, weight_decay)
        self.correction.right[2] = 0
        self._unused = self.backend.zeros(model.n_hidden)

    def pull_back(self, gradient: FlatParameters) -> None:
        model = self.model
        if self.weight_decay:  # The penalty is on the model's own weights, so it comes first.
            gradient.weights -= self.weight_decay * model.weights
        gradient.log_sigma -= (
            self.backend.row_dots(model.weights, gradient.weights)
            + model.visible_bias * gradient.visible_bias
        )
        inverse = self.backend.xp.exp(-model.log_sigma)
        self.backend.scale_rows(gradient.weights, inverse, self._unused)
        gradient.visible_bias *= inverse
        gradient.log_sigma *= inverse

    def move(self, update: FlatParameters) -> None:
        model, xp = self.model, self.backend.xp
        sigma = xp.exp(model.log_sigma)
        new_sigma = xp.maximum(sigma + update.log_sigma, sigma / 2)  # It must stay positive.
        self.backend.scale_rows(model.weights, sigma, self._unused)
        model.weights += update.weights
        self.backend.scale_rows(model.weights, 1 / new_sigma, self._unused)
        model.visible_bias[...] = (sigma * model.visible_bias + update.visible_bias) / new_sigma
        model.hidden_bias += update.hidden_bias
        model.log_sigma[...] = xp.log(new_sigma)


COORDINATES: dict[str, type[Plain]] = {
    "plain": Plain,
    "centered": Centered,
    "centered_gaussian": CenteredGaussian,
    "unscaled": Unscaled,
}
