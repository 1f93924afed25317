"""What two moments of a drive say about a geometry: the still world must stay where it is."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from occstream.checking.files import Contents
from occstream.checking.mistakes import Undo, Votes, unchanged
from occstream.checking.sensors import Reading, Sensors
from occstream.data.images import resize_image
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, invert, transform

_PAIRS, _PAIR_SPAN_M = 3, 1.5
_IMAGE_WIDTH, _FEATURES, _PIXELS = 640, 1000, 2.0
_POINTS, _NEAR_M, _RANGE_M, _GROUND_M = 3000, 0.12, 30.0, 0.3

NO_VOTES: Votes = np.zeros(0, bool)


class _Pair(NamedTuple):
    """Points, or the directions of matched features, in the sensor's frame at two moments."""

    before: Float[np.ndarray, "n 3"]
    after: Float[np.ndarray, "m 3"]
    world_from_before: Pose
    world_from_after: Pose

    def before_from_after(self, undo: Undo) -> Pose:
        return invert(undo(self.world_from_before)) @ undo(self.world_from_after)


class Witnesses:
    def __init__(self, sensors: Sensors, contents: Contents) -> None:
        self._sensors, self._contents = sensors, contents
        self._matches: dict[str, list[_Pair]] = {}

    def lidar(self, ego_from_lidar: Pose, undo_poses: Undo = unchanged) -> Votes:
        """Which points of the later sweeps fall on the earlier ones."""
        votes = [NO_VOTES]
        for pair, tree in self._sweeps:
            moved = transform(invert(ego_from_lidar) @ pair.before_from_after(undo_poses) @ ego_from_lidar, pair.after)
            distances = tree.query(moved, distance_upper_bound=3 * _NEAR_M)[0]
            raised = transform(ego_from_lidar, pair.after)[:, 2] > _GROUND_M  # The ground fits any level motion.
            votes.append(raised & (distances < _NEAR_M * (1 + np.linalg.norm(pair.after, axis=1) / _RANGE_M)))
        return np.concatenate(votes)

    def camera(self, name: str, ego_from_camera: Pose, undo_poses: Undo = unchanged) -> Votes:
        """Which matched features' rays meet, ahead of the camera and not under the ground."""
        camera, votes = _small(self._sensors.cameras[name]), [NO_VOTES]
        if name not in self._matches:
            shots = [(first[name], second[name]) for first, second in self._images if name in first and name in second]
            self._matches[name] = [pair for both in shots if (pair := _matched(camera, *both))]
        slack, origin = _PIXELS / camera.fx + 0.003, ego_from_camera[:3, 3]
        for pair in self._matches[name]:
            later = pair.before_from_after(undo_poses) @ ego_from_camera
            first, second, step = (
                pair.before @ ego_from_camera[:3, :3].T,
                pair.after @ later[:3, :3].T,
                later[:3, 3] - origin,
            )
            normal, parallax = np.cross(step, first), np.cross(first, second)
            coplanar = np.abs((normal * second).sum(axis=1)) <= slack * np.linalg.norm(normal, axis=1)
            spread = (parallax**2).sum(axis=1).clip(min=1e-12)
            reach, later_reach = ((np.cross(step, ray) * parallax).sum(axis=1) / spread for ray in (second, first))
            above = origin[2] + reach * first[:, 2] > -0.2 * abs(origin[2]) - 0.05 * reach
            votes.append((spread < slack**2) | (coplanar & (reach > 0) & (later_reach > 0) & above))
        return np.concatenate(votes)

    @cached_property
    def _images(self) -> list[list[dict[str, Reading]]]:
        return [list(map(self._sensors.good_images, pair)) for pair in self._moments(self._contents.imaged)]

    @cached_property
    def _sweeps(self) -> list[tuple[_Pair, KDTree]]:
        pairs = []
        for first, second in (map(self._sensors.sweep, pair) for pair in self._moments(self._contents.swept)):
            if first and second and first.world_from_ego is not None and second.world_from_ego is not None:
                near = second.data[np.linalg.norm(second.data, axis=1) < _RANGE_M]
                pair = _Pair(first.data, thinned(near, _POINTS), first.world_from_ego, second.world_from_ego)
                pairs.append((pair, KDTree(first.data, balanced_tree=False, compact_nodes=False)))
        return pairs

    def _moments(self, usable: Collection[int]) -> list[tuple[int, int]]:
        """From each part of the drive, the two frames between which the vehicle moves fastest."""
        poses = self._contents.poses
        indices = np.array([index for index in usable if index in poses], int)
        if len(indices) < 2:
            return []
        times_s = (self._sensors.scene.timestamps_ns[indices] - self._sensors.scene.timestamps_ns[0]) * 1e-9
        speeds = np.linalg.norm(np.diff([poses[index][:3, 3] for index in indices], axis=0), axis=1) / np.diff(times_s)
        moments = []
        for part in np.array_split(np.arange(len(speeds)), min(_PAIRS, len(speeds))):
            first = part[speeds[part].argmax()]
            span_s = np.clip(_PAIR_SPAN_M / max(speeds[first], 1e-6), 0.4, 2)
            second = min(np.searchsorted(times_s, times_s[first] + span_s), len(indices) - 1)
            first = min(first, max(np.searchsorted(times_s, times_s[second] - span_s, "right") - 1, 0))
            moments.append((int(indices[first]), int(indices[second])))
        return list(dict.fromkeys(moments))


def thinned(points: Float[np.ndarray, "n 3"], count: int) -> Float[np.ndarray, "m 3"]:
    """At random, since every nth point may be one beam's."""
    return points if len(points) <= count else points[np.random.default_rng(0).choice(len(points), count, False)]


def _small(camera: Camera) -> Camera:
    width = min(camera.width, _IMAGE_WIDTH)
    return camera.resized(width, max(camera.height * width // camera.width, 1))


def _matched(camera: Camera, before: Reading, after: Reading) -> _Pair | None:
    orb = cv2.ORB.create(_FEATURES, edgeThreshold=19, patchSize=19, fastThreshold=10)
    mask = None if camera.mask is None else camera.mask.view(np.uint8)
    greys = (
        cv2.cvtColor(resize_image(shot.data, camera.width, camera.height), cv2.COLOR_RGB2GRAY)
        for shot in (before, after)
    )
    if min(camera.width, camera.height) < 40 or before.world_from_ego is None or after.world_from_ego is None:
        return None
    (first, described), (second, others) = (orb.detectAndCompute(grey, mask) for grey in greys)
    if not (
        first and second and (matches := cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(described, others))
    ):
        return None
    pixels = np.array([(first[match.queryIdx].pt, second[match.trainIdx].pt) for match in matches]).reshape(-1, 2)
    places = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    rays = camera.lens.rays(places.T)[0] if camera.lens else np.column_stack([places, np.ones(len(places))])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return _Pair(rays[::2], rays[1::2], before.world_from_ego, after.world_from_ego)
