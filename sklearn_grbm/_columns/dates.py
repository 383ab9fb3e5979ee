"""The codec of dates, times and durations, which are coded as seconds on the column's own clock."""

import datetime as dt
import re
from dataclasses import dataclass, replace
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from .._model.block import Block
from .categories import UNSEEN, CategoryCodec
from .frames import Column
from .numbers import NumberCodec, on_grid
from .text import markers_in

_EPOCH = dt.datetime.fromtimestamp(0, dt.UTC).replace(tzinfo=None)
_SECONDS = {unit: float(np.ones((), f"m8[{unit}]") / np.timedelta64(1, "s")) for unit in "hDW"}
_CYCLES = {"hour": ("h", "D"), "weekday": ("D", "W")}
PARTS = _CYCLES | {"day": ("D", "M"), "month": ("M", "Y")}
"""The parts of a date. Each counts the first of two NumPy units within the second."""
_ISO = re.compile(
    r"(?P<day>\d{4}-\d\d(-\d\d)?)?((?(day)[T ])\d\d:\d\d(:\d\d(\.\d+)?)?)?(?P<zone>Z|[-+][\d:]+)?"
)


def date_part(seconds: np.ndarray, part: str) -> np.ndarray:
    """Return the part (n_rows,), counted from 0. Weeks start on a Thursday, as 1970 did."""
    unit, period = (f"M8[{each}]" for each in PARTS[part])
    times = np.floor(np.nan_to_num(seconds)).astype("M8[s]")
    counts = times.astype(unit) - times.astype(period).astype(unit)
    return np.where(np.isnan(seconds), np.nan, counts.astype(float))


def _as_date(value: Any) -> Any:
    """Return the date, time or duration that a cell is, or spells in ISO 8601. Otherwise None."""
    if not isinstance(value, str):
        return value if isinstance(value, dt.date | dt.time | dt.timedelta) else None
    if not (match := _ISO.fullmatch(text := value.strip())):
        return None
    text += "-01" * (text == match["day"] and text.count("-") == 1)
    try:
        return (dt.datetime if match["day"] else dt.time).fromisoformat(text)
    except ValueError:
        return None


def holds_dates(column: Column) -> bool:
    return len(column.values) > 0 and all(_as_date(x) is not None for x in column.values)


