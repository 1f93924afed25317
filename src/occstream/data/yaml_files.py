"""YAML as people type it, within limits: keys in any letter case, and names that look like numbers."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from occstream.errors import InputError

_MAX_BYTES, _MAX_VALUES, _MAX_NESTING = 1 << 20, 1 << 14, 16

Section = TypeVar("Section", bound=msgspec.Struct)


def read_yaml(path: Path, named: str = "") -> dict[str, Any]:
    """Keys are lowered, but for those under `named`. Whole numbers stay text, so that `01` can name something."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError("is larger than the limit of 1 MiB")
    try:
        root = _compose(path.read_bytes())
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1} " if error.problem_mark else ""
        raise InputError(
            f"{where}is not valid YAML ({error.problem}); write `key: value`, indent with plain spaces, "
            "and start a title with #"
        ) from error
    except yaml.YAMLError as error:
        raise InputError("is not UTF-8 text; save it as that") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError("holds no `key: value` lines")
    return _plain(root, named)


def convert(fields: object, kind: type[Section]) -> Section:
    """As `msgspec.convert`, but an unknown key is told the known ones."""
    known = kind.__struct_fields__
    for key in (key for key in fields if key not in known) if isinstance(fields, dict) else ():
        raise InputError(f"has the unknown field `{key}`; expected {', '.join(known)}")
    return msgspec.convert(fields, kind, strict=False)


def _compose(text: bytes) -> yaml.Node | None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING:
            raise InputError(f"nests deeper than the limit of {_MAX_NESTING}")
        if count > 2 * _MAX_VALUES:  # A key, or a list's end, is an event too.
            raise InputError(f"has more than the limit of {_MAX_VALUES:,} values")
    return yaml.compose(text, yaml.SafeLoader)


def _plain(root: yaml.MappingNode, named: str) -> Any:
    remaining = _MAX_VALUES  # Aliases can make a small file expand without bound.

    def expand(node: yaml.Node, depth: int, *, names: bool = False) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0 or depth > _MAX_NESTING:
            raise InputError(
                f"expands past the limits of {_MAX_VALUES:,} values and {_MAX_NESTING} levels; check its aliases"
            )
        if isinstance(node, yaml.SequenceNode):
            return [expand(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _fault(key_node, "has a key that is not a word; write `key: value`")
            key = key_node.value if names else key_node.value.lower()
            if key.isdecimal() and not names:  # {x: 1,5} has the keys x and 5.
                raise _fault(key_node, f"has the number {key} as a key; write decimals with a point")
            if key in own:
                raise _fault(key_node, f"repeats the key {key!r}; keep one")
            own[key] = expand(value, depth + 1, names=depth == 0 and key == named)
        merged = own.pop("<<", [])
        for parent in reversed(merged if isinstance(merged, list) else [merged]):
            inherited |= msgspec.convert(parent, dict)
        return inherited | own

    return expand(root, 0)


def _scalar(node: yaml.ScalarNode) -> str | float | bool | None:
    kind = node.tag.rsplit(":", 1)[-1]
    if re.fullmatch(r"[-+]?\d+,\d+", node.value):
        raise _fault(node, f"has {node.value}; write decimals with a point, and no thousands separator")
    try:
        if kind == "float":
            return yaml.constructor.SafeConstructor().construct_yaml_float(node)
        if kind == "bool":
            return yaml.constructor.SafeConstructor().construct_yaml_bool(node)
    except (ValueError, LookupError, OverflowError) as error:
        raise _fault(node, f"has {node.value[:40]!r}, which is no {kind}") from error
    return None if kind == "null" else node.value.removeprefix("+") if kind == "int" else node.value


def _fault(node: yaml.Node, text: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1} {text}")
