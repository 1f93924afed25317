"""Training configs as YAML or JSON files, which hold only what they change."""

from pathlib import Path
from typing import Any

import msgspec

from occstream.data.yaml_files import read_yaml
from occstream.errors import InputError, blame
from occstream.training.config import TrainingConfig


def read_config(path: Path, defaults: TrainingConfig) -> TrainingConfig:
    with blame(path, OSError, msgspec.ValidationError):
        return msgspec.convert(_changed(msgspec.to_builtins(defaults), read_yaml(path)), TrainingConfig, strict=False)


def _changed(section: dict[str, Any], changes: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A key may be spelt as its option is, with hyphens."""
    changed: dict[str, Any] = {}
    for key, value in changes.items():
        name = key.replace("-", "_")
        if name not in section:
            raise InputError(f"has the unknown field `{prefix}{key}`; expected {', '.join(section)}")
        if name in changed:
            raise InputError(f"repeats the key `{prefix}{key}`; keep one")
        nested = isinstance(section[name], dict) and isinstance(value, dict | None)
        changed[name] = _changed(section[name], value or {}, f"{prefix}{key}.") if nested else value
    return section | changed
