"""The default back end: NumPy's BLAS for matrix products, numba kernels for the rest."""

from typing import Any

import numpy as np
from numpy import float32, ndarray

from . import kernels, products


class CPUBackend:
    """Implements ``interface.Backend`` on NumPy arrays."""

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

    def random_stream(self, seed: int) -> ndarray:
        return np.random.SeedSequence(seed).generate_state(1, np.uint64)

    def bits_workspace(self, n_bits: int, width: int) -> ndarray | None:
        """Adding up rows pays only while the matrix stays in the second-level cache."""
        small = n_bits * width <= 2**18
        return products.aligned_zeros(n_bits + 2, -(-width // 16) * 16) if small else None

    def bits_matmul(
        self, bits: ndarray, matrix: ndarray, out: ndarray, workspace: ndarray | None
    ) -> None:
        # A set bit costs 2.5 times what BLAS spends on one, and the copy as much as 30 rows.
        if workspace is None or 2.5 * kernels.count_nonzero(bits) + 30 * len(matrix) > bits.size:
            np.matmul(bits, matrix, out=out)
            return
        workspace[: len(matrix), : matrix.shape[1]] = matrix
        kernels.sum_chosen_rows(bits, workspace, workspace[-1], out)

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

    def sweep(
        self,
        state: ndarray,
        field: ndarray,
        coupling: ndarray,
        base: ndarray,
        bias: ndarray,
        beta: ndarray,
        random: ndarray,
    ) -> None:
        kernels.sweep(state, field, coupling, base, bias, beta, random, np.empty_like(bias))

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
        tables = workspace.on, workspace.off, workspace.blocks
        products.prepare_flips(logits, weights, *tables)
        workspace.inputs = (signs, logits, weights, *tables, workspace.factors)
        products.flip_softplus(*workspace.inputs, out)

    def flip_softplus_gradient(
        self,
        slopes: ndarray,
        logit_gradient: ndarray,
        weight_gradient: ndarray,
        workspace: products.FlipWorkspace,
    ) -> None:
        totals = workspace.row_totals
        np.multiply(workspace.on, -slopes.sum(axis=1, keepdims=True), out=totals)
        products.flip_softplus_gradient(
            *workspace.inputs, slopes, totals, workspace.bit_totals, weight_gradient
        )
        logit_gradient[...] = totals[:, : logit_gradient.shape[1]]
