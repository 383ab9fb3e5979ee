"""The visible layer: blocks side by side, each of which gets its own columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, cast

import numpy as np

from .._backends import Array, Backend
from .bits import BitBlock
from .block import Block, DeviceBlock, DiscreteBlock
from .gaussian import GaussianBlock
from .softmax import SoftmaxBlock


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


@dataclass(frozen=True)
class Layer:
    """At most one Gaussian block, and then any discrete ones. It has the methods of a ``Block``."""

    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, *blocks: Block) -> Self:
        """Leave out the blocks without units, unless there are no others."""
        return cls(tuple(block for block in blocks if len(block.bias)) or blocks[:1])

    @cached_property
    def bias(self) -> np.ndarray:
        return np.concatenate([block.bias for block in self.blocks])

    @cached_property
    def gaussian(self) -> GaussianBlock:
        """The Gaussian block, which may have no units."""
        first = self.blocks[0]
        return first if isinstance(first, GaussianBlock) else GaussianBlock.standard(0)

    @property
    def discrete(self) -> list[DiscreteBlock]:
        return [block for block in self.blocks if isinstance(block, DiscreteBlock)]

    @property
    def n_normal(self) -> int:
        return len(self.gaussian.bias)

    @property
    def is_binary(self) -> bool:
        return all(isinstance(block, BitBlock) for block in self.blocks)

    @cached_property
    def columns(self) -> list[slice]:
        """Those of each block."""
        return _slices(len(block.bias) for block in self.blocks)

    def _parts(self, values: np.ndarray) -> Iterator[tuple[Block, np.ndarray]]:
        return zip(self.blocks, (values[..., columns] for columns in self.columns), strict=True)

    def with_bias(self, bias: np.ndarray) -> Self:
        return type(self)(tuple(replace(block, bias=part) for block, part in self._parts(bias)))

    def with_gaussian(self, **changes: Any) -> Self:
        return self.of(replace(self.gaussian, **changes), *self.discrete)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the states v of values x. They differ only for Gaussian units."""
        first, *others = (part for _, part in self._parts(values))
        return _side_by_side([self.gaussian.encode(first), *others]) if self.n_normal else values

    def energy(self, values: np.ndarray) -> np.ndarray:
        return np.sum([block.energy(part) for block, part in self._parts(values)], axis=0)

    def log_sum(self, activation: np.ndarray) -> np.ndarray:
        return np.sum([block.log_sum(part) for block, part in self._parts(activation)], axis=0)

    def pairwise_log_sum(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        pairs = zip(self.blocks, self.columns, strict=True)
        first, *others = (block.pairwise_log_sum(left[:, at], right[:, at]) for block, at in pairs)
        return sum(others, first)

    def mean(self, activation: np.ndarray) -> np.ndarray:
        return _side_by_side([block.mean(part) for block, part in self._parts(activation)])

    def draw(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _side_by_side([block.draw(part, rng) for block, part in self._parts(mean)])

    def bias_for_mean(self, mean: np.ndarray) -> np.ndarray:
        return _side_by_side([block.bias_for_mean(part) for block, part in self._parts(mean)])

    def on_device(self, backend: Backend) -> DeviceBlock:
        """A single block is used as it is, with no copies of its columns."""
        blocks = [block.on_device(backend) for block in self.blocks]
        if len(blocks) == 1:
            return blocks[0]
        return DeviceLayer(backend, list(zip(blocks, self.columns, strict=True)))

    # The discrete units as softmax units, as ``DiscreteBlock`` describes

    @cached_property
    def levels(self) -> SoftmaxBlock:
        """A softmax unit for each discrete one, with a bias of zero."""
        sizes = np.concatenate([np.empty(0, int), *(block.n_levels for block in self.discrete)])
        return SoftmaxBlock(np.zeros(sizes.sum()), sizes)

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each discrete unit's levels start, after the normal units, and the last end."""
        return np.cumsum([self.n_normal, *self.levels.sizes])

    def as_softmax(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bias and the weights of the normal units, and then of all levels."""
        parts = [
            block.as_softmax(own.T) if isinstance(block, DiscreteBlock) else (block.bias, own.T)
            for block, own in self._parts(weights.T)
        ]
        return cast(Any, tuple(map(np.concatenate, zip(*parts, strict=True))))

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        """Return the values for normal numbers followed by one-hot levels, or by probabilities."""
        normal, *columns = _slices([self.n_normal, *(b.n_levels.sum() for b in self.discrete)])
        pairs = zip(self.discrete, columns, strict=True)
        parts = [block.from_levels(levels[:, at]) for block, at in pairs]
        return np.hstack([levels[:, normal], *parts], dtype=levels.dtype)

    def from_cells(self, cells: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Return the values for complete cells (n_rows, n_units)."""
        n_normal, levels = self.n_normal, np.zeros((len(cells), self.edges[-1]), dtype)
        levels[:, :n_normal] = cells[:, :n_normal]
        firsts = np.arange(len(cells))[:, None] * self.edges[-1] + self.edges[:-1]
        levels.ravel()[firsts + cells[:, n_normal:].astype(int)] = 1
        return levels if self.edges[-1] == len(self.bias) else self.from_levels(levels)

    def to_cells(self, values: np.ndarray) -> np.ndarray:
        """Undo ``from_cells``."""
        parts = self._parts(values)
        return np.hstack([b.to_cells(x) if isinstance(b, DiscreteBlock) else x for b, x in parts])


@dataclass
class DeviceLayer(DeviceBlock):
    """CPU kernels need contiguous arrays, so each block works on a copy of its columns."""

    parts: list[tuple[DeviceBlock, slice]]

    def mean(self, field: Array, bias: Array) -> None:
        for block, columns in self.parts:
            block.mean(part := self.backend.xp.copy(field[:, columns]), bias[columns])
            field[:, columns] = part

    def draw(self, mean: Array, random: Array) -> None:
        for block, columns in self.parts:
            block.draw(part := self.backend.xp.copy(mean[:, columns]), random)
            mean[:, columns] = part

    def log_sum(self, activation: Array) -> Array:
        xp = self.backend.xp
        return sum(block.log_sum(xp.copy(activation[:, columns])) for block, columns in self.parts)
