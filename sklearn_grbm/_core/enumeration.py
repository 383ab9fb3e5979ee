"""Exact sums over, and draws from, all states of one binary layer."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

_STATES_PER_BLOCK = 2**18  # 2 MB of log weights at a time.
_MAX_LOW_BITS = 9  # Makes a block square, which shares the most work between its states.
_NEGLIGIBLE_LOG_WEIGHT = -200  # Lower ones are clipped, as exp is slow near underflow.


def bits_of(numbers: np.ndarray, n_bits: int) -> np.ndarray:
    """Return the binary digits (n_numbers, n_bits) of integers, lowest first."""
    return (numbers[:, None] >> np.arange(n_bits) & 1).astype(np.float64)


def all_states(n_bits: int) -> np.ndarray:
    """Return every binary vector of this length, in an array of shape (2**n_bits, n_bits)."""
    return bits_of(np.arange(2**n_bits), n_bits)


class Enumeration(NamedTuple):
    """The unnormalised distribution of one binary layer, with the other layer summed out.

    Each state is the sum of two vectors of length ``n_bits``, one with its low bits and one with
    its high bits. ``log_weights(high, low)[i, j]`` is the log weight of ``high[i] + low[j]``, so
    that the work on each half can be shared by all states that contain it.
    """

    n_bits: int
    log_weights: Callable[[np.ndarray, np.ndarray], np.ndarray]
    is_hidden: bool = True
    """Whether the states are those of the hidden layer, and not the visible one."""

    @property
    def _n_low(self) -> int:
        return min(self.n_bits // 2, _MAX_LOW_BITS)

    def _blocks(self, high_numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Yield log weights, with a row for each of these high halves and a column for each low."""
        low = bits_of(np.arange(2**self._n_low), self.n_bits)
        step = _STATES_PER_BLOCK >> self._n_low
        for start in range(0, len(high_numbers), step):
            high = bits_of(high_numbers[start : start + step] << self._n_low, self.n_bits)
            yield self.log_weights(high, low)

    def _log_totals_by_high_half(self) -> np.ndarray:
        totals = []
        for block in self._blocks(np.arange(2 ** (self.n_bits - self._n_low))):
            top = block.max(axis=1)
            relative = np.maximum(block - top[:, None], _NEGLIGIBLE_LOG_WEIGHT)
            totals.append(top + np.log(np.exp(relative).sum(axis=1)))
        return np.concatenate(totals)

    def log_total(self) -> float:
        """Return the log of the sum of all weights."""
        return float(logsumexp(self._log_totals_by_high_half()))

    def draw(self, n_states: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Return independent states (n_states, n_bits), and ``log_total``, which comes free."""
        log_totals = self._log_totals_by_high_half()  # The high half first, then the low given it.
        counts = rng.multinomial(n_states, softmax(log_totals))
        highs = np.flatnonzero(counts)
        rows = (row for block in self._blocks(highs) for row in block)
        numbers = [
            (high << self._n_low) + rng.choice(len(row), counts[high], p=softmax(row))
            for high, row in zip(highs, rows, strict=True)
        ]
        states = bits_of(rng.permutation(np.concatenate(numbers)), self.n_bits)
        return states, float(logsumexp(log_totals))
