import http.client
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import replace
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
import pytest
import toy
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from rerun.chunk import RrdReader
from scipy.ndimage import binary_erosion

import occstream
from occstream.data.labels import Labels
from occstream.data.predictions import GaussianArrays, PredictionFolder
from occstream.geometry.grid import Grid
from occstream.geometry.lens import Lens
from occstream.geometry.poses import yaw_pose
from occstream.viewing import layers
from occstream.viewing.colours import VERDICT_COLOURS, confidence_colours, track_colours
from occstream.viewing.layers import Judge, Trails, Voxels, shell, track_tops
from occstream.viewing.perspective import Perspective
from occstream.viewing.server import Server, split_into_parts
from occstream.viewing.timeline import field_of_view

GAUSSIANS = GaussianArrays(
    *(np.array(values, np.float32) for values in ([[5, 2, 1]], [[2, 0.5, 0.25]], [[0.8, 0, 0, 0.6]], [0.25], [1])),
    *(np.array([value]) for value in (toy.CAR, 10, True)),
)


@pytest.fixture
def predictions(scene, tmp_path):
    """Right, but that car 2 becomes 9 from frame 3 on."""
    folder = PredictionFolder(tmp_path / "pred")
    for index in range(len(scene)):
        semantics, instances = toy.world(index)
        instances[(instances == 2) & (index >= 3)] = 9
        folder.write_frame(scene, index, {"semantics": semantics, "instances": instances}, GAUSSIANS)
    return folder.root


@pytest.fixture
def record(command, tmp_path):
    """Runs the command. Returns {(entity, field): {seconds: value}}, and the names of the layout's parts."""

    def call(*arguments):
        command("view", *arguments, "--out", tmp_path / "a.rrd")
        return read(tmp_path / "a.rrd")

    return call


def read(path):
    reader, logged, names = RrdReader(path), defaultdict(dict), set()
    for chunk in reader.stream():
        table = chunk.to_record_batch()
        if "time" in table.column_names:
            times = table["time"].cast("int64").to_pylist()
            for column in (name for name in table.column_names if ":" in name):
                rows = zip(times, table[column].to_pylist(), strict=True)
                logged[chunk.entity_path, column.split(":")[1]] |= {t / 1e9: row for t, row in rows if row is not None}
    for store in reader.blueprints():
        for table in (chunk.to_record_batch() for chunk in reader.stream(store=store)):
            names |= {row[0] for n in table.column_names if n.endswith("display_name") for row in table[n].to_pylist()}
    return dict(logged), names - {"Legend"}


def decoded(blob):
    return cv2.imdecode(np.array(blob[0], np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)


def packed(colour):
    return int.from_bytes(bytes([*colour, 255]))


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=6)))
def test_the_shell_is_what_erosion_removes(holes):
    assert shell(~holes).tolist() == np.flatnonzero(~holes & ~binary_erosion(~holes)).tolist()


def test_each_kind_of_error_is_told_apart():
    def row(*values):
        return np.array(values).reshape(-1, 1, 1)

    road, car, free = toy.ROAD, toy.CAR, toy.FREE
    truth = row(road, road, free, road, car, car, car, free, free), row(0, 0, 0, 0, 1, 1, 1, 0, 0)
    labels, judge = Labels(*truth, row(*[True] * 8, False), None), Judge(toy.CLASSES)
    semantics = row(road, free, road, car, car, car, car, free, road)
    voxels, verdicts = judge.step(Voxels(semantics, row(0, 0, 0, 0, 7, 7, 8, 0, 0)), labels)
    assert voxels.tolist() == list(range(7))
    assert [list(VERDICT_COLOURS)[verdict] for verdict in verdicts] == [
        *("right, stuff", "missed", "not there", "wrong class", "right, object", "right, object", "wrong id")
    ]
    # A frame without an id is an error, and does not hide the switch after it.
    for number, verdict in ((0, layers.WRONG_ID), (8, layers.WRONG_ID), (8, layers.RIGHT_OBJECT)):
        assert judge.step(Voxels(semantics, truth[1] * number), labels)[1][4:].tolist() == [verdict] * 3


