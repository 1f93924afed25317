import shlex
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from dataclasses import replace

import bags
import cv2
import numpy as np
import pytest
import toy
from scipy.spatial.transform import Rotation

import occstream
from occstream.bags.clouds import cloud_points
from occstream.bags.images import store_image
from occstream.data.images import read_image
from occstream.geometry.axes import BODY_FROM_OPTICAL
from occstream.geometry.lens import Lens
from occstream.geometry.poses import invert, rigid, transform, yaw_pose

CAMERA = toy.camera(0)
TIMES = [toy.START_NS + step * 10**8 for step in range(4)]
COLOUR = np.array([200, 120, 40], np.uint8)
PICTURE = np.tile(COLOUR, (CAMERA.height, CAMERA.width, 1))


def shift(x=0.0, y=0.0, z=0.0):
    return rigid(np.eye(3), (x, y, z))


def camera(topic="/camera/image_raw", frame="optical", picture=PICTURE, encoding="rgb8", **changes):
    images = [bags.image(topic, time, frame, picture, encoding) for time in TIMES]
    return [*images, bags.info(f"{topic.rpartition('/')[0]}/camera_info", TIMES[0], frame, CAMERA, **changes)]


def static(parent, child, pose):
    return [bags.link(TIMES[0], parent, child, pose, "/tf_static")]


def moving(parent="odom", child="base_link", write=bags.link, step=1.0, **options):
    return [write(time, parent, child, shift(step * at), **options) for at, time in enumerate(TIMES)]


MOUNT = static("base_link", "optical", CAMERA.ego_from_camera)
ROBOT = [*MOUNT, *moving()]


