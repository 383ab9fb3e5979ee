"""The warps that make a table's columns of numbers about normal.

Each column first passes through an asinh, which is fitted to it alone and tames its tails. A
piecewise linear map follows. Those are fitted to all columns together, so that they keep, or
straighten, the relations between them.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from .whitening import VARIANCE_FLOOR

# Centres and widths are relative to the column's median and spread. With a centre inside the data,
# an asinh shortens both tails. With one far outside it is a logarithm, and if it is wide, a line.
_CENTERS, _WIDTHS = (-5, -2, -1, -0.5, 0, 0.5, 1, 2, 5), (0.1, 0.5, 2.0)
_MAX_CENTER = _MAX_WIDTH = 30.0
_MIN_WIDTH = 0.03  # A narrower one would open a gulf that new values could fall across.
_MIN_GAIN = 4.0  # In nats over all rows. Chance gives normal data so much about once in fifty.
_SPREAD_QUANTILES = 0.16, 0.84  # One deviation from the mean of a normal distribution.
_FAR = 1e300  # More widths from the centre than this count as this, which keeps them finite.
_LAST_KNOT = 700.0  # Beyond the asinh of that.

_MAX_PIECES = 1500  # Of all columns together, as the fit needs their covariance matrix.
_PIECES_FACTOR = 1.3  # On the cube root of the rows, which is how a histogram's bins should grow.
_STIFFNESS = 4.0  # The prior precision of the change in log-slope from one piece to the next.
_MAX_ITERATIONS = 200


def _relative(numbers: np.ndarray, center: float, width: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.clip((numbers - center) / width, -_FAR, _FAR)


class Warp(NamedTuple):
    """``z = interp(asinh((x - center) / width), knots, values)``. NaN stays NaN."""

    center: float
    width: float
    knots: np.ndarray
    """They rise, and the first and the last lie beyond any number."""
    values: np.ndarray

    @classmethod
    def asinh(cls, center: float, width: float, mean: float = 0.0, std: float = 1.0) -> Self:
        """Return the warp ``(asinh((x - center) / width) - mean) / std``."""
        knots = np.array([-_LAST_KNOT, mean - std, mean + std, _LAST_KNOT])
        return cls(float(center), float(width), knots, (knots - mean) / std)

    def forward(self, numbers: np.ndarray) -> np.ndarray:
        bent = np.arcsinh(_relative(numbers, self.center, self.width))
        return np.interp(bent, self.knots, self.values)

    def backward(self, warped: np.ndarray) -> np.ndarray:
        return self.center + self.width * np.sinh(np.interp(warped, self.values, self.knots))

    def log_slope(self, numbers: np.ndarray) -> np.ndarray:
        relative = _relative(numbers, self.center, self.width)
        pieces = np.searchsorted(self.knots[1:-1], np.arcsinh(relative))
        log_slopes = np.log(np.diff(self.values) / np.diff(self.knots)) - np.log(self.width)
        return log_slopes[pieces] - np.log(np.hypot(1, relative))


def fit_asinh(numbers: np.ndarray, resolution: float, n_rows: float) -> Warp:
    """Return the asinh under which a normal distribution explains a sample of ``n_rows`` best."""
    if numbers.min() == numbers.max():
        return Warp.asinh(numbers[0], abs(numbers[0]) or 1.0)
    median, (low, high) = np.median(numbers), np.quantile(numbers, _SPREAD_QUANTILES)
    spread = high / 2 - low / 2 or numbers.max() / 2 - numbers.min() / 2
    scaled = _relative(numbers, median, spread)

    def loss(point: np.ndarray) -> float:
        """Return the negative log-likelihood, up to a constant, at a centre and a log-width."""
        relative = _relative(scaled, point[0], np.exp(point[1]))
        return np.log(np.arcsinh(relative).std()) + np.log(np.hypot(1, relative)).mean() + point[1]

    widths = np.log([np.clip(resolution / spread, _MIN_WIDTH, 1), _MAX_WIDTH])
    grid = np.array(list(product(_CENTERS, np.clip(np.log(_WIDTHS), *widths))))
    bounds = (-_MAX_CENTER, _MAX_CENTER), widths
    best = minimize(loss, min(grid, key=loss), method="L-BFGS-B", bounds=bounds).x
    if (loss(line := np.array([0, widths[1]])) - loss(best)) * n_rows < _MIN_GAIN:
        best = line
    center, width = median + spread * best[0], spread * np.exp(best[1])
    bent = np.arcsinh(_relative(numbers, center, width))
    return Warp.asinh(center, width, bent.mean(), bent.std())


def _log_slopes(ramps: np.ndarray, n_rows: float) -> np.ndarray:
    """Return the weights' logs (n_columns, n_pieces) that make the sums of ramps most normal.

    ``ramps`` (n_sampled, n_columns, n_pieces) says how far each number reaches into each piece. The
    pieces hold equal shares of the rows.
    """
    n_sampled, n_columns, n_pieces = ramps.shape
    flat = ramps.reshape(n_sampled, -1)
    blocks = np.cov(flat.T).reshape(n_columns, n_pieces, n_columns, n_pieces)
    stiffness = _STIFFNESS / n_rows

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = np.exp(logs := point.reshape(n_columns, n_pieces))
        halves = np.einsum("akbl,bl->akb", blocks, slopes)
        covariance = np.einsum("ak,akb->ab", slopes, halves)
        ridge = 1 + VARIANCE_FLOOR * np.eye(n_columns)  # A column may be a copy of another.
        bends = np.diff(logs, axis=1)
        value = np.linalg.slogdet(covariance * ridge)[1] / 2 - logs.mean(axis=1).sum()
        precision = np.linalg.inv(covariance * ridge) * ridge
        gradient = slopes * np.einsum("akb,ab->ak", halves, precision)
        gradient -= 1 / n_pieces + stiffness * np.diff(bends, axis=1, prepend=0, append=0)
        return value + stiffness * (bends**2).sum() / 2, gradient.ravel()

    start, options = np.zeros(flat.shape[1]), {"maxiter": _MAX_ITERATIONS}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return best.reshape(n_columns, n_pieces)


def refined_warps(warps: list[Warp], sample: np.ndarray, n_rows: float) -> list[Warp]:
    """Add the linear pieces under which one Gaussian explains a table of ``n_rows`` best.

    ``sample`` (n_sampled, n_columns) has complete rows, as the ``warps`` give them.
    """
    n_pieces = int(min(_PIECES_FACTOR * np.cbrt(n_rows), min(_MAX_PIECES, n_rows) / len(warps)))
    if n_pieces < 2:
        return warps
    inner = np.quantile(sample, np.arange(1, n_pieces) / n_pieces, axis=0).T
    if not (np.diff(inner, prepend=sample.min(axis=0)[:, None]) > 0).all():
        return warps
    ends = np.array([warp.values[[0, -1]] for warp in warps])
    edges = np.column_stack([ends[:, 0], inner, ends[:, 1]])
    slopes = np.exp(_log_slopes(np.clip(sample[:, :, None], edges[:, :-1], edges[:, 1:]), n_rows))
    refined = []
    for warp, own_edges, own_slopes, numbers in zip(warps, edges, slopes, sample.T, strict=True):
        values = np.append(0, np.cumsum(own_slopes * np.diff(own_edges)))
        warped = np.interp(numbers, own_edges, values)
        knots = np.interp(own_edges, warp.values, warp.knots)
        refined.append(warp._replace(knots=knots, values=(values - warped.mean()) / warped.std()))
    return refined
