import numpy as np
import pytest
import torch
import toy

from occstream.geometry.poses import invert, transform, yaw_pose
from occstream.model.alignment import align
from occstream.model.cameras import Cameras
from occstream.model.inputs import make_inputs
from occstream.model.samples import Moment, Sample

LENSES = [toy.camera(yaw, 64, 36) for yaw in (0, 90, 180, 270)]
ROOM_M = 12.0
WAVES = np.random.default_rng(0).normal(size=(3, 12))


def look(world_from_ego):
    """Features that depend on the world point alone, and log depths, inside a ball."""
    origins = np.concatenate([np.tile(lens.position, (64 * 36, 1)) for lens in LENSES])
    rays = np.concatenate([lens.rays() for lens in LENSES]) @ world_from_ego[:3, :3].T
    origins = transform(world_from_ego, origins)
    a, b = (rays * rays).sum(1), (rays * origins).sum(1)
    depth = (np.sqrt(b * b - a * ((origins * origins).sum(1) - ROOM_M**2)) - b) / a
    features = np.sin((origins + depth[:, None] * rays) @ WAVES) / 6**0.5
    return torch.tensor(features.T).float().reshape(1, 12, -1, 64), torch.tensor(np.log(depth)).float()[None, None]


def corrected(error, doubt):
    views = [(np.zeros((32, 48, 3), np.uint8), lens.resized(48, 32)) for lens in LENSES]
    cameras = Cameras.of(make_inputs([Sample(views, Moment(0, np.eye(4)), None)], toy.MODEL))
    here = yaw_pose(0.05, (2, 0.2, 0))
    (before, _), (features, log_depth) = look(np.eye(4)), look(here)
    reported = cameras.moved(torch.tensor(error @ invert(here)).float()[None])
    correction, doubt = align(cameras, features, reported, before, doubt, log_depth, 0 * log_depth + 0.01)
    return correction[0].numpy(), doubt


def test_an_error_of_odometry_is_taken_out():
    error = yaw_pose(np.radians(0.6), (0.2, -0.25, 0))
    correction, doubt = corrected(error, torch.ones(1, 2))
    left = correction @ error
    assert left[:2, 3] == pytest.approx([0, 0], abs=0.08) and abs(np.degrees(left[1, 0])) < 0.2
    assert (doubt > 0.75).all()


def test_a_pose_within_the_matchings_own_error_is_left_exactly_as_it_is():
    correction, doubt = corrected(yaw_pose(np.radians(0.05), (0.03, 0, 0)), torch.zeros(1, 2))
    assert (correction == np.eye(4)).all() and doubt.any()
