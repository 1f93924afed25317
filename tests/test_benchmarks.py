"""The readers of nuScenes and TrackOcc-Waymo, on simulated drives in their layouts."""

import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import layouts
import numpy as np
import pytest
import toy
from layouts import FRAMES, TURNED_LIDAR, drive, token

from occstream import InputError, evaluate, load_scenes
from occstream.cli.options import SceneOptions
from occstream.data import nuscenes
from occstream.data.writing import write_rig
from occstream.files import write_arrays
from occstream.geometry.poses import transform
from occstream.metrics.stq import Scorer
from occstream.training.targets import object_targets, voxel_targets

TRAIN, VAL, MINI_VAL = "scene-0001", "scene-0003", "scene-0103"
VAL_INFOS = "kitti_format/waymo_infos_val_jpg.pkl"
WAYMO_SIGN = 3


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "occstream"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    layouts.write_nuscenes(folder / "nuscenes", {MINI_VAL: drive(1), VAL: drive(2), TRAIN: drive(1)})
    layouts.write_waymo(folder / "waymo", {"train": {7: drive(1)}, "val": {0: drive(1), 12: drive(2)}})
    return folder


@pytest.fixture
def nusc(written, tmp_path):
    return shutil.copytree(written / "nuscenes", tmp_path / "nuscenes")


@pytest.fixture
def waymo(written, tmp_path):
    return shutil.copytree(written / "waymo", tmp_path / "waymo")


@pytest.fixture(params=["nusc", "waymo"])
def root(request):
    return request.getfixturevalue(request.param)


def edit_table(root, name, change):
    path = root / "v1.0-trainval" / f"{name}.json"
    change(rows := json.loads(path.read_text()))
    path.write_text(json.dumps(rows))


def edit_infos(root, change):
    change((infos := pickle.loads((root / VAL_INFOS).read_bytes()))["data_list"])
    (root / VAL_INFOS).write_bytes(pickle.dumps(infos))


def names(root, **options):
    return [scene.name for scene in load_scenes(root, **options)]


def read_all(root):
    for scene in load_scenes(root):
        for index in range(len(scene)):
            scene.frame(index), scene.points(index), scene.labels(index)


def write_truth(scenes, folder):
    for scene in scenes:
        for index in range(len(scene)):
            write_arrays(folder / scene.name / f"{scene.frame_name(index)}.npz", scene.labels(index)._asdict())


def assert_same_view(view, expected, height=None):
    np.testing.assert_array_equal(view[0], expected[0][:height])
    np.testing.assert_allclose(view[1].intrinsics, expected[1].intrinsics)
    np.testing.assert_allclose(view[1].ego_from_camera, expected[1].ego_from_camera, atol=1e-6)


def test_nuscenes_reads_back_with_each_cameras_own_pose(nusc):
    (scene,), truth = load_scenes(nusc, VAL), drive(2)
    assert scene.timestamps_ns.tolist() == truth.timestamps_ns.tolist() and scene.token == token("scene", VAL)
    for index, frame in enumerate(scene):
        assert scene.frame_name(index) == token("sample", VAL, index) and len(frame.images) == 6
        np.testing.assert_allclose(frame.world_from_ego, truth.world_from_ego(index), atol=1e-9)
        for name, expected in truth.frame(index).views().items():
            assert_same_view(frame.views()[f"CAM_{name.upper()}"], expected)
        np.testing.assert_allclose(scene.points(index), layouts.sweep(truth, index), atol=1e-4)
    assert (
        max(np.linalg.norm(lens.position - frame.cameras[name].position) for name, (_, lens) in frame.views().items())
        > 0.01
    )


