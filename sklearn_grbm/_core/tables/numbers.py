"""What a continuous column is like besides its density: point masses, rounding and limits."""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..weighted import effective_size, systematic_sample
from .warp import Warp, fit_asinh

# A point mass is a value that many rows share, and far more than the three next values on either
# side, of which one may be another mass. Rounding alone makes all of those about equally common.
_MIN_MASS_ROWS, _MIN_MASS_SHARE, _MIN_MASS_RATIO, _N_NEIGHBOURS = 10, 0.02, 3, 3
_MAX_MASSES = 8  # Each hides its rows' order from the model, so only the heaviest are kept.
_MAX_DECIMALS, _MIN_ROUNDED_SHARE = 10, 0.9
_MAX_EXACT_INTEGER = 2**53
# A column's values are listed if they are few, and so few of its rows have a value of their own
# that a new row would seldom have a new one (Good 1953).
_MAX_LISTED, _MAX_SINGLE_SHARE = 256, 0.01
_N_WARP_ROWS = 2000  # Evenly spaced by rank, they fix a warp's two parameters well enough.
_ALMOST_HALF = 0.499  # Of a step: a number this far past the last one is still rounded to it.
_WIDENING = 2  # The limits widen by this times the range, times the share of missing cells.


def _point_masses(values: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a mask of the rising distinct ``values`` that are point masses."""
    # Beside a value that most rows have, the other masses are judged among the remaining rows.
    is_mass = (counts >= _MIN_MASS_ROWS) & (shares >= _MIN_MASS_SHARE * (1 - shares.max()))
    # A few values with more decimals than the rest would make their neighbours look like masses.
    step, decimals = _grid(values, shares)
    compared = is_mass | (values.round(decimals) == values if step else True)
    windows = sliding_window_view(np.pad(shares[compared], _N_NEIGHBOURS), 2 * _N_NEIGHBOURS + 1)
    neighbours = np.sort(np.delete(windows, _N_NEIGHBOURS, axis=1), axis=1)[:, -2]
    is_mass[compared] &= shares[compared] >= _MIN_MASS_RATIO * (neighbours + 1 / counts.sum())
    is_mass[np.argsort(-shares * is_mass, kind="stable")[_MAX_MASSES:]] = False
    return is_mass | (len(values) == 1)


def _grid(values: np.ndarray, shares: np.ndarray) -> tuple[float, int]:
    """Return the step that nearly all values are multiples of, and its decimals; or a step of 0."""
    for decimals in range(_MAX_DECIMALS + 1):
        if not 0 < np.abs(values).max(initial=0) < _MAX_EXACT_INTEGER / 10**decimals:
            break
        is_rounded = values.round(decimals) == values
        if shares @ is_rounded >= _MIN_ROUNDED_SHARE * shares.sum():
            multiples = np.rint(values[is_rounded] * 10**decimals).astype(np.int64)
            return float(np.gcd.reduce(multiples)) / 10**decimals, decimals
    return 0.0, 0


class NumberColumn(NamedTuple):
    """A number that is not a point mass is *ordinary*. Only those have a density."""

    masses: np.ndarray
    """The rising values (n_masses,) of the point masses."""
    resolution: float
    """The width over which training spreads each number, so that rounding makes no spikes."""
    step: float
    """Drawn numbers are rounded to a multiple of this, unless it is 0."""
    decimals: int
    """Those of ``step``."""
    warp: Warp
    limits: np.ndarray
    """The least and the greatest ordinary number to draw. NaN if none was seen."""
    listed: np.ndarray
    """The rising ordinary values, if they are few and seem to be all. Draws go to the nearest."""

    @classmethod
    def fit(cls, numbers: np.ndarray, weights: np.ndarray) -> Self:
        """Describe a column (n_rows,) that has NaN in its missing cells."""
        seen = ~np.isnan(numbers)
        values, codes, counts = np.unique(numbers[seen], return_inverse=True, return_counts=True)
        if not len(values):
            return cls(values, 0.0, 0.0, 0, Warp.asinh(0, 1), np.full(2, np.nan), values)
        shares = np.bincount(codes, weights[seen]) / weights[seen].sum()
        is_mass = _point_masses(values, counts, shares)
        is_ordinary = ~is_mass | is_mass.all()
        ordinary, shares = values[is_ordinary], shares[is_ordinary]
        step, decimals = _grid(ordinary, shares)
        resolution = max(step, float(np.median(np.diff(values))) if len(values) > 1 else 0.0)
        sample = ordinary[systematic_sample(shares, _N_WARP_ROWS, 0.5)]
        sample += resolution * np.random.default_rng(0).uniform(-0.5, 0.5, len(sample))
        warp = fit_asinh(sample, resolution, effective_size(weights[seen][is_ordinary[codes]]))
        is_closed = np.sum(counts == 1) <= _MAX_SINGLE_SHARE * counts[is_ordinary].sum()
        limits, listed = np.full(2, np.nan), ordinary if is_closed else np.empty(0)
        column = cls(values[is_mass], resolution, step, decimals, warp, limits, listed)
        return column.with_range_of(numbers)

    def with_range_of(self, numbers: np.ndarray) -> Self:
        """Widen the limits to these numbers' range, and beyond it if some of them are missing.

        Missing numbers may be the extreme ones. A column that has one sign keeps it.
        """
        missing = np.isnan(numbers)
        ordinary = numbers[~missing & ~np.isin(numbers, self.masses)]
        if not len(ordinary) and np.isnan(self.limits[0]):  # The column has only point masses.
            ordinary = numbers[~missing]
        if not len(ordinary):
            return self
        low, high = ordinary.min(), ordinary.max()
        margin = _WIDENING * missing.mean() * (high - low)
        low = max(low - margin, 0) if low >= 0 else low - margin
        high = min(high + margin, 0) if high <= 0 else high + margin
        limits = np.fmin(self.limits[0], low), np.fmax(self.limits[1], high)
        listed = np.union1d(self.listed, ordinary) if len(self.listed) else self.listed
        listed = listed if len(listed) <= _MAX_LISTED else np.empty(0)
        return self._replace(limits=np.array(limits), listed=listed)

    def mass_levels(self, numbers: np.ndarray) -> np.ndarray:
        """Return 0 for an ordinary number, 1 for the first mass and so on, and NaN for NaN."""
        levels = (numbers[:, None] == self.masses) @ np.arange(1, len(self.masses) + 1)
        return np.where(np.isnan(numbers), np.nan, levels)

    def unwarped(self, warped: np.ndarray) -> np.ndarray:
        """Undo the warp, and clip to the limits. Far tails would otherwise decide a mean."""
        numbers = self.warp.backward(np.clip(warped, *self.warp.forward(self.limits)))
        return np.clip(numbers, *self.limits)

    def drawn(self, warped: np.ndarray) -> np.ndarray:
        """Turn the model's draws into ordinary numbers like the column's own."""
        ends = self.limits + _ALMOST_HALF * self.step * np.array([-1, 1])
        low, high = self.warp.forward(ends)
        # Clipping would pile draws up at a limit, so those just past it are reflected instead.
        excess = warped - np.clip(warped, low, high)
        reflected = np.clip(warped - excess * (1 + np.exp(-np.abs(excess))), low, high)
        numbers = np.clip(self.warp.backward(reflected), *ends)
        rounded = self._rounded(numbers, ends) if self.step else numbers
        if not len(self.listed):
            return rounded
        nearest = self.listed[np.searchsorted(self.listed[:-1] / 2 + self.listed[1:] / 2, numbers)]
        return np.where((self.listed[0] < numbers) & (numbers < self.listed[-1]), nearest, rounded)

    def _rounded(self, numbers: np.ndarray, ends: np.ndarray) -> np.ndarray:
        multiples = np.rint(numbers / self.step)
        # A draw that is rounded to a mass would add to its share, so it moves on to a neighbour.
        directions = np.where(numbers / self.step < multiples, -1, 1)
        for _ in range(len(self.masses)):
            on_mass = np.isin((multiples * self.step).round(self.decimals), self.masses)
            moved = (multiples + directions) * self.step
            multiples += directions * (on_mass & (ends[0] <= moved) & (moved <= ends[1]))
        return (multiples * self.step).round(self.decimals) + 0.0  # That turns -0.0 into 0.0.
