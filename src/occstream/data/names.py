"""Matching names as people type them to names as a file system spells them."""

import unicodedata
from collections.abc import Collection
from pathlib import Path

from occstream.files import visible_entries


def folded(name: str) -> str:
    """The same in any letter case, and whether an accent is a letter of its own, as on macOS, or not."""
    return unicodedata.normalize("NFC", name).lower()


def spelling(name: str, known: Collection[str]) -> str:
    """The name as `known` spells it, or else as it is."""
    return name if name in known else next((other for other in known if folded(other) == folded(name)), name)


def entry(folder: Path, name: str) -> Path:
    """Where a folder's file is, or should be. Otherwise Linux would pass over a `Frames.csv` that Windows reads."""
    path = folder / name
    return path if path.exists() else folder / spelling(name, [other.name for other in visible_entries(folder)])
