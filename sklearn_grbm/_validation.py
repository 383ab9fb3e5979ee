"""Checks of parameters and arguments, with errors that list the valid values."""

import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ._warnings import warn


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
        interval = f"{noun} in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"
        is_limited = self.kind is Integral and 0 < self.high < math.inf
        limited = f"{noun} from {self.low} up to the limit of {self.high:,}"
        return limited if is_limited else interval


@dataclass(frozen=True)
class Instance:
    """Any value of a type."""

    kind: type
    description: str

    def admits(self, value: Any) -> bool:
        return isinstance(value, self.kind)

    def __repr__(self) -> str:
        return self.description


@dataclass(frozen=True, repr=False)
class Pattern(Instance):
    """A string that matches an expression in full."""

    expression: re.Pattern[str]

    def admits(self, value: Any) -> bool:
        return super().admits(value) and bool(self.expression.fullmatch(value))


Rule = tuple[Number | Instance | str | bool | None, ...]
"""The alternatives that a parameter may take."""

COUNT = Number(1, kind=Integral)
POSITIVE = Number(0, ends="()")
BOOLEAN: Rule = (True, False)
N_JOBS: Rule = (None, COUNT, Number(-np.inf, -1, "(]", Integral))
MAX_REPEATS = 10**5
"""Of a whole fit, as restarts or trials."""


def up_to(limit: int, least: int = 1) -> Number:
    return Number(least, limit, "[]", Integral)


def check_value(name: str, value: Any, rule: Rule) -> None:
    """Raise a ValueError that lists the alternatives, unless the value is one of them."""
    plain = value.item() if isinstance(value, np.generic) else value
    for option in rule:
        if isinstance(option, Number | Instance):
            if option.admits(plain):
                return
        elif isinstance(plain, type(option)) and plain == option:
            return
    *others, last = map(repr, rule)
    options = f"{', '.join(others)} or {last}" if others else last
    raise ValueError(f"{name} must be {options}; got {value!r}.")


def check_parameters(estimator: Any) -> None:
    """Check those that its class declares with ``parameter``."""
    for name, rule in estimator._rules.items():
        check_value(name, getattr(estimator, name), rule)


def draw_seed(random_state: Any) -> int:
    """Turn any valid ``random_state`` into one integer, from which all later streams derive."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(np.iinfo(np.int32).max))
    try:
        return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
    except ValueError as error:
        raise ValueError(f"random_state is not valid: {error}") from None


def limit_to_rank(n_components: int | None, rank: int) -> int:
    """Return ``n_components``, or the data's rank if that is None or, with a warning, too large."""
    if n_components is not None and n_components > rank:
        warn(
            f"n_components={n_components}, but X varies in only {rank} direction(s), so there are "
            f"{rank} components. Lower n_components, or leave it None."
        )
    return min(int(n_components or rank), rank)
