import re
import shutil
from dataclasses import replace

import cv2
import layouts
import numpy as np
import pytest
import toy
import yaml
from planting import HALF_ROLL, MISTAKES, SUBJECTS, plant, scaled, xyzw_as_wxyz

import occstream
from occstream.checking.checks import check_scene
from occstream.checking.overlay import X_COLOUR, Y_COLOUR
from occstream.data.images import read_image
from occstream.data.rig import read_rig
from occstream.data.writing import write_boxes, write_image, write_poses, write_rig, write_table
from occstream.geometry.ground_plane import find_ground
from occstream.geometry.lens import Lens
from occstream.geometry.poses import invert, rigid, transform, yaw_pose
from occstream.simulation.scene import EGO_FROM_LIDAR, SimulatedScene

TIMES = [toy.START_NS + frame * toy.INTERVAL_NS for frame in range(6)]


def write_drive(folder, seed, *, varied=False, width=256):
    """A simulated drive without labels, whose LiDAR is turned so that every mistake changes it."""
    scene = SimulatedScene("drive", [seed], 0.5 * np.arange(4), image_width=width, varied=varied)
    times, turn = scene.timestamps_ns.tolist(), yaw_pose(0.6)
    (folder / "lidar").mkdir(parents=True)
    for index, time in enumerate(times):
        for name, image in scene.frame(index).images.items():
            write_image(folder / "images" / name / f"{time + scene.rig.delays_ns[name]}.jpg", image)
        np.savez(folder / "lidar" / f"{time}.npz", points=transform(invert(turn), scene.sweep(index)[0]))
    write_rig(folder / "rig.yaml", scene.rig.cameras, EGO_FROM_LIDAR @ turn)
    write_table(folder / "frames.csv", ["timestamp"], zip(times))
    write_poses(folder / "poses.csv", ((time, scene.pose_at(time)) for time in range(times[0], times[-1] + 1, 10**8)))
    write_boxes(folder / "boxes.csv", ((time, scene.world_boxes(i)) for i, time in enumerate(times)), scene.classes)
    return folder


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    return write_drive(tmp_path_factory.mktemp("check") / "drive", 3)


@pytest.fixture(scope="module")
def robot(drive, tmp_path_factory):
    """The same drive at a sixth of the size: cameras 0.3 m above the ground."""
    small, folder = scaled(1 / 6), tmp_path_factory.mktemp("check") / "robot"
    plant(drive, folder, cameras=small, lidar=small, poses=small, points=lambda points: points / 6)
    (folder / "boxes.csv").unlink()
    with (folder / "rig.yaml").open("a") as file:
        file.write("grid: {shape: [200, 200, 16], voxel_size: 0.1, origin: [-10, -10, -0.2]}\n")
    return folder


def found(folder):
    findings = check_scene(occstream.load_scenes(folder)[0]).findings
    return findings.errors, findings.warnings


def test_sound_data_raises_no_alarm(command, recording, drive, robot, tmp_path):
    varied = [write_drive(tmp_path / str(seed), seed, varied=True, width=64) for seed in range(2)]
    far_away = plant(drive, tmp_path / "utm", poses=lambda pose: yaw_pose(2, (5e5, 4e6, 300)) @ pose)
    (far_away / "boxes.csv").unlink()
    for folder in (recording, drive, robot, far_away, *varied):
        assert command("check", folder).endswith("No problems found in 1 scene\n")


def test_sweeps_without_a_finite_point_are_an_error(drive, tmp_path):
    errors, _ = found(plant(drive, tmp_path / "blind", points=lambda points: points * np.nan))
    assert len(errors) == 1 and "no finite point" in errors[0]


def test_real_data_raises_no_alarm(command, street):
    assert command("check", street, "--frames", "48:").endswith("No problems found in 1 scene\n")
    assert command("check", street).endswith("No problems found in 1 scene\n")
    assert command("check", street.with_name("nuscenes")).endswith("No problems found in 2 scenes\n")


def test_benchmarks_are_checked_too(command, tmp_path):
    layouts.write_nuscenes(tmp_path / "nuscenes", {"scene-0001": layouts.drive(1)})
    layouts.write_waymo(tmp_path / "waymo", {"val": {0: layouts.drive(1)}})
    for root, pattern in ((tmp_path / "nuscenes", "samples/*/*.jpg"), (tmp_path / "waymo", "kitti_format/*/image_0/*")):
        assert "No problems" in command("check", root, "--out", tmp_path / "a.png")
        (image := sorted(root.glob(pattern))[-1]).unlink()
        with pytest.raises(SystemExit, match=f"1 error .*{image.stem}.*No such file"):
            command("check", root)


