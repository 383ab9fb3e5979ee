"""Rules by which some columns determine another, and how filled and drawn rows keep them.

A derived column keeps its units, so it still tells the model of a row that lacks its parents. The
model's guess is only nearly right, and is then corrected here. Rows are coded, with NaN for empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from .._data.rows import row_hashes
from .categories import UNSEEN_MASS
from .codec import Codec
from .dates import DAY, DateCodec, date_part
from .numbers import on_grid

_BLUR = 0.1  # Of a column's range. A draw takes a row about so near, or all would crowd an edge.


@dataclass(frozen=True)
class Rule(ABC):
    """The column at the position ``child`` is a function of those at ``parents``."""

    kind: ClassVar[str]
    child: int
    parents: list[int]

    @property
    def columns(self) -> list[int]:
        return [*self.parents, self.child]

    @abstractmethod
    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the child (n_rows,), with NaN where the rule does not know it."""

    def is_broken(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(self.predict(rows) - rows[:, self.child]) > 0

    def fill(self, rows: np.ndarray) -> None:
        """Fill the empty cells that the rule determines, in place."""
        is_empty = np.isnan(rows[:, self.child])
        rows[is_empty, self.child] = self.predict(rows[is_empty])

    def round(self, rows: np.ndarray) -> None:
        """Round guesses as the rule needs them, in place."""

    def updated(self, rows: np.ndarray) -> Self:
        """Learn from more rows that keep the rule."""
        return self


@dataclass(frozen=True)
class Lookup(Rule):
    """The child has one value for each interval of keys. Two parents make a complex key."""

    kind = "lookup"
    part: str
    """The part of a date that is the key, or "" for the parents themselves."""
    joins_keys: bool
    """Whether neighbouring keys with one value make an interval. Otherwise each is its own."""
    lows: np.ndarray
    """Of shape (n_intervals,), and rising. ``highs`` and ``values`` have that shape too."""
    highs: np.ndarray
    values: np.ndarray
    slope: float = 0.0
    """If the values lie on a line, as a date's year does: its slope, for the keys not seen."""

    def keys(self, rows: np.ndarray) -> np.ndarray:
        first, *second = np.where(np.isinf(own := rows[:, self.parents]), np.nan, own).T
        if self.part:
            return date_part(first, self.part)
        return first + 1j * second[0] if second else first

    def predict(self, rows: np.ndarray) -> np.ndarray:
        keys = self.keys(rows)
        index = np.searchsorted(self.highs[:-1], keys)
        with np.errstate(invalid="ignore"):
            is_known = (self.lows[index] <= keys) & (keys <= self.highs[index])
        unseen = self.values[0] + self.slope * (keys - self.lows[0]) if self.slope else np.nan
        return np.where(is_known, self.values[index], unseen)

    def updated(self, rows: np.ndarray) -> Self:
        keys, values = self.keys(rows), rows[:, self.child]
        is_seen = ~np.isnan(keys) & np.isfinite(values)
        keys = np.concatenate([self.lows, self.highs, keys[is_seen]])
        keys, firsts = np.unique(keys, return_index=True)
        values = np.concatenate([self.values, self.values, values[is_seen]])[firsts]
        starts = np.flatnonzero(np.append(True, (np.diff(values) != 0) | (not self.joins_keys)))
        highs = keys[np.append(starts[1:], len(keys)) - 1]
        return replace(self, lows=keys[starts], highs=highs, values=values[starts])


@dataclass(frozen=True)
class Linear(Rule):
    """``child = parents @ coefficients + offset``, or the same in logarithms for a product."""

    kind = "linear"
    coefficients: np.ndarray
    """Of several empty parents, the last is solved for: the one with the most room to give."""
    offset: float
    is_product: bool
    tolerance: float
    grids: list[list[float]]
    """The step of each of ``columns``, and its decimals."""

    def _solved(self, rows: np.ndarray, index: int) -> np.ndarray:
        """Return the column at this index in ``columns``, given the others."""
        factors, others = np.append(self.coefficients, -1), rows[:, np.delete(self.columns, index)]
        with np.errstate(all="ignore"):
            terms = np.log(np.abs(others)) if self.is_product else others
            total = (terms * np.delete(factors, index)).sum(axis=1) + self.offset
            solved = total / -factors[index]
            solved = np.exp(solved) * np.sign(others).prod(axis=1) if self.is_product else solved
        return np.where(np.isfinite(solved), solved, np.nan)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self._solved(rows, -1)

    def is_broken(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(self.predict(rows) - rows[:, self.child]) > self.tolerance

    def fill(self, rows: np.ndarray) -> None:
        is_empty = np.isnan(rows[:, self.columns])
        is_solvable = is_empty & (is_empty.sum(axis=1) == 1)[:, None]
        for index in np.flatnonzero(is_solvable.any(axis=0)).tolist():
            solved = self._solved(rows[is_solvable[:, index]], index)
            rows[is_solvable[:, index], self.columns[index]] = on_grid(solved, *self.grids[index])

    def round(self, rows: np.ndarray) -> None:
        for column, grid in zip(self.columns, self.grids, strict=True):
            rows[:, column] = on_grid(rows[:, column], *grid)


def implied(rules: Sequence[Rule], rows: np.ndarray) -> np.ndarray:
    """Return the rows with each empty cell filled that follows from their other cells."""
    rows, n_empty = rows.copy() if rules else rows, rows.size + 1
    while rules and n_empty > (n_empty := np.isnan(rows).sum()) > 0:
        for rule in rules:
            rule.fill(rows)
    return rows


def _settled(rules: Sequence[Rule], known: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Take the guesses one column at a time, parents first, and derive all that follows."""
    rows = implied(rules, known)
    for column in dict.fromkeys(column for rule in rules for column in rule.columns):
        if (is_empty := np.isnan(rows[:, column])).any():
            rows[is_empty, column] = guesses[is_empty, column]
            rows = implied(rules, rows)
    return rows


def _n_faults(
    rules: Sequence[Rule], codecs: Sequence[Codec], rows: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Count the rules that the free cells break or leave unknown, and the invalid such cells."""
    total = np.zeros(len(rows))
    for rule in rules:
        total += rule.is_broken(rows) & is_free[:, rule.columns].any(axis=1)
        total += np.isnan(rule.predict(rows)) & is_free[:, rule.parents].any(axis=1)
        for column in rule.columns:
            total += is_free[:, column] & ~codecs[column].admits(rows[:, column])
    return total


def _families(rules: Sequence[Rule]) -> list[list[Rule]]:
    """Group the rules that share columns. Each group keeps their order."""
    groups: list[set[int]] = []
    for own in (set(rule.columns) for rule in rules):
        joined = own.union(*(group for group in groups if group & own))
        groups = [group for group in groups if not group & own] + [joined]
    return [[rule for rule in rules if rule.child in group] for group in groups]


def _candidates(rules: Sequence[Rule], codecs: Sequence[Codec], typical: np.ndarray) -> np.ndarray:
    """Return the typical rows, and some again with each key of a rule, or each day of a date."""
    parts = [typical]
    for rule in {(*x.parents, x.part != ""): x for x in rules if isinstance(x, Lookup)}.values():
        keys = np.column_stack([rule.lows.real, rule.lows.imag])[:, : len(rule.parents)]
        if rule.part:
            first, last = cast(DateCodec, codecs[rule.parents[0]]).limits // DAY
            keys = DAY * np.arange(first, last + 1)[:, None]
        parts.append(rows := typical[np.arange(len(keys)) % len(typical)])
        rows[:, rule.parents] = keys + (rows[:, rule.parents] % DAY if rule.part else 0)
    return np.vstack(parts)


def _nearest(
    rows: np.ndarray, options: np.ndarray, ranges: np.ndarray, rng: np.random.Generator | None
) -> list[int]:
    """Return the index of each row's nearest option. Two categories are a whole range apart."""
    hashes, chosen = row_hashes(options, np.random.default_rng(0)), []
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    for row in rows:
        gaps = np.nan_to_num(np.abs(options[firsts] - row))
        distances = np.divide(gaps, ranges, out=np.sign(gaps), where=ranges > 0).sum(axis=1)
        odds = np.log(counts) + (rng.gumbel(size=len(counts)) if rng else 0)
        chosen.append(firsts[np.argmin(distances - (_BLUR if rng else UNSEEN_MASS) * odds)])
    return chosen


def kept(
    rules: Sequence[Rule],
    codecs: Sequence[Codec],
    known: np.ndarray,
    guesses: np.ndarray,
    typical: Callable[[], np.ndarray],
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Complete the ``known`` rows as near to the ``guesses`` as the rules allow.

    A guess that does not fit a known cell, such as a town outside the row's region, gives way to
    the nearest of the ``typical`` rows that does. Of equally near ones it takes the commonest, or
    with ``rng`` a random one.
    """
    result, guesses = np.where(np.isnan(known), guesses, known), guesses.copy()
    for family in _families(rules):
        columns = sorted({column for rule in family for column in rule.columns})
        for rule in family:
            rule.round(guesses)
        rows, is_free = _settled(family, known, guesses), np.isnan(known)
        faults = _n_faults(family, codecs, rows, is_free)
        if len(wrong := np.flatnonzero(faults)):
            candidates = _candidates(family, codecs, typical())
            ranges = np.array([codecs[column].extent for column in columns])
            cases = row_hashes(known[wrong][:, columns], np.random.default_rng(0))
            for alike in (wrong[cases == case] for case in np.unique(cases)):
                given = np.broadcast_to(known[alike[0]], candidates.shape)
                trials = _settled(family, given, candidates)
                own = _n_faults(family, codecs, trials, np.isnan(given))
                mended = np.ix_(alike[faults[alike] > own.min()], columns)
                best = trials[np.ix_(own == own.min(), columns)]
                rows[mended] = best[_nearest(guesses[mended], best, ranges, rng)]
        result[:, columns] = rows[:, columns]
    return result
