import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.errors import InputError
from occstream.process import keep_freed_memory

if TYPE_CHECKING:
    from occstream.data.predictions import PredictionFolder
    from occstream.data.scene import Scene

_FORMATS = (".mp4", ".gif", ".png", ".rrd")


@dataclass(kw_only=True)
class View(SceneOptions):
    """Look at the cameras, predictions, labels and memory in a browser, or write them to a file without a display."""

    data: Data
    predictions: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="PREDICTIONS")] = None
    """A prediction folder."""
    others: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="PREDICTIONS")] = None
    """A second one, shown beside the first in the viewer or an .rrd file."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """A .mp4 or .gif video, a .png of the last frame, or a Rerun .rrd recording. Without it, the viewer opens."""
    port: int = 0
    """The viewer's port on 127.0.0.1. 0 takes a free one."""
    browser: bool = True
    """Open the viewer's address, besides printing it."""


def run(arguments: Sequence[str]) -> None:
    options = parse(View, "view", arguments)
    out = options.out
    if out and out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out}: cannot write this kind of file; end its name with {', '.join(_FORMATS)}")
    on_rerun = not out or out.suffix.lower() == ".rrd"
    if on_rerun and not find_spec("rerun"):
        raise InputError(
            "the viewer needs rerun-sdk; install occstream with its `viewer` extra, or give --out FILE.mp4"
        )
    if options.others and not on_rerun:
        raise InputError(f"{out}: shows one prediction folder; to compare two, leave out --out or write an .rrd")
    scenes = options.load(options.data)

    from occstream.progress import progress

    keep_freed_memory()
    if not out:
        _serve(scenes, options)
        return
    with progress("Drawing") as report:
        if on_rerun:
            from occstream.viewing.timeline import write_recording

            write_recording(scenes, _folders(scenes, options), out, report)
        else:
            from occstream.viewing.video import view

            view(scenes, options.predictions, out, report)
    print(f"Wrote {out}")


def _folders(scenes: Sequence["Scene"], options: View) -> list["PredictionFolder"]:
    from occstream.data.peer_predictions import open_predictions

    folders = [open_predictions(root) for root in (options.predictions, options.others) if root]
    for folder in folders:
        folder.check_covers(scenes)
    return folders


def _serve(scenes: Sequence["Scene"], options: View) -> None:
    from occstream.viewing.server import Server

    with Server(scenes, _folders(scenes, options), options.port) as server, suppress(KeyboardInterrupt):
        print(f"The viewer is at {server.address}\nCtrl+C stops it.", flush=True)
        if options.browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[server.address_for_one_visit()], daemon=True).start()
        server.serve_forever()