@pytest.mark.parametrize(("part", "words"), MISTAKES)
def test_a_planted_mistake_is_named_and_nothing_else_is_blamed(drive, tmp_path, part, words):
    errors, warnings = found(plant(drive, tmp_path / "wrong", **{part: MISTAKES[part, words]}))
    assert errors and all(SUBJECTS[part] in text and words in text for text in errors + warnings)


@pytest.mark.parametrize("part", ["cameras", "lidar", "poses"])
@pytest.mark.parametrize("words", ["inverted", "other order", "millimetres"])
def test_mistakes_are_named_on_a_small_robot(robot, tmp_path, part, words):
    errors, warnings = found(plant(robot, tmp_path / "wrong", **{part: MISTAKES[part, words]}))
    assert errors and all(SUBJECTS[part] in text and words in text for text in errors + warnings)


@pytest.mark.parametrize("name", ["front_left", "front_right", "back", "back_right"])
def test_one_wrong_camera_is_named_alone(drive, tmp_path, name):
    (error,), warnings = found(plant(drive, tmp_path / "wrong", cameras=xyzw_as_wxyz, only=name))
    assert f"camera {name!r}" in error and "other order" in error and not warnings


def test_several_mistakes_are_all_named(drive, tmp_path):
    wrong = plant(drive, tmp_path / "wrong", cameras=lambda pose: scaled(1000)(invert(pose)), lidar=invert)
    (wrong / "poses.csv").unlink()
    text = "\n".join(found(wrong)[0])
    for cause in ("poses.csv: No such file", "'back'.*millimetres", "'back'.*inverted", "LiDAR .*inverted"):
        assert re.search(cause, text)


def test_the_images_clear_a_camera_that_really_hangs_upside_down(drive, tmp_path):
    folder = shutil.copytree(drive, tmp_path / "hung")
    rig = read_rig(folder / "rig.yaml")
    own = rig.cameras["front"]
    turned = {"cx": own.width - 1 - own.cx, "cy": own.height - 1 - own.cy}
    hung = replace(own, ego_from_camera=own.ego_from_camera @ yaw_pose(np.pi), **turned)
    write_rig(folder / "rig.yaml", rig.cameras | {"front": hung}, rig.ego_from_lidar)
    assert "'front' is rolled by 1" in found(folder)[0][0]
    for file in (folder / "images/front").iterdir():
        write_image(file, read_image(file)[::-1, ::-1])
    assert found(folder) == ([], [])


@pytest.mark.parametrize("with_lidar", [True, False])
def test_the_sensors_tell_driving_backwards_from_turned_poses(drive, tmp_path, with_lidar):
    turn = yaw_pose(np.pi)
    wrong = plant(drive, tmp_path / "wrong", poses=lambda pose: pose @ turn)
    reversing = plant(wrong, tmp_path / "reversing", cameras=lambda pose: turn @ pose, lidar=lambda pose: turn @ pose)
    for folder in () if with_lidar else (wrong, reversing):
        (folder / "lidar").unlink()
    assert "drives backwards" in found(wrong)[0][0] and found(reversing) == ([], [])


def test_an_origin_above_the_ground_is_measured(drive, tmp_path):
    lowered = rigid(np.eye(3), (0, 0, -0.5))
    (error,), _ = found(plant(drive, tmp_path / "axle", cameras=lowered.__matmul__, lidar=lowered.__matmul__))
    assert float(re.search(r"Add (\S+) m to its z", error)[1]) == pytest.approx(0.5, abs=0.05)


def test_a_level_scan_or_walls_are_not_taken_for_the_ground():
    around, mount = np.linspace(0, 2 * np.pi, 900), rigid(np.eye(3), (0, 0, 1))
    ring = 3 * np.column_stack([np.cos(around), np.sin(around), 0 * around])
    walls = np.vstack([ring + np.array([0, 0, z]) for z in np.linspace(-0.7, 0.7, 16)])
    assert find_ground([ring], mount) is None and find_ground([walls], mount) is None


def retime(path, change):
    if path.is_dir():
        for file in list(path.iterdir()):
            file.rename(file.with_stem(str(change(int(file.stem)))))
    else:
        path.write_text(re.sub(r"(?m)^\d+", lambda time: str(change(int(time[0]))), path.read_text()))