@dataclass(frozen=True)
class DateCodec(NumberCodec):
    """A number, with a category for the hour and one for the weekday if those can repeat.

    Training blurs the number over the longest such cycle. So it gives the trend, the categories
    give the place within the cycle, and their product is a density.
    """

    kind = "datetime"
    form: str = "datetime"
    """The name of the cells' class: "datetime", "date", "time" or "timedelta"."""
    zone: str | float | None = None
    """The name of a time zone, or its offset in seconds."""
    pattern: str = ""
    """For ISO text: a cell whose digits, but for its zone's, are zeros."""
    cycles: tuple[CategoryCodec, ...] = ()
    """For the hour and the weekday. One that is not used has no levels."""

    @classmethod
    def of(cls, column: Column) -> Self:
        codec = cls().styled_as(column)
        day = np.array([0, _SECONDS["D"] - 1])
        return replace(codec, bounds=day) if codec.form == "time" else codec

    def styled_as(self, column: Column) -> Self:
        """Return the codec that writes cells like this column's."""
        if not len(values := column.values[~markers_in(column)]):
            return self
        cell = max(values, key=lambda value: len(value) if isinstance(value, str) else 0)
        date, pattern = _as_date(cell), ""
        if isinstance(cell, str) and (match := _ISO.fullmatch(cell.strip())):
            zone = match["zone"] or ""
            pattern = re.sub(r"\d", "0", match[0].removesuffix(zone)) + zone
        kinds = dt.datetime, dt.date, dt.time, dt.timedelta
        form = next((kind.__name__ for kind in kinds if isinstance(date, kind)), self.form)
        zone = self.zone
        if zone is None and (info := getattr(date, "tzinfo", None)):
            zone = getattr(info, "key", None) or getattr(info, "zone", None)
            zone = zone or date.utcoffset().total_seconds()
        return replace(self, form=form, zone=zone, pattern=pattern)

    @property
    def has_days(self) -> bool:
        return self.form.startswith("date")

    def _zone(self) -> dt.tzinfo | None:
        if isinstance(self.zone, float):
            return dt.timezone(dt.timedelta(seconds=self.zone))
        return None if self.zone is None else ZoneInfo(self.zone)

    def read(self, column: Column) -> np.ndarray:
        column, zone = column.without(markers_in(column)), self._zone()

        def seconds(value: Any) -> float:
            date = _as_date(value)
            if isinstance(date, dt.timedelta) and self.form == "timedelta":
                return date / dt.timedelta(seconds=1)
            if isinstance(date, dt.time) and self.form == "time":
                date = dt.datetime.combine(_EPOCH, date.replace(tzinfo=None))
            elif not (isinstance(date, dt.date) and self.has_days):
                raise ValueError(
                    f"Column {column.name!r} should hold {self.form}s or ISO 8601 text, but has "
                    f"the value {value!r}. Correct that cell, or parse the column with its format."
                )
            elif not isinstance(date, dt.datetime):
                date = dt.datetime.combine(date, dt.time())
            local = date.astimezone(zone) if zone and date.tzinfo else date
            return (dt.datetime.combine(local.date(), local.time()) - _EPOCH).total_seconds()

        return column.per_row(np.array([*map(seconds, column.values)], float))

    def write(self, coded: np.ndarray) -> np.ndarray:
        if np.isnan(coded).all():
            return coded
        zone = self._zone()
        match = _ISO.fullmatch(self.pattern)
        suffix = (match and match["zone"]) or ""

        def cell(seconds: float) -> Any:
            if self.form == "timedelta":
                return dt.timedelta(seconds=seconds)
            date = _EPOCH + dt.timedelta(seconds=seconds)
            if self.pattern:
                text = date.isoformat("T" if "T" in self.pattern else " ", "microseconds")
                text = text if self.has_days else text.partition(" ")[2]
                return text[: len(self.pattern) - len(suffix)] + suffix
            if self.form != "datetime":
                return date.date() if self.has_days else date.time()
            # The way through UTC moves a time that the clocks skipped.
            return date.replace(tzinfo=zone).astimezone(dt.UTC).astimezone(zone) if zone else date

        return np.fromiter(map(cell, coded.tolist()), object, len(coded))

    def fitted(self, numbers: np.ndarray, weights: np.ndarray) -> Self:
        codec = super().fitted(numbers, weights)
        ordinary = numbers[~np.isnan(numbers) & ~np.isin(numbers, codec.masses)]
        span = np.ptp(ordinary) if self.has_days and len(ordinary) else 0
        cycles, resolution = [], codec.resolution
        for part, (_, unit) in _CYCLES.items():
            period = _SECONDS[unit]
            # A step of whole periods keeps the part as it is, with no help.
            is_used = span > 2 * period and (not codec.step or codec.step % period)
            levels = np.unique(date_part(ordinary, part)) if is_used else np.empty(0)
            cycles.append(CategoryCodec(levels))
            resolution = max(resolution, period) if is_used else resolution
        return replace(codec, cycles=tuple(cycles), resolution=resolution)

    def _used_cycles(self) -> list[tuple[str, CategoryCodec, float, float]]:
        """Return each one's name, codec, unit and period. The last two are in seconds."""
        pairs = zip(_CYCLES.items(), self.cycles, strict=False)
        return [(x, c, _SECONDS[a], _SECONDS[b]) for (x, (a, b)), c in pairs if len(c.levels)]

    def _coded_part(self, numbers: np.ndarray, part: str, codec: CategoryCodec) -> np.ndarray:
        values = date_part(np.where(np.isin(numbers, self.masses), np.nan, numbers), part)
        codes = np.where(np.isin(values, codec.levels), codec.levels.searchsorted(values), UNSEEN)
        return np.where(np.isnan(values), np.nan, codes)

    def blocks(self) -> list[Block]:
        return super().blocks() + [block for each in self.cycles for block in each.blocks()]

    def encode(self, numbers: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
        cells = super().encode(numbers, rng)
        for part, codec, *_ in self._used_cycles():
            cells += codec.encode(self._coded_part(numbers, part, codec), rng)
        return cells

    def log_jacobian(self, numbers: np.ndarray) -> np.ndarray:
        total = super().log_jacobian(numbers)
        for part, codec, unit, period in self._used_cycles():
            coded = self._coded_part(numbers, part, codec)
            total += codec.log_jacobian(coded) + ~np.isnan(coded) * np.log(period / unit)
        return total

    def _moved(self, numbers: np.ndarray, levels: list[np.ndarray]) -> np.ndarray:
        """Return the nearest numbers, within the limits, that have these levels of the cycles."""
        moved = numbers
        for (part, codec, unit, period), own in zip(self._used_cycles(), levels, strict=True):
            shift = (codec.levels[own.astype(int)] - date_part(moved, part)) * unit
            moved = _within(moved + (shift + period / 2) % period - period / 2, self.limits, period)
        return np.where(np.isin(numbers, self.masses), numbers, self.nearest_listed(moved))

    def decode(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_own = len(super().blocks())
        return self._moved(super().decode(cells[:, :n_own], rng), [*cells[:, n_own:].T])

    def expected(self, marginals: list[Any]) -> np.ndarray:
        """Return a date like the column's own, with the likeliest hour and weekday."""
        n_own = len(super().blocks())
        levels = [marginal.probabilities.argmax(axis=1) for marginal in marginals[n_own:]]
        return self._moved(self.rounded(super().expected(marginals[:n_own])), levels)

    def shifted(self, numbers: np.ndarray, shift: np.ndarray, is_draw: bool) -> np.ndarray:
        period = max((period for *_, period in self._used_cycles()), default=0)
        return super().shifted(numbers, on_grid(shift, period, 0), is_draw=True)

    def anchored(self, numbers: np.ndarray) -> np.ndarray:
        periods = [period for *_, period in self._used_cycles()]
        return _within(numbers, self.seen, periods[-1]) if periods else super().anchored(numbers)


def _within(numbers: np.ndarray, ends: np.ndarray, period: float) -> np.ndarray:
    """Move numbers by whole periods until they lie between the ends."""
    excess = (numbers - np.clip(numbers, *ends)) / period
    return numbers - period * np.sign(excess) * np.ceil(np.abs(excess))
