"""The default back end: NumPy's BLAS for products of real matrices, numba kernels for the rest."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32, ndarray
from scipy.special import expit

from . import bits, hashing, kernels, products
from .threads import spread


class CPUBackend:
    """Implements ``interface.Backend`` on NumPy arrays."""

    is_host = True
    xp: Any = np

    zeros = staticmethod(products.aligned_zeros)
    draw_bits = staticmethod(kernels.draw_bits)
    add_normal = staticmethod(kernels.add_normal)
    sigmoid = staticmethod(kernels.sigmoid)
    temper = staticmethod(kernels.temper)
    column_moments = staticmethod(kernels.column_moments)
    scale_rows = staticmethod(kernels.scale_rows)
    scale_columns = staticmethod(kernels.scale_columns)
    add_bias = staticmethod(kernels.add_bias)
    blend = staticmethod(kernels.blend)
    add_and_project = staticmethod(kernels.add_and_project)
    ascend = staticmethod(kernels.ascend)
    sweep = staticmethod(kernels.sweep)
    random_stream = staticmethod(hashing.first_counter)

    def from_numpy(self, values: ndarray) -> ndarray:
        if values.dtype.kind in "iu":
            return values.copy()
        copy = products.aligned_zeros(*values.shape)
        copy[...] = values
        return copy

    def upload(self, values: ndarray) -> ndarray:
        return values

    def to_numpy(self, values: ndarray) -> ndarray:
        return values.copy()

    def spare_cells(self) -> int:
        return 0

    def take_rows(self, matrix: ndarray, positions: ndarray, out: ndarray) -> None:
        if matrix.dtype == out.dtype:
            matrix.take(positions, 0, out, "clip")  # The default mode would go through a buffer.
        else:
            out[...] = matrix[positions]

    def replayer(self) -> Callable[[Callable[[], None]], None]:
        return operator.call

    def logistic_map(self, filters: ndarray, bias: ndarray) -> Callable[[ndarray], ndarray]:
        return lambda rows: expit(rows @ filters.T + bias)

    def bits_matmul(self, left: ndarray, right: ndarray, out: ndarray) -> None:
        if min(right.shape) <= 16:  # Too thin to repay packing the bits.
            np.matmul(left, right, out=out)
            return
        words = bits.pack_rows(left) if left.flags.c_contiguous else bits.pack_columns(left.T)
        transposed = not right.flags.c_contiguous
        n_strips, work = -(-out.shape[1] // bits.SIDE), (20 + len(left) / 4) * right.size
        spread(
            bits.multiply, n_strips, work, words, right.T if transposed else right, transposed, out
        )

    def softplus_sum(self, logits: ndarray) -> ndarray:
        out = np.empty(len(logits))
        kernels.softplus_sum(logits, out)
        return out

    def row_dots(self, left: ndarray, right: ndarray) -> ndarray:
        out = np.empty(len(left), float32)
        kernels.row_dots(left, right, out)
        return out

    def column_dots(self, left: ndarray, right: ndarray) -> ndarray:
        out = np.zeros(left.shape[1], float32)
        kernels.column_dots(left, right, out)
        return out

    def flip_workspace(self, n_rows: int, n_bits: int, n_units: int) -> products.FlipWorkspace:
        return products.FlipWorkspace(n_rows, n_bits, n_units)

    def flip_softplus(
        self,
        signs: ndarray,
        logits: ndarray,
        weights: ndarray,
        out: ndarray,
        workspace: products.FlipWorkspace,
    ) -> None:
        products.prepare_flips(signs, logits, workspace.on, workspace.off, workspace.is_set)
        workspace.inputs = logits, weights, workspace.on, workspace.off, workspace.is_set
        n_tiles, work = -(-len(weights) // products.BITS_PER_TILE), 2 * len(signs) * weights.size
        spread(products.flip_softplus, n_tiles, work, *workspace.inputs, out)

    def flip_softplus_gradient(
        self,
        slopes: ndarray,
        logit_gradient: ndarray,
        weight_gradient: ndarray,
        workspace: products.FlipWorkspace,
    ) -> None:
        spread(
            products.flip_softplus_gradient,
            workspace.on.shape[1] // products.SIDE,
            5 * len(slopes) * weight_gradient.size,
            *workspace.inputs,
            slopes,
            slopes.sum(axis=1),
            logit_gradient,
            weight_gradient,
        )
