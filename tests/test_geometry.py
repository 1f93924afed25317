import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from occstream import Camera, Frame, InputError
from occstream.data.images import resize_image
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Trajectory, invert, rigid, transform, yaw_pose
from occstream.geometry.rays import cast_rays
from occstream.geometry.visibility import visible_voxels
from occstream.training.augmentation import random_camera, reproject
from occstream.training.config import AugmentationConfig

seeds = st.integers(0, 2**32)


def test_poses_are_interpolated_and_briefly_extrapolated():
    times = toy.START_NS + np.array([0, 10**9])
    path = Trajectory(times, np.array([[5e6, 0, 0], [5e6 + 10, 0, 0]]), Rotation.from_euler("z", [[3.0], [3.4]]))
    for seconds in (0.25, 1.2, -0.2):
        expected = yaw_pose(3 + 0.4 * seconds, (5e6 + 10 * seconds, 0, 0))
        np.testing.assert_allclose(path.at(toy.START_NS + round(seconds * 1e9)), expected, atol=1e-8, rtol=0)
    with pytest.raises(InputError, match="no pose within"):
        path.at(toy.START_NS + 1_200_000_001)


def test_a_point_ahead_and_left_is_left_in_the_image():
    lens = toy.camera(0)
    pixels, depth = lens.project(np.array([[10.3, 2, 0.5]]))
    np.testing.assert_allclose([*pixels[0], *depth], [47.5 - 0.2 * lens.fx, 31.5 + 0.1 * lens.fy, 10])


def test_three_by_four_intrinsics_project_as_the_matrix_does():
    matrix = np.array([[700, 0, 600, -380], [0, 710, 180, 2], [0, 0, 1, 0.003]])
    projected = matrix @ [1, 2, 9, 1]
    pixels, _ = Camera.from_matrix(1200, 370, matrix, np.eye(4)).project(np.array([[1.0, 2, 9]]))
    np.testing.assert_allclose(pixels[0], projected[:2] / projected[2])


def spot(lens, point):
    offsets = np.indices((lens.height, lens.width))[::-1] - lens.project(point)[0][0][:, None, None]
    return np.repeat(255 * np.exp(-(offsets**2).sum(0) / 72)[..., None], 3, axis=2).astype(np.uint8)


def centroid(image):
    return (np.indices(image.shape[:2])[::-1] * image[..., 0]).sum((1, 2)) / image[..., 0].sum()


@given(seeds)
def test_a_point_hits_the_same_content_after_resizing_cropping_and_augmenting(seed):
    random = np.random.default_rng(seed)
    lens, point = toy.camera(0, *random.choice([(641, 363), (1203, 701)]).tolist()), np.array([[12.0, 0.7, 1.2]])
    image, changed = spot(lens, point), random_camera(random, AugmentationConfig(), lens, 256, 144)
    for picture, new in (
        (resize_image(image, 128, 80), lens.resized(128, 80)),
        (image[30:330, 100:], lens.cropped(100, 30, lens.width - 100, 300)) if lens.width < 700 else (image, lens),
        (reproject(image, lens, changed)[0], changed),
    ):
        np.testing.assert_allclose(centroid(picture), new.project(point)[0][0], atol=0.1)


def test_a_frame_names_what_is_wrong():
    good = {"timestamp_ns": 1, "world_from_ego": np.eye(4), "images": {}, "cameras": {"front": toy.camera(0)}}
    for change, message in (
        ({"images": {"front": np.zeros((32, 48, 3), np.uint8)}}, "48×32 but camera 'front' is calibrated for 96×64"),
        ({"images": {"front": np.zeros((64, 96, 3))}}, "uint8 RGB"),
        ({"images": {"roof": np.zeros((64, 96, 3), np.uint8)}}, "'roof' has no calibration"),
        ({"world_from_ego": np.full((4, 4), np.nan)}, "finite"),
        ({"world_from_ego": yaw_pose(1, (1, 2, 3)).T}, "not a rigid transform"),
        ({"timestamp_ns": 1.5}, "whole nanoseconds"),
    ):
        with pytest.raises(InputError, match=message):
            Frame(**good | change)


