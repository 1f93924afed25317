import hashlib

import numpy as np
import pytest
import toy
from scipy.ndimage import binary_dilation

from occstream import load_scenes
from occstream.geometry.poses import invert, transform, yaw_pose
from occstream.geometry.rays import cast_rays
from occstream.simulation.casting import cast
from occstream.simulation.recordings import simulate
from occstream.simulation.rigs import varied_rig
from occstream.simulation.scene import SimulatedScene
from occstream.simulation.solids import solids_at
from occstream.simulation.world import World
from occstream.training.clips import Clips
from occstream.training.config import ClipConfig, SimulationConfig, TrainingConfig


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulated"), count=4, length=2, seed=3)


def digest(folder):
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*.*")}


def test_a_seed_gives_the_same_scenes_and_a_rerun_keeps_them(drives, command, tmp_path):
    command("simulate", "--out", tmp_path, "--length", 2, "--seed", 3)
    (tmp_path / drives[0].name / "notes").write_text("mine")
    command("simulate", "--out", tmp_path, "--length", 2, "--seed", 3, "--count", 2)
    assert [digest(folder) for folder in sorted(tmp_path.iterdir())] == [digest(folder) for folder in drives[:2]]
    assert digest(drives[0]) != digest(drives[1])
    assert (tmp_path / drives[0].name / "notes").exists()
    with pytest.raises(SystemExit, match="something other than this simulation"):
        command("simulate", "--out", tmp_path, "--length", 3, "--seed", 3)


def test_an_interrupted_scene_leaves_nothing(tmp_path):
    def interrupt(share, note):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        simulate(tmp_path, 1, 2, 0, report=interrupt)
    assert not list(tmp_path.iterdir())


def test_scenes_are_busy(drives):
    labels = [scene.labels(0) for scene in load_scenes(drives)]
    assert len(np.unique(np.concatenate([each.semantics[each.mask_camera] for each in labels]))) - 1 >= 12
    assert np.median([len(np.unique(each.instances[each.mask_camera])) - 1 for each in labels]) >= 15
    assert all(len(np.unique(each.instances)) > len(np.unique(each.instances[each.mask_camera])) for each in labels)


def test_lidar_boxes_and_labels_agree(drives):
    for scene in load_scenes(drives):
        labels, boxes = scene.labels(1), scene.boxes(1)
        voxels, inside = scene.grid.locate(scene.points(1))
        with np.load(scene.path / "lidar" / f"{scene.frame_name(1)}.npz") as sweep:
            assert (labels.semantics[tuple(voxels.T)] == sweep["classes"])[inside].mean() > 0.85
        assert binary_dilation(labels.semantics != toy.FREE)[tuple(voxels[inside].T)].mean() > 0.99
        assert not (labels.mask_camera & ~labels.mask_lidar).any()
        for number in np.unique(labels.instances)[1:]:
            (row,) = np.flatnonzero(boxes.ids == number)
            own = labels.instances == number
            local = transform(
                invert(yaw_pose(boxes.yaws[row], boxes.centres[row])), scene.grid.centres(np.argwhere(own))
            )
            assert (np.abs(local) < boxes.sizes[row] / 2 + 0.7).all()
            assert (labels.semantics[own] == boxes.classes[row]).all()


def test_stored_cameras_see_what_the_labels_hold(drives):
    (stored,) = load_scenes(drives[0])
    live = SimulatedScene("live", [3, 0], np.array([0, 0.5]), image_width=512)
    occupied = stored.labels(1).semantics != toy.FREE
    for name, (image, camera) in stored[1].views().items():
        assert np.abs(image.astype(int) - live[1].images[name]).mean() < 6
        lens, pose = camera.resized(128, 72), live.world_from_ego(1)
        rays = lens.rays().reshape(72, 128, 3) @ pose[:3, :3].T
        exact = cast(solids_at(live.world, 0.5), live.world.ground, transform(pose, lens.position), rays)
        hits = cast_rays(occupied, stored.grid, lens.position, lens.rays())
        on_solids = (hits.voxel >= 0) & (exact.solid.ravel() >= 0)
        assert np.median(np.abs(hits.distance - exact.distance.ravel())[on_solids]) < 1


