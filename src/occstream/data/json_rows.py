"""JSON lists too large to hold in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from occstream.errors import InputError, blame

Row = TypeVar("Row")

BLOCK_BYTES = 1 << 18  # A block and its rows then stay in the processor's cache.
MAX_ROW_BYTES = 1 << 23


def read_blocks(path: Path, row: type[Row]) -> Iterator[list[Row]]:
    """The objects of a JSON list, some at a time. Fields that `row` lacks are skipped."""
    decode = msgspec.json.Decoder(list[row]).decode  # type: ignore[valid-type]
    pending = bytearray()
    with blame(path, OSError), path.open("rb") as file:
        try:
            while block := file.read(BLOCK_BYTES):
                pending += block
                # Guess where the last whole row ends. A cut in a string or a nested object cannot decode.
                start = pending.rfind(b"{")
                end = pending.rfind(b"}", 0, max(start, 0)) + 1
                try:
                    if end and pending[end:start].strip() == b",":
                        yield decode(pending[:end] + b"]")
                        pending[:start] = b"["
                except msgspec.ValidationError:
                    raise
                except msgspec.DecodeError:
                    pass
                if len(pending) > MAX_ROW_BYTES:
                    raise msgspec.DecodeError
            yield decode(pending)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$[")  # Its row number counts from the block's start.
            field = place.partition("]")[2].strip(".`")
            raise InputError(f"{cause}{f' in {field}' * bool(field)}; restore the table from the download") from error
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(
                f"is not a whole JSON list with rows under {MAX_ROW_BYTES >> 20} MiB: it breaks after byte "
                f"{max(file.tell() - len(pending), 0):,}; restore it from the download"
            ) from error


def read_rows(path: Path, row: type[Row]) -> list[Row]:
    return [each for block in read_blocks(path, row) for each in block]
