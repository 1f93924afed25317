from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.data import DEFAULT_BOX_DISTANCE_M, DEFAULT_WINDOW_S
from occstream.process import keep_freed_memory


@dataclass(kw_only=True)
class Label(SceneOptions):
    """Build voxel labels from the LiDAR and boxes of recordings or nuScenes. Other commands take them as --labels.

    The same command again continues an interrupted run. No label is ever replaced.
    """

    data: Data
    out: Path
    """The label folder. It gets a folder for each scene."""
    window: Annotated[float, tyro.conf.arg(metavar="SECONDS")] = DEFAULT_WINDOW_S
    """A frame gathers the sweeps this long before and after it. Shorten it if the poses drift."""
    ground: Annotated[str | None, tyro.conf.arg(metavar="CLASS")] = None
    """The class for ground points that have no class. The default goes by name: ground, floor, road and the like."""
    other: Annotated[str | None, tyro.conf.arg(metavar="CLASS")] = None
    """The class for the rest of them, outside boxes. The default goes by name: other, obstacle, wall and the like."""
    body: Annotated[tuple[float, float, float, float] | None, tyro.conf.arg(metavar="XMIN XMAX YMIN YMAX")] = None
    """Points over this part of the ego frame lie on the vehicle itself. By default, a rectangle round its sensors."""
    labels: tyro.conf.Suppress[Path | None] = None
    box_distance: tyro.conf.Suppress[float] = DEFAULT_BOX_DISTANCE_M


def run(arguments: Sequence[str]) -> None:
    options = parse(Label, "label", arguments)

    from occstream.data.label_folder import Settings
    from occstream.labelling.building import label
    from occstream.progress import progress

    keep_freed_memory()
    settings = Settings(options.window, options.ground, options.other, options.body)
    with progress("Labelling") as report:
        done = label(options.load(options.data), options.out, settings, report)
    print(f"Labelled {done.written} frames{f', and kept {done.kept}' * bool(done.kept)}: --labels {options.out}")
    for ground, other in sorted(done.guessed):
        print(f"Points without a class became {ground} on the ground, and {other} elsewhere outside boxes.")
    if done.dropped_points:
        print(f"{done.dropped_points / done.thing_points:.1%} of the points of things lay in no box, and were dropped.")
    if done.blind:
        print(f"{done.blind} frames have an empty mask_camera: they have no image, or no LiDAR point near their time.")