@pytest.fixture
def imported(command, tmp_path):
    """Imports messages or a bag. The scene has what was printed as `said`."""

    def call(source, *options, storage="mcap"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        bag = bags.write_entries(folder / "bag", source, storage) if isinstance(source, list) else source
        try:
            said = command("import", bag, "--out", folder / "out", *options)
        except SystemExit:
            assert not [path for path in folder.iterdir() if path != bag]
            raise
        scene = occstream.load_scenes(folder / "out")[0]
        scene.said = said
        return scene

    return call


def assert_same_drive(found, truth, tolerance=1e-6):
    assert found.timestamps_ns.tolist() == truth.timestamps_ns.tolist()
    for index, (own, true) in enumerate(zip(found, truth, strict=True)):
        assert np.allclose(own.world_from_ego, true.world_from_ego, atol=tolerance, rtol=0)
        assert np.allclose(found.points(index), truth.points(index), atol=tolerance + 1e-5)
        assert own.images.keys() == true.images.keys()
        for name, lens in true.cameras.items():
            assert np.allclose(own.cameras[name].ego_from_camera, lens.ego_from_camera, atol=tolerance)
            assert np.allclose(own.cameras[name].intrinsics, lens.intrinsics)
            assert np.median(np.abs(own.images[name].astype(int) - true.images[name])) <= 2


@pytest.mark.parametrize("storage", bags.STORAGES)
@pytest.mark.parametrize("other_way", [False, True])
def test_a_drive_comes_back_from_every_kind_of_bag(imported, recording, scene, tmp_path, storage, other_way):
    found = imported(bags.write_bag(tmp_path / "bag", recording, storage, compressed=other_way, odometry=other_way))
    assert_same_drive(found, scene)
    if other_way:
        name = f"images/left/{toy.START_NS}.png"
        assert (found.path / name).read_bytes() == (recording / name).read_bytes()


def test_bare_files_split_bags_and_bags_without_definitions(imported, recording, scene, tmp_path):
    humble = bags.drop_definitions(bags.write_bag(tmp_path / "humble", recording, "sqlite3"))
    (split := tmp_path / "split").mkdir()
    entries = sorted(bags.drive(recording), key=lambda entry: entry.time_ns)
    bags.write_entries(split / "b", entries[:30], "ros1"), bags.write_entries(split / "a", entries[30:], "ros1")
    for bag in (humble, humble / "humble.db3", bags.write_bag(tmp_path / "new", recording) / "new.mcap", split):
        assert_same_drive(imported(bag), scene)
    bags.write_entries(split / "c", [entries[0]._replace(time_ns=toy.START_NS + 10**12)], "ros1")
    with pytest.raises(SystemExit, match=r"c\.bag starts 99\d s after .* import each drive apart"):
        imported(split)


def mosaic(pattern):
    tile = COLOUR[["rgb".index(letter) for letter in pattern]].reshape(2, 2)
    return np.tile(tile, (CAMERA.height // 2, CAMERA.width // 2))


def stored(entry, folder):
    store_image(bags.message(entry.kind, entry.fields), folder / "1", size=(96, 64), bits=16, copy=True)
    return read_image(next(folder.iterdir())).astype(int)


def packed(*values):
    return np.tile(np.array(values, np.uint8), (64, 48)).reshape(64, 96, 2)


Y, U, V = 131, 81, 170  # COLOUR, by BT.601.
RAW = {
    "rgb8": PICTURE,
    "bgr8": PICTURE[..., ::-1],
    "8UC3": PICTURE[..., ::-1],
    "rgba8": np.dstack([PICTURE, PICTURE[..., 1]]),
    "bgra8": np.dstack([PICTURE[..., ::-1], PICTURE[..., 1]]),
    "rgb16": PICTURE.astype("<u2") * 256,
    "bgr16": (PICTURE[..., ::-1].astype(int) * 256).astype(">u2"),
    "bayer_grbg16": mosaic("grbg").astype("<u2") * 256,
    "yuv422": packed(U, Y, V, Y),
    "yuv422_yuy2": packed(Y, U, Y, V),
} | {f"bayer_{pattern}8": mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")}


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("encoding", RAW)
def test_raw_encodings_keep_their_colour(tmp_path, encoding, padding):
    assert np.abs(stored(bags.image("", 0, "", RAW[encoding], encoding, padding), tmp_path) - COLOUR).max() <= 3


@pytest.mark.parametrize(("encoding", "chroma"), [("nv12", (U, V)), ("nv21", (V, U))])
def test_planar_yuv_keeps_its_colour(tmp_path, encoding, chroma):
    entry = bags.image("", 0, "", np.vstack([np.full((64, 96), Y), np.tile(chroma, (32, 48))]).astype("u1"), encoding)
    entry.fields["height"] = 64
    assert np.abs(stored(entry, tmp_path) - COLOUR).max() <= 3


@pytest.mark.parametrize(
    ("kind", "suffix", "values"),
    [
        ("jpeg", ".jpg", PICTURE[..., ::-1]),
        ("rgb8; jpeg compressed bgr8", ".jpg", PICTURE[..., ::-1]),
        ("rgb8; png compressed rgb8", ".png", PICTURE),
        ("bayer_bggr8; png compressed ", ".png", mosaic("bggr")),
        ("tiff", ".tiff", PICTURE[..., ::-1]),
    ],
)
def test_compressed_images_keep_their_colour(tmp_path, kind, suffix, values):
    entry = bags.compressed_image("", 0, "", cv2.imencode(suffix, values)[1].tobytes(), kind)
    assert np.abs(stored(entry, tmp_path) - COLOUR).max() <= 3


def test_twelve_bits_in_sixteen_are_not_black_even_if_the_drive_starts_in_the_dark(imported):
    entries = camera(picture=np.full((64, 96), 3072, "<u2"), encoding="mono16")
    entries[0] = bags.image("/camera/image_raw", TIMES[0], "optical", np.full((64, 96), 160, "<u2"), "mono16")
    assert [frame.images["camera"][5, 5, 0] for frame in imported(ROBOT + entries)] == [10, 191, 191, 191]


@pytest.mark.parametrize(
    "layout", ["x:<f4 y:<f4 z:<f4", "ring:u1 z:<f8 time:<u4 x:<f8 y:<f8 tag:<u2", "y:>f4 x:>f4 pad:>i4 z:>f4"]
)
def test_clouds_of_any_layout_lose_only_the_beams_without_a_return(layout):
    points = np.array([[1, 2, 3], [np.nan] * 3, [0, 0, 0], [4, np.inf, 6], [0, 0, -2], [7.5, 8, 9]])
    entry = bags.cloud("", 0, "", points, layout, height=2, padding=5)
    assert cloud_points(bags.message(entry.kind, entry.fields)).tolist() == [[1, 2, 3], [0, 0, -2], [7.5, 8, 9]]


POINTS = np.array([[5, 1, 0.5], [4, -1, 2], [9, 0, 1]])
LOCAL = transform(invert(CAMERA.ego_from_camera), POINTS)
TWIST = Rotation.from_rotvec([0.02, -0.05, 0.03]).as_matrix()
P = np.array([[50, 0, 45, 0], [0, 52, 30, 0], [0, 0, 1, 0.0]])


def through(matrix, points):
    image = np.column_stack([points, np.ones(len(points))]) @ matrix.T
    return image[:, :2] / image[:, 2:]


def pixels_in(scene, name="camera"):
    return scene.rig.cameras[name].project(POINTS)[0]


@pytest.mark.parametrize("storage", ["ros1", "mcap"])
def test_raw_topics_take_k_and_d_and_rectified_ones_p_and_r(imported, storage):
    calibration = {"d": [-0.2, 0.05, 0.001, 0.002, 0], "r": TWIST, "p": P}
    raw = cv2.projectPoints(LOCAL, np.zeros(3), np.zeros(3), CAMERA.matrix, np.array(calibration["d"]))[0][:, 0]
    assert np.allclose(pixels_in(imported(ROBOT + camera(**calibration), storage=storage)), raw, atol=1e-4)
    for topic, options in (("/camera/image_rect_color", ()), ("/camera/image", ("--rectified", "yes"))):
        scene = imported(ROBOT + camera(topic, **calibration), *options, storage=storage)
        assert np.allclose(pixels_in(scene), through(P, LOCAL @ TWIST.T), atol=1e-4)


def test_a_fisheye_without_coefficients_stays_a_fisheye(imported):
    scene = imported(ROBOT + camera(distortion_model="equidistant", d=[0] * 4))
    assert scene.rig.cameras["camera"].lens == Lens("equidistant", [0] * 4)


@pytest.mark.parametrize("own_frame", [False, True])
def test_a_stereo_baseline_counts_once(imported, own_frame):
    right = P @ shift(-0.12)
    entries = ROBOT + static("optical", "second", invert(rigid(TWIST)) @ shift(0.12) @ rigid(TWIST.T))
    entries += camera("/stereo/left/image_rect", r=TWIST, p=P)
    entries += camera("/stereo/right/image_rect", "second" if own_frame else "optical", r=TWIST.T, p=right)
    assert np.allclose(pixels_in(imported(entries), "right"), through(right, LOCAL @ TWIST.T), atol=1e-4)


def test_binning_a_window_and_resizing_keep_points_on_their_content(imported):
    window = {"roi": {"x_offset": 8, "y_offset": 4, "width": 80, "height": 48}, "binning_x": 2, "binning_y": 4}
    full = CAMERA.project(POINTS)[0]
    scene = imported(ROBOT + camera(picture=PICTURE[:12, :40], **window))
    assert np.allclose(pixels_in(scene), (full - (8.5, 5.5)) / (2, 4), atol=1e-4)  # The first bin's centre.
    halved = ROBOT + camera(picture=PICTURE[::2, ::2])
    with pytest.raises(SystemExit, match=r"for images of 96×64, but they are 48×32.*--resized"):
        imported(halved)
    assert np.allclose(pixels_in(imported(halved, "--resized")), (full - 0.5) / 2, atol=1e-4)


def test_a_frame_with_body_axes_and_ros1_slashes(imported):
    body = CAMERA.ego_from_camera @ invert(BODY_FROM_OPTICAL)
    entries = moving("/odom", "/base_link") + camera(frame="/camera_link")
    entries += [bags.link(time, "base_link", "camera_link", body) for time in TIMES]
    assert np.allclose(imported(entries, storage="ros1").rig.cameras["camera"].ego_from_camera, CAMERA.ego_from_camera)


def test_the_ego_origin_goes_to_the_ground(imported):
    floor = np.random.default_rng(0).uniform((-8, -8, -0.01), (8, 8, 0.01), (3000, 3))
    world = np.vstack(
        [floor[:1000], transform(shift(z=2.6), floor), transform(shift(z=0.8), floor / 10)]
    )  # With a ceiling and a roof.
    ego_from_lidar, raised = yaw_pose(np.pi / 2, (0.2, 0, 1.2)), shift(z=-0.35)
    entries = static("base_link", "optical", raised @ CAMERA.ego_from_camera) + moving() + camera()
    lidar = static("base_link", "lidar", raised @ ego_from_lidar)
    lidar += [bags.cloud("/points", time, "lidar", transform(invert(ego_from_lidar), world)) for time in TIMES]
    for more, options in (
        (lidar, ()),
        (static("base_link", "base_footprint", raised), ()),
        ([], ("--base-height", 0.35)),
    ):
        scene = imported(entries + more, *options)
        assert np.allclose(scene.rig.cameras["camera"].position, CAMERA.position, atol=0.005)
        assert np.allclose(scene.world_from_ego(2), shift(2, 0, -0.35), atol=0.005)
    assert "assumed" in imported(entries).said
    both = entries + lidar + static("base_link", "base_footprint", raised)
    assert "as base_footprint shows" in imported(both, "--base-frame", "base_link").said
    with pytest.raises(SystemExit, match=r"axle of left_wheel is at z = 0\.00 .*--base-height"):
        imported(entries + static("base_link", "left_wheel", shift(y=0.3)))


def test_poses_come_from_odom_unless_another_world_is_asked_for(imported):
    corrections = [bags.link(TIMES[at], "map", "odom", shift(y=at)) for at in (0, 3)]
    entries = ROBOT + corrections + camera() + static("base_link", "imu", yaw_pose(1, (1, 0, 0)))
    entries += moving("start", "imu", bags.odometer, step=2)
    assert np.allclose(imported(entries).world_from_ego(1), shift(1))
    assert np.allclose(imported(entries, "--world-frame", "map").world_from_ego(1), shift(1, 1))
    expected = shift(2) @ invert(yaw_pose(1, (1, 0, 0)))
    assert np.allclose(imported(entries, "--odometry", "odom").world_from_ego(1), expected)
    assert np.allclose(imported(MOUNT + camera(), "--world-frame", "base_link").world_from_ego(3), np.eye(4))


def test_what_is_left_out_is_counted(imported):
    jpeg = cv2.imencode(".jpg", PICTURE)[1].tobytes()
    shots = [(TIMES[0] - 10**9, jpeg), (TIMES[0], jpeg), (TIMES[0], jpeg), (TIMES[1], jpeg[:-9]), (TIMES[2], jpeg)]
    entries = [
        bags.compressed_image("/camera/image_raw/compressed", time, "optical", data, "jpeg") for time, data in shots
    ]
    entries += camera("/depth/image_raw", picture=np.ones((64, 96), "<f4"), encoding="32FC1") + camera()
    scene = imported(ROBOT + entries + [bags.image("/debug/plot", TIMES[0], "", PICTURE, "rgb8")])
    assert scene.timestamps_ns.tolist() == [TIMES[0], TIMES[2]]
    for cause in ("no pose at its stamp", "its stamp repeats", "cut short", "it holds depth", "plot: no CameraInfo"):
        assert cause in scene.said


def stamped(entries, time_ns):
    return [entry._replace(fields=entry.fields | bags.header(time_ns, "optical")) for entry in entries]


CLOUDS = [bags.cloud(topic, TIMES[0], "base_link", POINTS) for topic in ("/top", "/rear")]
AMBIGUOUS = {
    "/camera/image_raw or /camera/image_rect": (
        ROBOT + camera() + camera("/camera/image_rect"),
        ("--cameras", "camera=/camera/image_rect"),
    ),
    "--lidar .*: /rear, /top": (ROBOT + camera() + CLOUDS, ("--lidar", "none")),
    "--odometry: /gps, /odom": (
        MOUNT + camera() + moving(write=bags.odometer) + moving(write=bags.odometer, topic="/gps", step=3),
        ("--odometry", "/odom"),
    ),
    "--world-frame: earth, local": (
        MOUNT + camera() + moving("local") + moving("earth", "local"),
        ("--world-frame", "local"),
    ),
    "--base-frame: body, optical": (
        static("body", "optical", CAMERA.ego_from_camera) + moving(child="body") + camera(),
        ("--base-frame", "body"),
    ),
    "TOPIC,INFO, from /calibration/camera_info": (
        ROBOT + camera(frame="")[:-1] + camera("/calibration/image")[-1:],
        ("--cameras", "/camera/image_raw,/calibration/camera_info"),
    ),
}


@pytest.mark.parametrize("listed", AMBIGUOUS)
def test_choices_are_listed_and_can_be_made(imported, listed):
    entries, options = AMBIGUOUS[listed]
    with pytest.raises(SystemExit, match=listed):
        imported(entries)
    frame = imported(entries, *options)[2]
    assert list(frame.images) == ["camera"] and np.allclose(frame.world_from_ego, shift(2))


ZOOMED = bags.info("/camera/camera_info", TIMES[2], "optical", replace(CAMERA, fx=80))
REFUSED = {
    "no CameraInfo messages": ROBOT + camera()[:-1],
    "has no transforms": camera(),
    "has no poses of base_link": MOUNT + camera(),
    "no transform leads from 'base_link' to frame 'optical'": moving() + camera(),
    "base_link → optical moves": moving() + moving("base_link", "optical") + camera(),
    "K is zero": ROBOT + camera(k=np.zeros(9)),
    "distortion model is 'double_sphere'": ROBOT + camera(distortion_model="double_sphere", d=[0.1]),
    "calibration changes": [*ROBOT, *camera(), ZOOMED],
    "changes at 17": [*ROBOT, *camera(), bags.info("/camera/camera_info", TIMES[2], "optical", CAMERA, p=np.ones(12))],
    "'yuv410' is not read": ROBOT + camera(encoding="yuv410"),
    "are not 96×64 of rgba8": ROBOT + camera(encoding="rgba8"),
    r"start at 0\.000 s, and the poses' run from 1700000000": ROBOT + stamped(camera(), 0),
    "its stamp repeats": ROBOT + stamped(camera(), TIMES[0]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bag_that_cannot_be_used_says_why_and_leaves_nothing(imported, cause):
    with pytest.raises(SystemExit, match=f"bag: .*{cause}"):
        imported(REFUSED[cause])


@pytest.mark.parametrize("storage", bags.STORAGES)
def test_a_bag_that_was_cut_short_is_named(imported, tmp_path, storage):
    bag = bags.write_entries(tmp_path / "cut", ROBOT + camera(), storage)
    file = bag if bag.is_file() else next(bag.glob("cut.*"))
    file.write_bytes(file.read_bytes()[:40_000])
    with pytest.raises(SystemExit, match=r"cannot read cut.*reindex"):
        imported(bag)


def test_names_stay_inside_the_recording_and_data_is_never_overwritten(imported, command, tmp_path):
    scene = imported(ROBOT + camera("/../../up/image"))
    assert [path.name for path in (scene.path / "images").iterdir()] == ["______up"]
    with pytest.raises(SystemExit, match="names a folder"):
        imported(ROBOT + camera(), "--cameras", "../up=/camera/image_raw")
    with pytest.raises(SystemExit, match="is there already"):
        command("import", scene.path.parent / "bag", "--out", scene.path)
    assert len(scene[0].images) == 1


@pytest.mark.parametrize("storage", bags.STORAGES)
def test_memory_stays_flat(command, tmp_path, storage):
    large, peaks = CAMERA.resized(384, 256), []
    for count in (20, 70):
        times = [TIMES[0] + step * 10**6 for step in range(count)]
        picture = np.zeros((256, 384, 3), np.uint8)
        entries = [bags.image("/camera/image", time, "optical", picture, "rgb8") for time in times]
        entries += [*ROBOT, bags.info("/camera/camera_info", TIMES[0], "optical", large)]
        bag = bags.write_entries(tmp_path / f"bag{count}", entries, storage)
        tracemalloc.start()
        command("import", bag, "--out", tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        shutil.rmtree(tmp_path / "out")
    assert peaks[1] - peaks[0] < 0.3 * 50 * picture.nbytes


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['rosbags'] = None; from occstream.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "import", "a.bag", "--out", "b"], capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stderr.endswith("pip install 'occstream[ros]'\n")


def test_two_runs_of_a_restarted_clock_are_not_shuffled_together(imported):
    entries = []
    for received, step in enumerate([*range(4), *range(4)]):
        time = TIMES[0] + step * 10**9 + received
        both = bags.link(time, "odom", "base_link", shift(received)), *stamped(camera()[:1], time)
        entries += [entry._replace(time_ns=TIMES[0] + received * 10**9) for entry in both]
    with pytest.raises(SystemExit, match=r"stamps go back from 1700000003\.123 to 1700000000\.123 s"):
        imported([*MOUNT, *entries, camera()[-1]])


def test_radtan_is_plumb_bob_and_a_change_of_distortion_alone_is_refused(imported):
    entries = ROBOT + camera(distortion_model="radtan", d=[-0.1, 0.02, 0, 0])
    assert imported(entries).rig.cameras["camera"].lens == Lens("plumb_bob", [-0.1, 0.02])
    later = bags.info("/camera/camera_info", TIMES[2], "optical", CAMERA, distortion_model="radtan", d=[-0.3, 0, 0, 0])
    with pytest.raises(SystemExit, match="the calibration changes"):
        imported([*entries, later])


def test_the_suggested_command_can_be_pasted(command, tmp_path):
    said = command("import", bags.write_entries(tmp_path / "bag", ROBOT + camera()), "--out", tmp_path / "my drive")
    assert command(*shlex.split(said.partition("Next: occstream")[2])[:2]).startswith("my drive: 4 frames")


@pytest.mark.parametrize("kind", ["jpeg", "rgb8; jpeg compressed rgb8"])
def test_compressed_images_that_later_commands_would_refuse_are_left_out(imported, kind):
    noise = np.random.default_rng(0).integers(0, 256, PICTURE.shape, np.uint8)
    whole, small = (cv2.imencode(".jpg", picture)[1].tobytes() for picture in (noise, noise[:32]))
    contents = [whole[:3000] + bytes(5000), whole, small, whole[:3] + bytes(50) + whole[-2:], whole]
    shots = [
        bags.compressed_image("/camera/image_raw/compressed", TIMES[0] + at * 10**8, "optical", content, kind)
        for at, content in enumerate(contents)
    ]
    scene = imported([*ROBOT, *shots, camera()[-1]])
    assert [frame.timestamp_ns - TIMES[0] for frame in scene] == [10**8, 4 * 10**8]
    assert "96×32, unlike the first" in scene.said and "cut short" in scene.said


def test_a_chosen_topic_whose_messages_are_lost_is_named(imported, tmp_path):
    bag = bags.write_entries(tmp_path / "bag", ROBOT + camera(), "sqlite3")
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.executescript("DELETE FROM messages WHERE length(data) > 10000")
    with pytest.raises(SystemExit, match="lists messages on /camera/image_raw but holds none"):
        imported(bag, "--cameras", "/camera/image_raw,/camera/camera_info")
