"""Every check of every scene."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occstream.checking.boxes import check_boxes
from occstream.checking.cameras import check_cameras, is_usual
from occstream.checking.clocks import check_frame_times, check_streams
from occstream.checking.files import Contents, check_files
from occstream.checking.findings import Findings
from occstream.checking.lidar import Lidar
from occstream.checking.mistakes import Undo, Votes
from occstream.checking.poses import check_poses
from occstream.checking.sensors import RecordingSensors, Sensors
from occstream.checking.witnesses import NO_VOTES, Witnesses
from occstream.data import nuscenes, waymo
from occstream.data.names import spelling
from occstream.data.recording import Recording, scene_name
from occstream.data.scene import Scene
from occstream.data.scenes import recording_folders
from occstream.errors import InputError


class Checked(NamedTuple):
    findings: Findings
    sensors: Sensors
    contents: Contents

    @property
    def best_frame(self) -> int:
        """The one to draw: in the middle of those with the most to show."""
        imaged, swept = self.contents.imaged, set(self.contents.swept)
        frames = [index for index in imaged if index in swept] or imaged or [0]
        return frames[len(frames) // 2]


def open_scenes(
    root: Path, names: Sequence[str], load: Callable[[Sequence[str]], list[Scene]]
) -> Iterator[tuple[str, Scene | InputError]]:
    """`load` opens the named scenes. A recording that cannot be opened does not stop the others."""
    try:
        yield from ((scene.name, scene) for scene in load(names))
    except InputError:
        known = [] if nuscenes.is_root(root) or waymo.is_root(root) else list(map(scene_name, recording_folders(root)))
        names = [spelling(name, known) for name in names]
        if not known or not set(names) <= set(known):
            raise
        for name in dict.fromkeys(names or known):
            try:
                yield name, load([name])[0]
            except InputError as error:
                yield name, error


def check_scene(scene: Scene, report: Callable[[float], None] = lambda share: None) -> Checked:
    findings = Findings()
    sensors = RecordingSensors(scene, findings) if isinstance(scene, Recording) else Sensors(scene)
    if isinstance(sensors, RecordingSensors):
        check_streams(sensors, findings)
    check_frame_times(scene, findings)
    contents = check_files(sensors, findings, report)
    lidar, witnesses = Lidar(sensors, contents.swept, findings), Witnesses(sensors, contents)

    def votes(undo: Undo, odd: bool) -> Votes:
        """On the poses, from the sensors that look right. Poses that look right too are not blamed for the LiDAR."""
        if lidar.usable and lidar.is_usual(lidar.mount) and (odd or not lidar.fits_better_turned(witnesses)):
            return witnesses.lidar(lidar.mount, undo)
        mounts = {name: camera.ego_from_camera for name, camera in sensors.cameras.items()}
        cast = [witnesses.camera(name, mount, undo) for name, mount in mounts.items() if odd and is_usual(mount)]
        return np.concatenate([NO_VOTES, *cast])

    trusted = check_poses(sensors, contents.poses, votes, findings)
    check_cameras(sensors, witnesses if trusted else None, findings)
    lidar.check(witnesses if trusted else None)
    if isinstance(sensors, RecordingSensors) and len(sensors.box_times_ns):
        check_boxes(sensors, contents if trusted else Contents({}, [], []), findings)
    return Checked(findings, sensors, contents)
