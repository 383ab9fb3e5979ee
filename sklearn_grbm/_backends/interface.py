"""What a back end must provide."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A back end's own array type, with NumPy's operators and indexing."""


class Backend(Protocol):
    """The primitives that the algorithms are written in.

    Arrays are C-contiguous float32 unless stated. Results go into buffers that the caller
    owns. All that changes from one call to the next (``random``, ``rate``, ``share``,
    ``beta``) is held in arrays, so that a device can record a step once and replay it.
    """

    is_host: bool
    """Whether arrays are NumPy's own, so that reading one waits for nothing."""

    xp: Any
    """Namespace of NumPy-style functions: ``exp``, ``where``, ``matmul(out=)`` and so on."""

    def zeros(self, *shape: int) -> Array:
        """Allocate a buffer."""

    def from_numpy(self, values: np.ndarray) -> Array:
        """Copy to the device; floats and booleans become float32, integers stay."""

    def upload(self, values: np.ndarray) -> Array:
        """Hand float32 rows or int64 positions over to the device, without waiting for it."""

    def to_numpy(self, values: Array) -> np.ndarray:
        """Copy to the host."""

    def spare_cells(self) -> int:
        """Return how many float32 numbers a copy of the data may take on the device."""

    def take_rows(self, matrix: Array, positions: Array, out: Array) -> None:
        """``out = matrix[positions]``. On the host, ``matrix`` may have any real type."""

    def replayer(self) -> Callable[[Callable[[], None]], None]:
        """Return a function that runs a step, and must be given the same step on every call.

        It may record the step's operations and replay those, without running its Python code.
        """

    def logistic_map(
        self, filters: np.ndarray, bias: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return the map ``expit(rows @ filters.T + bias)``, from host to host and in float64."""

    def random_stream(self, seed: int) -> Array:
        """Return the counter that the drawing primitives take as ``random`` and advance."""

    def draw_bits(self, probability: Array, out: Array, random: Array) -> None:
        """Set each entry of ``out``, which may be ``probability``, to 1 or 0."""

    def add_normal(self, values: Array, random: Array) -> None:
        """Add standard normal noise in place."""

    def bits_matmul(self, left: Array, right: Array, out: Array) -> None:
        """``out = left @ right`` for a ``left`` of 0 and 1. Either may be a transposed view."""

    def sigmoid(self, field: Array, bias: Array) -> None:
        """``field = expit(field + bias)``."""

    def softplus_sum(self, logits: Array) -> Array:
        """Return the float64 row sums of ``softplus(logits)``."""

    def temper(
        self, field: Array, gain: Array, base: Array, bias: Array, beta: Array, out: Array
    ) -> None:
        """``out = gain * field + base + beta * (bias - base)``; one gain and beta a row."""

    def row_dots(self, left: Array, right: Array) -> Array:
        """Return the row sums of ``left * right``."""

    def column_dots(self, left: Array, right: Array) -> Array:
        """Return the column sums of ``left * right``."""

    def column_moments(self, values: Array, weight: Array, first: Array, second: Array) -> None:
        """``first = weight @ values`` and ``second = weight @ values**2``."""

    def scale_rows(self, values: Array, weight: Array, total: Array) -> None:
        """``values *= weight[:, None]``, and ``total`` gets its column sums."""

    def scale_columns(self, values: Array, factor: Array) -> None:
        """``values *= factor``."""

    def add_bias(self, field: Array, bias: Array) -> None:
        """``field += bias``."""

    def blend(self, values: Array, other: Array, share: Array) -> None:
        """``values += share[0] * (other - values)``, on vectors."""

    def add_and_project(
        self,
        matrix: Array,
        change: Array,
        left: Array,
        right: Array,
        columns: Array,
        rows: Array,
        growth: Array,
    ) -> None:
        """``matrix += change``; ``columns = left @ change``; ``rows = change @ right``.

        ``growth`` gets the change in the squared length of each column of ``matrix``.
        """

    def ascend(
        self,
        gradient: Array,
        values: Array,
        left: Array,
        right: Array,
        first: Array,
        second: Array,
        rate: Array,
        scale: float,
        momentum: float,
        share: float,
    ) -> None:
        """Turn a gradient matrix into an update, in place and in one pass over memory.

        ``rate`` holds one number::

            g = scale * (gradient - left.T @ right[:2] + right[2] * values)
            second += share * (g**2 + 1e-16 - second)      # if share > 0
            g = first = momentum * first + g               # if momentum > 0
            gradient = rate * g / sqrt(second)             # or rate * g, if share == 0
        """

    def sweep(
        self,
        state: Array,
        field: Array,
        coupling: Array,
        base: Array,
        bias: Array,
        beta: Array,
        random: Array,
    ) -> None:
        """Redraw the bits of each row in turn, keeping ``field == state @ coupling``.

        Bit j has the logit ``base[j] + beta * (bias[j] + field[j] - base[j])``.
        ``coupling`` is symmetric with a zero diagonal.
        """

    def flip_workspace(self, n_rows: int, n_bits: int, n_units: int) -> Any:
        """Allocate what the two flip primitives share."""

    def flip_softplus(
        self, signs: Array, logits: Array, weights: Array, out: Array, workspace: Any
    ) -> None:
        """``out[n, d] = sum_k softplus(logits[n, k] + signs[n, d] * weights[d, k]) - softplus(
        logits[n, k])``, for signs of 1 or -1.
        """

    def flip_softplus_gradient(
        self, slopes: Array, logit_gradient: Array, weight_gradient: Array, workspace: Any
    ) -> None:
        """Differentiate ``sum(slopes * out)`` for the last call of ``flip_softplus``."""