@given(seeds)
def test_rays_stop_where_fine_sampling_does(seed):
    random = np.random.default_rng(seed)
    occupied, origin = random.random(toy.GRID.shape) < 0.03, random.uniform(-1, 1, 3) * (12, 8, 3)
    directions = np.vstack([random.normal(size=(10, 3)), -np.eye(3)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    hits, steps = cast_rays(occupied, toy.GRID, origin, directions), np.arange(0, 40, 0.002)
    for direction, voxel, distance in zip(directions, hits.voxel, hits.distance, strict=True):
        indices, inside = toy.GRID.locate(origin + steps[:, None] * direction)
        blocked = steps[inside & occupied[tuple(indices.T)]]
        assert not (blocked < (distance - 1e-6 if voxel >= 0 else np.inf)).any()
        if voxel >= 0:
            entered, _ = toy.GRID.locate(origin + (distance + 1e-9) * direction)
            assert np.ravel_multi_index(entered, toy.GRID.shape) == voxel and occupied.ravel()[voxel]


def test_a_wall_hides_what_is_behind_it():
    occupied = np.zeros(toy.GRID.shape, bool)
    occupied[36:38] = True
    visible = visible_voxels(occupied, toy.GRID, [toy.camera(0)])
    assert visible[30:37, 14:18, 4:7].all()
    assert not visible[37:].any() and not visible[:24].any()


@given(seeds)
def test_a_moved_camera_sees_moved_points_in_the_same_place(seed):
    random = np.random.default_rng(seed)
    move, points = yaw_pose(random.uniform(-3, 3), random.normal(size=3)), random.uniform(3, 9, (5, 3))
    np.testing.assert_allclose(
        toy.camera(0).moved(move).project(transform(move, points))[0], toy.camera(0).project(points)[0]
    )


@given(seeds)
def test_a_trajectory_meets_its_poses_and_stays_rigid_between_them_far_from_the_origin(seed):
    random = np.random.default_rng(seed)
    times = toy.START_NS + random.integers(1, 10**9, 4).cumsum()
    positions, rotations = 6e6 + random.normal(size=(4, 3)), Rotation.from_quat(random.normal(size=(4, 4)))
    path = Trajectory(times, positions, rotations)
    for time, position, rotation in zip(times.tolist(), positions, rotations.as_matrix(), strict=True):
        np.testing.assert_allclose(path.at(time), rigid(rotation, position), atol=1e-8, rtol=0)
    between = path.at(int(random.integers(times[0], times[-1])))
    np.testing.assert_allclose(invert(between) @ between, np.eye(4), atol=1e-7)


@given(seeds)
def test_a_point_lies_in_the_voxel_that_is_found_for_it(seed):
    random = np.random.default_rng(seed)
    grid = Grid(tuple(random.integers(1, 50, 3).tolist()), random.uniform(0.05, 2), tuple(random.uniform(-50, 50, 3)))
    points = grid.origin + random.uniform(-0.2, 1.2, (50, 3)) * (grid.end - grid.origin)
    indices, inside = grid.locate(points)
    assert np.array_equal(inside, ((points >= grid.origin) & (points < grid.end)).all(axis=1))
    assert np.array_equal(
        inside, np.abs(transform(grid.ego_from_index, indices) - points).max(1) <= grid.voxel_size / 2
    )


@pytest.mark.parametrize("seconds", [-0.19, -1e-9, 1 + 1e-9, 1.19])
def test_extrapolation_does_not_magnify_the_noise_of_frequent_poses(seconds):
    times, jitter = np.linspace(0, 1, 201), (-1) ** np.arange(201)
    positions, yaws = np.outer(10 * times + 0.01 * jitter, [1, 0, 0]), 0.5 * times + 0.002 * jitter
    path = Trajectory(toy.START_NS + np.arange(201) * 5_000_000, positions, Rotation.from_euler("z", yaws[:, None]))
    error = invert(yaw_pose(0.5 * seconds, (10 * seconds, 0, 0))) @ path.at(toy.START_NS + round(seconds * 1e9))
    assert np.linalg.norm(error[:3, 3]) < 0.06 and abs(error[1, 0]) < 0.012


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_shrinking_one_side_far_more_than_the_other_does_not_alias(axes):
    stripes = np.zeros((50, 960, 3), np.uint8)
    stripes[:, ::7] = 255
    width, height = np.array([64, 36])[list(axes[:2])].tolist()
    assert resize_image(stripes.transpose(axes).copy(), width, height).std() < 20
