"""A table's columns: which codec each has, and where their cells lie in the model."""

from collections.abc import Hashable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._data.discrete import MAX_DISCRETE_VALUES
from .._data.rows import Matrix
from .._model.block import Block
from .._model.gaussian import GaussianBlock
from .._model.layer import Layer
from .._records import kinds
from .._validation import check_value
from .._warnings import listed, warn
from .categories import UNSEEN, UNSEEN_MASS, CategoryCodec, misread_text
from .codec import Codec, Columns
from .frames import Column, Layout, Table, new_table, read_column
from .numbers import NumberCodec


def position_of(key: Hashable, names: list[Any], argument: str) -> int:
    """Find a column by its name or, failing that, by its position."""
    if key in names:
        return names.index(key)
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    raise ValueError(f"{argument} names the column {key!r}, but the table has only {names}.")


def requested_types(column_types: Any, names: list[Any]) -> dict[int, str]:
    """Return the kinds that the parameter ``column_types`` names, by position."""
    named = column_types.items() if isinstance(column_types, Mapping) else ()
    for key, kind in named:
        check_value(f"column_types[{key!r}]", kind, tuple(sorted(kinds(Codec))))
    return {position_of(key, names, "column_types"): kind for key, kind in named}


def _codec_for(column: Column, requested: str | None) -> Codec:
    if requested:
        return kinds(Codec)[requested].of(column)
    is_many_numbers = column.values.dtype.kind in "iuf" and len(column.values) > MAX_DISCRETE_VALUES
    if is_many_numbers and not column.is_categorical:
        return NumberCodec.of(column)
    codec = CategoryCodec.of(column)
    if not column.is_categorical and (problem := misread_text(column)):
        warn(f"{problem} To keep its values as categories, say so in column_types.")
    return codec


def _joined(blocks: list[Block]) -> Block:
    """Return one block with the units of several. A field with a default belongs to no unit."""
    names = [f.name for f in fields(blocks[0]) if f.default is f.default_factory is MISSING]
    return type(blocks[0])(*(np.hstack([getattr(b, name) for b in blocks]) for name in names))


