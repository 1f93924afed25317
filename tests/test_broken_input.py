"""Damaged files, bad live arrays, and input past the limits."""

import io
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

from occstream import Frame, InputError, Lens
from occstream.data.images import read_image
from occstream.data.poses import read_trajectory
from occstream.data.rig import read_rig
from occstream.files import read_arrays
from occstream.geometry.poses import yaw_pose
from occstream.model.files import BUNDLED_MODEL, read_description

PICTURE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
JPEGS = {"plain": [], "progressive": [cv2.IMWRITE_JPEG_PROGRESSIVE, 1], "restarts": [cv2.IMWRITE_JPEG_RST_INTERVAL, 2]}
RIG = """cameras:
  front:
    width: 96
    height: 64
    fx: 50
    fy: 50
    cx: 48
    cy: 32
    position: {x: +1, y: 0, z: 1.5}
    orientation: {w: 1, x: 0, y: 0, z: 0}
"""


@pytest.mark.parametrize("kind", JPEGS)
def test_a_cut_jpeg_is_refused_even_if_it_was_padded_or_closed(tmp_path, kind):
    whole, path = cv2.imencode(".jpg", PICTURE, JPEGS[kind])[1].tobytes(), tmp_path / "image.jpg"
    for cut in (whole[: len(whole) * tenths // 10] for tenths in (3, 6, 9)):
        for content in (cut, cut.ljust(len(whole), b"\0"), cut + whole[-2:]):
            path.write_bytes(content)
            with pytest.raises(InputError, match=r"image\.jpg: is not a whole .* replace or remove it"):
                read_image(path)


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_whole_jpeg_may_end_in_grey_and_be_padded(tmp_path, kind, channels):
    picture = np.vstack([PICTURE, np.full_like(PICTURE, 128)])[..., :channels]
    (tmp_path / "image.jpg").write_bytes(cv2.imencode(".jpg", picture, JPEGS[kind])[1].tobytes() + bytes(100))
    assert (read_image(tmp_path / "image.jpg")[-32:] == 128).all()


@settings(max_examples=100)
@given(st.sampled_from([np.savez, np.savez_compressed]), st.integers(-100, 180), st.integers(1, 255), st.booleans())
def test_a_damaged_archive_is_refused_or_reads_as_before(tmp_path_factory, save, place, bits, cut):
    save(stream := io.BytesIO(), a=np.arange(2000))
    content, path = bytearray(stream.getvalue()), tmp_path_factory.getbasetemp() / "damaged.npz"
    content[place] ^= bits
    path.write_bytes(content[:place] if cut else content)
    try:
        assert np.array_equal(read_arrays(path, ["a"])["a"], np.arange(2000))
    except InputError as error:
        assert str(error).startswith(str(path))


@settings(max_examples=60)
@given(st.integers(0, 170), st.integers(0, 3), st.text(",;\"'#&*!?:-[]{}.0e \t\n\0é", max_size=4))
def test_a_slip_in_a_text_file_is_never_a_crash(tmp_path_factory, place, lost, typed):
    poses = "timestamp,x,y,z,qw,qx,qy,qz\n" + "".join(f"{toy.START_NS + n},{n}.5,0,0,1,0,0,0\n" for n in range(4))
    for name, text, read in (("rig.yaml", RIG, read_rig), ("poses.csv", poses, read_trajectory)):
        (path := tmp_path_factory.getbasetemp() / name).write_text(text[:place] + typed + text[place + lost :], "utf-8")
        with suppress(InputError):
            read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RIG, "", "holds no `key: value` lines"),
        ("cameras:", "My rig\ncameras:", "line 2 is not valid YAML .* start a title with #"),
        ("cameras:", "camera:", "unknown field `camera`; expected version, cameras"),
        ("fx: 50", "fx: 50,5", "line 5 has 50,5; write decimals with a point"),
        ("1.5", "1,5", "line 9 has the number 5 as a key; write decimals with a point"),
        ("fx: 50", "fx: 50\n    distortion: {model: equidistant, coefficients: [0,1, 0,2]}", "all whole numbers"),
        ("fx: 50", "fx: !!float fifty", "line 5 has 'fifty', which is no float"),
        ("fx: 50", "fx: 1.0e+300", r"fx is 1e\+300"),
        ("cameras:", "grid: {voxel_size: 400}\ncameras:", "voxel_size is 400"),
        ("cameras:", "classes: ['a;=1+1']\ncameras:", "have no ;"),
    ],
)
def test_a_mistake_in_the_rig_is_named(tmp_path, old, new, message):
    (tmp_path / "rig.yaml").write_text(RIG.replace(old, new))
    with pytest.raises(InputError, match=f"rig.yaml: .*{message}"):
        read_rig(tmp_path / "rig.yaml")


