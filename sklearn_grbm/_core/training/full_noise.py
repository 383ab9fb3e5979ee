"""Learning a full noise covariance, for units that are normal given h.

Their states are ``v = x @ L``, where L is the units' ``decorrelation`` divided by sigma. p(h) does
not depend on L, so its likelihood needs no samples, and an EM step has a closed form. For white
rows x, with M the mean of ``outer(x, b + W.P(h | x))``, that step solves ``L - inv(L).T = M``.

A sample of rows takes a fraction f of that step: a penalty on the distance from the old L0 turns
the equation into ``L - f inv(L).T = f M + (1 - f) L0``. That needs no learning rate, and is as
quick in a direction of little variance as in any other. Sigma keeps its own gradient meanwhile.
"""

from typing import cast

import numpy as np

from ..._backends import Array
from ..device import DeviceRBM

_MIN_INTERVAL, _INTERVAL_PER_COLUMN = 20, 0.5  # In updates. They must repay a matrix's SVD.
_SAMPLED_SHARE = 0.25  # Of the rows that those updates read, so that a step costs little beside.
# A step's fraction is its sample's share of ten rows a column, which keeps its noise small.
_AMPLE_ROWS_PER_COLUMN, _MAX_FRACTION = 10, 0.5
# The correlation between the columns, in nats, that a start leaves the hidden units to learn: at
# most so much for each unit, and for each column or each pair of them, whichever is more. Beyond
# that it would cost density, and gain no accuracy.
_NATS_PER_UNIT, _NATS_PER_COLUMN, _NATS_PER_PAIR = 0.3, 0.2, 0.03
_N_POWERS = 51
_MAX_SANE = 1e4  # For numbers that are near 1 in a working fit. Beyond it, L may become singular.


def initial_decorrelation(covariance: np.ndarray, n_hidden: int) -> np.ndarray:
    """Return a partial whitening (n_visible, n_visible), which gives columns of unit variance.

    Hidden units make the best features if they learn the columns' correlations. So this is the
    least power of ZCA that leaves no more correlation than they can learn.
    """
    variances, axes = np.linalg.eigh(covariance)
    useful = max(_NATS_PER_COLUMN * len(axes), _NATS_PER_PAIR * len(axes) ** 2 / 2)
    learnable = min(_NATS_PER_UNIT * n_hidden, useful)
    for power in np.linspace(0, 1, _N_POWERS):
        left = variances ** (1 - power)
        column_variances = axes**2 @ left
        if (np.log(column_variances).sum() - np.log(left).sum()) / 2 <= learnable:
            break
    if power == 0:
        return np.eye(len(axes))
    return axes * variances ** (-power / 2) @ axes.T / np.sqrt(column_variances)


class FullNoise:
    """Updates ``model.visible.decorrelation`` in place. It reads results back from the device."""

    def __init__(
        self, model: DeviceRBM, covariance: np.ndarray, min_sigma: float, batch_size: int
    ) -> None:
        self._model, self._backend, self._max_gain = model, model.backend, 1 / min_sigma
        variances, axes = np.linalg.eigh(covariance)
        self._whiten, self._unwhiten = axes / np.sqrt(variances), (axes * np.sqrt(variances)).T
        self.interval = max(_MIN_INTERVAL, int(_INTERVAL_PER_COLUMN * len(covariance)))
        """The updates from one step to the next."""
        self.n_rows = int(_SAMPLED_SHARE * self.interval * batch_size) + 1
        """The rows that a step should get."""
        # An identity matrix is turned off until the first step, to save a product in each update.
        self._matrix = cast(Array, model.visible.decorrelation)
        if np.array_equal(self._backend.to_numpy(self._matrix), np.eye(len(covariance))):
            model.visible.decorrelation = None

    def step(self, states: Array, hidden: Array, schedule: float) -> None:
        """Learn from states and their hidden probabilities. ``schedule`` shortens the step."""
        model, units, to_numpy = self._model, self._model.visible, self._backend.to_numpy
        residual = self._backend.zeros(*states.shape)
        model.visible_given_means(hidden, residual)
        states = states[:, : units.n_normal]
        residual = residual[:, : units.n_normal] - states
        error = to_numpy(states.T @ residual) / len(states) + np.eye(units.n_normal)
        sigma = np.exp(to_numpy(units.dispersion), dtype=np.float64)
        if not (np.abs(error).max() < _MAX_SANE and sigma.max() < _MAX_SANE):
            return  # Training is diverging, which the trainer reports.
        matrix = self._unwhiten @ to_numpy(self._matrix) / sigma  # L, for white rows.
        inverse = np.linalg.inv(matrix).T
        fraction = min(len(states) / (_AMPLE_ROWS_PER_COLUMN * len(matrix)), _MAX_FRACTION)
        # Rows that have drifted from the covariance are not white, and a long step would overshoot.
        widest = np.linalg.eigvalsh(inverse @ to_numpy(states.T @ states) @ inverse.T)[-1]
        fraction = schedule * fraction / max(fraction * widest / len(states), 1)
        # M is `matrix - inverse` plus the gradient by L, which is `inverse @ error`.
        left, values, right = np.linalg.svd(matrix + fraction * (inverse @ error - inverse))
        gains = np.minimum(values / 2 + np.sqrt(values**2 / 4 + fraction), self._max_gain)
        decorrelation = self._whiten @ (left * gains) @ right * sigma
        self._matrix[...] = self._backend.from_numpy(decorrelation)
        units.decorrelation = self._matrix