def test_nuscenes_boxes_and_ids_are_the_simulators(nusc):
    (scene,), truth = load_scenes(nusc, VAL), drive(2)
    boxes, expected = scene.boxes(1), truth.boxes(1)
    assert boxes.ids.tolist() == layouts.nuscenes_ids(nusc, VAL, expected.ids)
    for field in ("classes", "centres", "sizes"):
        np.testing.assert_allclose(getattr(boxes, field), getattr(expected, field), atol=1e-6)
    np.testing.assert_allclose(np.exp(1j * boxes.yaws), np.exp(1j * expected.yaws), atol=1e-6)
    known = np.isfinite(boxes.velocities[:, 0])
    assert known.mean() > 0.9 and np.abs(expected.velocities[known]).max() > 2
    np.testing.assert_allclose(boxes.velocities[known, :2], expected.velocities[known, :2], atol=0.5)

    labels, true = scene.labels(1), truth.labels(1)
    for field in ("semantics", "mask_camera", "mask_lidar"):
        np.testing.assert_array_equal(getattr(labels, field), getattr(true, field))
    tracks, owners = np.unique(true.instances[true.instances > 0], return_inverse=True)
    agree = labels.instances[true.instances > 0] == np.array(layouts.nuscenes_ids(nusc, VAL, tracks))[owners]
    assert len(tracks) > 5 and agree.mean() > 0.995  # Where two boxes meet, the simulator may choose otherwise.
    assert not labels.instances[~scene.classes.is_thing[labels.semantics]].any()


def test_the_box_distance_is_an_option_and_is_stated(nusc):
    (scene,) = load_scenes(nusc, VAL)
    arrays = dict(np.load(scene.label_path(0)))
    arrays["semantics"][100, 100, -1] = toy.CAR  # Over the roof of the vehicle itself.
    write_arrays(scene.label_path(0), arrays)
    (near,) = SceneOptions(scenes=(VAL,), box_distance=2).load(nusc)
    assert scene.labels(0).instances[100, 100, -1] > 0 and near.labels(0).instances[100, 100, -1] == 0
    assert "within 100 m" in scene.label_rule and "within 2 m" in near.label_rule
    with pytest.raises(InputError, match="box distance is nan"):
        load_scenes(nusc, box_distance_m=float("nan"))


def test_a_raised_and_turned_lidar_puts_the_ground_in_its_layer(nusc, copy):
    # On the ground 10 m ahead of the LiDAR and 5 m to its right, as the LiDAR sees them.
    seen = np.array([[0.1, 10, -1.84], [5.1, 0, -1.84]])
    for path in (nusc / "samples/LIDAR_TOP").iterdir():
        layouts.write_sweep(path, seen, 5)
    for path in (copy / "lidar").iterdir():
        np.savez(path, points=seen)
    write_rig(copy / "rig.yaml", toy.CAMERAS, TURNED_LIDAR)
    for scene in load_scenes([nusc, copy], [VAL, "toy"]):
        assert scene.grid.locate(scene.points(1))[0].tolist() == [[127, 99, 2], [102, 87, 2]]
        np.testing.assert_allclose(transform(scene.ego_from_lidar, seen), scene.points(1), atol=1e-6)


def test_waymo_reads_back(waymo):
    (scene,), truth = load_scenes(waymo, "12_val_000"), drive(2)
    assert [scene.frame_name(index) for index in range(len(scene))] == ["1012000", "1012005", "1012010"]
    assert scene.timestamps_ns.tolist() == truth.timestamps_ns.tolist() and "infov" in scene.label_rule
    frame, labels, true = scene[1], scene.labels(1), truth.labels(1)
    assert {image.shape for image in frame.images.values()} == {(36, 64, 3), (layouts.SIDE_HEIGHT, 64, 3)}
    for name, own_name in layouts.WAYMO_CAMERAS.items():
        assert_same_view(frame.views()[name], truth[1].views()[own_name], len(frame.images[name]))
    np.testing.assert_array_equal(frame.world_from_ego, truth.world_from_ego(1))
    np.testing.assert_allclose(scene.points(1), layouts.sweep(truth, 1), atol=1e-4)
    assert true.mask_camera[:100].any() and not labels.mask_camera[:100].any()
    np.testing.assert_array_equal(labels.mask_camera[100:], true.mask_camera[100:])
    np.testing.assert_array_equal(labels.semantics, layouts.WAYMO_CLASS[true.semantics])
    np.testing.assert_array_equal(labels.instances, true.instances * (labels.semantics != WAYMO_SIGN))


