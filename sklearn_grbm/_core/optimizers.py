"""Rules that turn a gradient into an update, in place."""

from .._backends import Array, Backend


class SGD:
    """Stochastic gradient ascent with momentum."""

    batch_exponent = 0.0
    """A batch with a share s of the usual rows has its gradient scaled by s, and the rate by s
    to this power. Together they keep the progress and the noise per row as they were."""

    def __init__(self, backend: Backend, size: int, momentum: float) -> None:
        self.backend, self.momentum = backend, momentum
        self.state = {"velocity": backend.zeros(size)}

    def correction(self, n_updates: int) -> float:
        """The factor on the rate at update ``n_updates``, counted from 1."""
        return 1.0

    def update(self, gradient: Array, rate: Array) -> None:
        self.backend.momentum_update(gradient, self.state["velocity"], self.momentum, rate)


class Adam(SGD):
    """Kingma & Ba 2015; ``momentum`` is the decay of the first moment."""

    batch_exponent = 0.5
    _SECOND_DECAY = 0.999

    def __init__(self, backend: Backend, size: int, momentum: float) -> None:
        self.backend, self.momentum = backend, momentum
        self.state = {"first_moment": backend.zeros(size), "second_moment": backend.zeros(size)}

    def correction(self, n_updates: int) -> float:
        return (1 - self._SECOND_DECAY**n_updates) ** 0.5 / (1 - self.momentum**n_updates)

    def update(self, gradient: Array, rate: Array) -> None:
        first, second = self.state.values()
        decays = self.momentum, self._SECOND_DECAY
        self.backend.adam_update(gradient, first, second, decays, rate)


OPTIMIZERS: dict[str, type[SGD]] = {"sgd": SGD, "adam": Adam}
