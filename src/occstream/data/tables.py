"""CSV tables as people save them: any common separator, letter case, column order, empty rows or a title."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from jaxtyping import Float64, Int64

from occstream.errors import InputError, blame
from occstream.geometry.poses import MAX_DISTANCE_M

_SEPARATORS = ",;\t| "
_BLOCK_ROWS = 4096
_MAX_BYTES, _MAX_LINE_LENGTH = 1 << 30, 1 << 16
_MIN_EXACT_DIGITS = 15  # What a spreadsheet keeps of a number.
_WHOLE = re.compile(r"\+?(\d{1,30})(?:[.,](\d{0,30}))?(?:[eE]\+?(\d{1,3}))?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
MAX_TITLE_LINES = 50

Row = tuple[int, Sequence[str]]  # A line's number, and its cells in the order of the wanted columns.


class Table:
    def __init__(self, path: Path, columns: Sequence[str], rows: Iterable[Row] | None = None) -> None:
        """Reads the file, unless its `rows` are given."""
        self.path, self._places = path, {name: place for place, name in enumerate(columns)}
        numbered = list(_read_rows(path, columns) if rows is None else rows)
        self.line_numbers, self._rows = [line for line, _ in numbered], [cells for _, cells in numbered]

    @classmethod
    def blocks(cls, path: Path, columns: Sequence[str]) -> Iterator["Table"]:
        """A long table in parts, at least one, since its text takes ten times the memory of its numbers."""
        rows, full = _read_rows(path, columns), True
        while full:
            yield (block := cls(path, columns, islice(rows, _BLOCK_ROWS)))
            full = len(block) == _BLOCK_ROWS

    def __len__(self) -> int:
        return len(self._rows)

    def parse(self, column: str, convert: Callable[[str], float], expected: str) -> list[float]:
        values, place = [], self._places[column]
        for line, row in zip(self.line_numbers, self._rows, strict=True):
            try:
                values.append(convert(row[place].strip()))
            except (ValueError, KeyError, ArithmeticError) as error:
                raise InputError(
                    f"{self.path}: line {line}: {column} is {row[place]!r}; expected {expected}"
                ) from error
        return values

    def numbers(self, *columns: str) -> Float64[np.ndarray, "rows columns"]:
        text = "".join(row[self._places[column]] for column in columns for row in self._rows)
        if "," in text and "." in text:
            for column in columns:
                self.parse(column, _unmistakable, "one decimal mark throughout, and no thousands separator")
        expected = f"a finite number within ±{MAX_DISTANCE_M:,.0f}"
        return np.array([self.parse(column, _finite, expected) for column in columns], dtype=np.float64).T

    def integers(self, column: str, expected: str = "a whole number") -> Int64[np.ndarray, " rows"]:
        return np.array(self.parse(column, whole_number, expected), dtype=np.int64)

    def timestamps(self) -> Int64[np.ndarray, " rows"]:
        return self.integers(
            "timestamp",
            "whole nanoseconds, not seconds, with every digit (spreadsheets round them unless kept as text)",
        )

    def increasing_order(
        self, times: Int64[np.ndarray, " rows"] | None = None
    ) -> tuple[Int64[np.ndarray, " rows"], Int64[np.ndarray, " rows"]]:
        """The sorted timestamps, which must differ, and the row of each."""
        times = self.timestamps() if times is None else times
        if not len(times):
            raise InputError(f"{self.path}: has no rows below its header")
        order = np.argsort(times, kind="stable")
        for repeat in order[1:][np.diff(times[order]) == 0]:
            raise InputError(
                f"{self.path}: line {self.line_numbers[repeat]} repeats timestamp {times[repeat]}; keep one"
            )
        return times[order], order


def text_lines(path: Path) -> Iterator[str]:
    with blame(path, OSError), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"is larger than the limit of {_MAX_BYTES >> 30} GiB; split the recording")
        try:
            for number, line in enumerate(iter(partial(file.readline, _MAX_LINE_LENGTH + 1), ""), start=1):
                if len(text := line.rstrip("\n")) > _MAX_LINE_LENGTH:
                    raise InputError(f"line {number} is longer than the limit of {_MAX_LINE_LENGTH:,} characters")
                yield text
        except UnicodeDecodeError as error:
            raise InputError("is not UTF-8 text; save it as CSV UTF-8") from error


def _read_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    lines = text_lines(path)
    top = list(islice(lines, MAX_TITLE_LINES))
    with blame(path, csv.Error):
        first, separator, header = _find_header(top, columns)
    places = [header.index(name) for name in columns]
    # Unless it is strict, a stray quote swallows all the rows after it.
    reader = csv.reader(chain(top[first:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            line = first + reader.line_num
            if not "".join(row).strip() or (not row[0].isdecimal() and _names(row) == header):
                continue
            # A full row may start with #N/A.
            if row[0].startswith("# ") or (row[0].startswith("#") and len(row) != len(header)):
                continue
            if len(row) <= max(places) or "".join(row[len(header) :]).strip():
                remedy = "with decimal commas, separate by semicolons" if len(row) > len(header) else "complete it"
                raise InputError(f"{path}: line {line} has {len(row)} values for {len(header)} columns; {remedy}")
            yield line, [row[place] for place in places]
    except csv.Error as error:
        raise InputError(f"{path}: line {line + 1} has a stray quotation mark ({error}); remove it") from error


def _names(row: list[str]) -> list[str]:
    return [cell.strip("# \t\xa0").lower() for cell in row]


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its line's number, its separator and its names. A title may name the columns too, so the lower line wins."""
    found, fewest = None, list(columns)
    for number, line in enumerate(lines, start=1):
        readings = {separator: _header(line, separator) for separator in _SEPARATORS}
        missing = {key: [name for name in columns if name not in header] for key, header in readings.items()}
        separator = min(missing, key=lambda key: len(missing[key]))
        fewest = min(fewest, missing[separator], key=len)
        if not missing[separator]:
            found = found if found and line.startswith("#") else (number, separator, readings[separator])
        elif found and not line.startswith("#") and line.strip(_SEPARATORS):
            break
    if not found:
        raise InputError(f"has no column {', '.join(fewest)}; the header must name {', '.join(columns)}")
    for name in (name for name in columns if found[2].count(name) > 1):
        raise InputError(f"has two columns named {name}; keep one")
    return found


def _header(line: str, separator: str) -> list[str]:
    # `numpy.savetxt` starts a header with "# ".
    return _names(next(csv.reader([line.removeprefix("# ")], delimiter=separator, skipinitialspace=True)))


def _finite(text: str) -> float:
    value = float(text.replace(",", ".").replace("−", "-"))
    if not abs(value) <= MAX_DISTANCE_M:
        raise ValueError(text)
    return value


def _unmistakable(text: str) -> float:
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(text)
    return 0


def whole_number(text: str) -> int:
    """Also as programs write a float, unless a short mantissa shows that a spreadsheet has dropped digits."""
    if not (parts := _WHOLE.fullmatch(text)) or _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError(text)
    whole, fraction, exponent = parts.groups("")
    digits, shift = whole + fraction, int(exponent or 0) - len(fraction)
    value, rest = divmod(int(digits) * 10 ** max(shift, 0), 10 ** max(-shift, 0))
    if rest or value >= 2**63 or (shift > 0 and len(digits) < _MIN_EXACT_DIGITS):
        raise ValueError(text)
    return value