def test_on_waymo_ids_on_stuff_other_than_signs_form_tubes_under_trackocc(waymo):
    (scene,) = load_scenes(waymo, "12_val_000")
    semantics, instances = np.full(scene.grid.shape, 15, np.uint8), np.zeros(scene.grid.shape, np.int32)
    semantics[:3, 0], instances[:3, 0] = np.c_[[1, WAYMO_SIGN, 8]], np.c_[[2, 3, 4]]  # A vehicle, a sign and a bicycle.
    masks = dict.fromkeys(("mask_camera", "infov"), semantics < 15)
    write_arrays(scene.label_path(0), {"semantics": semantics, "instances": instances} | masks)
    for protocol, tubes in (("lags", 1), ("trackocc", 2)):
        scorer = Scorer(scene.classes, protocol)
        scorer.add(scene.labels(0), semantics, instances)
        assert scorer.scores().tubes == tubes
    assert not scene.labels(0).instances[1].any()


def test_a_bad_pose_in_mid_scene_leaves_the_published_scores(waymo, tmp_path):
    edit_infos(waymo, lambda entries: entries[5].update(ego2global=np.zeros((4, 4))))
    scenes = load_scenes(waymo, "0_val_000")
    write_truth(scenes, tmp_path / "pred")
    scores = evaluate(scenes, tmp_path / "pred")
    assert scores.stq == pytest.approx(100) and scores.hidden is None and "frame 1000005" in scores.left_out


def test_a_forgotten_split_is_suggested(nusc, tmp_path, command):
    write_truth(load_scenes(nusc, split="mini_val"), tmp_path / "pred")
    with pytest.raises(SystemExit, match=r"this prediction is missing .*--split"):
        command("evaluate", nusc, tmp_path / "pred")


def test_waymo_trains_on_boxes_around_the_voxel_ids(waymo):
    (scene,), truth = load_scenes(waymo, "12_val_000"), drive(2).boxes(1)
    voxels = voxel_targets(scene.labels(1), scene.grid, scene.classes, np.eye(4))
    objects = object_targets(voxels, scene.boxes(1), scene.grid, scene.classes)
    centres = truth.centres[[truth.ids.tolist().index(number) for number in objects.ids.tolist()], :2]
    assert len(centres) > 5 and np.median(np.linalg.norm(objects.places.numpy() - centres, axis=1)) < 0.4


def test_the_official_splits(nusc, caplog):
    assert {name: len(scenes) for name, scenes in nuscenes.LISTED_SPLITS.items()} == {
        "val": 150,
        "mini_train": 8,
        "mini_val": 2,
    }
    assert names(nusc) == [TRAIN, VAL, MINI_VAL] and not caplog.text
    assert [names(nusc, split=split) for split in ("train", "val", "mini_val")] == [
        [TRAIN],
        [VAL, MINI_VAL],
        [MINI_VAL],
    ]
    assert "only 2 of the 150 scenes of split val" in caplog.text
    for split, message in (("Val", "no split 'Val'"), ("test", "no v1.0-test folder"), ("mini_train", "no scene of")):
        with pytest.raises(InputError, match=message):
            load_scenes(nusc, split=split)
    with pytest.raises(InputError, match=f"no scene '{TRAIN}' in split val"):
        load_scenes(nusc, TRAIN, split="val")


def test_each_split_finds_its_version(nusc):
    layouts.write_nuscenes(nusc, {"scene-0916": drive(1)[:1]}, "v1.0-mini")
    layouts.write_nuscenes(nusc, {"scene-0077": drive(1)[:1]}, "v1.0-test")
    for table in ("instance", "sample_annotation"):
        (nusc / "v1.0-test" / f"{table}.json").write_text("[]")
    assert [names(nusc, split=split) for split in ("mini_val", "test", "train")] == [
        ["scene-0916"],
        ["scene-0077"],
        [TRAIN],
    ]
    assert not len(load_scenes(nusc, split="test")[0].boxes(0).ids)


def test_training_takes_the_train_split_unless_told_otherwise(nusc, waymo, recording):
    def chosen(*roots, **options):
        return [scene.name for scene in SceneOptions(**options).load(*roots, default_split="train")]

    assert chosen(nusc, waymo, recording) == [TRAIN, "7_train_000", "toy"]
    assert chosen(waymo, split="val") == ["0_val_000", "12_val_000"] and chosen(nusc, scenes=(VAL,)) == [VAL]
    with pytest.raises(InputError, match="recordings have no split"):
        chosen(recording, split="train")


