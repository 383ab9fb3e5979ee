"""Reading a data frame or an array column by column, and writing one of the same kind."""

import datetime
from collections.abc import Hashable, Iterator
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from types import ModuleType
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

_DATE_TYPES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
_REMEDY = "Convert it to numbers, with NaN or None for a missing cell."


def parsed(value: Any) -> float | None:
    """Return the number that a value is or spells, if it does."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


class Column(NamedTuple):
    """One column as it was given, with its cells as indices into its distinct values."""

    name: Hashable
    """Its position, in an array."""
    values: np.ndarray
    """Distinct, and not missing. Their type is object unless all are numbers, or all booleans."""
    codes: np.ndarray
    """Of shape (n_rows,), with -1 for a missing cell."""
    declared: np.ndarray | None = None
    """The levels that its type lists, if it does."""
    is_categorical: bool = False
    """Whether its type says so."""

    def per_row(self, per_value: np.ndarray) -> np.ndarray:
        """Spread a number for each distinct value over the rows, with NaN where one is missing."""
        return np.append(per_value, np.nan)[self.codes]

    def subset(self, rows: np.ndarray | slice) -> Self:
        """Return these rows, with only the values that they have."""
        used, codes = np.unique(np.append(-1, self.codes[rows]), return_inverse=True)
        return self._replace(values=self.values[used[1:]], codes=codes[1:] - 1)

    def distinct_numbers(self, remedy: str = _REMEDY) -> np.ndarray:
        """Return the values as finite float64 numbers, or NaN for a text like "nan"."""
        for value in self.values if self.values.dtype == object else ():
            if parsed(value) is None:
                problem = f"Column {self.name!r} should hold numbers, but has the value {value!r}."
                raise ValueError(f"{problem} {remedy}")
        if np.isinf(numbers := self.values.astype(np.float64)).any():
            raise ValueError(
                f"Column {self.name!r} contains infinity. Replace it by a finite number, or by NaN."
            )
        return numbers

    def numbers(self, remedy: str = _REMEDY) -> np.ndarray:
        """Return the rows' numbers (n_rows,), with NaN where one is missing."""
        return self.per_row(self.distinct_numbers(remedy))


class Layout(NamedTuple):
    """What it takes to write a table like one that was read."""

    library: str | None
    """That of a data frame, as narwhals names it. None for an array."""
    names: list[Any]
    dtypes: list[str]
    """The name of each column's type: narwhals's, but for arrays and pandas's plain columns."""

    @property
    def module(self) -> ModuleType:
        return nw.Implementation(self.library).to_native_namespace()

    @property
    def is_pandas(self) -> bool:
        return self.library is not None and nw.Implementation(self.library).is_pandas_like()


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas's NA has no truth value.
        return True


