"""The map between a table's coded rows and the units of its RBM."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..data.maps import DataMap
from .numbers import NumberColumn
from .warp import Warp

UNSEEN = -1
"""The code of a category that is not among its column's levels."""

UNSEEN_MASS = 1e-6
"""The probability of that code. It is independent of all other cells, so it needs no unit."""


@dataclass(frozen=True)
class TableMap(DataMap):
    """Each continuous column gets a Gaussian unit, and each categorical one a softmax unit.

    A column with point masses also gets a softmax unit, after those of the categorical columns. Its
    level 0 stands for an ordinary number, and at any other level the Gaussian unit is missing.

    ``TablePosterior`` applies the map and its Jacobian, as those depend on what a row lacks.
    """

    numbers: dict[int, NumberColumn]
    """The continuous columns, by rising position."""
    n_levels: dict[int, int]
    """The same for the categorical ones. A column without levels gets no unit."""

    @property
    def n_features(self) -> int:
        return len(self.numbers) + len(self.n_levels)

    @cached_property
    def softmax_units(self) -> dict[int, int]:
        """The index of each column's softmax unit, if it has one."""
        categorical = [position for position, n_levels in self.n_levels.items() if n_levels]
        spiked = [position for position, column in self.numbers.items() if len(column.masses)]
        return {position: unit for unit, position in enumerate(categorical + spiked)}

    @cached_property
    def edges(self) -> np.ndarray:
        """Those of the softmax units."""
        sizes = self.n_levels | {at: len(column.masses) + 1 for at, column in self.numbers.items()}
        return np.cumsum([0, *(sizes[position] for position in self.softmax_units)])

    def levels(self, position: int) -> slice:
        """Return the visible units that are the levels of a column's softmax unit."""
        unit = self.softmax_units[position]
        return slice(*len(self.numbers) + self.edges[unit : unit + 2])

    def with_range_of(self, rows: np.ndarray) -> Self:
        """Widen the limits of the continuous columns to cover more rows."""
        numbers = {at: column.with_range_of(rows[:, at]) for at, column in self.numbers.items()}
        return replace(self, numbers=numbers)

    def unwarped_cells(self, rows: np.ndarray) -> np.ndarray:
        """Return the cells of coded rows, with the numbers still in the user's units."""
        cells = rows.take([*self.numbers, *self.softmax_units], axis=1)
        levels = cells[:, len(self.numbers) :]
        levels[levels == UNSEEN] = np.nan
        for unit, (position, column) in enumerate(self.numbers.items()):
            if len(column.masses):
                levels[:, self.softmax_units[position]] = own = column.mass_levels(cells[:, unit])
                cells[own > 0, unit] = np.nan
        return cells

    def with_warps(self, warps: list[Warp]) -> Self:
        pairs = zip(self.numbers.items(), warps, strict=True)
        return replace(
            self, numbers={at: column._replace(warp=warp) for (at, column), warp in pairs}
        )

    def warped(self, cells: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Warp the numbers of ``unwarped_cells``. Given ``rng``, first undo their rounding."""
        warped = cells.copy()
        for numbers, column in zip(warped.T, self.numbers.values(), strict=False):
            if rng is not None:
                numbers += (rng.random(len(cells)) - 0.5) * column.resolution
            numbers[...] = column.warp.forward(numbers)
        return warped

    def cells(self, rows: np.ndarray) -> np.ndarray:
        return self.warped(self.unwarped_cells(rows))

    def log_factors(self, rows: np.ndarray) -> np.ndarray:
        """Return ``log p(row) - log p(cells)``: the warps' Jacobian, and unseen levels' mass."""
        codes = rows[:, list(self.n_levels)]
        n_unseen, n_seen = (codes == UNSEEN).sum(axis=1), (codes >= 0).sum(axis=1)
        log_masses = n_unseen * np.log(UNSEEN_MASS) + n_seen * np.log1p(-UNSEEN_MASS)
        pairs = zip(self.unwarped_cells(rows).T, self.numbers.values(), strict=False)
        return sum((np.nan_to_num(column.warp.log_slope(x)) for x, column in pairs), log_masses)

    def one_hot(self, cells: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Return the RBM's rows for complete cells."""
        n_normal = len(self.numbers)
        rows = np.zeros((len(cells), n_normal + self.edges[-1]), dtype)
        rows[:, :n_normal] = cells[:, :n_normal]
        np.put_along_axis(rows, n_normal + self.edges[:-1] + cells[:, n_normal:].astype(int), 1, 1)
        return rows

    def cells_of_one_hot(self, rows: np.ndarray) -> np.ndarray:
        """Undo ``one_hot``. Given probabilities, it takes the likeliest levels."""
        levels = [rows[:, self.levels(position)].argmax(axis=1) for position in self.softmax_units]
        return np.column_stack([rows[:, : len(self.numbers)], *levels])

    def drawn_rows(self, cells: np.ndarray) -> np.ndarray:
        """Return the coded rows for cells that the model drew."""
        rows = np.full((len(cells), self.n_features), np.nan)
        rows[:, list(self.softmax_units)] = cells[:, len(self.numbers) :]
        for unit, (position, column) in enumerate(self.numbers.items()):
            levels = np.nan_to_num(rows[:, position]).astype(int)
            masses = np.append(np.nan, column.masses)[levels]
            rows[:, position] = np.where(levels, masses, column.drawn(cells[:, unit]))
        return rows
