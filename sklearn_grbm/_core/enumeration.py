"""Sums over all states of one layer."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

_STATES_PER_BLOCK = 2**18


def all_states(n_bits: int, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return the binary vectors numbered from ``start`` to ``stop``, one a row."""
    numbers = np.arange(start, 2**n_bits if stop is None else min(stop, 2**n_bits))
    return (numbers[:, None] >> np.arange(n_bits) & 1).astype(np.float64)


def log_sum_over_states(
    n_bits: int, log_weights: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> float:
    """Return the log of the total weight of all states.

    Each state is split into two vectors, one with its low bits and one with its high bits.
    ``log_weights(high, low)[i, j]`` is the log weight of the state ``high[i] + low[j]``, so the
    work on each half is shared by all states that contain it.
    """
    n_low = min(n_bits // 2, 9)
    n_high = n_bits - n_low
    low = np.pad(all_states(n_low), [(0, 0), (0, n_high)])
    step = _STATES_PER_BLOCK >> n_low
    totals = []
    for start in range(0, 2**n_high, step):
        high = np.pad(all_states(n_high, start, start + step), [(0, 0), (n_low, 0)])
        block = log_weights(high, low)
        top = block.max()
        totals.append(top + np.log(np.exp(np.maximum(block - top, -200)).sum()))
    return float(logsumexp(totals))
