"""A scene's sensors one by one, so that a fault in one does not hide the others."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int64

from occstream.checking.findings import Findings
from occstream.data.boxes import Boxes
from occstream.data.frame import check_image
from occstream.data.images import read_image
from occstream.data.recording import Recording
from occstream.data.scene import Scene
from occstream.errors import InputError, blame
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, Trajectory, invert, transform


class Reading(NamedTuple):
    data: np.ndarray  # An image, or points in the LiDAR's frame.
    world_from_ego: Pose | None  # At the sensor's own time.


class Sensors:
    """Of any layout. A frame with one bad image gives none."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.rig_source = self.pose_source = f"{scene.path}: {scene.name}"
        self.cameras: dict[str, Camera] = {}

    def pose(self, index: int) -> Pose | None:
        return self.scene.world_from_ego(index)

    def images(self, index: int) -> dict[str, Reading | InputError]:
        try:
            frame = self.scene.frame(index)
        except InputError as error:
            return {"": error}
        self.cameras = dict(frame.cameras) | self.cameras
        poses = frame.world_from_ego_at_image
        return {name: Reading(image, poses.get(name, frame.world_from_ego)) for name, image in frame.images.items()}

    def sweep(self, index: int) -> Reading | None:
        points = self.scene.points(index)
        return (
            None if points is None else Reading(transform(invert(self.scene.ego_from_lidar), points), self.pose(index))
        )

    def boxes(self, index: int) -> Boxes:
        return self.scene.boxes(index)

    def good_images(self, index: int) -> dict[str, Reading]:
        return {name: found for name, found in self.images(index).items() if isinstance(found, Reading)}


class RecordingSensors(Sensors):
    def __init__(self, scene: Recording, findings: Findings) -> None:
        super().__init__(scene)
        self.rig_source = str(scene.path / "rig.yaml")
        self.cameras, self._nearest, self._read_points = scene.rig.cameras, scene.nearest, scene.read_points
        self.unclaimed_folders, self.label_times_ns = scene.unclaimed_folders, scene.label_files.times_ns
        self.image_files = {name: files for name, files in scene.image_files.items() if files.paths}
        self.all_frames_ns = scene.frame_times()
        self.pose_times_ns = self.sweep_times_ns = self.box_times_ns = np.zeros(0, np.int64)
        self.world_boxes = Boxes.none()
        self._trajectory: Trajectory | None = None
        with findings.catching():
            self.pose_source = str(scene.poses_path)
            self._trajectory, self.pose_times_ns = scene.trajectory, scene.trajectory.times_ns
        with findings.catching():
            self.sweep_times_ns = scene.sweep_files.times_ns
        with findings.catching():
            self.box_times_ns, self.world_boxes = scene.box_table

    def pose(self, index: int) -> Pose | None:
        return self._pose_at(int(self.scene.timestamps_ns[index]))

    def images(self, index: int) -> dict[str, Reading | InputError]:
        found: dict[str, Reading | InputError] = {}
        for name, files in self.image_files.items():
            if (fired := self.nearest(files.times_ns, index)) is not None:
                try:
                    image = read_image(files.paths[fired])
                    with blame(files.paths[fired]):
                        check_image(image, self.cameras[name], name)
                    found[name] = Reading(image, self._pose_at(fired))
                except InputError as error:
                    found[name] = error
        return found

    def sweep(self, index: int) -> Reading | None:
        if (swept := self.nearest(self.sweep_times_ns, index)) is None:
            return None
        return Reading(self._read_points(swept, ["classes"])[0], self._pose_at(swept))

    def boxes(self, index: int) -> Boxes:
        return self.scene.boxes(index) if len(self.box_times_ns) and self.pose(index) is not None else Boxes.none()

    def nearest(self, times_ns: Int64[np.ndarray, " n"], index: int) -> int | None:
        return self._nearest(times_ns, int(self.scene.timestamps_ns[index]))

    def _pose_at(self, time_ns: int) -> Pose | None:
        return self._trajectory.at(time_ns) if self._trajectory and self._trajectory.covers(time_ns) else None