def test_culling_by_tile_changes_no_ray():
    world = World(np.random.default_rng(1), 1)
    pose, solids = world.world_from_ego(0), solids_at(world, 0)
    rays, origin = toy.camera(20).rays() @ pose[:3, :3].T, transform(pose, np.array([0, 0, 1.6]))
    tiled = cast(solids, None, origin, rays.reshape(64, 96, 3)).distance.ravel()
    # With a backward ray in every tile, no pyramid holds it and nothing is culled.
    unculled = cast(solids, None, origin, np.stack([rays, -rays], axis=1)).distance[:, 0]
    assert np.isfinite(tiled).mean() > 0.1
    np.testing.assert_allclose(tiled, unculled)


def test_the_vehicle_turns_stops_and_pitches():
    poses = np.array(
        [
            [world.world_from_ego(t) for t in np.arange(0, 10, 0.5)]
            for world in (World(np.random.default_rng(s), 10) for s in range(20))
        ]
    )
    turned = np.ptp(np.unwrap(np.arctan2(poses[..., 1, 0], poses[..., 0, 0])), axis=1)
    speeds = 2 * np.linalg.norm(np.diff(poses[..., :3, 3], axis=1), axis=-1)
    assert turned.max() > 1.3 and turned.min() < 0.01
    assert speeds.min() < 0.01 and 8 < speeds.max() < 15
    assert np.ptp(poses[..., 2, 0], axis=1).min() > 0.001


def test_training_rigs_vary_widely():
    rigs = [list(varied_rig(np.random.default_rng(seed), 96).cameras.values()) for seed in range(100)]
    assert set(map(len, rigs)) == set(range(1, 9))
    assert np.ptp([rig[0].fx for rig in rigs]) > 50 and np.ptp([rig[0].position[2] for rig in rigs]) > 1


def test_training_draws_fresh_scenes_and_stores_none(command, tmp_path):
    config = TrainingConfig(model=toy.MODEL, clips=ClipConfig(steps_per_clip=1), simulation=SimulationConfig(share=1))
    first, again, later = (Clips([], config, 0)[number].targets.voxels.semantics for number in (0, 0, 1))
    assert first.equal(again) and not first.equal(later)
    command("train", "--simulation.share", 1, "--steps", 2, "--out", tmp_path, *toy.MODEL_OPTIONS)
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.ckpt", "logs", "model.safetensors", "run.json"}


def test_the_validation_suite_stays_as_it_is():
    """Scores have been reported on it. The tolerances allow only for rounding on other processors."""
    scene = SimulatedScene("suite", [1000, 0], 0.5 * np.arange(20), image_width=512)
    labels = scene.labels(10)
    visible = [0, 0, 51, 46, 827, 0, 0, 43, 6, 0, 98, 8173, 0, 266, 1244, 1962, 945, 90907]
    np.testing.assert_allclose(np.bincount(labels.semantics[labels.mask_camera]), visible, rtol=0.002, atol=2)
    np.testing.assert_allclose(scene.world_from_ego(10)[:3, 3], [1.14585, 5.16112, 0.10711], atol=1e-4)
    np.testing.assert_allclose(scene[10].images["front"].mean((0, 1)), [114.8, 116.7, 111.4], atol=0.3)


def test_a_wild_scene_has_more_structure_and_takes_its_texture_from_the_photo():
    def scene(**options):
        return SimulatedScene("city", [3], np.zeros(1), image_width=96, **options)

    photos = np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    plain, first, second = scene(), *(scene(wild=True, photo=photo) for photo in photos)
    assert np.isin(first.world.kinds, (15, 16)).sum() > 1.2 * np.isin(plain.world.kinds, (15, 16)).sum()
    assert np.array_equal(first.labels(0).semantics, second.labels(0).semantics)
    assert not np.array_equal(first[0].images["front"], second[0].images["front"])
