"""The default back end: NumPy's BLAS for products of real matrices, numba kernels for the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.special import expit

from ..interface import Backend
from ..threads import run_in_parts, run_in_threads
from . import bits, kernels, levels, softplus, sweep
from .jit import aligned_zeros
from .vectors import LANES

# A matrix with a side this short, or of one square, does not repay packing the bits.
_MAX_THIN_SIDE = 16


class CPUBackend(Backend):
    """The primitives on NumPy arrays.

    The ``work`` estimates are rough timings, in the unit of ``threads.run_in_threads``. They
    decide only how many threads a call takes, never its result.
    """

    is_host = True
    xp: Any = np

    zeros = staticmethod(aligned_zeros)
    draw_bits = staticmethod(kernels.draw_bits)
    add_normal = staticmethod(kernels.add_normal)
    sigmoid = staticmethod(kernels.sigmoid)
    softplus_sum = staticmethod(kernels.softplus_sum)
    softmax = staticmethod(levels.softmax)
    draw_levels = staticmethod(levels.draw_levels)
    logsumexp_sum = staticmethod(levels.logsumexp_sum)
    row_dots = staticmethod(kernels.row_dots)
    column_dots = staticmethod(kernels.column_dots)
    column_moments = staticmethod(kernels.column_moments)
    scale_rows = staticmethod(kernels.scale_rows)
    add_bias = staticmethod(kernels.add_bias)
    lerp = staticmethod(kernels.lerp)
    optimizer_step = staticmethod(kernels.optimizer_step)
    add_and_project = staticmethod(kernels.add_and_project)
    flip_workspace = staticmethod(softplus.FlipWorkspace)

    def from_numpy(self, values: ndarray) -> ndarray:
        if values.dtype.kind in "iu":
            return values.copy()
        copy = aligned_zeros(*values.shape)
        copy[...] = values
        return copy

    def upload(self, values: ndarray) -> ndarray:
        return values

    def to_numpy(self, values: ndarray) -> ndarray:
        return values.copy()

    def spare_capacity(self) -> int:
        return 0

    def take_rows(self, matrix: ndarray, indices: ndarray, out: ndarray) -> None:
        if matrix.dtype == out.dtype:
            matrix.take(indices, 0, out, "clip")  # The default mode would go through a buffer.
        else:
            out[...] = matrix[indices]

    def sigmoid_layer(self, filters: ndarray, bias: ndarray) -> Callable[[ndarray], ndarray]:
        return lambda rows: expit(rows @ filters.T + bias)

    def column_groups(self, edges: ndarray) -> ndarray:
        return edges.copy()  # A saved model's own may be read-only, which would compile anew.

    def temper(self, field: ndarray, gain: ndarray, base: ndarray, *others: ndarray) -> None:
        kernels.temper(field, gain, base if base.ndim > 1 else base[None], *others)

    def gibbs_sweep(self, *arrays: ndarray) -> None:
        state, mean, weights, base, bias, beta, random = arrays
        arrays = state, mean, weights, *np.atleast_2d(base, bias), beta
        n_groups, work = -(-len(state) // LANES), 2 * len(state) * weights.size
        key = np.uint64(kernels.next_key(random))
        run_in_threads(sweep.gibbs_sweep, n_groups, work, arrays, key)

    def matmul(self, left: ndarray, right: ndarray, out: ndarray) -> None:
        def multiply(at: slice) -> None:
            np.matmul(left, right[:, at], out=out[:, at])

        run_in_parts(multiply, out.shape[1], len(left) * right.size)

    def bits_matmul(self, left: ndarray, right: ndarray, out: ndarray) -> None:
        if min(right.shape) <= _MAX_THIN_SIDE or right.size <= bits.SIDE**2:
            np.matmul(left, right, out=out)
            return
        words = bits.pack_rows(left) if left.flags.c_contiguous else bits.pack_columns(left.T)
        transposed = not right.flags.c_contiguous
        matrix = right.T if transposed else right
        n_strips, work = -(-out.shape[1] // bits.SIDE), (20 + len(left) / 4) * right.size
        run_in_threads(bits.multiply, n_strips, work, words, matrix, transposed, out)

    def flip_softplus(
        self, signs: ndarray, logits: ndarray, weights: ndarray, out: ndarray, workspace: Any
    ) -> None:
        workspace.inputs = logits, weights, workspace.on, workspace.off, workspace.is_set
        softplus.prepare_flips(signs, workspace.inputs)
        n_tiles, work = -(-len(weights) // softplus.BITS_PER_TILE), 2 * len(signs) * weights.size
        run_in_threads(softplus.flip_softplus, n_tiles, work, workspace.inputs, out)

    def flip_softplus_gradient(
        self, slopes: ndarray, logit_gradient: ndarray, weight_gradient: ndarray, workspace: Any
    ) -> None:
        n_strips = workspace.on.shape[1] // softplus.SIDE
        work = 5 * len(slopes) * weight_gradient.size
        gradients = slopes, slopes.sum(axis=1), logit_gradient, weight_gradient
        run_in_threads(softplus.flip_softplus_gradient, n_strips, work, workspace.inputs, gradients)
