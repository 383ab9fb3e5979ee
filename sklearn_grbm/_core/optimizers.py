"""Rules that turn a gradient into an update, in place."""

from typing import Any, NamedTuple

from .._backends import Array, Backend
from .model import FlatParameters


class Correction(NamedTuple):
    """What a gradient matrix still lacks: ``right[2] * weights - left.T @ right[:2]``.

    Centering and weight decay both have this form, so they cost no pass of their own.
    """

    left: Array
    right: Array

    @classmethod
    def none(cls, backend: Backend, n_rows: int, n_columns: int) -> "Correction":
        return cls(backend.zeros(2, n_rows), backend.zeros(3, n_columns))


class SGD:
    """Stochastic gradient ascent with momentum, on the buffer ``gradient``.

    A batch with a share s of the usual rows has its gradient scaled by s, and the rate by s to
    the power ``batch_exponent``. That keeps the progress and the noise per row as they were.
    """

    batch_exponent = 0.0
    second_share = 0.0
    """The weight of the newest squared gradient in their running mean, if there is one."""

    def __init__(
        self,
        model: FlatParameters,
        gradient: FlatParameters,
        correction: Correction,
        momentum: float,
        batch_share: float,
    ) -> None:
        self.backend = backend = model.backend
        self.momentum, self._batch_factor = momentum, batch_share**self.batch_exponent
        self._rate = backend.zeros(1)
        constants = self._rate, float(batch_share), float(momentum), self.second_share
        first, second = backend.zeros(2, len(model.flat))
        self.state = {"velocity": first} if momentum else {}
        self.state |= {"second_moment": second} if self.second_share else {}
        size, shape = len(model.flat) - len(model.vectors), model.weights.shape
        flats = gradient.flat, model.flat, first, second
        weights = [flat[:size].reshape(shape) for flat in flats]
        vectors = [flat[size:].reshape(1, -1) for flat in flats]
        self._calls: list[tuple[Any, ...]] = [
            (*weights[:2], *correction, *weights[2:], *constants),
            (
                *vectors[:2],
                *Correction.none(backend, 1, len(model.vectors)),
                *vectors[2:],
                *constants,
            ),
        ]

    def _warm_up(self, n_updates: int) -> float:
        return 1.0

    def set_rate(self, rate: float, n_updates: int) -> None:
        """Set the rate of update number ``n_updates``, counted from 1."""
        self._rate[...] = rate * self._batch_factor * self._warm_up(n_updates)

    def update(self) -> None:
        for arguments in self._calls:
            self.backend.ascend(*arguments)


class Adam(SGD):
    """Kingma & Ba 2015; ``momentum`` is the decay of the first moment."""

    batch_exponent = 0.5
    second_share = 0.001

    def _warm_up(self, n_updates: int) -> float:
        first = (1 - self.momentum) / (1 - self.momentum**n_updates)
        return first * (1 - (1 - self.second_share) ** n_updates) ** 0.5


OPTIMIZERS: dict[str, type[SGD]] = {"sgd": SGD, "adam": Adam}
