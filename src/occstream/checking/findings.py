"""What a check has to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from occstream.errors import InputError


@dataclass
class Findings:
    """An error gives wrong results or none. A warning may be as intended."""

    summary: str = ""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, text: str, *, error: bool = True) -> None:
        if text not in (found := self.errors if error else self.warnings):
            found.append(text)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Note a reader's complaint, and go on."""
        try:
            yield
        except InputError as error:
            self.add(str(error))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
