"""Sums over, and draws from, all states of one layer."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

_STATES_PER_BLOCK = 2**18


def bits_of(numbers: np.ndarray, n_bits: int) -> np.ndarray:
    return (numbers[:, None] >> np.arange(n_bits) & 1).astype(np.float64)


def all_states(n_bits: int) -> np.ndarray:
    """Return every binary vector of this length, one a row."""
    return bits_of(np.arange(2**n_bits), n_bits)


class Layer(NamedTuple):
    """A layer of bits with the other layer summed out.

    Each state is split into two vectors, one with its low bits and one with its high bits.
    ``log_weights(high, low)[i, j]`` is the log weight of the state ``high[i] + low[j]``, so the
    work on each half is shared by all states that contain it.
    """

    n_bits: int
    log_weights: Callable[[np.ndarray, np.ndarray], np.ndarray]
    is_hidden: bool = True

    @property
    def _n_low(self) -> int:
        return min(self.n_bits // 2, 9)

    def _blocks(self, high_numbers: np.ndarray) -> Iterator[np.ndarray]:
        low, step = (
            bits_of(np.arange(2**self._n_low), self.n_bits),
            _STATES_PER_BLOCK >> self._n_low,
        )
        for start in range(0, len(high_numbers), step):
            high = bits_of(high_numbers[start : start + step] << self._n_low, self.n_bits)
            yield self.log_weights(high, low)

    def _log_totals_by_high_half(self) -> np.ndarray:
        totals = []
        for block in self._blocks(np.arange(2 ** (self.n_bits - self._n_low))):
            top = block.max(axis=1)
            totals.append(top + np.log(np.exp(np.maximum(block - top[:, None], -200)).sum(axis=1)))
        return np.concatenate(totals)

    def log_total(self) -> float:
        return float(logsumexp(self._log_totals_by_high_half()))

    def draw(self, n_states: int, rng: np.random.Generator) -> np.ndarray:
        """Draw exact, independent states: first the high half, then the low one given it."""
        counts = rng.multinomial(n_states, softmax(self._log_totals_by_high_half()))
        highs = np.flatnonzero(counts)
        rows = (row for block in self._blocks(highs) for row in block)
        numbers = [
            (high << self._n_low) + rng.choice(len(row), counts[high], p=softmax(row))
            for high, row in zip(highs, rows, strict=True)
        ]
        return bits_of(rng.permutation(np.concatenate(numbers)), self.n_bits)