def test_a_slice_keeps_each_frames_own_files(root):
    whole = load_scenes(root)[-1]
    part = load_scenes(root, whole.name, slice(1, None))[0][[1]]
    assert (part.frame_name(0), part.label_path(0)) == (whole.frame_name(2), whole.label_path(2))
    np.testing.assert_array_equal(part[0].images["CAM_FRONT"], whole[-1].images["CAM_FRONT"])
    np.testing.assert_equal(part.boxes(0), whole.boxes(2))
    assert part.fingerprint() != whole.fingerprint() == load_scenes(root)[-1].fingerprint()


def test_a_scene_travels_to_a_worker_without_the_others(root):
    scenes = load_scenes(root)
    assert len(pickle.dumps(scenes[0])) < len(pickle.dumps(scenes)) / 2
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        labels = pool.submit(methodcaller("labels", 1), scenes[-1]).result()
    np.testing.assert_equal(labels, scenes[-1].labels(1))


def test_evaluating_needs_no_sensor_files_and_no_pytorch(root, tmp_path):
    write_truth(load_scenes(root, split="val"), tmp_path / "pred")
    shutil.rmtree(root / ("samples" if root.name == "nuscenes" else "kitti_format/training"))
    program = "import sys; from occstream.cli.main import main; main(); assert 'torch' not in sys.modules"
    arguments = ["evaluate", root, tmp_path / "pred", "--split", "val", "--json", tmp_path / "scores.json"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert json.loads((tmp_path / "scores.json").read_text())["stq"] == pytest.approx(100)


def test_predicting_needs_no_labels_boxes_or_lidar(nusc, tmp_path, command):
    shutil.rmtree(nusc / "samples/LIDAR_TOP")
    (nusc / "v1.0-trainval/sample_annotation.json").unlink()
    command("predict", nusc, "--scenes", VAL, "--frames", "2:", "--out", tmp_path / "pred")
    assert (tmp_path / "pred" / VAL / f"{token('sample', VAL, 2)}.npz").exists()
    assert load_scenes(nusc)[0].points(0) is None
    with pytest.raises(SystemExit, match=r"sample_annotation\.json: is missing"):
        command("evaluate", nusc, tmp_path / "pred", "--scenes", VAL, "--frames", "2:")
    shutil.rmtree(nusc / "gts")
    with pytest.raises(SystemExit, match=f"no labels .* gts/{TRAIN}/{token('sample', TRAIN, 0)}/labels.npz"):
        command("evaluate", nusc, tmp_path / "pred")


def test_train_predict_evaluate_and_view_run_on_a_benchmark(root, tmp_path, command):
    run, pred, val = tmp_path / "run", tmp_path / "pred", ("--split", "val", "--frames", ":1")
    command("train", root, "--split", "train", "--out", run, "--steps", 2, "--device", "cpu", *toy.MODEL_OPTIONS)
    command("predict", root, *val, "--model", run, "--out", pred, "--device", "cpu")
    assert "STQ" in command("evaluate", root, pred, *val)
    command("view", root, pred, *val, "--out", tmp_path / "view.png")
    assert len(list(pred.glob("*/*.npz"))) == 2 and (tmp_path / "view.png").exists()


def test_the_cache_spares_the_tables_and_writes_nothing_in_the_root(root, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    first = [scene.fingerprint() for scene in load_scenes(root)]
    monkeypatch.setattr("occstream.data.nuscenes.index_tables", pytest.fail)
    monkeypatch.setattr("occstream.data.waymo.index_infos", pytest.fail)
    assert [scene.fingerprint() for scene in load_scenes(root)] == first
    assert {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))} == before


def test_the_cache_notices_a_change_that_keeps_size_and_date(nusc, waymo, cache):
    for root, file, old, new in (
        (nusc, "v1.0-trainval/scene.json", VAL, "scene-0012"),
        (waymo, VAL_INFOS, "12_val_000", "13_val_000"),
    ):
        assert old in names(root)
        path, stat, kept = root / file, (root / file).stat(), set(cache.iterdir())
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert new in names(root) and set(cache.iterdir()) == kept


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b.replace(b"scene-0003", b"scene-0004")]
)
def test_a_damaged_cache_is_rebuilt(nusc, cache, damage):
    load_scenes(nusc)
    (path,) = cache.iterdir()
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert names(nusc) == [TRAIN, VAL, MINI_VAL] and path.read_bytes() != damaged