def test_ids_on_stuff_are_no_objects():
    plain = Voxels(*toy.world(0))
    numbered = plain._replace(instances=np.where(plain.semantics == toy.WALL, 9, plain.instances))
    labels = Labels(*numbered, np.ones(toy.GRID.shape, bool), None)
    assert set(Judge(toy.CLASSES).step(plain, labels)[1]) == {layers.RIGHT_STUFF, layers.RIGHT_OBJECT}
    assert track_tops(numbered, toy.GRID, toy.CLASSES)[0].tolist() == [1, 2, 3]
    perspective = Perspective(toy.GRID, toy.CLASSES, 100, 100)
    assert np.array_equal(perspective.voxels(*numbered), perspective.voxels(*plain))


def test_trails_stay_on_the_ground_and_end_after_three_seconds():
    trails = Trails()
    for second in range(6):  # North at 2 m/s, past a pole. Track 5 keeps pace.
        pose = yaw_pose(np.pi / 2, (5e6, 4e6 + 2 * second, 0))
        pole, escort = trails.step(
            second * 10**9, pose, np.array([3, 5]), np.array([[20 - 2 * second, 1, 0], [0, 3, 0]])
        )
    np.testing.assert_allclose(pole, [[10, 1, 0]] * 4, atol=1e-6)
    np.testing.assert_allclose(escort, [[x, 3, 0] for x in (-6, -4, -2, 0)], atol=1e-6)


def test_a_fisheye_is_outlined_behind_itself():
    focal = 50 / np.radians(100)
    fisheye = replace(toy.camera(0, 100, 100), fx=focal, fy=focal, lens=Lens("equidistant", []))
    for camera, angle in ((toy.camera(0), np.arctan(1.1)), (fisheye, np.radians(100))):
        right_edge = field_of_view(camera, 1)[0][12] - camera.position
        np.testing.assert_allclose(right_edge, [np.cos(angle), -np.sin(angle), 0], atol=1e-4)


def test_the_recording_holds_what_the_files_do(recording, scene, predictions, record, tmp_path):
    truth = shutil.copytree(recording / "labels", tmp_path / "truth" / "toy").parent
    logged, names = record(recording, predictions, truth)
    tabs = {"Tracks", "Classes", "Errors", "Opacity", "Confidence", "Age"}
    assert names == {*toy.CAMERAS, *tabs, "Labels", f"{tmp_path.name}/pred", f"{tmp_path.name}/truth"}

    def at(entity, field, seconds=1.5):
        return logged[f"/world/ego/{entity}", field][seconds]

    def cells(entity, colour, seconds=1.5):
        pairs = zip(at(entity, "voxel_indices", seconds), at(entity, "colors", seconds), strict=True)
        return {tuple(cell) for cell, shade in pairs if shade == packed(colour)}

    car = cells("prediction1/tracks", track_colours(np.array([9]))[0])
    assert car == cells("labels/tracks", track_colours(np.array([2]))[0])
    assert len(car) == 10 * 4 * 3 - 8 * 2 * 2 and (min(car), max(car)) == ((10, 6, 3), (19, 9, 5))
    np.testing.assert_allclose(at("prediction1/tracks", "translation"), [toy.GRID.origin], atol=1e-6)
    assert at("prediction1/names", "labels") == ["car 1", "pedestrian 3", "car 9"]
    np.testing.assert_allclose(np.diff(at("labels/trails", "strips")[1], axis=0), [[1.2, 0, 0]] * 3, atol=1e-5)

    wrong = VERDICT_COLOURS["wrong id"]
    assert set() < cells("prediction1/errors", wrong) <= car
    assert not cells("prediction1/errors", wrong, 2.0) and not cells("prediction2/errors", wrong)

    np.testing.assert_allclose(at("prediction1/age", "quaternions"), [[0, 0, 0.6, 0.8]])
    assert at("prediction1/age", "half_sizes") == [[2, 0.5, 0.25]]
    for tab, share in (("opacity", 0.25), ("confidence", 1), ("age", 0.5)):
        assert at(f"prediction1/{tab}", "colors") == [packed(confidence_colours(np.array([share]))[0])]
    assert np.abs(decoded(logged["/cameras/right", "blob"][1.5]) - scene[3].images["right"]).mean() < 8


