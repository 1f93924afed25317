"""The nuScenes reader on three real key frames, against the devkit's and the data set's own numbers."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from occstream import load_scenes
from occstream.geometry.poses import transform

DATA = Path(__file__).parents[2] / "shared" / "data"
ROOT, ROAD = DATA / "nuscenes", 11

pytestmark = pytest.mark.skipif(not ROOT.is_dir(), reason="the real nuScenes frames are not beside this checkout")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def table(name):
    return {row["token"]: row for row in json.loads((ROOT / "v1.0-mini" / f"{name}.json").read_text())}


def box_of(annotation, boxes):
    (place,) = np.flatnonzero(boxes.ids == list(table("instance")).index(annotation["instance_token"]) + 1)
    return boxes.select(place)


def test_box_centres_project_as_in_the_devkit():
    frames = {
        scene.frame_name(index): (frame.views(), scene.boxes(index))
        for scene in load_scenes(ROOT)
        for index, frame in enumerate(scene)
    }
    annotations, rows = table("sample_annotation"), (ROOT / "devkit_projections.csv").read_text().splitlines()
    for row in csv.DictReader(rows):
        views, boxes = frames[row["sample"]]
        pixels, depth = views[row["camera"]][1].project(box_of(annotations[row["annotation"]], boxes).centres[None])
        assert np.linalg.norm(pixels[0] - [float(row["u"]), float(row["v"])]) < 0.01
        assert depth[0] == pytest.approx(float(row["depth"]), abs=1e-3)
    assert len(rows) > 40


def test_boxes_hold_as_many_points_as_the_data_set_counted():
    (scene,) = load_scenes(ROOT, "scene-0061")
    pose, boxes, points = scene.world_from_ego(0), scene.boxes(0), scene.points(0)
    annotations = [row for row in table("sample_annotation").values() if row["sample_token"] == scene.frame_name(0)]
    for row in annotations:
        # The count needs the box's tilt against the vehicle, which `Boxes` drops.
        box, turn = box_of(row, boxes), Rotation.from_quat(row["rotation"], scalar_first=True).as_matrix()
        local = (transform(pose, points) - transform(pose, box.centres)) @ turn
        assert (np.abs(local) <= box.sizes / 2).all(axis=1).sum() == row["num_lidar_pts"]
        assert np.array([np.cos(box.yaws), np.sin(box.yaws), 0]) @ pose[:3, :3].T @ turn[:, 0] > 0.999
    assert sum(row["num_lidar_pts"] for row in annotations) > 900


def test_the_ground_lands_in_the_layer_that_occ3d_gives_the_road():
    (scene,) = load_scenes(ROOT, "scene-0061")
    points = scene.points(0)
    ahead = points[(points[:, 0] > 4) & (points[:, 0] < 10) & (np.abs(points[:, 1]) < 1.5)]
    road = np.nonzero(np.load(DATA / "occ3d" / "labels.npz")["semantics"][110:125, 96:104] == ROAD)[2]
    assert np.median(scene.grid.locate(ahead)[0][:, 2]) == road.max() == 2


def test_a_real_occ3d_file_is_read(tmp_path):
    shutil.copytree(ROOT / "v1.0-mini", tmp_path / "root" / "v1.0-mini")
    (scene,) = load_scenes(tmp_path / "root", split="mini_train")
    scene.label_path(0).parent.mkdir(parents=True)
    shutil.copy(DATA / "occ3d" / "labels.npz", scene.label_path(0))
    labels = scene.labels(0)
    assert (round((labels.semantics != 17).mean(), 3), round(labels.mask_camera.mean(), 3)) == (0.049, 0.157)
    # The file is of another sample, but at 100 m any box of a voxel's class will do.
    np.testing.assert_array_equal(labels.instances > 0, np.isin(labels.semantics, scene.boxes(0).classes))


def test_the_bundled_model_sees_road_ahead_in_every_frame(tmp_path, command):
    command("predict", ROOT, "--out", tmp_path / "pred")
    paths = sorted((tmp_path / "pred").glob("scene-*/*.npz"))
    assert {path.stem for path in paths} == set(table("sample"))
    for path in paths:  # 4 to 12 m ahead, over the width of a lane.
        assert (np.load(path)["semantics"][110:130, 96:104, :5] == ROAD).any(axis=-1).mean() > 0.5
