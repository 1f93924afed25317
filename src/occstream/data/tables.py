"""CSV tables as people save them: any common separator, letter case, column order, empty rows or a title."""

import csv
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
from jaxtyping import Float64, Int64

from occstream.errors import InputError, blame

_SEPARATORS = ",;\t| "
_MAX_TITLE_LINES = 50


class Table:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        with blame(path, OSError, csv.Error):
            try:
                lines = path.read_text(encoding="utf-8-sig").split("\n")
            except UnicodeDecodeError as error:
                raise InputError("is not UTF-8 text; save it as CSV UTF-8") from error
            first, separator, header = _find_header(lines, columns)
            self._places = {name: header.index(name) for name in columns}
            self._rows: list[list[str]] = []
            self.line_numbers: list[int] = []
            reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
            for row in reader:
                if not "".join(row).strip() or _names(row) == header:
                    continue
                if row[0].startswith("#") and len(row) != len(header):  # A full row may start with #N/A.
                    continue
                if len(row) <= max(self._places.values()) or "".join(row[len(header) :]).strip():
                    raise InputError(f"line {first + reader.line_num} has {len(row)} values for {len(header)} columns")
                self._rows.append(row)
                self.line_numbers.append(first + reader.line_num)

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

    def increasing_order(self) -> tuple[Int64[np.ndarray, " rows"], Int64[np.ndarray, " rows"]]:
        """The sorted timestamps, which must differ, and the row of each."""
        times = self.timestamps()
        if not len(times):
            raise InputError(f"{self.path}: has no rows below its header")
        order = np.argsort(times, kind="stable")
        for repeat in order[1:][np.diff(times[order]) == 0]:
            raise InputError(
                f"{self.path}: line {self.line_numbers[repeat]} repeats timestamp {times[repeat]}; keep one"
            )
        return times[order], order


def _names(row: list[str]) -> list[str]:
    return [cell.strip("# \t\xa0").lower() for cell in row]


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    missing = list(columns)
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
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
