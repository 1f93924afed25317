import json
import shutil
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
import toy

from occstream import Tracker
from occstream.data.boxes import read_boxes
from occstream.data.classes import OCC3D_WAYMO
from occstream.data.predictions import ModelName, PredictionFolder
from occstream.viewing.board import HEIGHT, WIDTH, Board, stuff_titles
from occstream.viewing.colours import track_colours
from occstream.viewing.perspective import Perspective


def test_predict_needs_only_images_calibration_and_poses(run, copy, scene, command, tmp_path):
    for folder in ("labels", "lidar"):
        shutil.rmtree(copy / folder)
    (copy / "boxes.csv").unlink()
    out = tmp_path / "pred"
    command("predict", copy, "--frames", "2:5", "--model", run, "--out", out)

    tracker = Tracker.load(run)
    results = [tracker.step(frame) for frame in scene[2:5]]
    assert sorted(path.name for path in (out / "toy").iterdir()) == [
        *(f"{r.timestamp_ns}.npz" for r in results),
        "tracks.csv",
    ]
    for result in results:
        with np.load(out / "toy" / f"{result.timestamp_ns}.npz") as stored:
            for name in ("semantics", "instances", "observed"):
                np.testing.assert_array_equal(stored[name], getattr(result, name), strict=True)
    _, boxes = read_boxes(out / "toy/tracks.csv", toy.CLASSES)
    np.testing.assert_allclose(
        boxes.centres, [track.centre for result in results for track in result.tracks], atol=1e-3
    )
    meta = json.loads((out / "meta.json").read_text())
    assert (meta["version"], meta["grid"]["shape"], meta["classes"]["names"][4]) == (1, [48, 32, 8], "car")

    with pytest.raises(SystemExit, match="has no labels"):
        command("evaluate", copy, out, "--frames", "2:5")
    assert "3 frames" in command("evaluate", scene.path, out, "--frames", "2:5")


