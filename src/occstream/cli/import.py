import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from occstream.bags import Choices
from occstream.cli.options import parse
from occstream.errors import InputError
from occstream.process import keep_freed_memory


@dataclass(kw_only=True)
class Import(Choices):
    """Turn a ROS 1 or ROS 2 bag into a recording. Topics and frames are found, or listed if there is a choice."""

    bags: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="BAG [BAG ...]")]
    """A ROS 2 bag's folder, or a .bag, .mcap or .db3 file. Several are the parts of one drive."""
    out: Path
    """The new recording's folder."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Import, "import", arguments)
    if not options.bags:
        raise InputError("give a BAG: a ROS 2 bag's folder, or a .bag, .mcap or .db3 file")

    from occstream.bags.importing import import_bag
    from occstream.progress import progress

    keep_freed_memory()
    with progress("Importing") as report:
        lines = import_bag(options.bags, options.out, options, report)
    following = shlex.join(["occstream", "check", str(options.out), "--out", "check.png"])
    print(*lines, f"Wrote {options.out}. Next: {following}", sep="\n")
