import numpy as np
import pytest
import toy

from occstream import InputError, load_scenes
from occstream.data import tables
from occstream.data.poses import read_trajectory
from occstream.geometry.poses import yaw_pose

# Two poses a nanosecond apart, turned left by a quarter.
ROWS = "1700000000.123456789 1 2 3 0 0 0.70710678 0.70710678\n1700000000.123456790 5 2 3 0 0 0.70710678 0.70710678\n"


@pytest.mark.parametrize("name", ["poses.txt", "poses.tum", "poses.csv"])
@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "# ground truth\n# timestamp tx ty tz qx qy qz qw\n" + ROWS,
        "\ufefftimestamp tx ty tz qx qy qz qw\r\n\r\n" + ROWS.replace(" ", "\t").replace("\n", "\r\n"),
        ROWS.replace("1700000000.123456789", "1.700000000123456789e+09").replace("8\n", "8 # lost\n", 1),
        "".join(reversed(ROWS.splitlines(keepends=True))),
    ],
)
def test_every_nanosecond_and_the_quaternions_order_are_kept(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    trajectory = read_trajectory(tmp_path / name)
    for later, x in enumerate((1, 5)):
        np.testing.assert_allclose(trajectory.at(toy.START_NS + later), yaw_pose(np.pi / 2, (x, 2, 3)), atol=1e-7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace("0.123", "0123"), "line 1: timestamp .* expected seconds"),
        (ROWS.replace("1700000000.123456789", "nan"), "line 1: timestamp is 'nan'"),
        ("# time x y z qw qx qy qz\n" + ROWS, "line 1 names the order qw qx qy qz"),
        (ROWS + "1 0 0 0 0 1 0 0 0 0 1 0\n", "line 3 has 12 values"),
        (ROWS + ROWS, "line 3 repeats timestamp"),
        ("# nothing\n", "has no rows"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=f"poses.txt: {message}"):
        read_trajectory(tmp_path / "poses.txt")


def test_a_recording_takes_one_file_of_poses(copy, scene):
    times = (divmod(time, 10**9) for time in scene.timestamps_ns.tolist())
    rows = (f"{whole}.{part:09} {100 + 0.4 * frame} 50.5 0 0 0 0 1\n" for frame, (whole, part) in enumerate(times))
    (copy / "poses.txt").write_text("".join(rows))
    with pytest.raises(InputError, match=r"both poses\.csv and poses\.txt"):
        load_scenes(copy)[0].frame(0)
    (copy / "poses.csv").unlink()
    assert np.array_equal(load_scenes(copy)[0][4].world_from_ego, scene.world_from_ego(4))
    assert load_scenes(copy)[0].fingerprint() != scene.fingerprint()


@pytest.mark.parametrize("rows", [4, 9])
def test_boxes_are_the_same_in_blocks(recording, scene, monkeypatch, rows):
    whole = scene.boxes(4)
    monkeypatch.setattr(tables, "_BLOCK_ROWS", rows)
    assert all(np.array_equal(a, b) for a, b in zip(load_scenes(recording)[0].boxes(4), whole, strict=True))