def test_bad_live_arrays_are_refused():
    camera = toy.camera(0)
    good = {"timestamp_ns": 1, "world_from_ego": np.eye(4), "images": {"a": PICTURE}, "cameras": {"a": camera}}
    for change, message in (
        ({"timestamp_ns": 2**63}, "64 bits"),
        ({"world_from_ego": [[1, 0], [0]]}, "world_from_ego must be an array of numbers"),
        ({"world_from_ego": yaw_pose(0, (1e39, 0, 0))}, "within"),
        ({"images": [PICTURE]}, "images must be a dict"),
        ({"cameras": {"a": camera.matrix}}, "must be an occstream.Camera"),
        ({"cameras": {"a": replace(camera, ego_from_camera=np.full((4, 4), np.nan))}}, "ego_from_camera of camera"),
    ):
        with pytest.raises(InputError, match=message):
            Frame(**good | change)
    for change in ({"width": 96.5}, {"fx": None}, {"cy": "middle"}, {"lens": [0.1, 0, 0, 0]}):
        with pytest.raises(InputError, match=next(iter(change))):
            replace(camera, **change)
    with pytest.raises(InputError, match="coefficients must be an array of numbers"):
        Lens("plumb_bob", [[0.1], []])


def test_a_model_file_cannot_ask_for_more_weights_than_it_holds(tmp_path):
    random, path = torch.get_rng_state(), tmp_path / "m.safetensors"
    with safetensors.safe_open(BUNDLED_MODEL, "pt") as file:
        metadata = file.metadata()
    metadata["config"] = metadata["config"].replace('"width":64', '"width":1024').replace(",16]", ",1024]")
    safetensors.torch.save_file({"weight": torch.zeros(5)}, path, metadata)
    with pytest.raises(InputError, match=r"m\.safetensors: its 5 weights do not fit its config, which needs [\d,]{11}"):
        read_description(path)
    assert torch.equal(torch.get_rng_state(), random)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"m\.safetensors: is not a whole .* download it again"):
        read_description(path)


READ_UNDER_A_CAP = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from occstream import InputError, load_scenes
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        (scene,) = load_scenes(folder)
        scene[0], scene.points(0), scene.labels(0)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_past_each_limit_the_refusal_fits_in_two_gigabytes(tmp_path):
    def claiming(shape, *names):
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for name in names:
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array_header_1_0(
                        member, {"descr": "u1", "fortran_order": False, "shape": shape}
                    )
        return stream.getvalue()

    png, voxels = cv2.imencode(".png", PICTURE)[1].tobytes(), ("semantics", "instances", "mask_camera")
    header = b"IHDR" + 2 * (30_000).to_bytes(4) + png[24:29]
    laughs = "&a0 [x]" + "".join(f", &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))
    cases = [
        ("rig.yaml", f"a: [{laughs}]", "expands past"),
        ("rig.yaml", f"? [{laughs}]\n: 1", "not a word"),
        ("rig.yaml", RIG + "grid: {shape: [4000, 4000, 16]}", "67,108,864 voxels"),
        ("rig.yaml", RIG + "grid: {shape: [2, 2, 1000000]}", "8,192 a side"),
        ("rig.yaml", RIG + "".join(f"  c{n}: 1\n" for n in range(64)), "limit of 64"),
        ("poses.csv", "0" * 100_000, "line 1 is longer"),
        ("images/front/1.png", png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:], "30000×30000"),
        ("lidar/1.npz", claiming((10**8, 3), "points"), "8,388,608 rows"),
        ("labels/1.npz", claiming((2000, 2000, 2000), *voxels), "512 MiB"),
        ("labels/1.npz", claiming((2000, 2000, 100), *voxels), "has shape (2000, 2000, 100)"),
    ]
    sound = {"rig.yaml": RIG, "poses.csv": "timestamp,x,y,z,qw,qx,qy,qz\n1,0,0,0,1,0,0,0", "images/front/1.png": png}
    for number, (spoilt, content, _) in enumerate(cases):
        for name, held in (sound | {spoilt: content}).items():
            (path := tmp_path / f"{number:02}" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(held.encode() if isinstance(held, str) else held)
    printed = subprocess.check_output([sys.executable, "-c", READ_UNDER_A_CAP, tmp_path], text=True, timeout=60)
    for line, (name, _, message) in zip(printed.splitlines(), cases, strict=True):
        assert f"{name}: " in line and message in line
