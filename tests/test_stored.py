"""Files of each format, as version 1 wrote them. Every later version must open them. See store.py."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yard
from store import STORED, TRAIN

import occstream
from occstream.data.boxes import read_boxes
from occstream.data.label_folder import read_stamp
from occstream.data.predictions import PredictionFolder
from occstream.model.files import load_model, model_digest, save_model

TIMES_NS = [1_700_000_000_123_456_789, 1_700_000_000_623_456_789]


@pytest.fixture
def drive():
    return occstream.load_scenes(STORED / "drive")[0]


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Works in a copy."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    shutil.unpack_archive("model-and-run.zip")


def assert_floor_and_person(frame, semantics, instances, number):
    assert np.argwhere(instances == number).tolist() == [[12 - frame, 8, 1], [12 - frame, 8, 2]]
    assert (semantics[instances == number] == yard.PERSON).all() and (semantics[10:15, :, 0] == yard.FLOOR).all()
    assert (semantics[:, :, 1:] != yard.FREE).sum() == 2


def test_the_recording(drive):
    assert drive.timestamps_ns.tolist() == TIMES_NS
    assert (drive.grid.shape, drive.classes.names[3], list(drive.classes.things)) == ((16, 16, 4), "pedestrian", [3, 4])
    for index, frame in enumerate(drive):
        camera, labels, boxes = frame.cameras["front"], drive.labels(index), drive.boxes(index)
        np.testing.assert_allclose(frame.world_from_ego[:3, 3], (100 + 0.4 * index, 50, 0))
        np.testing.assert_allclose(frame.images["front"], np.full((32, 48, 3), (200, 100, 50)), atol=2)
        np.testing.assert_allclose([camera.fx, camera.cx, camera.cy], [48 / 2.2, 23.5, 15.5])
        np.testing.assert_allclose(camera.ego_from_camera[:3, 2:].T, [(1, 0, 0), (0.3, 0, 1.5)], atol=1e-6)
        assert_floor_and_person(index, labels.semantics, labels.instances, 5)
        assert labels.mask_camera.all() and labels.mask_lidar.all() and boxes.ids.tolist() == [5]
        np.testing.assert_allclose(
            [*boxes.centres, *boxes.sizes], [(1.8 - 0.4 * index, 0.2, 0.6), (0.4, 0.4, 0.8)], atol=1e-5
        )
        np.testing.assert_allclose(np.sort(drive.points(index)[:, 2]), [0] * 256 + [0.4, 0.8], atol=1e-5)


@pytest.mark.usefixtures("unpacked")
def test_the_label_folder(command):
    (scene,) = occstream.load_scenes("drive", labels="labels")
    assert read_stamp(scene.label_folder).settings.window_s == 6
    for index in range(2):
        labels = scene.labels(index)
        assert_floor_and_person(index, labels.semantics, labels.instances, 5)
        assert (
            labels.mask_lidar[12 - index, 8, 2]
            and labels.mask_camera[12 - index, 8, 2]
            and not labels.mask_camera[:8].any()
        )
    assert "Labelled 0 frames, and kept 2" in command("label", "drive", "--out", "labels")


def test_the_predictions(drive):
    folder = PredictionFolder(STORED / "predictions")
    meta = folder.meta()
    assert (meta.grid, meta.classes, meta.scenes) == (drive.grid, drive.classes, {"drive": drive.fingerprint()})
    for index in range(2):
        assert_floor_and_person(index, *folder.voxels(drive, index, meta.grid, meta.classes), 1)
        gaussians = folder.gaussians(drive, index)
        assert gaussians.centres.shape == (16, 3) and gaussians.age.max() <= index
        np.testing.assert_allclose(np.linalg.norm(gaussians.rotations, axis=1), 1, atol=1e-5)
    times, boxes = read_boxes(folder.root / "drive/tracks.csv", drive.classes)
    assert times.tolist() == TIMES_NS and boxes.centres.tolist() == [[101.8, 50.2, 0.6]] * 2
    assert occstream.evaluate([drive], folder.root, quick=True).stq == pytest.approx(100)


@pytest.mark.usefixtures("unpacked")
def test_the_model(drive):
    model = load_model("model.safetensors")
    assert (model.config.gaussians, model.config.width, model.grid, model.classes) == (16, 8, drive.grid, drive.classes)
    assert model.images.classify.bias.tolist() == [0, 0.125, 0.25, 0.375, 0.5, 0.625]
    result = occstream.Tracker.load("model.safetensors", "cpu", bfloat16=False).step(drive[0])
    assert result.semantics.shape == (16, 16, 4) and np.isfinite(result.gaussians.centres).all()


@pytest.mark.usefixtures("unpacked")
def test_the_stream_resumes(drive):
    tracker = occstream.Tracker.load("model.safetensors", "cpu", bfloat16=False, atlas=occstream.Atlas())
    tracker.load_state("stream.safetensors")
    assert tracker.atlas.arrays()["rows"].tolist() == [pytest.approx([0.1, 0.2, 0.3, 1, 2, yard.FLOOR, 1])]
    assert tracker.step(replace(drive[1], source="")).gaussians.age.max() == 1


@pytest.mark.usefixtures("unpacked")
def test_a_model_is_saved_to_the_same_bytes_every_time():
    model, digests = load_model("model.safetensors"), set()
    for _ in range(12):
        save_model(model, Path("again.safetensors"))
        digests.add(model_digest("again.safetensors"))
    assert len(digests) == 1


@pytest.mark.usefixtures("unpacked")
def test_the_run_resumes(command):
    before = load_model("run").state_dict()
    assert "Trained 1 steps" in command(*TRAIN, "--steps", 1)
    torch.testing.assert_close(load_model("run").state_dict(), before, atol=0, rtol=0)
    assert "Trained 2 steps" in command(*TRAIN, "--steps", 2)
    assert not load_model("run").images.classify.bias.equal(before["images.classify.bias"])
    steps = {int(state["step"]) for state in torch.load("run/checkpoint.ckpt")["optimizer_states"][0]["state"].values()}
    assert max(steps) == 2