@dataclass(frozen=True)
class Schema(Columns):
    """The columns of the table that a model was first fitted to."""

    kind = "table"
    layout: Layout
    codecs: tuple[Codec, ...]
    level_counts: np.ndarray | float = 0.0
    """The weighted count of each discrete unit's levels, in the last fit and all streamed since."""

    @classmethod
    def of(cls, table: Table, column_types: Any, weights: np.ndarray | None) -> Self:
        """Infer what ``column_types`` leaves open, from the rows that have weight."""
        requested = requested_types(column_types, table.layout.names)
        counted = slice(None) if weights is None else weights > 0
        columns = enumerate(column.subset(counted) for column in table.columns())
        return cls(table.layout, tuple(_codec_for(each, requested.get(at)) for at, each in columns))

    def fitted(self, rows: np.ndarray, weights: np.ndarray | None) -> Self:
        """Learn from the first training rows how to ``encode``."""
        own = np.ones(len(rows)) if weights is None else weights
        pairs = zip(self.codecs, rows.T, strict=True)
        return replace(self, codecs=tuple(codec.fitted(coded, own) for codec, coded in pairs))

    def updated(self, rows: np.ndarray, weights: np.ndarray | None, *, keeps_counts: bool) -> Self:
        """Take note of training rows, without changing what ``encode`` does."""
        edges, n_normal = self.layer.edges, self.layer.n_normal
        counts = np.zeros(edges[-1])
        for first, levels in zip(edges, self.encode(rows).T[n_normal:], strict=False):
            seen = ~np.isnan(levels)
            own = None if weights is None else weights[seen]
            counts += np.bincount(first + levels[seen].astype(int), own, len(counts))
        codecs = (codec.updated(coded) for codec, coded in zip(self.codecs, rows.T, strict=True))
        counts = counts[n_normal:] + self.level_counts * keeps_counts
        return replace(self, codecs=tuple(codecs), level_counts=counts)

    @cached_property
    def level_shares(self) -> np.ndarray:
        """A mean of 0 for each Gaussian unit, and then the share of each level."""
        # Half a count more for each level keeps the bias of an unseen one finite.
        shares = self.layer.levels.mean(np.log(np.atleast_2d(self.level_counts) + 0.5))[0]
        return np.append(np.zeros(self.layer.n_normal), shares)

    @cached_property
    def levels(self) -> dict[int, np.ndarray]:
        """Those of each categorical column, by position."""
        pairs = enumerate(self.codecs)
        return {at: codec.levels for at, codec in pairs if isinstance(codec, CategoryCodec)}

    # Rows and cells

    @cached_property
    def _units(self) -> list[tuple[int, Block]]:
        """Each cell's column and unit: by kind, Gaussian first, and then by their place in it."""
        units = [
            (not isinstance(block, GaussianBlock), block.kind, place, position, block)
            for position, codec in enumerate(self.codecs)
            for place, block in enumerate(codec.blocks())
        ]
        return [(position, block) for *_, position, block in sorted(units)]

    @cached_property
    def cells_of(self) -> list[list[int]]:
        """The indices of each column's cells, which its codec must list in that same order."""
        cells: list[list[int]] = [[] for _ in self.codecs]
        for cell, (position, _) in enumerate(self._units):
            cells[position].append(cell)
        return cells

    @cached_property
    def layer(self) -> Layer:
        """The visible units that the columns need."""
        runs = groupby((block for _, block in self._units), type)
        return Layer.of(GaussianBlock.standard(0), *(_joined([*run]) for _, run in runs))

    def encode(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        cells, columns = np.empty((len(self._units), len(rows))), rows.T.copy()  # By column.
        for codec, coded, own in zip(self.codecs, columns, self.cells_of, strict=True):
            for index, cell in zip(own, codec.encode(coded, rng), strict=True):
                cells[index] = cell
        return cells.T.copy()

    def decode(self, cells: np.ndarray) -> np.ndarray:
        empty, pairs = np.full(len(cells), np.nan), zip(self.codecs, self.cells_of, strict=True)
        return np.transpose([each.decode(cells[:, own]) if own else empty for each, own in pairs])

    def log_jacobian(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray | float:
        pairs = zip(self.codecs, rows.T, strict=True)
        return sum(codec.log_jacobian(coded) for codec, coded in pairs)

    # The user's tables and rows

    def read(self, table: Table, absent: int | None = None) -> np.ndarray:
        """Return the rows (n_rows, n_features). The table need not have the ``absent`` column."""
        rows = np.full((len(table), len(self.codecs)), np.nan)
        wanted = [position for position in range(rows.shape[1]) if position != absent]
        sources = wanted if len(table.layout.names) == rows.shape[1] else range(len(wanted))
        for position, source in zip(wanted, sources, strict=True):
            rows[:, position] = self.codecs[position].read(table.column(source))
        return rows

    def read_cell(self, key: Hashable, value: Any) -> tuple[int, float]:
        """Return the position of a column that ``given`` names, and the code of its value."""
        position = position_of(key, self.layout.names, "given")
        column = read_column(key, np.fromiter([value], object), np.zeros(1, bool))
        if (coded := self.codecs[position].read(column)[0]) == UNSEEN and position in self.levels:
            levels = self.levels[position].tolist()
            raise ValueError(f"given has {value!r} for column {key!r}, whose levels are {levels}.")
        return position, coded

    def write(self, rows: np.ndarray) -> Any:
        """Return rows as a table like the first one."""
        columns = [codec.write(coded) for codec, coded in zip(self.codecs, rows.T, strict=True)]
        return new_table(self.layout, columns, self.levels)

    def filled(self, table: Table, missing: np.ndarray, rows: np.ndarray) -> Any:
        """Return a copy of the table, with the values of these rows in the cells that it lacks."""
        fills, unfilled = {}, []
        for position in np.flatnonzero(missing.any(axis=0)).tolist():
            if np.isnan(coded := rows[missing[:, position], position]).any():
                unfilled.append(position)
                continue
            values = self.codecs[position].write(coded)
            if position not in self.levels and table.holds_integers(position):
                values = np.rint(values).astype(np.int64)
            fills[position] = missing[:, position], values
        if unfilled:
            warn(
                f"The training rows had no value in column(s) {self._named(unfilled)}, so their "
                "missing cells stay missing. Drop them, or fit to rows that have values there."
            )
        return table.filled(fills)

    def _named(self, positions: list[int]) -> str:
        return listed([self.layout.names[position] for position in positions])

    def _with_unseen_levels(self, rows: np.ndarray) -> list[int]:
        return [position for position in self.levels if (rows[:, position] == UNSEEN).any()]

    def check(self, X: Matrix) -> None:
        """Warn if rows that a model is to learn from have levels that it cannot learn."""
        if positions := self._with_unseen_levels(X):
            warn(
                f"X has new categories in column(s) {self._named(positions)}. Training treats them "
                "as missing, as the first rows fixed the levels. Declare all levels in a pandas "
                "categorical or a polars Enum, or make numbers 'continuous' in column_types."
            )

    def check_scored(self, X: Matrix, scores: np.ndarray, names: np.ndarray) -> None:
        if positions := [at for at in self._with_unseen_levels(X) if len(self.levels[at]) == 1]:
            warn(
                f"Column(s) {self._named(positions)} were constant in the training rows, so each "
                f"other value there costs a row {-np.log(UNSEEN_MASS):.1f} nats. Drop them, or fit "
                "to rows in which they vary."
            )