def test_two_runs_never_mix(run, recording, command, tmp_path):
    predict = ("predict", recording, "--model", run, "--out", tmp_path, "--frames")
    command(*predict, "0:3")
    command(*predict, "0:3")
    (tmp_path / "toy/notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="other frames or calibration of toy"):
        command(*predict, "0:3:2")
    command(*predict, "4:6", "--overwrite")
    assert len(list(tmp_path.glob("toy/*.npz"))) == 2
    assert (tmp_path / "toy/notes.txt").read_text() == "mine"


def test_no_command_replaces_a_users_file(run, copy, command, tmp_path):
    truth = shutil.copytree(copy / "labels", tmp_path / "truth/toy").parent
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments in (
        ("predict", copy, "--model", run, "--out", truth, "--overwrite"),
        ("train", copy, "--out", copy, "--steps", 1, *toy.MODEL_OPTIONS),
        ("evaluate", copy, truth, "--json", copy / "poses.csv"),
        ("view", copy, "--out", next((copy / "images/front").iterdir())),
    ):
        with pytest.raises(SystemExit, match="choose another"):
            command(*arguments)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(("model", "name"), [("tiny.safetensors", "toy"), ("model.safetensors", "sim-0-0000")])
def test_the_demo_leaves_a_users_predictions_alone(scene, command, tmp_path, model, name):
    own, folder = scene[:], PredictionFolder(tmp_path / "predictions")
    own.name = name
    folder.open_for([own], own.grid, own.classes, ModelName(model, "other"), overwrite=False, leads=True)
    with pytest.raises(SystemExit, match="predictions: holds predictions that are not the demo's"):
        command("demo", "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [folder.root]


def test_predictions_for_other_classes_are_not_scored(run, copy, command, tmp_path):
    command("predict", copy, "--model", run, "--out", tmp_path / "pred")
    (copy / "rig.yaml").write_text((copy / "rig.yaml").read_text() + "classes: occ3d-waymo\n")
    with pytest.raises(SystemExit, match="grid or classes differ"):
        command("evaluate", copy, tmp_path / "pred")
    shutil.rmtree(copy / "labels")
    assert "Wrote" in command("view", copy, tmp_path / "pred", "--out", tmp_path / "still.png")


@pytest.mark.parametrize(("suffix", "count"), [("mp4", 3), ("gif", 3), ("png", 1)])
def test_view_writes_every_panel_without_a_display(run, copy, command, tmp_path, monkeypatch, suffix, count):
    monkeypatch.delenv("DISPLAY", raising=False)
    sorted((copy / "images/left").iterdir())[1].unlink()
    out = tmp_path / f"a: b.{suffix}"
    command("predict", copy, "--frames", ":3", "--model", run, "--out", tmp_path / "pred")
    for _ in range(2):
        command("view", copy, tmp_path / "pred", "--frames", ":3", "--out", out)
    if suffix == "png":
        pictures = [cv2.imread(str(out))]
    else:
        with av.open(str(out)) as container:
            pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert [picture.shape for picture in pictures] == [(HEIGHT, WIDTH, 3)] * count
    assert all(panel[:, 20:].std() > 10 for panel in np.split(pictures[-1][250:700], 3, axis=1))


def test_a_video_names_its_colour_matrix(recording, command, tmp_path):
    command("view", recording, "--frames", ":1", "--out", tmp_path / "a.mp4")
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert next(container.decode(video=0)).colorspace == 6  # BT.601.


def test_a_long_legend_shows_every_class(scene):
    waymo = scene[:]
    waymo.classes, waymo.labels = OCC3D_WAYMO, lambda *_, **__: None
    swatches = Board(waymo, None, 0).draw(0)[HEIGHT - 48]
    assert stuff_titles([OCC3D_WAYMO]).keys() <= set(map(tuple, swatches.tolist()))


def test_an_l_ahead_and_left_is_drawn_up_and_left():
    semantics, instances = np.full(toy.GRID.shape, toy.FREE, np.uint8), np.zeros(toy.GRID.shape, np.int32)
    instances[30:44, 20:22, 3] = instances[42:44, 20:28, 3] = 7  # Its foot is at the far end and points left.
    semantics[instances > 0] = toy.CAR
    picture = Perspective(toy.GRID, toy.CLASSES, 400, 400).voxels(semantics, instances).astype(float)
    colour = track_colours(np.array([7]))[0].astype(float)
    rows, columns = np.nonzero(picture @ colour > 0.999 * np.linalg.norm(picture, axis=-1) * np.linalg.norm(colour))
    assert rows.max() < 180 and columns.max() < 200
    assert rows[columns.argmin()] < rows.min() + 15 and rows.max() > rows.min() + 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "{data}", "--out", "x", "--model", "absent"], "absent: no such model"),
        (["predict", "{data}", "--out", "x", "--model", "{data}/poses.csv"], "poses.csv: "),
        (["predict", "{data}", "--out", "x", "--model", "{run}", "--device", "abacus"], "device 'abacus'"),
        (["evaluate", "absent", "x"], "absent: is not a folder"),
        (["evaluate", "{data}", "x", "--frames", "3-5"], "expected a range"),
        (["view", "{data}", "--out", "x.docx"], "x.docx: cannot write"),
        (["train", "{data}", "--out", "x", "--model.image-width", "100"], "multiple of 16"),
        (["train", "{data}", "--out", "x", "--clips.streams", "0"], "clips.streams"),
        (["train", "{data}", "--out", "x", "--model.backbone", "nonesuch"], "not a timm model"),
        (["train", "{data}", "--out", "x", "--minutes", "-1"], "must be positive"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(recording, run, command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        command(*(argument.format(data=recording, run=run) for argument in arguments))
    assert not list(tmp_path.iterdir())


def test_help_evaluate_and_view_do_not_import_pytorch(recording, tmp_path):
    truth = shutil.copytree(recording / "labels", tmp_path / "toy").parent
    for arguments in (
        ["--help"],
        ["train", "--help"],
        ["predict", "--help"],
        ["evaluate", recording, truth],
        ["view", recording, truth, "--out", tmp_path / "a.png"],
    ):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "occstream", *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0 and done.stdout, done.stderr[-500:]
        assert " torch\n" not in done.stderr and " occstream.errors\n" in done.stderr
