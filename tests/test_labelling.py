import json
import shutil
import weakref

import layouts
import numpy as np
import pytest
import yard
from yard import BIN, FLOOR, FREE, PERSON, PLANT, WALL, block

from occstream import InputError, load_scenes
from occstream.data.label_folder import Settings
from occstream.labelling import building
from occstream.labelling.crossing import mark_crossed
from occstream.labelling.ground import heights_above_ground


@pytest.fixture
def drive(tmp_path):
    return yard.write_recording(tmp_path / "yard")


@pytest.fixture
def label(command, tmp_path):
    """Labels a recording with the command, and returns its scene with those labels."""

    def call(data, *options, out=tmp_path / "out"):
        command("label", data, "--out", out, *options)
        return load_scenes(data, labels=out)[0]

    return call


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.*")}


@pytest.mark.parametrize("classes", [True, False])
def test_stuff_stays_and_things_follow_their_boxes_even_in_a_frame_without_a_sweep(label, tmp_path, classes):
    drive = yard.write_recording(tmp_path / "yard", classes=classes)
    (drive / "lidar" / f"{yard.time(2)}.npz").unlink()
    labels = label(drive, "--body", 0, 0, 0, 0).labels(2)
    expected = np.full((64, 48, 16), FREE)
    expected[:62, :44, 2], expected[:62, 44, 2:14], expected[12:15, 10:13, 3:12] = FLOOR, WALL, PERSON
    if not classes:
        expected[:62, 44, 2] = FLOOR
    assert np.array_equal(labels.semantics, expected)
    assert np.array_equal(labels.instances, 5 * (expected == PERSON))
    assert labels.mask_lidar[30, 24:45, 11].all() and not labels.mask_lidar[:, 45:].any()
    assert not labels.mask_lidar[..., :2].any() and not (labels.mask_camera & ~labels.mask_lidar).any()
    assert labels.mask_camera[30, 44, 12] and not labels.mask_camera[labels.semantics == PERSON].any()


def test_most_points_win_and_stray_things_and_the_body_are_dropped(drive, command, tmp_path):
    contested, stray, roof = (
        block((40, 41), (5, 6), (8, 9)),
        block((50, 51), (5, 6), (8, 9)),
        block((32, 33), (24, 25), (9, 10)),
    )
    yard.write_sweep(drive, 0, (contested, WALL), (contested, WALL), (stray, BIN), (roof, WALL), (stray * np.nan, WALL))
    for frame in (1, 2, 3):
        yard.write_sweep(drive, frame, (contested, PLANT))
    assert "100.0% of the points of things lay in no box" in command("label", drive, "--out", tmp_path / "out")
    labels = load_scenes(drive, labels=tmp_path / "out")[0].labels(0)
    assert np.argwhere(labels.semantics != FREE).tolist() == [[40, 5, 8]] and labels.semantics[40, 5, 8] == PLANT
    assert labels.mask_lidar[50, 5, 8]


def test_a_sweep_between_boxes_meets_them_halfway_and_track_0_gets_an_id(drive, label):
    for path in (drive / "lidar").iterdir():
        path.unlink()
    yard.write_sweep(drive, 1.5, yard.scenery(1.5)[2])
    edit(drive / "boxes.csv", ",5,pedestrian", ",0,pedestrian")
    scene = label(drive)
    assert (
        np.count_nonzero(scene.labels(0).instances) == 81 and (scene.labels(0).instances[10:13, 10:13, 3:12] == 1).all()
    )
    assert scene.boxes(0).ids.tolist() == [1]


@pytest.mark.parametrize("missed", [(1,), (1, 2)])
def test_a_track_is_followed_through_a_short_gap_while_others_have_boxes(drive, label, missed):
    header, *rows = (drive / "boxes.csv").read_text().splitlines()
    others = [f"{yard.time(frame)},9,bin,0,0,0,1,1,1,0" for frame in range(4)]
    kept = [row for frame, row in enumerate(rows) if frame not in missed]
    (drive / "boxes.csv").write_text("\n".join([header, *kept, *others]))
    scene, expected = label(drive), np.zeros((64, 48, 16), int)
    expected[11:14, 10:13, 3:12] = 5 if len(missed) == 1 else 0  # The longer gap lasts 1.5 s.
    assert np.array_equal(scene.labels(1).instances, expected)
    boxes = scene.boxes(1)  # Training takes sizes, headings and velocities from these.
    np.testing.assert_allclose(boxes.centres[boxes.ids == 5], np.tile([-1.95, -1.25, 0.5], (2 - len(missed), 1)))


def test_a_frame_gathers_six_seconds_each_way_whichever_frames_are_chosen(tmp_path, label):
    drive = yard.write_recording(tmp_path / "yard", frames=30)
    for frame in range(30):
        yard.write_sweep(drive, frame, (block((20 + frame, 21 + frame), (5, 6), (8, 9)), WALL))
    labels = label(drive, "--frames", "14:15").labels(14)
    assert (np.nonzero(labels.semantics == WALL)[0] - 20 + 14).tolist() == list(range(2, 27))


