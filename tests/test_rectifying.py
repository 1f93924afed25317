"""Lenses and masks on their way through tracking, training and the simulator."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import toy
from test_lenses import FISHEYE, PLUMB_BOB, RATIONAL, masked, mount

from occstream import Frame, Tracker, load_scenes
from occstream.data.images import resize_image
from occstream.data.rectifying import _plan, view_count
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.lens import Lens
from occstream.geometry.poses import transform, yaw_pose
from occstream.geometry.visibility import camera_mask, visible_voxels
from occstream.model.config import ModelConfig
from occstream.model.samples import Sample
from occstream.simulation.casting import cast
from occstream.simulation.recordings import simulate
from occstream.simulation.rigs import fisheye_rig
from occstream.simulation.solids import solids_at
from occstream.simulation.world import World
from occstream.training.clips import Clips
from occstream.training.config import AugmentationConfig, ClipConfig, SimulationConfig, TrainingConfig

SMALL = ModelConfig(image_width=96, image_height=64)
STEEP = replace(FISHEYE, ego_from_camera=mount(90, 60, 180))


def frame_of(camera, image, **more):
    return Frame(timestamp_ns=0, world_from_ego=np.eye(4), images={"a": image}, cameras={"a": camera}, **more)


def views_of(camera, image, config=SMALL, **more):
    return Sample.of(frame_of(camera, image, **more), None, config).views


def sky(camera, turn=0):
    """Each direction has its own colour."""
    rays = camera.moved(yaw_pose(turn)).rays()
    colours = 128 + 120 * np.sin(4 * rays / np.linalg.norm(rays, axis=1, keepdims=True))
    return colours.round().astype(np.uint8).reshape(camera.height, camera.width, 3)


@pytest.mark.parametrize(
    ("camera", "count"),
    [(PLUMB_BOB, 1), (RATIONAL, 1), (RATIONAL.resized(643, 301), 1), (FISHEYE, 3), (masked(FISHEYE), 3), (STEEP, 5)],
)
def test_views_show_what_pinholes_in_their_place_would(camera, count):
    views = views_of(camera, sky(camera, 0.1), world_from_ego_at_image={"a": yaw_pose(0.1)})
    assert len(views) == count == view_count(frame_of(camera, sky(camera)), 96, 64)
    for image, view in views:
        error = (image.astype(int) - sky(view))[view.coverage()]
        assert view.lens is None and view.coverage().mean() > 0.4
        assert abs(error.mean()) < 1 and error.std() < 0.7


@pytest.mark.parametrize("pose", [mount(), mount(170, 25), mount(90, 60, 180), mount(0, 90), mount(0, -90)])
def test_a_fisheyes_views_hold_its_horizon_and_its_axis(pose):
    camera = Camera(200, 200, 55, 55, 99.5, 99.5, pose, Lens("equidistant", []))
    bearings = np.radians(np.arange(360))
    points = camera.position + np.vstack(
        [np.column_stack([np.cos(bearings), np.sin(bearings), 0 * bearings]), pose[:3, 2]]
    )
    in_views = np.any([view.contains(*view.project(points)) for _, view in views_of(camera, sky(camera))], axis=0)
    assert in_views[camera.contains(*camera.project(points))].mean() > 0.95 and in_views[-1]


@pytest.mark.parametrize("camera", [PLUMB_BOB, FISHEYE])
def test_fine_stripes_turn_grey(camera):
    camera = camera.resized(2000, 1250)
    for places in np.indices((1250, 2000), np.float32):
        stripes = np.dstack([100 + 100 * np.cos(2 * np.pi * places / period) for period in (2, 3, 4)])
        for image, view in views_of(camera, stripes.astype(np.uint8)):
            assert image[view.coverage()].std(axis=0).max() < 10  # From 70 and more.


def test_a_plain_pinhole_is_only_resized_and_maps_are_made_once():
    image, plain = sky(FISHEYE), replace(PLUMB_BOB, lens=Lens("plumb_bob", [0] * 5))
    _plan.cache_clear()
    ((shrunk, _),) = views_of(plain, image)
    assert np.array_equal(shrunk, resize_image(image, 96, 64)) and _plan.cache_info().misses == 0
    for turn in range(3):
        views_of(masked(FISHEYE), image, world_from_ego_at_image={"a": yaw_pose(turn)})
    assert _plan.cache_info().misses == 1


@pytest.mark.parametrize("camera", [replace(PLUMB_BOB, lens=None), PLUMB_BOB, FISHEYE.resized(1001, 700)])
def test_what_lies_under_a_mask_never_reaches_the_network(camera):
    camera = replace(camera, mask=masked(FISHEYE).resized(camera.width, camera.height).mask)
    image = sky(camera)
    views = views_of(camera, image)
    others = views_of(camera, np.where(camera.mask[..., None], image, 255 - image))
    assert all(np.array_equal(one, other) for (one, _), (other, _) in zip(views, others, strict=True))
    assert np.median(np.concatenate([shown[~view.coverage()] for shown, view in views])) == 0
    assert not views_of(replace(camera, mask=np.zeros_like(camera.mask)), image)


def test_visibility_reaches_behind_a_fisheye_but_not_under_its_mask():
    grid = Grid(shape=(40, 40, 8), voxel_size=0.5, origin=(-10, -10, -0.5))
    walls = np.ones(grid.shape, bool)
    walls[4:-4, 4:-4, 1:] = False
    camera = Camera(400, 400, 100, 100, 199.5, 199.5, mount(), Lens("equidistant", []))
    left_only = replace(camera, mask=np.indices((400, 400))[1] < 200)
    # Ahead and left; 100° to the left; 100° to the right; straight behind; past the wall.
    places = tuple(grid.locate(np.array([[5, 2, 1.6], [0, 6, 1.6], [0, -6, 1.6], [-5, 0, 1.6], [9.5, 2, 1.6]]))[0].T)
    for rule in (visible_voxels, camera_mask):
        assert rule(walls, grid, [camera])[places].tolist() == [True, True, True, False, False]
        assert rule(walls, grid, [left_only])[places].tolist() == [True, True, False, False, False]
    views = [view for _, view in views_of(left_only, sky(camera))]
    assert visible_voxels(walls, grid, views)[places].tolist() == [True, True, False, False, False]


def test_the_simulator_culls_nothing_that_a_fisheye_sees():
    world = World(np.random.default_rng(1), 1)
    pose, solids = world.world_from_ego(0), solids_at(world, 0)
    camera = fisheye_rig(np.random.default_rng(0), 96).cameras["left"]
    rays, origin = camera.rays() @ pose[:3, :3].T, transform(pose, camera.position)
    tiled = cast(solids, None, origin, rays.reshape(camera.height, camera.width, 3)).distance.ravel()
    assert np.isfinite(tiled).mean() > 0.1
    np.testing.assert_allclose(tiled, cast(solids, None, origin, np.stack([rays, -rays], axis=1)).distance[:, 0])


@pytest.fixture(scope="module")
def fisheyes(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("fisheyes"), 1, 2, 3, lens="fisheye")[0]


def test_another_lens_is_another_simulation(fisheyes, command):
    with pytest.raises(SystemExit, match="something other than this simulation"):
        command("simulate", "--out", fisheyes.parent, "--length", 2, "--seed", 3)
    with pytest.raises(SystemExit, match="leave out --varied-rigs"):
        command("simulate", "--out", fisheyes.parent, "--lens", "fisheye", "--varied-rigs")


def test_training_targets_fit_the_views_and_leave_out_what_is_hidden(fisheyes):
    config = TrainingConfig(clips=ClipConfig(steps_per_clip=1), augmentation=AugmentationConfig(camera_dropout=0))
    inputs, targets = Clips(load_scenes(fisheyes), config, 0)[0]
    points, has_point, classes = (each[0].numpy() for each in targets.pixels)
    black = (inputs.images[0].reshape(12, 36, 4, 64, 4, 3) == 0).all(dim=(2, 4, 5)).flatten(1).numpy()
    assert black.mean() > 0.05 and not has_point[black].any() and (classes[black] == toy.FREE).all()
    for view in range(12):
        camera = Camera(
            256, 144, *inputs.intrinsics[0, view].tolist(), inputs.ego_from_camera[0, view].double().numpy()
        )
        pixels = camera.resized(64, 36).project(points[view, has_point[view]])[0]
        assert len(pixels) > 200
        np.testing.assert_allclose(pixels, np.argwhere(has_point[view].reshape(36, 64))[:, ::-1], atol=0.51)


def test_four_fisheyes_train_track_and_draw(fisheyes, command, tmp_path):
    command("train", fisheyes, "--steps", 2, "--out", tmp_path / "run", "--device", "cpu", *toy.MODEL_OPTIONS)
    command("predict", fisheyes, "--model", tmp_path / "run", "--out", tmp_path / "pred", "--device", "cpu")
    command("view", fisheyes, tmp_path / "pred", "--out", tmp_path / "board.png")
    assert "STQ" in command("evaluate", fisheyes, tmp_path / "pred")


def test_the_bundled_model_finds_the_road_through_fisheyes(fisheyes):
    (scene,), tracker = load_scenes(fisheyes), Tracker.load(device="cpu")
    result, labels = tracker.step(scene[0]), scene.labels(0)
    found, true = ((each.semantics != toy.FREE)[labels.mask_camera] for each in (result, labels))
    assert (found & true).sum() / (found | true).sum() > 0.4
    assert (result.observed == 2).sum() > 50_000


def test_fresh_scenes_have_lenses_only_when_asked():
    def clip(**shares):
        simulation = SimulationConfig(share=1, varied_rigs=0, **shares)
        return Clips([], TrainingConfig(model=toy.MODEL, clips=ClipConfig(steps_per_clip=1), simulation=simulation), 0)[
            0
        ]

    plain, distorted = clip(), clip(distorted_rigs=1)
    # The bundled model's recipe depends on these draws.
    np.testing.assert_allclose(plain.inputs.intrinsics[0, 0], [32.3196, 38.3709, 22.8979, 15.6276], rtol=1e-5)
    assert torch.equal(plain.targets.voxels.semantics, distorted.targets.voxels.semantics)
    assert plain.inputs.present.equal(distorted.inputs.present) and not plain.inputs.images.equal(
        distorted.inputs.images
    )
    assert clip(fisheye_rigs=1).inputs.present.sum() > 9
