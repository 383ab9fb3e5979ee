"""One update of the parameters, and the state that updates carry."""

from typing import Any

import numpy as np

from .._backends import Array, Backend
from .coordinates import COORDINATES
from .model import RBM, Biases, FlatParameters, Parameters
from .optimizers import OPTIMIZERS
from .principles import PRINCIPLES
from .settings import Settings

SIGMA_FLOOR = 0.05
"""The least sigma, in the data's coordinates, where each column has about unit variance."""

_LARGEST_PARAMETER = 1e4  # Past it, float32 cannot resolve the logits.
_LONG_WEIGHT = 25.0
_ACTIVITY_SHARE = 0.05  # The weight of the newest batch in the running mean of the hiddens.
_AVERAGING_POWER = 8  # Iterate t weighs about t**8 (Shamir & Zhang 2013).
_AVERAGING_STRIDE = 7  # Odd, and prime, to keep out of step with short epochs.

State = dict[str, Any]
"""All that training needs to go on, as NumPy arrays and numbers."""


class DivergenceError(ValueError):
    """The parameters left the range in which the model means anything."""


def initial_state(parameters: Parameters, seed: int) -> State:
    return {"parameters": tuple(parameters), "seed": seed, "n_updates": 0}


class Trainer:
    """Joins a model, a principle, coordinates and an optimizer, over buffers allocated once.

    ``first_rows`` is a batch of data. It sets the number of rows in every batch, and starts
    whatever ``state`` lacks. ``batch_share`` is how much of a full batch that many rows count for.
    """

    def __init__(
        self,
        backend: Backend,
        kind: type[RBM],
        settings: Settings,
        state: State,
        data_mean: np.ndarray,
        first_rows: np.ndarray,
        batch_share: float = 1.0,
    ) -> None:
        parameters = Parameters(*state["parameters"])
        self.backend, self.settings = backend, settings
        self.seed, self.n_updates = state["seed"], state["n_updates"]
        self.model = model = kind(backend, parameters)
        self.gradient = FlatParameters(backend, parameters)
        self.average = FlatParameters(backend, parameters) if settings.averaging else None
        self.random = backend.random_stream(self.seed)
        self.activity = backend.zeros(model.n_hidden)
        self.base = Biases(
            backend.from_numpy(kind.bias_for_mean(data_mean)), backend.zeros(model.n_hidden)
        )
        self.principle = PRINCIPLES[settings.principle](model, self.base, settings, len(first_rows))
        self.coordinates = COORDINATES[settings.coordinates](
            model, backend.from_numpy(data_mean), self.activity, settings.weight_decay
        )
        self.optimizer = OPTIMIZERS[settings.optimizer](
            model, self.gradient, self.coordinates.correction, settings.momentum, batch_share
        )
        self._average_share = backend.zeros(1)
        self._activity_share = backend.from_numpy(np.array([_ACTIVITY_SHARE * batch_share]))
        # A long weight magnifies every change in its row into a change of p(h), so such a row,
        # as a two-valued column has, learns more slowly.
        longest = np.abs(parameters.weights).max(axis=1) * kind.has_sigma
        row_rates = np.where(longest > _LONG_WEIGHT, 1 / np.maximum(longest, 1), 1.0)
        self._row_rates = backend.from_numpy(row_rates[:, None]) if (row_rates < 1).any() else None
        self._vector_rates = backend.from_numpy(
            np.concatenate(
                [
                    settings.visible_bias_rate * row_rates,
                    np.ones(model.n_hidden),
                    np.full(len(parameters.log_sigma), settings.sigma_rate),
                ]
            )
        )
        self._log_sigma_floor = backend.from_numpy(
            np.minimum(np.log(SIGMA_FLOOR), parameters.log_sigma)
        )
        self._replay = backend.replayer()
        self._start_from(first_rows)
        self.restore(state)

    def _start_from(self, rows: np.ndarray) -> None:
        hidden = self._infer(rows)[1]
        self.activity[...] = hidden.mean(0)
        if (chains := self.principle.chains) is not None:
            sources = self.backend.from_numpy(np.arange(len(chains)) % len(hidden))
            self.backend.draw_bits(hidden[sources], chains, self.random)

    def _infer(self, rows: np.ndarray) -> tuple[Array, Array]:
        visible = self.backend.from_numpy(rows)
        hidden = self.backend.zeros(len(rows), self.model.n_hidden)
        self.model.encode(visible)
        self.model.hidden_mean_field(visible, hidden)
        return visible, hidden

    def _carried(self) -> dict[str, Array]:
        arrays = {
            "random": self.random,
            "activity": self.activity,
            "chains": self.principle.chains,
            "average": None if self.average is None else self.average.flat,
            **self.optimizer.state,
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def snapshot(self) -> State:
        return {
            "parameters": tuple(self.model.to_host()),
            "seed": self.seed,
            "n_updates": self.n_updates,
            "n_optimized": self._n_optimized,
            "n_averaged": self._n_averaged,
            **{name: self.backend.to_numpy(array) for name, array in self._carried().items()},
        }

    def restore(self, state: State) -> None:
        """Take over a snapshot, less any part that other settings gave another form."""
        self.model.flat[...] = FlatParameters(self.backend, Parameters(*state["parameters"])).flat
        self.n_updates = state["n_updates"]
        restored, kept = set(), set(self.optimizer.state)
        for name, array in self._carried().items():
            if name in state and state[name].shape == tuple(array.shape):
                array[...] = self.backend.from_numpy(state[name])
                restored.add(name)
        self._n_optimized = state["n_optimized"] if kept and restored >= kept else 0
        self._n_averaged = state["n_averaged"] if "average" in restored else 0

    def result(self) -> Parameters:
        """The model that training has reached, averaged if asked."""
        return (self.average or self.model).to_host()

    def step(self, rate: float) -> None:
        """Update the model from the data rows in ``principle.batch``, which it overwrites."""
        self.n_updates += 1
        self._n_optimized += 1
        self.optimizer.set_rate(rate, self._n_optimized)
        self._replay(self._advance)
        if self.average is not None:
            self._update_average(self.average)

    def _update_average(self, average: FlatParameters) -> None:
        """Neighbouring iterates are nearly the same, so a long run takes only some of them."""
        self._n_averaged += 1
        stride = _AVERAGING_STRIDE if self._n_averaged > 10 * _AVERAGING_STRIDE else 1
        if self._n_averaged % stride == 0:
            share = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self._n_averaged)
            self._average_share[...] = stride * share
            self.backend.blend(average.flat, self.model.flat, self._average_share)

    def _advance(self) -> None:
        """The part of a step that reads nothing from the host, and is the same each time."""
        backend, xp, settings = self.backend, self.backend.xp, self.settings
        model, gradient, batch = self.model, self.gradient, self.principle.batch
        model.encode(batch)
        if settings.fractional_rows:
            backend.draw_bits(batch, batch, self.random)
        if settings.sampler == "pt":
            rate = xp.clip(self.activity, 1e-3, 1 - 1e-3)
            self.base.hidden[...] = xp.log(rate / (1 - rate))
        self.principle.gradient(gradient, self.random)
        backend.blend(self.activity, self.principle.activity, self._activity_share)

        self.coordinates.pull_back(gradient)
        if settings.shared_sigma and model.n_visible:
            gradient.log_sigma[...] = gradient.log_sigma.mean()
        self.optimizer.update()
        gradient.vectors *= self._vector_rates
        if self._row_rates is not None:
            gradient.weights *= self._row_rates
        if (limit := settings.max_update_norm) is not None:
            norms = xp.sqrt(backend.column_dots(gradient.weights, gradient.weights))
            gradient.weights *= limit / xp.maximum(norms, limit)
        self.coordinates.move(gradient)
        if model.has_sigma:
            xp.maximum(model.log_sigma, self._log_sigma_floor, out=model.log_sigma)

    def reconstruction_error(self, rows: np.ndarray) -> float:
        """The mean squared error per column after a mean-field round trip."""
        visible, hidden = self._infer(rows)
        error = self.backend.zeros(*rows.shape)
        self.model.visible_field(hidden, error)
        self.model.visible_mean(error, self.model.visible_bias)
        error -= visible
        if self.model.has_sigma:
            error *= self.backend.xp.exp(self.model.log_sigma)
        return float((error * error).sum()) / max(rows.size, 1)

    def check_stable(self) -> None:
        model = self.model
        # Written so that NaN fails.
        stable = abs(model.flat).max() < _LARGEST_PARAMETER and all(
            array.max() < np.inf for array in self.optimizer.state.values()
        )
        if not stable or (model.log_sigma > np.log(_LARGEST_PARAMETER)).any():
            raise DivergenceError(
                f"Training diverged within {self.n_updates} updates at learning_rate="
                f"{self.settings.learning_rate:g}. Lower learning_rate, or set max_update_norm."
            )
