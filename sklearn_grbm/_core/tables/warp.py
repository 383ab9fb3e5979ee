"""The warp that makes one column of numbers about standard normal."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

# Centres and widths are relative to the column's median and spread. With a centre inside the data,
# the warp shortens both tails. With one far outside it is a logarithm, and with a large width a line.
_CENTERS, _WIDTHS = (-5, -2, -1, -0.5, 0, 0.5, 1, 2, 5), (0.1, 0.5, 2.0)
_MAX_CENTER, _MAX_WIDTH = 30.0, 30.0
_MIN_WIDTH = 0.03  # A narrower warp would open a gulf that new values could fall across.
_MIN_GAIN = 4.0  # In nats over all rows. Chance gives normal data so much about once in fifty.
_SPREAD_QUANTILES = 0.16, 0.84  # One deviation from the mean of a normal distribution.
_FAR = 1e300  # More widths from the centre than this count as this, which keeps them finite.


class Warp(NamedTuple):
    """``z = (asinh((x - center) / width) - mean) / std``. The fields may be one for each column."""

    center: np.ndarray | float
    width: np.ndarray | float
    mean: np.ndarray | float = 0.0
    std: np.ndarray | float = 1.0

    def _relative(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip((numbers - self.center) / self.width, -_FAR, _FAR)

    def forward(self, numbers: np.ndarray) -> np.ndarray:
        return (np.arcsinh(self._relative(numbers)) - self.mean) / self.std

    def backward(self, warped: np.ndarray) -> np.ndarray:
        return self.center + self.width * np.sinh(warped * self.std + self.mean)

    def log_slope(self, numbers: np.ndarray) -> np.ndarray:
        return -np.log(np.hypot(1, self._relative(numbers))) - np.log(self.width * self.std)

    def standardized(self, numbers: np.ndarray) -> Self:
        """Return the warp of this shape that gives the numbers zero mean and unit variance."""
        bent = np.arcsinh(self._relative(numbers))
        return self._replace(mean=bent.mean(), std=bent.std())


def fit_warp(numbers: np.ndarray, resolution: float, n_rows: float) -> Warp:
    """Return the warp under which a normal distribution explains a sample of ``n_rows`` best."""
    if len(numbers) < 2 or numbers.min() == numbers.max():
        center = float(numbers[0]) if len(numbers) else 0.0
        return Warp(center, abs(center) or 1.0)
    median, (low, high) = np.median(numbers), np.quantile(numbers, _SPREAD_QUANTILES)
    spread = high / 2 - low / 2 or numbers.max() / 2 - numbers.min() / 2
    relative = Warp(median, spread)._relative(numbers)

    def loss(point: np.ndarray) -> float:
        return -Warp(point[0], np.exp(point[1])).standardized(relative).log_slope(relative).mean()

    widths = np.log([np.clip(resolution / spread, _MIN_WIDTH, 1), _MAX_WIDTH])
    grid = np.array(list(product(_CENTERS, np.clip(np.log(_WIDTHS), *widths))))
    bounds = (-_MAX_CENTER, _MAX_CENTER), widths
    best = minimize(loss, min(grid, key=loss), method="L-BFGS-B", bounds=bounds).x
    if (loss(line := np.array([0, widths[1]])) - loss(best)) * n_rows < _MIN_GAIN:
        best = line
    return Warp(median + spread * best[0], spread * np.exp(best[1])).standardized(numbers)
