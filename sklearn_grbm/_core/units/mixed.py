"""A block of Gaussian units and a block of categorical ones, side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..._backends import Array, Backend
from ..device import DeviceUnits
from ..rbm import DEFAULT_UPDATES, RBM, Units
from .categorical import CategoricalUnits
from .gaussian import DeviceGaussianUnits, GaussianUnits, random_init

_INITIAL_ACTIVITY = 0.03  # Units that are seldom on learn the small clusters of a table better.
_EPOCHS_WITH_NUMBERS = 16  # Scales and missing numbers make an update cost several times more.
_USEFUL_EPOCHS = 150  # More gain a table little, once it has had half the usual updates.


@dataclass(frozen=True)
class MixedUnits(Units):
    """The Gaussian units come first, and own ``dispersion``. Either block may be empty."""

    edges: np.ndarray = field(kw_only=True)
    """Those of the categorical block."""

    samplers = GaussianUnits.samplers

    @classmethod
    def standard(cls, n_normal: int, edges: np.ndarray) -> Self:
        """Return standard normal units, and categorical ones with equally likely levels."""
        return cls(np.zeros(n_normal + edges[-1]), np.zeros(n_normal), edges=edges)

    @property
    def n_normal(self) -> int:
        return len(self.dispersion)

    @property
    def gaussian(self) -> GaussianUnits:
        bias = self.bias[: self.n_normal]
        return GaussianUnits(bias, self.dispersion, decorrelation=self.decorrelation)

    @property
    def categorical(self) -> CategoricalUnits:
        return CategoricalUnits(self.bias[self.n_normal :], np.empty(0), edges=self.edges)

    def _blocks(self, values: np.ndarray) -> list[tuple[Units, np.ndarray]]:
        """Pair each block with its columns of ``values``."""
        n = self.n_normal
        return [(self.gaussian, values[..., :n]), (self.categorical, values[..., n:])]

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([units.encode(part) for units, part in self._blocks(rows)])

    def energy(self, rows: np.ndarray) -> np.ndarray:
        return np.add(*(units.energy(part) for units, part in self._blocks(rows)))

    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        return np.add(*(units.log_sum(part) for units, part in self._blocks(activation)))

    def log_constant(self) -> float:
        return self.gaussian.log_constant()

    def mean(self, activation: np.ndarray) -> np.ndarray:
        return np.hstack([units.mean(part) for units, part in self._blocks(activation)])

    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([units.draw(part, rng) for units, part in self._blocks(mean)])

    def on_device(self, backend: Backend, bias: Array, dispersion: Array) -> DeviceUnits:
        categorical = self.categorical.on_device(backend, bias[self.n_normal :], dispersion[:0])
        gaussian = DeviceGaussianUnits(backend, bias[: self.n_normal], dispersion)
        return DeviceMixedUnits(backend, bias, dispersion, gaussian, categorical)

    def bias_for_mean(self, data_mean: np.ndarray) -> np.ndarray:
        return np.hstack([units.bias_for_mean(part) for units, part in self._blocks(data_mean)])

    def initial_rbm(self, data_mean: np.ndarray, n_hidden: int, rng: np.random.Generator) -> RBM:
        gaussian = random_init(self.n_normal, n_hidden, _INITIAL_ACTIVITY, rng)
        categorical = self.categorical.initial_rbm(data_mean[self.n_normal :], n_hidden, rng)
        bias = np.append(gaussian.visible.bias, categorical.visible.bias)
        return RBM(
            replace(self, bias=bias, dispersion=gaussian.visible.dispersion),
            np.vstack([gaussian.weights, categorical.weights]),
            gaussian.hidden_bias + categorical.hidden_bias,
        )

    def default_epochs(self, n_hidden: int) -> int:
        return _EPOCHS_WITH_NUMBERS if self.n_normal else super().default_epochs(n_hidden)

    def min_updates(self, n_batches: int) -> int:
        return int(np.clip(_USEFUL_EPOCHS * n_batches, DEFAULT_UPDATES // 2, DEFAULT_UPDATES))

    def dispersion_limits(self) -> tuple[float, float]:
        return self.gaussian.dispersion_limits()


@dataclass
class DeviceMixedUnits(DeviceUnits):
    """CPU kernels need contiguous arrays, so each block works on a copy of its columns."""

    _gaussian: DeviceGaussianUnits
    _categorical: DeviceUnits

    @property
    def n_normal(self) -> int:
        return self._gaussian.n_normal

    @property
    def others(self) -> DeviceUnits:
        return self._categorical

    def _on_gaussian(self, method: Callable[..., None], values: Array, *arguments: Array) -> None:
        self._gaussian.decorrelation = self.decorrelation  # Training may turn it on or off.
        method(part := values[:, : self.n_normal] + 0, *arguments)
        values[:, : self.n_normal] = part

    def _on_categorical(self, method: Callable[..., None], values: Array, argument: Array) -> None:
        method(part := values[:, self.n_normal :] + 0, argument)
        values[:, self.n_normal :] = part

    def encode(self, rows: Array) -> None:
        self._on_gaussian(self._gaussian.encode, rows)

    def decode(self, states: Array) -> None:
        self._on_gaussian(self._gaussian.decode, states)

    def mean(self, field: Array, bias: Array) -> None:
        self._on_gaussian(self._gaussian.mean, field, bias[: self.n_normal])
        self._on_categorical(self._categorical.mean, field, bias[self.n_normal :])

    def draw(self, mean: Array, random: Array) -> None:
        self._on_gaussian(self._gaussian.draw, mean, random)
        self._on_categorical(self._categorical.draw, mean, random)

    def log_sum(self, activation: Array) -> Array:
        gaussian = self._gaussian.log_sum(activation[:, : self.n_normal] + 0)
        return gaussian + self._categorical.log_sum(activation[:, self.n_normal :] + 0)

    def tempering_gain(self, beta: Array) -> Array:
        return (self._gaussian if self.n_normal else self._categorical).tempering_gain(beta)

    def dispersion_gradient(
        self, squares: Array, weights: Array, weight_gradient: Array, out: Self, from_means: bool
    ) -> None:
        n = self.n_normal
        arrays = squares[:n], weights[:n], weight_gradient[:n]
        self._gaussian.dispersion_gradient(*arrays, out._gaussian, from_means)