def test_each_sweep_is_read_once_and_let_go(tmp_path, monkeypatch):
    drive, made, alive, prepare = yard.write_recording(tmp_path / "yard", frames=40), [], [], building.prepare

    def counted(*arguments):
        made.append(weakref.ref((cloud := prepare(*arguments)).points))
        alive.append(sum(each() is not None for each in made))
        return cloud

    monkeypatch.setattr(building, "prepare", counted)
    building.label(load_scenes(drive), tmp_path / "out", Settings(window_s=0.5))
    assert len(made) == 40 and max(alive) < 20


def test_an_interrupted_run_is_not_taken_for_whole_and_resumes(drive, label, tmp_path):
    def interrupt(share, note):
        if share >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        building.label(load_scenes(drive), tmp_path / "out", report=interrupt)
    for folder in (tmp_path / "out", tmp_path / "out" / "yard"):
        with pytest.raises(InputError, match="has not finished"):
            load_scenes(drive, labels=folder)
    before = {name: state for name, state in contents(tmp_path / "out").items() if name.endswith(".npz")}
    resumed, whole = label(drive), label(drive, out=tmp_path / "whole")
    assert len(before) == 2 and before.items() <= contents(tmp_path / "out").items()
    assert all(np.array_equal(a, b) for i in range(4) for a, b in zip(resumed.labels(i), whole.labels(i), strict=True))


