"""The GPU back end: PyTorch's matrix products, and one Triton kernel for each busy primitive."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from . import gpu_kernels as kernels
from .pytorch import TorchBackend, advance

_BLOCK = 512
_STRIP = {"ROWS": 128, "COLUMNS": 16}
_TILE = {"ROWS": 32, "COLUMNS": 128}


class FusedBackend(TorchBackend):
    """Gives the results of ``TorchBackend``, up to rounding, in fewer launches and passes."""

    def launch(self, kernel: Any, n_programs: int, *arguments: Any, **constants: Any) -> None:
        if n_programs:
            # Triton launches on the current device; a negative number selects none.
            with torch.cuda.device(self.device.index if self._is_cuda else -1):
                kernel[(n_programs,)](*arguments, **constants)

    def _each(self, kernel: Any, like: Tensor, *arguments: Any, **constants: Any) -> None:
        self.launch(kernel, cdiv(like.numel(), _BLOCK), *arguments, BLOCK=_BLOCK, **constants)

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def draw_bits(self, probability: Tensor, out: Tensor, random: Tensor) -> None:
        advance(random)
        self._each(kernels.draw_bits, out, probability, out, random, out.numel())

    def add_normal(self, values: Tensor, random: Tensor) -> None:
        advance(random, 2)
        self._each(kernels.add_normal, values, values, random, values.numel())

    def sigmoid(self, field: Tensor, bias: Tensor) -> None:
        self._each(kernels.sigmoid, field, field, bias, field.numel(), len(bias))

    def temper(
        self, field: Tensor, gain: Tensor, base: Tensor, bias: Tensor, beta: Tensor, out: Tensor
    ) -> None:
        self._each(kernels.temper, out, field, gain, base, bias, beta, out, out.numel(), len(bias))

    def row_dots(self, left: Tensor, right: Tensor) -> Tensor:
        out = self._empty(len(left))
        self.launch(kernels.row_dots, len(left), left, right, out, left.shape[1], BLOCK=_BLOCK)
        return out

    def _weigh_rows(self, values: Tensor, *vectors: Tensor, in_place: bool) -> None:
        n_strips, arguments = cdiv(values.shape[1], _STRIP["COLUMNS"]), (*vectors, *values.shape)
        self.launch(kernels.weigh_rows, n_strips, values, *arguments, IN_PLACE=in_place, **_STRIP)

    def column_moments(self, values: Tensor, weight: Tensor, first: Tensor, second: Tensor) -> None:
        self._weigh_rows(values, weight, first, second, in_place=False)

    def scale_rows(self, values: Tensor, weight: Tensor, total: Tensor) -> None:
        self._weigh_rows(values, weight, total, total, in_place=True)

    def add_and_project(
        self,
        matrix: Tensor,
        change: Tensor,
        left: Tensor,
        right: Tensor,
        columns: Tensor,
        rows: Tensor,
        growth: Tensor,
    ) -> None:
        height, width = matrix.shape
        down, across = cdiv(height, _TILE["ROWS"]), cdiv(width, _TILE["COLUMNS"])
        shares = self._empty(down, width), self._empty(across, height), self._empty(down, width)
        arguments = matrix, change, left, right, *shares, height, width
        self.launch(kernels.add_and_project, down * across, *arguments, **_TILE)
        for share, total in zip(shares, (columns, rows, growth), strict=True):
            torch.sum(share, 0, out=total)

    def ascend(
        self,
        gradient: Tensor,
        values: Tensor,
        left: Tensor,
        right: Tensor,
        first: Tensor,
        second: Tensor,
        rate: Tensor,
        scale: float,
        momentum: float,
        share: float,
    ) -> None:
        self._each(
            kernels.ascend,
            gradient,
            *(gradient, values, left, right, first, second, rate, scale, momentum, share),
            *gradient.shape,
            HAS_FIRST=momentum > 0,
            HAS_SECOND=share > 0,
        )

    def sweep(
        self,
        state: Tensor,
        field: Tensor,
        coupling: Tensor,
        base: Tensor,
        bias: Tensor,
        beta: Tensor,
        random: Tensor,
    ) -> None:
        advance(random)
        block = max(next_power_of_2(len(bias)), 32)
        arguments = state, field, coupling, base, bias, beta, random, len(bias)
        n_warps = min(max(block // 512, 1), 16)  # One warp finds a minimum without a barrier.
        self.launch(kernels.sweep, len(state), *arguments, BLOCK=block, num_warps=n_warps)

    def flip_softplus(
        self, signs: Tensor, logits: Tensor, weights: Tensor, out: Tensor, workspace: Any
    ) -> None:
        workspace.inputs = signs, logits, weights
        n_programs, arguments = len(signs) * cdiv(len(weights), 32), (out, *weights.shape)
        self.launch(
            kernels.flip_softplus, n_programs, *workspace.inputs, *arguments, BITS=32, UNITS=64
        )

    def flip_softplus_gradient(
        self, slopes: Tensor, logit_gradient: Tensor, weight_gradient: Tensor, workspace: Any
    ) -> None:
        inputs, n_rows = (*workspace.inputs, slopes), len(slopes)
        n_bits, n_units = weight_gradient.shape
        self.launch(
            kernels.flip_logit_gradient,
            n_rows * cdiv(n_units, 64),
            *(*inputs, logit_gradient, n_bits, n_units),
            BITS=32,
            UNITS=64,
        )
        self.launch(
            kernels.flip_weight_gradient,
            cdiv(n_bits, 8) * cdiv(n_units, 64),
            *(*inputs, weight_gradient, n_rows, n_bits, n_units),
            BITS=8,
            UNITS=64,
        )
