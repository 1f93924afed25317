"""A simulated drive as a scene, drawn frame by frame when asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from occstream.data.boxes import Boxes
from occstream.data.classes import OCC3D_NUSCENES
from occstream.data.frame import Frame, Image
from occstream.data.labels import Labels
from occstream.data.scene import Scene
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert, rigid, transform
from occstream.simulation.casting import cast
from occstream.simulation.ground import survey
from occstream.simulation.look import develop, random_look
from occstream.simulation.rigs import LensKind, random_rig
from occstream.simulation.shading import cast_shadows, shade
from occstream.simulation.shapes import SHADE, Part
from occstream.simulation.solids import solids_at
from occstream.simulation.voxelising import voxelise
from occstream.simulation.wild import wild_look
from occstream.simulation.world import World
from occstream.threads import ahead

START_NS = 1_700_000_000 * 10**9
EGO_FROM_LIDAR = rigid(np.eye(3), (0.8, 0, 2.0))
RANGE_M = 70.0
_DEPTH_STRIDE = 4
_BODY_RADIANCE = 0.1


class Drawn(NamedTuple):
    frame: Frame
    labels: Labels
    points: Float[np.ndarray, "n 3"]


class SimulatedScene(Scene):
    """The same seed gives the same scene. Its `points` are the cameras' own depth, which is denser than a `sweep`."""

    def __init__(
        self,
        name: str,
        seed: Sequence[int],
        times_s: Float[np.ndarray, " frames"],
        *,
        image_width: int,
        varied: bool = False,
        lens: LensKind = "pinhole",
        wild: bool = False,
        photo: Image | None = None,
        grid: Grid = Grid(),  # noqa: B008 (frozen)
    ) -> None:
        self.name, self.path, self.grid, self.classes = name, Path(name), grid, OCC3D_NUSCENES
        self.timestamps_ns = START_NS + np.round(times_s * 1e3).astype(np.int64) * 10**6
        self._seed = list(seed)
        for_world, for_look, for_rig = np.random.default_rng(self._seed).spawn(3)
        self.world, self.look = World(for_world, times_s[-1], wild), random_look(for_look)
        if wild:
            self.look = wild_look(for_look, self.look, photo)
        self.rig = random_rig(for_rig, image_width, lens, varied=varied)
        self._rays = {name: each.rays().reshape(each.height, each.width, 3) for name, each in self.rig.cameras.items()}
        self._latest: Drawn | None = None

    def frame(self, index: int) -> Frame:
        return self.drawn(index).frame

    def world_from_ego(self, index: int) -> Pose:
        return self.pose_at(self.timestamps_ns[index])

    def pose_at(self, time_ns: int) -> Pose:
        return self.world.world_from_ego(_seconds(time_ns))

    def has_labels(self, index: int) -> bool:
        return True

    def labels(self, index: int, *, with_lidar_mask: bool = True) -> Labels:
        return self.drawn(index).labels

    def points(self, index: int) -> Float[np.ndarray, "n 3"]:
        return self.drawn(index).points

    def boxes(self, index: int) -> Boxes:
        return self.world_boxes(index).moved(invert(self.world_from_ego(index)))

    def world_boxes(self, index: int) -> Boxes:
        boxes = self.world.boxes(_seconds(self.timestamps_ns[index]))
        return boxes.select(np.linalg.norm(boxes.centres - self.world_from_ego(index)[:3, 3], axis=1) < RANGE_M)

    def sweep(self, index: int) -> tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, " n"]]:
        """A 48-beam LiDAR's points, in its own frame, and their classes."""
        world, pose = self.world, self.world_from_ego(index) @ EGO_FROM_LIDAR
        up, around = np.meshgrid(
            np.radians(np.linspace(-24, 14, 48)), np.linspace(0, 2 * np.pi, 900, False), indexing="ij"
        )
        rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], axis=-1)
        solids = solids_at(world, _seconds(self.timestamps_ns[index]))
        distance, solid, _ = cast(solids, world.ground, pose[:3, 3], rays @ pose[:3, :3].T)
        returned = distance < RANGE_M
        points, solid = rays[returned] * distance[returned, None], solid[returned]
        parts = solids.parts[solid.clip(min=0)]
        on_solid = (solid >= 0) & np.not_equal(Part(*world.parts[parts].T).finish, SHADE)
        ground = survey(*world.ground, transform(pose, points))[:, 0]
        return points, np.where(on_solid, world.kinds[world.owners[parts]], ground).astype(np.uint8)

    def drawn(self, index: int) -> Drawn:
        time_ns = int(self.timestamps_ns[index])
        drawn = self._latest
        if drawn is None or drawn.frame.timestamp_ns != time_ns:
            drawn = self._latest = self._draw(time_ns)
        return drawn

    def _draw(self, time_ns: int) -> Drawn:
        world, pose = self.world, self.pose_at(time_ns)
        solids = solids_at(world, _seconds(time_ns))
        shadows = cast_shadows(solids, self.look, pose[:3, 3])
        fired = {name: self.pose_at(time_ns + delay) for name, delay in self.rig.delays_ns.items()}

        def photograph(numbered: tuple[int, str]) -> tuple[Image, np.ndarray]:
            number, name = numbered
            then = solids_at(world, _seconds(time_ns + self.rig.delays_ns[name]))
            origin, rays = (
                transform(fired[name], self.rig.cameras[name].position),
                self._rays[name] @ fired[name][:3, :3].T,
            )
            found = cast(then, world.ground, origin, rays)
            radiance = shade(found, origin, rays, then, world.parts, world.ground, self.look, shadows)
            if (mask := self.rig.cameras[name].mask) is not None:
                radiance[~mask], found.distance[~mask] = _BODY_RADIANCE, np.inf
            distance, rays = (values[1::_DEPTH_STRIDE, 1::_DEPTH_STRIDE] for values in (found.distance, rays))
            points = origin + rays[distance < RANGE_M] * distance[distance < RANGE_M, None]
            return develop(radiance, self.look, np.random.default_rng([*self._seed, time_ns, number])), points

        images, points = zip(*ahead(photograph, enumerate(fired)), strict=True)
        frame = Frame(
            timestamp_ns=time_ns,
            world_from_ego=pose,
            images=dict(zip(fired, images, strict=True)),
            cameras=self.rig.cameras,
            world_from_ego_at_image=fired,
            scene=self.name,
        )
        labels = voxelise(world, solids, self.grid, pose, [camera for _, camera in frame.views().values()])
        return Drawn(frame, labels, transform(invert(pose), np.concatenate(points)))


def _seconds(time_ns: int) -> float:
    return (time_ns - START_NS) * 1e-9
