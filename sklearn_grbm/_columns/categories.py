"""The codec of a categorical column: one softmax unit."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._data.discrete import MAX_DISCRETE_VALUES
from .._model.block import Block
from .._model.softmax import SoftmaxBlock
from .codec import Codec
from .frames import Column, as_values, parsed

UNSEEN = -1
"""The code of a category that is not among its column's levels."""
UNSEEN_MASS = 1e-6
"""The probability of that code. It is independent of all other cells, so it needs no unit."""
MAX_LEVELS = 1000
"""Of one column. Each level costs as much time as a whole continuous column."""

_MIN_IDENTIFIERS, _IDENTIFIER_SHARE = 30, 0.6  # So many levels, for so many of the rows, are IDs.
_TELLING_SHARE = 0.7  # Of a text column's values, which must look like numbers or dates.
_NUMBER = re.compile(r"\s*[-+]?[$€£]?\s*\d[\d ,.']*([eE][-+]?\d+)?\s*[%€]?\s*")
_DATE = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{2,4})([ T]\d\d?:.*)?")


def misread_text(column: Column) -> str | None:
    """Say what is wrong, and the remedy, if many values do not look like categories."""
    name, values = column.name, column.values
    if values.dtype != object or len(values) <= MAX_DISCRETE_VALUES:
        return None
    texts = list(map(str, values[:MAX_LEVELS]))
    if np.mean([bool(_DATE.fullmatch(text)) for text in texts]) >= _TELLING_SHARE:
        return f"Column {name!r} seems to hold dates as text. Turn them into numbers, or drop it."
    if np.mean([bool(_NUMBER.fullmatch(text)) for text in texts]) >= _TELLING_SHARE:
        example = next((value for value in values if parsed(value) is None), values[0])
        return (
            f"Column {name!r} seems to hold numbers as text, such as {example!r}. Convert it to "
            "numbers; pandas.read_csv has the options na_values and decimal for that."
        )
    if len(values) >= max(_MIN_IDENTIFIERS, _IDENTIFIER_SHARE * np.sum(column.codes >= 0)):
        return f"Column {name!r} seems to hold IDs or free text, as few values repeat. Drop it."
    return None


@dataclass(frozen=True)
class CategoryCodec(Codec):
    """A category is coded by its index among the levels. A column without levels gets no unit."""

    kind = "categorical"
    levels: np.ndarray

    @classmethod
    def of(cls, column: Column) -> Self:
        levels = column.values if column.declared is None else column.declared
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"Column {column.name!r} has {len(levels):,} different values, and the limit for a "
                f"categorical column is {MAX_LEVELS:,}. "
                + (misread_text(column) or "Merge its rare values into one, or drop it.")
            )
        if column.declared is not None:
            return cls(levels)
        is_text = levels.dtype == object
        return cls(as_values(sorted(levels, key=str)) if is_text else np.sort(levels))

    def read(self, column: Column) -> np.ndarray:
        """One file may have 1 where another has "1", or float32 where another has float64."""
        levels, values = self.levels, column.values
        has_number_levels = levels.dtype.kind in "iuf" and len(levels)
        if values.dtype.kind == "f" or (has_number_levels and values.dtype == object):
            values = column.distinct_numbers()
        index = {level: code for code, level in enumerate(levels.tolist())}
        if levels.dtype == object and values.dtype != object:
            index = {parsed(level): code for level, code in index.items()} | index
        elif levels.dtype.kind == "f" and np.float32 in (levels.dtype, column.values.dtype):
            values = values.astype(np.float32)
            index = {float(np.float32(level)): code for level, code in index.items()}
        return column.per_row(np.array([index.get(value, UNSEEN) for value in values.tolist()]))

    def write(self, coded: np.ndarray) -> np.ndarray:
        return self.levels[coded.astype(int)] if len(self.levels) else coded

    def blocks(self) -> list[Block]:
        size = len(self.levels)
        return [SoftmaxBlock(np.zeros(size), np.array([size]))] if size else []

    def encode(self, coded: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
        return [np.where(coded == UNSEEN, np.nan, coded)] if len(self.levels) else []

    def decode(self, cells: np.ndarray) -> np.ndarray:
        return cells[:, 0]

    def expected(self, marginals: list[Any]) -> np.ndarray:
        return marginals[0].probabilities.argmax(axis=1)

    def log_jacobian(self, coded: np.ndarray) -> np.ndarray:
        return (coded == UNSEEN) * np.log(UNSEEN_MASS) + (coded >= 0) * np.log1p(-UNSEEN_MASS)