@pytest.mark.parametrize("part", ["poses.csv", "images/left", "lidar", "boxes.csv", "labels"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda time: time // 1000, "look like microseconds"),
        (lambda time: time + 37 * 10**9, "37.00 s ahead of"),
        (lambda time: time - 1_200_000_000, "1.20 s behind"),
    ],
)
def test_a_clock_mismatch_is_named(copy, part, change, words):
    retime(copy / part, change)
    assert any(f"{part}: " in text and words in text for text in found(copy)[0])


@pytest.mark.parametrize("part", ["lidar", "boxes.csv"])
def test_microseconds_are_noticed_on_a_clock_that_starts_at_zero(copy, part):
    for each in (*copy.glob("images/*"), *copy.glob("*.csv"), copy / "lidar", copy / "labels"):
        retime(each, lambda time: time - toy.START_NS)
    assert found(copy) == ([], [])
    retime(copy / part, lambda time: time // 1000)
    assert any(f"{part}: its timestamps look like microseconds" in text for text in found(copy)[0])
    with pytest.raises(occstream.InputError, match=f"{part}: .*use nanoseconds"):
        occstream.load_scenes(copy)[0].sweep_times_ns()


def test_a_camera_out_of_step_is_not_missing_an_image(copy):
    retime(copy / "images/left", lambda time: time + 300_000_000)
    assert found(copy) == ([], [])


def drop_lines(path, lines):
    kept = path.read_text().splitlines()
    del kept[lines]
    path.write_text("\n".join(kept))


def change_camera(folder, **changes):
    rig = yaml.safe_load((folder / "rig.yaml").read_text())
    rig["cameras"]["front"] |= changes
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig))


def change_text(path, pattern, new):
    path.write_text(re.sub(pattern, new, path.read_text()))


def unlink(folder, pattern):
    for file in folder.glob(pattern):
        file.unlink()


ERRORS = {
    "no images for left, but has folders lft": lambda at: (at / "images/left").rename(at / "images/lft"),
    r"is 96×64 but camera 'front' .* 5 more frames": lambda at: change_camera(at, width=100),
    "not a whole JPEG or PNG": lambda at: (at / f"images/left/{TIMES[2]}.png").write_bytes(b"PNG"),
    r"lidar/\d+\.npz: .*zip": lambda at: (at / f"lidar/{TIMES[2]}.npz").write_bytes(b""),
    r"labels/\d+\.npz: has no array": lambda at: np.savez(at / f"labels/{TIMES[2]}.npz"),
    "poses end 1 s before the last frame": lambda at: drop_lines(at / "poses.csv", slice(-2, None)),
    "focal length is in millimetres": lambda at: change_camera(at, fx=2.8, fy=2.8),
    "degrees; give radians": lambda at: change_text(at / "boxes.csv", r"(?m),0$", ",90"),
    "boxes in the world frame": lambda at: change_text(at / "poses.csv", r",50\.5,", ",5050.5,"),
    "no file has a frame's exact time": lambda at: retime(at / "labels", lambda time: time + 1000),
}
WARNINGS = {
    f"left: has no image for 1 of 6 frames, the first being {TIMES[2]}": lambda at: unlink(at, f"*/left/{TIMES[2]}.*"),
    f"labels/{TIMES[2]}.npz: is missing": lambda at: unlink(at, f"labels/{TIMES[2]}.*"),
    "4 of 6 frames have no LiDAR sweep": lambda at: [unlink(at, f"lidar/{time}.*") for time in TIMES[2:]],
    f"the longest is 1 s, after frame {TIMES[1]}": lambda at: unlink(at, f"images/*/{TIMES[2]}.*"),
    "poses.csv: has a gap of 1.5 s": lambda at: drop_lines(at / "poses.csv", slice(3, 5)),
    "jumps by 20.0 m": lambda at: change_text(at / "poses.csv", r",102\.0,", ",122.0,"),
    "intrinsics are for another size": lambda at: change_camera(at, cx=95, cy=63),
}


@pytest.mark.parametrize("words", [*ERRORS, *WARNINGS])
def test_a_fault_in_the_files_is_reported_once(copy, words):
    (ERRORS | WARNINGS)[words](copy)
    errors, warnings = found(copy)
    (text,) = errors + warnings
    assert re.search(words, text) and bool(errors) == (words in ERRORS)


