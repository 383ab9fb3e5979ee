"""The separate random streams that one fitted model derives from its seed."""

from enum import IntEnum


class Stream(IntEnum):
    """Use as ``default_rng([seed, stream, ...])``. Changing a number changes seeded results."""

    FORWARD_AIS = 0
    REVERSE_AIS = 1
    LOWER_BOUND = 2
    PILOT_CHAINS = 3
    GIBBS = 4
    DENOISE = 5
    IMPUTE = 6
    CLUSTERS = 7
    STRATA = 8
    SHARES = 9
    BALANCING = 10
    JUMPS = 11
    PRIOR_STATES = 12
    FULL_NOISE = 13
    MISSING_CELLS = 14
    WEIGHTS = 15
