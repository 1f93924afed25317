"""CSV tables as people save them: any common separator, letter case, column order, empty rows or a title."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path

import numpy as np
from jaxtyping import Float64, Int64

from occstream.errors import InputError, blame

_SEPARATORS = ",;\t| "
_BLOCK_ROWS = 4096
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
        return np.array([self.parse(column, _finite, "a finite number") for column in columns], dtype=np.float64).T

    def integers(self, column: str, expected: str = "a whole number") -> Int64[np.ndarray, " rows"]:
        return np.array(self.parse(column, _whole, expected), dtype=np.int64)

    def timestamps(self) -> Int64[np.ndarray, " rows"]:
        return self.integers(
            "timestamp", "whole nanoseconds with every digit (spreadsheets round them unless kept as text)"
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
        try:
            yield from (line.rstrip("\n") for line in file)
        except UnicodeDecodeError as error:
            raise InputError("is not UTF-8 text; save it as CSV UTF-8") from error


def _read_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    lines = text_lines(path)
    top = list(islice(lines, MAX_TITLE_LINES))
    with blame(path, csv.Error):
        first, separator, header = _find_header(top, columns)
    places = [header.index(name) for name in columns]
    reader = csv.reader(chain(top[first:], lines), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if not "".join(row).strip() or (not row[0].isdecimal() and _names(row) == header):
                continue
            if row[0].startswith("#") and len(row) != len(header):  # A full row may start with #N/A.
                continue
            if len(row) <= max(places) or "".join(row[len(header) :]).strip():
                raise csv.Error(f"line {first + reader.line_num} has {len(row)} values for {len(header)} columns")
            yield first + reader.line_num, [row[place] for place in places]
    except csv.Error as error:
        raise InputError(f"{path}: {error}") from error


def _names(row: list[str]) -> list[str]:
    return [cell.strip("# \t\xa0").lower() for cell in row]


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    missing = list(columns)
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            header = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            missing = min(missing, [name for name in columns if name not in header], key=len)
            if not missing:
                for name in (name for name in columns if header.count(name) > 1):
                    raise InputError(f"has two columns named {name}; keep one")
                return number, separator, header
    raise InputError(f"has no column {', '.join(missing)}; the header must name {', '.join(columns)}")


def _finite(text: str) -> float:
    value = float(text.replace(",", ".").replace("−", "-"))
    if not abs(value) < np.inf:
        raise ValueError(text)
    return value


def _whole(text: str) -> int:
    # An exponent is refused: it shows that a spreadsheet has dropped digits.
    if not re.fullmatch(r"\+?\d+([.,]0{0,2})?", text) or (value := int(Decimal(text.replace(",", ".")))) >= 2**63:
        raise ValueError(text)
    return value
