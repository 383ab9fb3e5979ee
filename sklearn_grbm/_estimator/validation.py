"""Checks of arguments and of input rows, with errors that name the culprit."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from .._core.data.rows import Matrix
from .._warnings import warn


@dataclass(frozen=True)
class Number:
    """A number in an interval, whose two brackets are in ``ends``."""

    low: float
    high: float = math.inf
    ends: str = "[)"
    kind: type = Real

    def admits(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, self.kind):
            return False
        number: Any = value
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        return bool(above and below)

    def __repr__(self) -> str:
        noun = "an integer" if self.kind is Integral else "a number"
        return f"{noun} in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


@dataclass(frozen=True)
class Pattern:
    """A string that matches an expression in full."""

    expression: re.Pattern[str]
    description: str

    def admits(self, value: Any) -> bool:
        return isinstance(value, str) and bool(self.expression.fullmatch(value))

    def __repr__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Instance:
    """Any value of a type."""

    kind: type
    description: str

    def admits(self, value: Any) -> bool:
        return isinstance(value, self.kind)

    def __repr__(self) -> str:
        return self.description


Rule = tuple[Number | Pattern | Instance | str | bool | None, ...]
"""The alternatives that a parameter may take."""

COUNT = Number(1, kind=Integral)
POSITIVE = Number(0, ends="()")
BOOLEAN: Rule = (True, False)
N_JOBS: Rule = (None, COUNT, Number(-np.inf, -1, "(]", Integral))


def check_value(name: str, value: Any, rule: Rule) -> None:
    """Raise a ValueError that lists the alternatives, unless the value is one of them."""
    plain = value.item() if isinstance(value, np.generic) else value
    for option in rule:
        if isinstance(option, Number | Pattern | Instance):
            if option.admits(plain):
                return
        elif isinstance(plain, type(option)) and plain == option:
            return
    *others, last = map(repr, rule)
    options = f"{', '.join(others)} or {last}" if others else last
    raise ValueError(f"{name} must be {options}; got {value!r}.")


def check_parameters(estimator: Any, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        check_value(name, getattr(estimator, name), rule)


def draw_seed(random_state: Any) -> int:
    """Turn any valid ``random_state`` into one integer, from which all later streams derive."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(f"random_state is not valid: {error}") from None


def _numeric_frame(table: Any) -> Any:
    """Convert a DataFrame's non-numeric columns to numbers, or name the one that cannot be."""
    others = [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "biufc"]
    table = table.copy() if others else table
    for position in others:
        column = table.iloc[:, position]
        try:
            numbers = column.astype(object).where(column.notna(), np.nan).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {column.name!r} of X is not numeric ({error}). Encode it or drop it."
            ) from None
        table.isetitem(position, numbers)
    return table


def check_rows(estimator: Any, X: Any, *, reset: bool, **options: Any) -> Matrix:
    """Validate X without converting its type, so that large input is never copied."""
    if hasattr(X, "iloc") and getattr(X, "ndim", 0) == 2:
        X = _numeric_frame(X)
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype="numeric", **options)
    if X.dtype.kind == "O":  # For example, from a list that holds None.
        return check_rows(estimator, X.astype(np.float64), reset=False, **options)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}. Encode it as numbers first.")
    return X


def check_transformed(X: ArrayLike, n_columns: int, noun: str, **options: Any) -> Matrix:
    """Validate the input of ``inverse_transform``; ``noun`` says what its columns are."""
    rows = check_array(X, ensure_min_features=0, **options)
    if rows.shape[1] != n_columns:
        raise ValueError(
            f"X has {rows.shape[1]} columns, but the model has {n_columns} {noun}. Pass the output "
            "of transform."
        )
    return rows


def check_finite(name: str, values: ArrayLike, shape: tuple[int, ...] | None) -> np.ndarray:
    """Return a finite float64 copy of this shape. None stands for any matrix of filters."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric: {error}") from None
    if (array.ndim != 2 or not array.size) if shape is None else array.shape != shape:
        expected = "(n_components, n_features)" if shape is None else shape
        raise ValueError(f"{name} must have shape {expected}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def check_per_column(name: str, values: ArrayLike, n_columns: int) -> np.ndarray:
    """Return a finite vector (n_columns,), given one or a single number for all columns."""
    return check_finite(name, values, (n_columns,) if np.ndim(values) else ()) + np.zeros(n_columns)


def limit_to_rank(n_components: int | None, rank: int) -> int:
    """Return ``n_components``, or the data's rank if that is None or, with a warning, too large."""
    if n_components is not None and n_components > rank:
        warn(
            f"n_components={n_components}, but X varies in only {rank} direction(s), so there are "
            f"{rank} components. Lower n_components, or leave it None."
        )
    return min(int(n_components or rank), rank)
