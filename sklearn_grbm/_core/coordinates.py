"""The coordinates in which the optimizer sees the model. They change its path, not the model."""

from .._backends import Array
from .model import RBM, FlatParameters


class Plain:
    """The model's own parameters."""

    def __init__(self, model: RBM, data_mean: Array, activity: Array) -> None:
        self.model, self.backend = model, model.backend
        self.data_mean, self.activity = data_mean, activity

    def pull_back(self, gradient: FlatParameters) -> None:
        """Apply the chain rule, in place."""

    def move(self, update: FlatParameters) -> None:
        """Change the model by a step in these coordinates."""
        self.model.flat += update.flat


class Centered(Plain):
    """Each layer is measured from its mean (Melchior, Fischer & Wiskott 2016)."""

    def pull_back(self, gradient: FlatParameters) -> None:
        self.backend.subtract_outers(
            gradient.weights,
            self.data_mean,
            gradient.hidden_bias,
            gradient.visible_bias,
            self.activity,
        )

    def move(self, update: FlatParameters) -> None:
        model = self.model
        hidden_shift, visible_shift = self.backend.add_and_project(
            model.weights, update.weights, self.data_mean, self.activity
        )
        model.vectors += update.vectors
        model.hidden_bias -= hidden_shift
        model.visible_bias -= visible_shift


class CenteredGaussian(Centered):
    """Also holds still the odds of each hidden unit in p(h), given the others at their means.

    Those odds include ``(1/2 - activity) |w|**2``. For a unit that is rarely on, this fixes the
    scaling factor tau of Melchior et al. (Eq. 37) while its component moves.
    """

    def _shift(self) -> Array:
        weights = self.model.weights
        return (0.5 - self.activity) * self.backend.column_dots(weights, weights)

    def pull_back(self, gradient: FlatParameters) -> None:
        super().pull_back(gradient)
        factor = gradient.hidden_bias * (2 * self.activity - 1)
        self.backend.add_scaled(gradient.weights, self.model.weights, factor)

    def move(self, update: FlatParameters) -> None:
        before = self._shift()
        super().move(update)
        self.model.hidden_bias += before - self._shift()


class Unscaled(Plain):
    """W, b, c and sigma in the data's units: Eqs. 11 to 14 of Melchior et al."""

    def pull_back(self, gradient: FlatParameters) -> None:
        model = self.model
        gradient.log_sigma -= (
            self.backend.row_dots(model.weights, gradient.weights)
            + model.visible_bias * gradient.visible_bias
        )
        inverse = self.backend.xp.exp(-model.log_sigma)
        gradient.weights *= inverse[:, None]
        gradient.visible_bias *= inverse
        gradient.log_sigma *= inverse

    def move(self, update: FlatParameters) -> None:
        model, xp = self.model, self.backend.xp
        sigma = xp.exp(model.log_sigma)
        new_sigma = xp.maximum(sigma + update.log_sigma, sigma / 2)  # It must stay positive.
        model.weights *= sigma[:, None]
        model.weights += update.weights
        model.weights *= 1 / new_sigma[:, None]
        model.visible_bias[...] = (sigma * model.visible_bias + update.visible_bias) / new_sigma
        model.hidden_bias += update.hidden_bias
        model.log_sigma[...] = xp.log(new_sigma)


COORDINATES: dict[str, type[Plain]] = {
    "plain": Plain,
    "centered": Centered,
    "centered_gaussian": CenteredGaussian,
    "unscaled": Unscaled,
}
