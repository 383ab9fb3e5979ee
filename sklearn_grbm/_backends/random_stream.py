"""The constants of the random stream that every back end draws from.

A stream is one 64-bit counter. Each call of a drawing primitive advances it and hashes it into a
key, by SplitMix64 (Steele, Lea & Flood 2014). Number i of that call is a hash of i and the key, by
two rounds of MurmurHash3's finaliser. So numbers can be drawn in any order, and every device
draws the same ones. The constants are those of the two published hashes.
"""

import numpy as np

STREAM_STEP = 0x9E3779B97F4A7C15
KEY_FIRST, KEY_SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
SCRAMBLE_FIRST, SCRAMBLE_SECOND = 0x85EBCA6B, 0xC2B2AE35


def first_counter(seed: int) -> np.ndarray:
    """Return the state (1,) of a new stream."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)