def test_the_command_goes_on_past_a_broken_recording_and_still_draws(command, capsys, recording, tmp_path):
    (plant(recording, tmp_path / "a") / "rig.yaml").write_text("cameras: [")
    plant(recording, tmp_path / "b", cameras=lambda pose: pose @ HALF_ROLL, poses=scaled(1000))
    plant(recording, tmp_path / "c")
    with pytest.raises(SystemExit, match=r"errors and \d+ warnings in 3 scenes.*a/rig\.yaml"):
        command("check", tmp_path, "--out", tmp_path / "check.png")
    said = capsys.readouterr().out
    assert "a: cannot be opened" in said and "millimetres" in said and "c: 6 frames, 4 cameras; LiDAR in 6" in said
    assert cv2.imread(str(tmp_path / "check.png")).shape[1] > 1280
    with pytest.raises(SystemExit, match=r"1 error and 0 warnings in 2 scenes"):
        command("check", tmp_path, "--scenes", "A", "C")


@pytest.mark.parametrize("lens", [None, Lens("plumb_bob", [-0.2, 0.05]), Lens("equidistant", [0.02])])
def test_the_overlay_puts_the_axes_a_point_and_a_box_where_the_lens_does(command, tmp_path, lens):
    camera = replace(toy.camera(0, 640, 480), lens=lens).moved(yaw_pose(0.5, (-6, -2, 0)))
    folder, world_from_ego = tmp_path / "scene", yaw_pose(1, (30, 40, 0))
    write_rig(folder / "rig.yaml", {"front": camera}, yaw_pose(np.pi / 2, (0, 0, 2)))
    write_poses(folder / "poses.csv", [(TIMES[0], world_from_ego)])
    write_image(folder / f"images/front/{TIMES[0]}.jpg", np.zeros((480, 640, 3), np.uint8))
    (folder / "lidar").mkdir()
    np.savez(folder / f"lidar/{TIMES[0]}.npz", points=[[4, 2, 2]])
    x, y, z = transform(world_from_ego, np.array([0, -2, 4]))
    (folder / "boxes.csv").write_text(
        f"timestamp,track,class,x,y,z,length,width,height,yaw\n{TIMES[0]},1,car,{x},{y},{z},2,1,1,1"
    )
    command("check", folder, "--out", tmp_path / "check.png")
    picture = read_image(tmp_path / "check.png")[26:].astype(int)

    def around(*point):
        column, row = camera.project(np.array([point]))[0][0].round().astype(int)
        return picture[row - 1 : row + 2, column - 1 : column + 2]

    assert np.abs(around(3, 0, 0)[1, 1] - X_COLOUR).max() < 30 and np.abs(around(0, 3, 0)[1, 1] - Y_COLOUR).max() < 30
    assert around(-2, 4, 4).any() and not around(-2, 3.7, 4).any()
    assert around(-1, -1.5, 4.5).any() and not around(-1, -1.2, 4.5).any()


def test_the_picture_replaces_an_earlier_one_but_no_other_file(command, copy):
    image = next(copy.glob("images/front/*.png"))
    before = image.read_bytes()
    with pytest.raises(SystemExit, match="not made by `occstream check`"):
        command("check", copy, "--out", image)
    assert image.read_bytes() == before
    for frames in (":1", "-1:"):
        command("check", copy, f"--frames={frames}", "--out", copy / "check.png")
        before, earlier = read_image(copy / "check.png").tobytes(), before
        assert before != earlier


@pytest.mark.parametrize("frame", ["world", "ego", "LiDAR's"])
def test_boxes_in_a_moving_frame_are_named_even_where_odometry_starts_at_the_origin(drive, tmp_path, frame):
    (scene,) = occstream.load_scenes(drive)
    start = yaw_pose(0.5, (3, 2, 0)) @ invert(scene.world_from_ego(0))
    folder = plant(drive, tmp_path / "odom", poses=lambda pose: start @ pose)
    (folder / "boxes.csv").unlink()
    fixed = {"ego": np.eye(4), "LiDAR's": invert(scene.ego_from_lidar)}
    boxes = (scene.boxes(i).moved(fixed.get(frame, start @ scene.world_from_ego(i))) for i in range(len(scene)))
    write_boxes(folder / "boxes.csv", zip(scene.timestamps_ns.tolist(), boxes, strict=True), scene.classes)
    errors, warnings = found(folder)
    assert [f"in the {frame} frame;" in text for text in errors + warnings] == [True] * (frame != "world")
