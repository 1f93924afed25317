import shutil

import cv2
import numpy as np
import pytest
import toy

from occstream import InputError, load_scenes
from occstream.data.classes import ClassSet
from occstream.data.rig import read_rig


def edit(path, change):
    path.write_text(change(path.read_text()), newline="")


def contents(folder):
    (scene,) = load_scenes(folder)
    return [
        (frame.world_from_ego.tolist(), [part.tolist() for part in scene.boxes(i)]) for i, frame in enumerate(scene)
    ]


def test_a_recording_reads_back(scene):
    frame, boxes = scene[2], scene.boxes(2)
    assert (len(scene), scene.name, scene.grid, frame.timestamp_ns) == (6, "toy", toy.GRID, toy.START_NS + 10**9)
    assert frame.world_from_ego[:3, 3].tolist() == [100.8, 50.5, 0]
    assert frame.images["right"].shape == (50, 120, 3)
    np.testing.assert_allclose(boxes.centres[0], [4.4, 2.4, 0.8], atol=1e-9)
    np.testing.assert_allclose(boxes.velocities[:, 0], [0, 2.4, 0], atol=1e-9)
    assert scene[2:4].timestamps_ns.tolist() == scene.timestamps_ns[2:4].tolist()


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case and spaces": lambda text: text.upper().replace(",", ", "),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "a title and empty rows": lambda text: "Drive 7, Monday\n\n" + text.replace("\n", "\n,,,\n\n"),
    "columns reversed": lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    "rows reversed": lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_tables_as_people_save_them(recording, copy, form):
    for name in ("poses.csv", "boxes.csv"):
        edit(copy / name, SAVED_AS[form])
    assert contents(copy) == contents(recording)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("poses.csv", ",qw,", ",w,", "poses.csv: has no column qw"),
        ("poses.csv", "100.4", "nan", "poses.csv: line 3: x is 'nan'"),
        ("poses.csv", str(toy.START_NS), "1.7E+18", "line 2: timestamp .*spreadsheets round"),
        ("poses.csv", str(toy.START_NS), "1700000000.123456", "whole nanoseconds"),
        ("poses.csv", str(toy.START_NS), str(toy.START_NS + 10**9), "repeats timestamp"),
        ("poses.csv", ",1,0,0,0", ",0,0,0,0", "poses.csv: quaternion .* length 1"),
        ("poses.csv", "\n17", "\n16", "poses.csv: no pose within"),
        ("poses.csv", str(toy.START_NS), "#N/A", "line 2: timestamp is '#N/A'"),
        ("poses.csv", "50.5", "50,5", "line 2 has 9 values for 8 columns"),
        ("boxes.csv", "pedestrian", "walker", "boxes.csv: line 4: class is 'walker'"),
        ("rig.yaml", "version: 1", "version: 2", "rig.yaml: is format version 2"),
        ("rig.yaml", "version: 1", "lidar: {position: &p {x: 0, y: 0, z: 0}, orientation: {<<: *p, w: 0}}", "lidar: q"),
        ("rig.yaml", "fx:", "focal:", "camera 'back': .*unknown field `focal`"),
        ("rig.yaml", "width: 96", "width: 192", r"back.*png: the image is 96×64 but .* 192×64"),
        ("rig.yaml", "    fx:", "    distortion: {model: omni, coefficients: [0.1]}\n    fx:", "one of plumb_bob"),
        ("rig.yaml", "version: 1", "deep: " + "[" * 5000, "nests deeper"),
        ("rig.yaml", "version: 1", "loop: &a [*a]", "expands past"),
        ("rig.yaml", "version: 1", "classes: ['=1+1']", "start with a letter"),
        ("rig.yaml", "  left:", "  front:", "repeats the key 'front'"),
    ],
)
def test_bad_files_are_named_with_the_cause(copy, name, old, new, message):
    edit(copy / name, lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        contents(copy)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_truncated_image_is_named(copy, suffix):
    path = next((copy / "images/front").iterdir())
    encoded = cv2.imencode(suffix, cv2.imread(str(path)))[1].tobytes()
    path.unlink()
    path.with_suffix(suffix).write_bytes(encoded[: len(encoded) * 3 // 4])
    with pytest.raises(InputError, match=f"{path.stem}{suffix}: is not a whole"):
        contents(copy)


def test_labels_never_unpickle(copy):
    path = next((copy / "labels").iterdir())
    np.savez(path, semantics=np.array([print], dtype=object), instances=0, mask_camera=0)
    (scene,) = load_scenes(copy)
    with pytest.raises(InputError, match=f"{path.name}: array semantics holds object"):
        [scene.labels(index) for index in range(len(scene))]


def test_each_camera_gives_its_nearest_image_at_its_own_pose_or_is_absent(copy):
    shots = sorted((copy / "images/back").iterdir())
    shots[1].rename(shots[1].with_stem(str(int(shots[1].stem) + 100_000_000)))
    shots[3].unlink()
    (copy / "images/back/.DS_Store").touch()
    (scene,) = load_scenes(copy)
    assert len(scene) == 6
    assert sorted(scene[3].images) == ["front", "left", "right"]
    np.testing.assert_allclose(scene[1].views()["back"][1].position, [-0.3 + 0.08, 0, 1.5], atol=1e-9)


def test_own_classes_and_shared_yaml_blocks(tmp_path):
    (tmp_path / "rig.yaml").write_text("""
Classes: [floor, {name: person, thing: true}, {name: bin, thing: true, movable: false}, free]
cameras:
  01: &lens {width: 8, height: 4, FX: 1e1, fy: 10., cx: 4, cy: .5, position: {x: 0, y: 0, z: 1},
             orientation: {w: 1, x: 0, y: 0, z: 0}}
  Rear: {<<: *lens, width: 16}
""")
    rig = read_rig(tmp_path / "rig.yaml")
    assert (rig.classes.free, rig.classes.things, rig.classes.movable) == (3, (1, 2), (1,))
    assert {name: (lens.width, lens.fx) for name, lens in rig.cameras.items()} == {"01": (8, 10), "Rear": (16, 10)}


def test_choosing_scenes(copy):
    shutil.copytree(copy, copy.with_name("other"))
    assert [scene.name for scene in load_scenes(copy.parent)] == ["other", "toy"]
    assert [len(scene) for scene in load_scenes(copy.parent, ["toy"], slice(-2, None))] == [2]
    with pytest.raises(InputError, match="no scene 'third'; it has other, toy"):
        load_scenes(copy.parent, ["third"])
    with pytest.raises(InputError, match="range of frames is empty"):
        load_scenes(copy, frames=slice(9, 12))


def test_a_camera_never_vanishes_unremarked(copy, caplog):
    folder = (copy / "images/left").rename(copy / "images/port")
    with pytest.raises(InputError, match="no images for left, but has folders port"):
        contents(copy)
    for path in list(folder.rename(copy / "images/left").iterdir()):
        path.rename(path.with_stem(path.stem[:-6]))
    with pytest.raises(InputError, match="left: no image lies near any frame"):
        contents(copy)
    shutil.rmtree(copy / "images/left")
    assert len(contents(copy)) == 6 and "no images for left" in caplog.text


def test_even_a_lone_frame_leaves_out_boxes_and_sweeps_on_another_clock(copy, caplog):
    (copy / "frames.csv").write_text(f"timestamp\n{toy.START_NS}\n")
    edit(copy / "boxes.csv", lambda text: text.replace("\n17", "\n16"))
    for path in list((copy / "lidar").iterdir()):
        path.rename(path.with_name(f"16{path.name[2:]}"))
    (scene,) = load_scenes(copy)
    assert scene.points(0) is None and not len(scene.boxes(0).ids) and caplog.text.count("is left out") == 2


def test_a_stuff_class_is_found_however_its_accent_is_written():
    assert ClassSet(("mur", "chauss\u00e9e"), (), ()).stuff_id("Chausse\u0301e") == 1