def test_world_coordinates_in_the_millions_change_nothing(recording, copy, record):
    rows = [f"{toy.START_NS + n * toy.INTERVAL_NS},{5e6 + 0.4 * n},4000000.1,0,1,0,0,0" for n in range(6)]
    (copy / "poses.csv").write_text("\n".join(["timestamp,x,y,z,qw,qx,qy,qz", *rows]))
    near, far = record(recording)[0], record(copy)[0]
    np.testing.assert_allclose(far["/world/ego", "translation"][2.5], [[2, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(
        *(logged["/world/ego/labels/trails", "strips"][2.5] for logged in (near, far)), atol=1e-5
    )


def test_scenes_follow_each_other_and_nothing_stale_stays(copy, record, tmp_path):
    other = shutil.copytree(copy, tmp_path / "unlabelled")
    shutil.rmtree(other / "labels")
    sorted((copy / "images/left").iterdir())[1].unlink()
    logged, names = record(tmp_path, "--frames", ":3")
    assert names == {*toy.CAMERAS, "Tracks", "Classes", "Labels"}
    images = {time: decoded(blob) for time, blob in logged["/cameras/left", "blob"].items()}
    assert len(images) == 6 and [time for time, image in images.items() if np.median(image) == 0] == [0.5]
    assert {image.shape for image in images.values()} == {(80, 80, 3)}
    assert list(logged["/world/ego/labels/stuff", "is_recursive"]) == [1.5]
    assert logged["/caption", "text"][1.5] == [f"unlabelled   frame {toy.START_NS}   no labels"]
    assert record(other)[1] == set(toy.CAMERAS)


def test_predictions_show_without_labels(copy, predictions, record):
    shutil.rmtree(copy / "labels")
    names = record(copy, predictions, "--frames", ":1")[1]
    assert {"Tracks", "Age"} <= names and not {"Errors", "Labels"} & names


def test_mistakes_get_a_message_and_lose_nothing(recording, scene, predictions, command, tmp_path, monkeypatch):
    def refused(message, *arguments):
        with pytest.raises(SystemExit, match=message):
            command("view", recording, *arguments)

    mine, out = tmp_path / "mine.rrd", tmp_path / "a.rrd"
    mine.write_bytes(b"RRF2 from another program")
    command("view", recording, "--frames", ":1", "--out", out)
    before = {path: path.read_bytes() for path in (mine, out)}
    refused("choose another --out", "--out", mine)
    refused("to compare two", predictions, predictions, "--out", tmp_path / "a.mp4")
    refused("prediction is missing", predictions, tmp_path, "--no-browser")
    refused("choose another --port", "--port", 70000, "--no-browser")
    voxels = dict(zip(("semantics", "instances"), toy.world(4), strict=True))
    PredictionFolder(predictions).write_frame(scene, 4, voxels, GAUSSIANS._replace(scales=np.ones((2, 3))))
    refused("arrays differ in shape", predictions, "--out", out)
    monkeypatch.setitem(sys.modules, "rerun", None)
    refused("`viewer` extra")
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.parametrize("suffix", ["png", "rrd"])
@pytest.mark.parametrize(("field", "value"), [("rotations", 0), ("scales", np.inf), ("centres", np.nan)])
def test_broken_gaussians_name_their_file(recording, scene, command, tmp_path, suffix, field, value):
    voxels = dict(zip(("semantics", "instances"), toy.world(0), strict=True))
    broken = GAUSSIANS._replace(**{field: np.full_like(getattr(GAUSSIANS, field), value)})
    PredictionFolder(tmp_path).write_frame(scene, 0, voxels, broken)
    with pytest.raises(SystemExit, match=f"{toy.START_NS}.npz: a Gaussian is not finite"):
        command("view", recording, tmp_path, "--frames", ":1", "--out", tmp_path / f"a.{suffix}")


def test_a_huge_gaussian_fills_the_picture():
    picture = Perspective(toy.GRID, toy.CLASSES, 50, 50).gaussians(GAUSSIANS._replace(scales=np.full((1, 3), 1e9)))
    assert picture[0, 0].tolist() == confidence_colours(GAUSSIANS.confidence)[0].tolist()


def test_a_file_that_cannot_grow_is_reported_and_removed(recording, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "occstream", "view", recording, "--out", tmp_path / "a.rrd"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stderr == f"occstream view: {tmp_path / 'a.rrd'}: File too large\n" and not list(tmp_path.iterdir())


def test_long_scenes_and_wide_grids_come_in_parts(scene):
    long = scene[[0] * 450]
    assert [(title, len(part)) for title, part in split_into_parts([long, scene], [])] == [
        *(("toy, frames 0:200", 200), ("toy, frames 200:400", 200), ("toy, frames 400:450", 50), ("toy", 6))
    ]
    long.grid = Grid((400, 400, 16))
    assert [len(part) for _, part in split_into_parts([long], [])] == [50] * 9


def get(address, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path, headers=headers)
    response = connection.getresponse()
    return response, response.read()


@pytest.fixture
def server(copy):
    with Server(occstream.load_scenes(copy.rename(copy.with_name("<b>toy"))), []) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_the_holder_of_the_address_gets_anything(server):
    for name in ("", "parts/0"):
        assert get(f"{server.origin}/{name}")[0].status == get(f"{server.origin}/guess/{name}")[0].status == 403
        assert get(server.address + name, Host="site.example")[0].status == 403
        response = get(server.address + name, Host="localhost:8000", Origin="http://localhost:3000")[0]
        assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert get(server.address + "parts/1")[0].status == get(server.address + "../rig.yaml")[0].status == 404
    ticket = server.address_for_one_visit()
    assert server.origin + get(ticket)[0].headers["Location"] == server.address and get(ticket)[0].status == 403
    page = get(server.address)[1]
    assert b"&lt;b&gt;toy" in page and b"<b>" not in page


def test_frames_stream_until_a_damaged_file_which_is_named(server):
    damaged = sorted((server.parts[0][1].path / "labels").iterdir())[4]
    damaged.write_bytes(b"cut short")
    body, pieces = get(server.address + "parts/0")[1], 0
    while (size := int.from_bytes(body[:4], signed=True)) > 0:
        assert body[4:7] == b"RRF"
        body, pieces = body[4 + size :], pieces + 1
    assert pieces == 4 and len(body) == 4 - size and str(damaged).encode() in body


def test_the_command_opens_a_browser_and_listens_on_loopback_only(recording):
    arguments = [sys.executable, "-m", "occstream", "view", recording]
    settings = {"env": os.environ | {"BROWSER": "echo"}, "stdout": subprocess.PIPE, "text": True}
    # A test run in a shell's background would hand down its deafness to Ctrl+C.
    settings["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(arguments, **settings) as process:
        try:
            printed, _, opened = (process.stdout.readline().split()[-1] for _ in range(3))
            sockets = psutil.Process(process.pid).net_connections("inet")
            assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
            assert opened != printed and printed.endswith(get(opened)[0].headers["Location"])
            assert get(printed + "re_viewer_bg.wasm")[1].startswith(b"\0asm")
            script = get(printed + "re_viewer.js")[1]  # Rerun makes no promise about what our page calls.
            assert all(name in script for name in (b"open_channel(", b"send_rrd_to_channel(", b"override_panel_state("))
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
