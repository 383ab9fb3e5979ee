"""The model: visible units of some kind, binary hidden units, and the weights between them.

A row x is encoded as a state v of the visible units; for most kinds v = x. The joint density of v
and the hidden state h is proportional to ``m(v) exp(b.v + c.h + v.W.h)``, with weights W, visible
bias b and hidden bias c. A kind of visible unit is a choice of the base measure m. The *field* on
the visible units is ``W.h``, and their *activation* is ``b + W.h``.

Everything here is NumPy in float64, and immutable. ``device.py`` is the float32 counterpart.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .._backends import Array, Backend
from .data.maps import DataMap
from .data.rows import RowFunction, Rows
from .device import DeviceRBM, DeviceUnits
from .enumeration import Enumeration
from .weighted import WeightedStates


@dataclass(frozen=True)
class Units(ABC):
    """A layer of visible units, with its own parameters. ``units/`` has the kinds.

    Rows, means and activations have shape (n_rows, n_visible). Given h the units are independent,
    so each method acts on the columns one by one, or returns a sum over them.
    """

    bias: np.ndarray
    """b, of shape (n_visible,)."""
    dispersion: np.ndarray
    """A vector of the other learned parameters: log sigma for Gaussian units, none for bits."""

    principles: ClassVar[tuple[str, ...]] = ("ml",)
    """The keys of ``PRINCIPLES`` that can train this kind."""
    samplers: ClassVar[tuple[str, ...]] = ("cd", "pcd", "pt", "exact")
    """The keys of ``SAMPLERS`` that can sample it."""
    sgd_learning_rate: ClassVar[float] = 0.01
    """What ``learning_rate="auto"`` means for SGD."""
    resolution: ClassVar[float] = 0.5
    """The least deviation that a cluster of rows counts as having: half the step between values."""
    max_noise: ClassVar[float] = np.inf
    """The highest ``noise`` that ``posterior_mean`` takes."""
    max_corruption: ClassVar[float] = np.inf
    """The highest ``noise`` that ``corrupt`` takes."""

    # The distribution

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Return the states v of rows x."""
        return rows

    @abstractmethod
    def energy(self, rows: np.ndarray) -> np.ndarray:
        """Return the terms of the energy without h: ``-log m(v) - b.v`` up to a constant."""

    @abstractmethod
    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        """Sum the units out: ``log sum_v m(v) exp(activation.v)``, up to a constant."""

    def log_constant(self) -> float:
        """Return what makes ``log_sum(bias) + log_constant()`` the log Z of ``energy`` alone."""
        return 0.0

    @abstractmethod
    def mean(self, activation: np.ndarray) -> np.ndarray:
        """Return E[x | h]."""

    @abstractmethod
    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw rows x from the conditional distributions with these means."""

    @abstractmethod
    def on_device(self, backend: Backend, bias: Array, dispersion: Array) -> DeviceUnits:
        """Return these units on a device, with their parameters in the given arrays."""

    # Training

    @abstractmethod
    def bias_for_mean(self, data_mean: np.ndarray) -> np.ndarray:
        """Return the bias of the base distribution that tempering and annealing start from."""

    def fit_independent(self, rows: Rows, data_mean: np.ndarray) -> Self:
        """Return the units that model the rows best with no hidden layer."""
        return replace(self, bias=self.bias_for_mean(data_mean))

    def for_clusters(self, means: np.ndarray, std: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return units and their activations for clusters with these means and deviations."""
        return self, self.bias_for_mean(means)

    @abstractmethod
    def initial_rbm(self, data_mean: np.ndarray, n_hidden: int, rng: np.random.Generator) -> "RBM":
        """Return a model with random weights, from which training can start."""

    def dispersion_limits(self) -> tuple[float, float]:
        """Return the floor of ``dispersion``, and the value above which training has diverged."""
        return -np.inf, np.inf

    def learning_rate_factors(self, weights: np.ndarray) -> np.ndarray:
        """Return a factor (n_visible,) on the learning rate of each unit's weights and bias."""
        return np.ones(len(weights))

    def default_epochs(self, n_hidden: int) -> int:
        """Return the epochs that a large data set needs; ``docs/training.md`` has the reasons."""
        return 40

    # Exact sums over one layer

    def n_enumerated(self, n_hidden: int) -> int:
        """Return the size of the layer that an exact sum lists: the hidden one, or visible bits."""
        return n_hidden

    def cost_per_state(self, n_hidden: int) -> int:
        """Return the time that ``enumeration`` takes for a state, in thirds of a nanosecond."""
        return 100 * len(self.bias)  # Allows 30 ns for each unit that NumPy sums out.

    def enumeration(self, rbm: "RBM") -> Enumeration:
        """Return the states of the layer that an exact sum lists, with weights that sum to Z."""

        def log_weights(high: np.ndarray, low: np.ndarray) -> np.ndarray:
            return np.array([rbm.log_hidden_marginal(half + low) for half in high])

        return Enumeration(rbm.n_hidden, log_weights)

    # Noisy and missing cells

    def corrupt(self, rows: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Return a noisy copy of rows in the user's units, for ``analysis``."""
        return rows + noise * rng.standard_normal(rows.shape)

    def posterior_mean(
        self,
        backend: Backend,
        mapped: "MappedRBM",
        noise: np.ndarray,
        prior: Callable[[], WeightedStates],
        rng: np.random.Generator,
    ) -> RowFunction:
        """Return the function from the user's rows to the posterior means of their true values.

        ``noise`` (n_features,) is each column's noise level, and NaN marks a missing cell.
        ``prior`` returns a sample of the model's hidden states, which is slow at first.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot denoise or impute.")


@dataclass(frozen=True)
class RBM:
    """The parameters of a model, and the formulas that hold for every kind of visible unit."""

    visible: Units
    weights: np.ndarray
    """W, of shape (n_visible, n_hidden)."""
    hidden_bias: np.ndarray
    """c, of shape (n_hidden,)."""

    @property
    def n_hidden(self) -> int:
        return self.weights.shape[1]

    def hidden_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the logits (n_rows, n_hidden) of P(h = 1 | x)."""
        return self.visible.encode(rows) @ self.weights + self.hidden_bias

    def visible_mean(self, hidden: np.ndarray) -> np.ndarray:
        """Return E[x | h], of shape (n_rows, n_visible)."""
        return self.visible.mean(hidden @ self.weights.T + self.visible.bias)

    def free_energy(self, rows: np.ndarray) -> np.ndarray:
        """Return ``-log p(x) - log Z``, of shape (n_rows,)."""
        logits = self.hidden_logits(rows)
        # Several times faster than logaddexp, which does not vectorise.
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return self.visible.energy(rows) - softplus.sum(axis=1)

    def log_hidden_marginal(self, hidden: np.ndarray) -> np.ndarray:
        """Return ``log p(h) + log Z``, of shape (n_rows,)."""
        summed = self.visible.log_sum(hidden @ self.weights.T + self.visible.bias)
        return hidden @ self.hidden_bias + summed + self.visible.log_constant()

    def tilted(self, tilt: np.ndarray) -> "RBM":
        """Return the model whose hidden bias is higher by ``tilt``."""
        return replace(self, hidden_bias=self.hidden_bias + tilt)

    def on_device(self, backend: Backend) -> DeviceRBM:
        """Return a float32 copy on a device."""
        units = self.visible
        parameters = self.weights, units.bias, self.hidden_bias, units.dispersion
        return DeviceRBM(backend, *parameters, units.on_device)

    def with_parameters_of(self, model: DeviceRBM) -> "RBM":
        """Return this kind of RBM with the parameters that ``model`` has now."""
        parts = model.weights, model.hidden_bias, model.visible.bias, model.visible.dispersion
        weights, hidden_bias, bias, dispersion = (
            model.backend.to_numpy(part).astype(np.float64) for part in parts
        )
        return RBM(replace(self.visible, bias=bias, dispersion=dispersion), weights, hidden_bias)


@dataclass(frozen=True)
class MappedRBM:
    """An RBM behind a data map, which together model the user's rows (n_rows, n_features)."""

    rbm: RBM
    data_map: DataMap

    def free_energy(self, rows: np.ndarray) -> np.ndarray:
        """Return ``-log p(row) - log Z``, where log Z is the RBM's plus the map's log-volume."""
        inner = self.data_map.forward(rows)
        return self.rbm.free_energy(inner) + self.data_map.residual_energy(rows, inner)

    def mean_rows(self, hidden: np.ndarray) -> np.ndarray:
        """Return the mean row for each hidden state."""
        return self.data_map.backward(self.rbm.visible_mean(hidden))

    def draw_rows(self, hidden: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a row for each hidden state."""
        inner = self.rbm.visible.draw(self.rbm.visible_mean(hidden), rng)
        return self.data_map.backward(inner) + self.data_map.draw_residual(len(hidden), rng)