def test_an_unwritable_cache_only_warns(nusc, cache, caplog):
    cache.parent.touch()
    assert len(names(nusc)) == 3 and "XDG_CACHE_HOME" in caplog.text


def every(**fields):
    return lambda rows: [row.update(fields) for row in rows]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("scene", lambda rows: rows[0].update(name="../up"), "'../up' cannot name a file"),
        ("scene", every(name=VAL), f"lists '{VAL}' twice"),
        ("sample", lambda rows: rows[0].update(token="/tmp/a"), "'/tmp/a' cannot name a file"),
        ("sample", every(timestamp=5), "two samples at time 5"),
        ("sample", every(timestamp=1.5), "Expected `int`, got `float` in timestamp"),
        ("sample", list.clear, "has no rows"),
        ("sample_data", every(filename="../../a.jpg"), "not a path .* inside the data set"),
        ("sample_data", every(ego_pose_token="lost"), "refers to 'lost', which ego_pose.json lacks"),
        ("sample_data", every(is_key_frame=False), "has 0 LIDAR_TOP key frames"),
        ("sample_data", every(width=2**40), "out of bounds"),
        ("ego_pose", lambda rows: rows[5].pop("rotation"), "missing required field `rotation`"),
        ("ego_pose", every(rotation=[0, 0, 0, 0]), "must have length 1"),
        ("calibrated_sensor", every(camera_intrinsic=[]), "CAM_FRONT has an empty camera_intrinsic"),
        ("calibrated_sensor", every(camera_intrinsic=[[1, 0, 0]]), "must be 3×3"),
        ("sample_annotation", every(size=[1, 0, 1]), "size that is not positive"),
        ("instance", every(category_token="lost"), "category.json lacks"),
    ],
)
def test_bad_tables_are_named_with_the_cause(nusc, table, change, message):
    edit_table(nusc, table, change)
    with pytest.raises(InputError, match=f"/{table}.json: .*{message}"):
        load_scenes(nusc)


def front(**fields):
    return lambda entries: entries[0]["images"]["CAM_FRONT"].update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entries: entries[5].pop("ego2global"), "pkl: entry 5 of data_list: .*`ego2global`"),
        (lambda entries: entries[0].update(context_name="a/b"), "pkl: 'a/b' cannot name a file"),
        (lambda entries: entries[5].update(sample_idx=1000000), "pkl: lists '1000000' twice"),
        (every(timestamp=1), "pkl: frames 1000000 and 1000005 have the same timestamp"),
        (every(ego2global=np.zeros((4, 4))), "pkl: frame 1000000: the ego pose is not a rigid"),
        (list.clear, "pkl: lists no images"),
        (front(img_path="../../../../a.jpg"), "pkl: .* inside the data set"),
        (front(lidar2cam=np.zeros((4, 4))), "pkl: a lidar2cam is not a rigid"),
        (front(lidar2cam=2 * np.eye(4)), "pkl: CAM_FRONT of frame 1000000: .* not a rigid"),
        (front(img_path="gone.jpg"), "image_0/gone.jpg: No such file"),
        (front(height=1280), "1000000.jpg: the image is 64×36 but .* 64×1280"),
    ],
)
def test_bad_waymo_entries_are_named_with_the_cause(waymo, change, message):
    edit_infos(waymo, change)
    with pytest.raises(InputError, match=message):
        read_all(waymo)


@pytest.mark.parametrize("pattern", ["**/*.bin", "**/*.npz", "**/*.jpg", "*/*.[jp][sk][ol]*"])
def test_a_truncated_file_is_named(root, pattern):
    path = min(root.glob(pattern))
    path.write_bytes(path.read_bytes()[:-13])
    with pytest.raises(InputError, match=f"{path}: .*not a (whole|zip)"):
        read_all(root)


def test_a_missing_table_is_named(nusc, waymo):
    for root, file in ((nusc, "v1.0-trainval/ego_pose.json"), (waymo, VAL_INFOS)):
        assert len(load_scenes(root, split="val")[0]) == FRAMES
        (root / file).unlink()
        with pytest.raises(InputError, match=f"{file}: (No such file|is missing)"):
            load_scenes(root, split="val")
