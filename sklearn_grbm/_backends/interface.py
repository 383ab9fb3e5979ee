"""What a back end must provide, and the primitives that plain array operations can express."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy import ndarray

Array: TypeAlias = Any
"""A back end's own array type, with NumPy's operators and indexing."""


class Backend(Protocol):
    """The primitives that the algorithms are written in.

    Arrays are C-contiguous float32 unless stated. In the shapes below, the main matrix of a
    primitive is (n, k). Results go into buffers that the caller owns.

    A back end subclasses this. It must define each method that has no body here, and may replace
    the others by faster kernels.
    """

    is_host: bool
    """Whether arrays are NumPy's own, so that reading a value does not wait for a device."""

    xp: Any
    """Namespace of NumPy-style functions: ``exp``, ``where``, ``matmul(out=)`` and so on."""

    # Memory and transfers

    def zeros(self, *shape: int) -> Array:
        """Allocate a buffer."""

    def from_numpy(self, values: ndarray) -> Array:
        """Copy to the device. Floats and booleans become float32; integers stay integers."""

    def upload(self, values: ndarray) -> Array:
        """Send float32 rows or int64 indices to the device, asynchronously. It may not copy."""

    def to_numpy(self, values: Array) -> ndarray:
        """Copy to the host."""

    def spare_capacity(self) -> int:
        """Return how many float32 numbers a copy of the training data may take on the device."""

    def take_rows(self, matrix: Array, indices: Array, out: Array) -> None:
        """``out = matrix[indices]``. On the host, ``matrix`` may have any real type."""
        out[...] = matrix[indices]

    def sigmoid_layer(self, filters: ndarray, bias: ndarray) -> Callable[[ndarray], ndarray]:
        """Return the function ``expit(rows @ filters.T + bias)`` on float64 host arrays."""

    # Random numbers

    def random_stream(self, seed: int) -> Array:
        """Return the generator state that the drawing primitives take as ``random``.

        It is one 64-bit counter. ``cpu.jit.next_key`` says how all back ends draw from it.
        """
        return self.from_numpy(np.random.SeedSequence(seed).generate_state(1, np.uint64))

    def draw_bits(self, probability: Array, out: Array, random: Array) -> None:
        """Set each entry of ``out`` to 1 with its probability, else 0. The two may be one array."""

    def add_normal(self, values: Array, random: Array) -> None:
        """Add standard normal noise in place."""

    def gibbs_sweep(
        self,
        state: Array,
        mean: Array,
        weights: Array,
        base: Array,
        bias: Array,
        beta: Array,
        random: Array,
    ) -> None:
        """Redraw each bit of ``state`` (n, k) in turn, from ``exp(bias.h + |mean|**2 / 2)``.

        Turning bit j on adds row j of ``weights`` (k, d) to ``mean`` (n, d). In row i, its logit
        is moved from ``base[j]`` by only the share ``beta[i]`` of the way. ``base`` and ``bias`` are
        (k,), or (n, k) to give each row its own.
        """

    # Layers

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        """``out = left @ right``. Either factor may be a transposed view."""
        self.xp.matmul(left, right, out=out)

    def bits_matmul(self, left: Array, right: Array, out: Array) -> None:
        """The same, if ``left`` holds only 0 and 1. Others give a wrong result and no error."""
        self.matmul(left, right, out)

    def sigmoid(self, field: Array, bias: Array) -> None:
        """``field = expit(field + bias)``, for ``bias`` (k,)."""

    def softplus_sum(self, logits: Array) -> Array:
        """Return the float64 row sums (n,) of ``softplus(logits)``."""

    def temper(
        self, field: Array, gain: Array, base: Array, bias: Array, beta: Array, out: Array
    ) -> None:
        """``out = gain * field + base + beta * (bias - base)``.

        ``gain`` and ``beta`` are (n,), one for each row. ``bias`` is (k,), and ``base`` is (k,)
        or (n, k).
        """
        out[...] = gain[:, None] * field + base + beta[:, None] * (bias - base)

    # Softmax units. Each is a group of adjacent columns, with one column for each of its levels

    def column_groups(self, edges: ndarray) -> Any:
        """Describe groups for the next three primitives. ``edges`` rises from 0 to k."""

    def softmax(self, field: Array, bias: Array, groups: Any) -> None:
        """Replace each group of ``field`` by the softmax of ``field + bias``, for ``bias`` (k,)."""

    def draw_levels(self, probability: Array, groups: Any, random: Array) -> None:
        """Replace each group's probabilities by a one-hot draw from them."""

    def logsumexp_sum(self, logits: Array, groups: Any) -> Array:
        """Return the float64 row sums (n,) of each group's logsumexp."""

    # Small operations that NumPy would do with temporary arrays

    def row_dots(self, left: Array, right: Array) -> Array:
        """Return the row sums (n,) of ``left * right``."""
        return (left * right).sum(1)

    def column_dots(self, left: Array, right: Array) -> Array:
        """Return the column sums (k,) of ``left * right``."""
        return (left * right).sum(0)

    def column_moments(self, values: Array, weight: Array, first: Array, second: Array) -> None:
        """``first = weight @ values`` and ``second = weight @ values**2``, for ``weight`` (n,)."""
        first[...], second[...] = weight @ values, weight @ values**2

    def scale_rows(self, values: Array, weight: Array, total: Array) -> None:
        """``values *= weight[:, None]``, and ``total`` (k,) gets the new column sums."""
        values *= weight[:, None]
        total[...] = values.sum(0)

    def add_bias(self, field: Array, bias: Array) -> None:
        """``field += bias``, for ``bias`` (k,)."""
        field += bias

    def lerp(self, values: Array, other: Array, fraction: float) -> None:
        """Move a vector this fraction of the way to another."""
        values += fraction * (other - values)

    # Parameter updates, each in one pass over the weights

    def optimizer_step(
        self,
        gradient: Array,
        values: Array,
        left: Array,
        right: Array,
        velocity: Array,
        second_moment: Array,
        rate: float,
        scale: float,
        momentum: float,
        second_rate: float,
    ) -> None:
        """Turn the gradient (n, k) of ``values`` into an SGD or Adam update, in place.

        ``left`` (2, n) and ``right`` (3, k) describe terms to add to it first.
        ``second_moment`` is used only if ``second_rate > 0``, and ``velocity`` if ``momentum > 0``.
        """
        step = scale * (gradient - left.T @ right[:2] + right[2] * values)
        if second_rate > 0:
            second_moment += second_rate * (step**2 + 1e-16 - second_moment)
        if momentum > 0:
            step = velocity[...] = momentum * velocity + step
        gradient[...] = rate * step / self.xp.sqrt(second_moment) if second_rate else rate * step

    def add_and_project(
        self,
        matrix: Array,
        change: Array,
        row_weight: Array,
        column_weight: Array,
        column_sums: Array,
        row_sums: Array,
        growth: Array,
    ) -> None:
        """``matrix += change``, and two weighted sums of that change::

            column_sums = row_weight @ change      # (k,) from (n,)
            row_sums = change @ column_weight      # (n,) from (k,)

        ``growth`` (k,) gets the change in the squared norm of each column of ``matrix``.
        """
        column_sums[...], row_sums[...] = row_weight @ change, change @ column_weight
        growth[...] = self.column_dots(change, 2 * matrix + change)
        matrix += change

    # The change in free energy when one visible bit flips, for n rows, d bits and k hidden units

    def flip_workspace(self, n_rows: int, n_bits: int, n_units: int) -> Any:
        """Allocate the buffers that the next two primitives share."""

    def flip_softplus(
        self, signs: Array, logits: Array, weights: Array, out: Array, workspace: Any
    ) -> None:
        """Fill ``out`` (n, d), given ``signs`` (n, d) of 1 or -1::

        out[n, d] = sum_k softplus(logits[n, k] + signs[n, d] * weights[d, k])
                          - softplus(logits[n, k])
        """

    def flip_softplus_gradient(
        self, slopes: Array, logit_gradient: Array, weight_gradient: Array, workspace: Any
    ) -> None:
        """Differentiate ``sum(slopes * out)`` for the last call of ``flip_softplus``."""