def as_masked(values: Any) -> np.ma.MaskedArray | None:
    """Return a masked array, or a list of masked rows, as one array. Otherwise return None."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        return np.ma.stack(values)
    return values if np.ma.isMaskedArray(values) else None


def as_values(values: list[Any]) -> np.ndarray:
    """Return an array of booleans or numbers if all values are such, and else one of objects."""
    is_bool = [isinstance(value, bool | np.bool_) for value in values]
    if values and all(is_bool):
        return np.array(values, bool)
    if not any(is_bool) and all(isinstance(value, Real | Decimal) for value in values):
        numbers = np.array(values)
        return numbers if numbers.dtype.kind in "iuf" else numbers.astype(np.float64)
    return np.fromiter(values, object, len(values))


def _check_type(name: Hashable, kind: type) -> None:
    """Refuse cells of a type that is neither a real number nor fit to be a category."""
    if issubclass(kind, _DATE_TYPES):
        raise ValueError(
            f"Column {name!r} holds dates or times. Turn it into numbers, such as days since some "
            "date, or into categories, such as the month; or drop it."
        )
    if issubclass(kind, complex | np.complexfloating):
        raise ValueError(f"Complex data not supported. Split column {name!r} into two real ones.")


def read_column(name: Hashable, present: np.ndarray, is_missing: np.ndarray) -> Column:
    """Make a column from the cells that are not known to be missing. They may still hold NaN."""
    _check_type(name, present.dtype.type)
    if present.dtype.kind in "biuf":
        values, own_codes = np.unique(present, return_inverse=True)
        is_kept = values == values
        values = values[is_kept]
    else:
        cells = present.tolist()
        try:
            index = {value: code for code, value in enumerate(dict.fromkeys(cells))}
        except TypeError as error:
            raise TypeError(
                f"Each cell of the X argument must be a string, a boolean or a number, but column "
                f"{name!r} holds an {error}. Split that column up, or drop it."
            ) from None
        own_codes = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
        is_kept = np.array([not _is_missing(value) for value in index], bool)
        values = as_values([value for value, kept in zip(index, is_kept, strict=True) if kept])
        for kind in set(map(type, values)):
            _check_type(name, kind)
    codes = np.full(len(is_missing), -1)
    codes[~is_missing] = np.where(is_kept, np.cumsum(is_kept) - 1, -1)[own_codes]
    return Column(name, values, codes)


def is_plain(dtype: Any) -> bool:
    """Return whether NumPy holds this narwhals type as numbers or booleans."""
    return dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean


def _read_series(series: nw.Series[Any]) -> Column:
    dtype, present = series.dtype, series.drop_nulls()
    if dtype.is_temporal():
        _check_type(series.name, datetime.date)
    cells = present.to_numpy() if is_plain(dtype) else np.fromiter(present.to_list(), object)
    column = read_column(series.name, cells, series.is_null().to_numpy().astype(bool))
    declared = None
    if isinstance(dtype, nw.Enum):
        declared = as_values(list(dtype.categories))
    elif dtype == nw.Categorical and series.implementation.is_pandas_like():
        declared = as_values(series.cat.get_categories().to_list())
    return column._replace(declared=declared, is_categorical=dtype in (nw.Enum, nw.Categorical))


class Table:
    """The user's X: a data frame of any library that narwhals knows, or anything like an array."""

    def __init__(self, X: Any) -> None:
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Collect it first.")
        self.data: Any = frame
        """A narwhals frame, or a two-dimensional array."""
        self._is_masked: np.ndarray | bool = False
        if isinstance(frame, nw.DataFrame):
            if not all(frame.shape):
                raise ValueError(f"X needs at least one row and one column; got {frame.shape}.")
            dtypes = [type(dtype).__name__ for dtype in frame.schema.values()]
            if frame.implementation.is_pandas_like():
                pairs = zip(dtypes, map(str, frame.to_native().dtypes), strict=True)
                dtypes = [general if own == "category" else own for general, own in pairs]
            self.layout = Layout(frame.implementation.value, frame.columns, dtypes)
            return
        if (masked := as_masked(X)) is not None:
            X, self._is_masked = masked.data, np.ma.getmaskarray(masked)
        elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, object)  # NumPy would turn the numbers beside text into text.
        self.data = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        n_columns = self.data.shape[1]
        self.layout = Layout(None, list(range(n_columns)), [self.data.dtype.str] * n_columns)

    def __len__(self) -> int:
        return len(self.data)

    def column(self, position: int) -> Column:
        if self.layout.library:
            return _read_series(self.data.get_column(self.layout.names[position]))
        is_masked = np.broadcast_to(self._is_masked, self.data.shape)[:, position]
        return read_column(position, self.data[~is_masked, position], is_masked)

    def columns(self) -> Iterator[Column]:
        return map(self.column, range(len(self.layout.names)))

    def holds_integers(self, position: int) -> bool:
        """Return whether the column's type is one of integers."""
        if not self.layout.library:
            return self.data.dtype.kind in "iu"
        return self.data.schema[self.layout.names[position]].is_integer()

    def filled(self, fills: dict[int, tuple[np.ndarray, np.ndarray]]) -> Any:
        """Return a copy, given by position the rows of some columns and the values to put there.

        A column keeps its type, unless that cannot hold the new values.
        """
        if not self.layout.library:
            dtype = _array_type(self.data.dtype, [values for _, values in fills.values()])
            array = self.data.astype(dtype)
            for position, (rows, values) in fills.items():
                array[rows, position] = values
            return array
        frame, original = self.data.clone(), self.data.to_native()
        for position, (rows, values) in fills.items():
            series = frame.get_column(self.layout.names[position])
            cells = np.fromiter(series.to_list(), object, len(series))
            if series.dtype == nw.String and values.dtype != object:
                values = values if rows.all() else values.astype(str)
            cells[rows] = values
            dtype = original.dtypes.iloc[position] if self.layout.is_pandas else series.dtype
            frame = frame.with_columns(_series(self.layout, position, cells, dtype))
        return frame.to_native()