@pytest.mark.parametrize("change", ["option", "boxes", "sweep", "stranger"])
def test_nothing_is_replaced_or_mixed(drive, label, tmp_path, change):
    label(drive, "--frames", ":2")
    if change == "boxes":
        edit(drive / "boxes.csv", "0.9,0", "0.8,0")
    elif change == "sweep":
        yard.write_sweep(drive, 3, *yard.scenery(2))
    elif change == "stranger":
        (tmp_path / "out" / "yard" / "labels.json").unlink()
    before = contents(tmp_path / "out")
    with pytest.raises(
        SystemExit, match={"option": "other options", "stranger": "did not write"}.get(change, "other sweeps")
    ):
        label(drive, *["--window", 2] * (change == "option"))
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: shutil.rmtree(d / "lidar"), [], "has no LiDAR sweep"),
        (lambda d: [p.rename(p.with_name(p.name[:-7] + ".npz")) for p in list(d.glob("lidar/*"))], [], "one clock"),
        (lambda d: edit(d / "boxes.csv", "\n17", "\n16"), [], "boxes.csv: no time lies near"),
        (lambda d: edit(d / "boxes.csv", ",5,", f",{2**31},"), [], "keep ids to"),
        (lambda d: yard.write_sweep(d, 1, (np.ones((3, 3)), 9)), [], r"\.npz: classes runs from 9 to 9"),
        (lambda d: np.savez(d / f"lidar/{yard.time(1)}", points=np.ones((3, 3)), classes=[1]), [], "one for each of 3"),
        (lambda d: (d / f"lidar/{yard.time(1)}.npz").write_text("cut"), [], r"\.npz: "),
        (lambda d: None, ["--ground", "bin"], "no stuff class 'bin'; choose from floor, wall, vegetation"),
        (lambda d: None, ["--window", "nan"], "0 to 60 seconds"),
        (lambda d: None, ["--body", 1, 0, 0, 1], "lowest and highest x"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(drive, label, tmp_path, spoil, options, message):
    spoil(drive)
    with pytest.raises(SystemExit, match=message):
        label(drive, *options)
    assert not (tmp_path / "out").exists()


def test_the_ground_class_is_asked_for_if_no_name_shows_it(tmp_path, label):
    drive = yard.write_recording(tmp_path / "yard", classes=False)
    edit(drive / "rig.yaml", "floor", "boden")
    with pytest.raises(SystemExit, match="give --ground CLASS"):
        label(drive)
    semantics = label(drive, "--ground", "Boden", "--other", "vegetation").labels(0).semantics
    assert (semantics[5, 5, 2], semantics[5, 44, 9]) == (FLOOR, PLANT)


def test_labels_of_other_classes_or_scenes_are_refused(drive, label, tmp_path):
    out = label(drive).label_folder.parent
    with pytest.raises(InputError, match="has no labels for scene twin"):
        load_scenes(shutil.copytree(drive, tmp_path / "twin"), labels=out)
    with pytest.raises(InputError, match="two scenes are named yard"):
        load_scenes([drive, shutil.copytree(drive, tmp_path / "b" / "yard")], labels=out)
    assert load_scenes(drive, labels=out / "yard")[0].has_labels(3)
    edit(drive / "rig.yaml", "vegetation", "glass")
    with pytest.raises(InputError, match=r"classes differ.*vegetation.*glass"):
        load_scenes(drive, labels=out)


def test_a_lone_ray_marks_the_voxels_on_its_way_and_no_others():
    random = np.random.default_rng(0)
    for origin, end in random.uniform(-3, 11, (50, 2, 3)).astype(np.float32):
        crossed, expected = np.zeros((9, 7, 5), np.uint16), np.zeros((9, 7, 5), bool)
        mark_crossed(end[None].copy(), np.eye(4), origin.astype(float), 1, crossed)
        way = np.floor(np.linspace(origin.astype(float), end, 50_000)).astype(int)
        expected[tuple(way[((way >= 0) & (way < crossed.shape)).all(axis=1)].T)] = True
        assert np.array_equal(crossed, expected)


@pytest.mark.parametrize(("along", "across"), [(0, 0), (0.25, 0), (-0.2, 0.15)])
def test_ground_is_found_on_a_hill_with_a_roof_a_drop_and_reflections(along, across):
    random = np.random.default_rng(0)
    angles, ranges = np.meshgrid(np.radians(np.arange(0, 360, 0.4)), 1.8 / np.tan(np.radians(np.linspace(2.5, 25, 24))))
    x, y = (ranges * np.cos(angles)).ravel(), (ranges * np.sin(angles)).ravel()
    roof, wall = (abs(x - 7) < 1) & (abs(y) < 2), (abs(y - 8) < 0.15)
    lift = 1.5 * roof + wall * random.uniform(0.5, 3, len(x))
    z = along * (x - 4).clip(0) + across * y - 1.2 * (y < -9) + random.normal(0, 0.015, len(x)) + lift
    z[random.choice(np.flatnonzero(lift == 0), 10)] -= 2
    ground = heights_above_ground(np.column_stack([x, y, z]), np.ones(len(x), bool), 0.2) < 0.2
    assert ground[lift == 0].mean() > 0.98 and ground[lift > 0].mean() < 0.02


def test_nuscenes_is_labelled_with_and_without_lidarseg(tmp_path, command, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    drive, tables = layouts.drive(0), tmp_path / "data" / "v1.0-trainval"
    root = layouts.write_nuscenes(tmp_path / "data", {"scene-0001": drive})
    assert "became driveable_surface on the ground, and others" in command("label", root, "--out", tmp_path / "plain")
    sweeps = [row for row in json.loads((tables / "sample_data.json").read_text()) if "LIDAR" in row["filename"]]
    for index, row in enumerate(sorted(sweeps, key=lambda row: row["timestamp"])):
        (drive.sweep(index)[1][::20] + 1).tofile(root / f"{index}.bin")
        row["filename"] = f"{index}.bin"
    names = layouts.CATEGORIES | {11: "flat.driveable_surface", 12: "flat.other", 13: "flat.sidewalk", 0: "animal"}
    names |= {14: "flat.terrain", 15: "static.manmade", 16: "static.vegetation", 30: "vehicle.emergency.police"}
    rows = [{"token": layouts.token("category", name), "name": name, "index": kind + 1} for kind, name in names.items()]
    (tables / "category.json").write_text(json.dumps(rows))
    (tables / "lidarseg.json").write_text(json.dumps(sweeps))
    command("label", root, "--out", tmp_path / "classed")

    true = load_scenes(root)[0].labels(1)
    plain, classed = (load_scenes(root, labels=tmp_path / name)[0].labels(1) for name in ("plain", "classed"))
    both = (classed.semantics != 17) & (true.semantics != 17)
    assert both.sum() > 0.8 * (classed.semantics != 17).sum() > 1000
    assert (classed.semantics == true.semantics)[both].mean() > 0.9
    assert (plain.semantics[both & (true.semantics == 11)] == 11).mean() > 0.9
    for built in (plain, classed):
        things = (built.instances > 0) & (true.instances > 0)
        assert things.sum() > 50 and (built.instances == true.instances)[things].mean() > 0.95


def test_the_real_street_is_reproduced(street, label):
    built, true = label(street, "--frames", "50:51").labels(50), load_scenes(street)[0].labels(50)
    same = (built.semantics == true.semantics) & (built.instances == true.instances)
    assert same[(built.semantics != 17) | (true.semantics != 17)].mean() > 0.98
    assert all(
        (ours & theirs).sum() > 0.95 * (ours | theirs).sum() for ours, theirs in zip(built[2:], true[2:], strict=True)
    )


def test_the_real_nuscenes_car_does_not_label_itself(street, command, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    command("label", street.parent / "nuscenes", "--out", tmp_path / "out")
    assert "scene-0103" in caplog.text
    labels = load_scenes(street.parent / "nuscenes", ["scene-0061"], labels=tmp_path / "out")[0].labels(0)
    assert (labels.semantics[98:108, 98:102] == 17).all() and len(np.unique(labels.instances)) > 20
    assert np.median(np.nonzero(labels.semantics[75:125, 75:125] == 11)[2]) == 2
