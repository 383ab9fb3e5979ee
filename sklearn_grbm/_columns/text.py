"""What text means as people type it: empty cells, numbers, spellings, IDs and prose."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from .._data.discrete import MAX_DISCRETE_VALUES
from .frames import Column, parsed, spelled

EMPTY = frozenset(["", "?", "??", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])
"""Folded text that stands for an empty cell in any column."""
MAYBE_EMPTY = EMPTY | {"na", "n.a", "nat", "-", "--", "\u2013", "\u2014", ".", "missing"}
MAYBE_EMPTY |= {"unknown", "#div/0!", "#value!", "#num!", "#ref!"}
"""These do so among numbers and dates, but may be a category: "NA" is also North America."""

_TELLING_SHARE = 0.7  # Of a column's values, which must look like numbers, dates or prose.
_ID_SHARE = 0.4  # Text with so many values a cell is IDs, even if each comes twice.
_DIGITS = r"(\d{1,3}([ ,.'\u2019]\d{2,3}){1,2}|\d+)([.,]\d+)?(e[-+]?\d+)?"
_NUMBER = re.compile(rf"[-+(]?([$€£¥₹] ?)?-?{_DIGITS}\)? ?(?P<unit>[^\d\s+]{{0,8}}|m[23])")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = rf"\d{{4}}([-/.]\d\d?){{2}}|(\d\d?[-/.]){{2}}\d\d(\d\d)?|\d\d?[-. ]+{_MONTH}[-, ]+\d+"
_DATE = re.compile(
    rf"(\w+, )?({_DAY}|{_MONTH} \d\d?,? \d+)(,? .*\d:\d.*|t\d.*)?|\d\d?(:\d\d)+( ?[ap]m)?"
)
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]")
_ADDRESS = re.compile(r"\S+@\S+\.\w+")
_PROSE_OR_KEY = re.compile(r"(\S+ ){4}.*|.*://.*|[-\da-f]{16,}")


def folded(value: Any) -> str:
    """Return what all spellings of a value share: one case, plain spaces, and no full stop."""
    text = unicodedata.normalize("NFKC", spelled(value)).casefold().replace("\u2212", "-")
    text = " ".join(_INVISIBLE.sub("", text).split())
    return text.removesuffix(".") or text


def markers_in(column: Column, markers: Collection[str] = MAYBE_EMPTY) -> np.ndarray:
    """Return a mask (n_values,) of the text that marks an empty cell."""
    if column.values.dtype != object:
        return np.zeros(len(column.values), bool)
    return np.array([isinstance(x, str) and folded(x) in markers for x in column.values], bool)


def as_numbers(column: Column) -> Column | None:
    """Return the column as numbers, if it is those. A leading zero, or 16 digits, is a code."""
    column = column.without(markers_in(column)) if column.values.dtype == object else column
    if column.values.dtype != object:
        return column if column.values.dtype != bool and len(column.values) else None
    texts = [*map(folded, column.values)]
    if any(parsed(text) is None or re.fullmatch(r"0\d+|\d{16,}|.*_.*", text) for text in texts):
        return None
    values, codes = np.unique(np.array(texts, float), return_inverse=True)
    is_whole = all(re.fullmatch(r"[-+]?\d{1,15}", text) for text in texts)
    values = values.astype(np.int64) if is_whole else values
    return column._replace(values=values, codes=np.append(codes, -1)[column.codes])


def read_numbers(column: Column, known: np.ndarray) -> np.ndarray:
    """Return the rows' numbers (n_rows,), the same for text, float32 and float64.

    A number that is one of the ``known`` ones but for float32's rounding becomes that one.
    """
    if column.values.dtype == object:
        column = as_numbers(column) or column.without(markers_in(column))
    numbers = exact = column.distinct_numbers("Correct that cell, or leave it empty.")
    if column.values.dtype in (np.float16, np.float32):  # The shortest decimals that give them.
        numbers = column.values.astype(str).astype(np.float64)
    with np.errstate(over="ignore"):
        for value in known[known % 1 != 0]:
            numbers[(exact == np.float32(value)) | (exact.astype(np.float32) == value)] = value
    return column.per_row(numbers)


def _most(pattern: re.Pattern[str], texts: list[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in texts) > _TELLING_SHARE * len(texts)


def misread_text(column: Column) -> str | None:
    """Say what is wrong, and the remedy, if text seems to be dates or numbers that are in doubt."""
    name, values, texts = column.name, column.values, [*map(folded, column.values)]
    if _most(_DATE, texts):
        return (
            f"Column {name!r} has dates that are not ISO 8601, such as {values[0]!r}. Parse them "
            "with their format, by pandas.to_datetime or polars' str.to_datetime."
        )
    odd = [value for value, text in zip(values, texts, strict=True) if parsed(text) is None]
    matches = [*map(_NUMBER.fullmatch, texts)]
    units = {match["unit"] for match in matches if match}
    # A few repeated values are categories if one has a word: "3+", "4G" or "36 months".
    is_few = len(values) <= min(MAX_DISCRETE_VALUES, column.counts().sum() / 2)
    has_words = not all(matches) or any(map(str.isalpha, units))
    are_codes = len(odd) > 1 and all(re.match(r"[a-z]+\W?\d", folded(value)) for value in odd)
    are_categories = (is_few and has_words) or are_codes or len(units) > 2
    if odd and not are_categories and _most(_NUMBER, texts):
        return (
            f"Column {name!r} seems to hold numbers, but has the cell {odd[0]!r}. Make them plain "
            "numbers: remove any unit, or use read_csv's decimal, thousands, na_values or skiprows."
        )
    return None


def looks_like_ids(column: Column) -> bool:
    """Return whether text is IDs, addresses or prose, which a model could only copy."""
    texts = [*{folded(value) for value in column.values}]
    n_texts, n_cells = len(texts), column.counts().sum()
    is_rare = n_texts > MAX_DISCRETE_VALUES + (n_texts < n_cells) * _ID_SHARE * n_cells
    is_prose = n_texts > 2 * MAX_DISCRETE_VALUES and _most(_PROSE_OR_KEY, texts)
    return is_rare or is_prose or _most(_ADDRESS, texts)