def _array_type(wanted: np.dtype, columns: list[np.ndarray]) -> np.dtype:
    """Return ``wanted``, or a wider type if that is needed to hold these columns."""
    if wanted.kind == "U":
        return np.result_type(wanted, *(column.astype(str) for column in columns))
    if wanted.kind in "OS" or any(column.dtype == object for column in columns):
        return np.dtype(object)
    with np.errstate(invalid="ignore"):
        fits = wanted.kind == "f" or all((c.astype(wanted) == c).all() for c in columns)
    return wanted if fits else np.dtype(np.float64)


def _series(layout: Layout, position: int, cells: np.ndarray, dtype: Any) -> nw.Series[Any]:
    """Return cells as a series of the given type if that holds them, and else of their own."""
    name, library = layout.names[position], layout.module
    is_float = cells.dtype.kind == "f"
    is_truncated = is_float and "int" in str(dtype).lower() and (cells % 1 > 0).any()
    if layout.is_pandas:  # Its nullable and Arrow types all look alike to narwhals.
        own = library.Series(cells, name=name, dtype=cells.dtype)
        levels = getattr(dtype, "categories", None)
        with suppress(TypeError, ValueError):
            if not is_truncated and (levels is None or (own.isin(levels) | own.isna()).all()):
                return nw.from_native(own.astype(dtype), series_only=True)
        return nw.from_native(own.infer_objects(), series_only=True)
    values = as_values(cells.tolist()) if cells.dtype == object else cells
    is_empty = is_float and np.isnan(cells).all()
    listed = [None] * len(cells) if is_empty else values.tolist()
    series = nw.new_series(name, listed, backend=library)
    becomes_text = dtype == nw.String and values.dtype != object and not is_empty
    with suppress(nw.exceptions.NarwhalsError, NotImplementedError):
        if not (is_truncated or becomes_text or dtype == nw.Unknown):
            return series.cast(dtype)
    return series


def _named_type(layout: Layout, position: int, levels: np.ndarray | None) -> Any:
    """Return a column's type, given the levels that it is to list if it lists any."""
    name, listed = layout.dtypes[position], None if levels is None else levels.tolist()
    if name in ("Enum", "Categorical") and layout.is_pandas:
        return layout.module.CategoricalDtype(listed, ordered=name == "Enum")
    if layout.is_pandas:
        return name
    if name == "Enum":
        return nw.Enum(listed) if listed else nw.String
    return nw.Float64 if name == "Decimal" else getattr(nw, name)  # Its precision is not kept.


def new_table(layout: Layout, columns: list[np.ndarray], levels: dict[int, np.ndarray]) -> Any:
    """Return a table with this layout. ``levels`` has those of categorical columns, by position."""
    if not layout.library:
        dtype = _array_type(np.dtype(layout.dtypes[0]), columns)
        array = np.empty((len(columns[0]), len(columns)), dtype)
        for position, column in enumerate(columns):
            array[:, position] = column
        return array
    dtypes = [_named_type(layout, at, levels.get(at)) for at in range(len(columns))]
    first, *others = (_series(layout, at, cells, dtypes[at]) for at, cells in enumerate(columns))
    return first.to_frame().with_columns(others).to_native()
