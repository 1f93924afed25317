from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from occstream.data.rig import read_rig
from occstream.data.writing import write_rig
from occstream.errors import InputError
from occstream.geometry.camera import Camera
from occstream.geometry.lens import Lens
from occstream.geometry.poses import rigid, transform

FORWARD = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def mount(yaw=0, pitch=0, roll=0):
    return rigid(Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix() @ FORWARD, (1, 0.2, 1.5))


def camera(focal, lens, pose=None):
    return Camera(320, 200, focal, 1.02 * focal, 161.5, 97.0, mount(20, 10, 2) if pose is None else pose, lens)


PLUMB_BOB = camera(230, Lens("plumb_bob", [-0.3, 0.11, 0.002, -0.003, -0.02]))
RATIONAL = camera(185, Lens("rational_polynomial", [0.6, -0.05, 0.001, 0.002, -0.002, 0.95, 0.07, -0.015]))
FISHEYE = camera(88, Lens("equidistant", [0.03, -0.01, 0.002, -0.0003]))
lenses = pytest.mark.parametrize("lensed", [PLUMB_BOB, RATIONAL, FISHEYE], ids=lambda each: each.lens.model)


def off_axis(seen_by, degrees):
    angles = np.radians(degrees)
    return transform(seen_by.ego_from_camera, 5 * np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]))


@lenses
def test_projection_agrees_with_opencv(lensed):
    local = np.random.default_rng(0).normal(size=(4000, 3))
    local = local[np.arccos(local[:, 2] / np.linalg.norm(local, axis=1)) < min(lensed.lens.reach, 1.57)]
    project = cv2.fisheye.projectPoints if lensed.lens.is_fisheye else cv2.projectPoints
    expected = project(local[:, None], np.zeros(3), np.zeros(3), lensed.matrix, np.array(lensed.lens.coefficients))[0]
    pixels, depth = lensed.project(transform(lensed.ego_from_camera, local))
    assert lensed.contains(pixels, depth).sum() > 200
    np.testing.assert_allclose(pixels, expected[:, 0], atol=1e-8)


@lenses
def test_rays_return_to_their_pixels_at_any_size(lensed):
    for each in (lensed, lensed.resized(100, 90), lensed.cropped(30, 10, 200, 150)):
        covered = each.coverage().ravel()
        pixels, depth = each.project(each.position + 7 * each.rays()[covered])
        assert covered.mean() > 0.95
        np.testing.assert_allclose(pixels, np.argwhere(each.coverage())[:, ::-1], atol=1e-3)
        np.testing.assert_allclose(depth, 7)


def test_a_fisheye_sees_behind_itself():
    ideal = Camera(400, 400, 100, 100, 200, 200, mount(), Lens("equidistant", []))
    pixels, depth = ideal.project(off_axis(ideal, [0, 90, 110, -110, 120, 180]))
    np.testing.assert_allclose(pixels[:4, 0], 200 + 100 * np.radians([0, 90, 110, -110]))
    assert ideal.contains(pixels, depth).tolist() == [True] * 4 + [False] * 2


def test_points_that_a_polynomial_folds_into_the_image_are_not_in_it():
    # r - r³/3 peaks at 45° and is back at the centre at 60°.
    folding = Camera(400, 400, 250, 250, 200, 200, mount(), Lens("plumb_bob", [-1 / 3]))
    assert np.degrees(folding.lens.reach) == pytest.approx(45, abs=0.6)
    assert folding.contains(*folding.project(off_axis(folding, [44, 46, 60, 170]))).tolist() == [True] + [False] * 3
    assert folding.coverage()[200, [360, 370]].tolist() == [True, False]


def test_a_pole_beside_a_zero_does_not_end_the_lens():
    assert np.degrees(Lens("rational_polynomial", [-4.0001, 0, 0, 0, 0, -4]).reach) > 80


def test_coefficients_are_taken_as_calibration_tools_write_them():
    assert camera(100, Lens("PLUMB_BOB", np.zeros((1, 5)))).lens is None
    assert Lens("equidistant", [0.1, 0, 0, 0, 0]) == Lens("equidistant", [0.1])
    for model, coefficients, message in [
        ("equidistant", [0.1] * 5, "takes the finite coefficients k1, k2, k3, k4"),
        ("plumb_bob", [np.nan], "finite"),
        ("plumb_bob", [-1e300], "fold the image"),
    ]:
        with pytest.raises(InputError, match=message):
            Lens(model, coefficients)


def masked(lensed):
    rows, columns = np.indices((lensed.height, lensed.width))
    return replace(lensed, mask=rows < 140 + np.abs(columns - 160) / 4)


def test_a_mask_hides_the_same_points_after_resizing_and_cropping():
    hooded = masked(FISHEYE)
    points = hooded.position + hooded.rays().reshape(200, 320, 3)[[130, 150, 150], [160, 160, 260]]
    for each in (hooded, hooded.resized(100, 90), hooded.resized(500, 300), hooded.cropped(30.5, 40, 250, 150)):
        assert each.contains(*each.project(points)).tolist() == [True, False, True]
    with pytest.raises(InputError, match=r"bool array of shape \[200, 320\]"):
        replace(hooded, mask=hooded.mask.T)


def test_a_rig_file_keeps_lenses_and_masks(tmp_path):
    cameras = {"a": PLUMB_BOB, "b": RATIONAL, "../c": masked(FISHEYE)}
    write_rig(tmp_path / "rig.yaml", cameras, np.eye(4))
    read = read_rig(tmp_path / "rig.yaml").cameras
    assert [each.lens for each in read.values()] == [each.lens for each in cameras.values()]
    assert read["a"].mask is None
    assert np.array_equal(read["../c"].mask, cameras["../c"].mask)
    assert len(list((tmp_path / "masks").iterdir())) == 1


def test_masks_are_read_as_people_save_them_or_refused_with_the_cause(tmp_path):
    write_rig(tmp_path / "rig.yaml", {"a": masked(FISHEYE)}, np.eye(4))
    path, ones = tmp_path / "masks/a.png", masked(FISHEYE).mask.astype(np.uint8)
    for image in (ones, ones * np.uint16(65535), cv2.cvtColor(255 * ones, cv2.COLOR_GRAY2BGRA)):
        cv2.imwrite(path, image)
        assert np.array_equal(read_rig(tmp_path / "rig.yaml").cameras["a"].mask, ones)
    for image, message in [
        (ones[::2], "is 320×100; make it 320×200"),
        (0 * ones, "is all black"),
        (np.dstack([255 + 0 * ones] * 3 + [255 * ones]), "is partly transparent"),
        (ones * np.arange(200, dtype=np.uint8)[:, None], "has many shades of grey"),
    ]:
        cv2.imwrite(path, image)
        with pytest.raises(InputError, match=f"camera 'a': .*a.png: {message}"):
            read_rig(tmp_path / "rig.yaml")
    path.unlink()
    with pytest.raises(InputError, match=r"a\.png: no such file"):
        read_rig(tmp_path / "rig.yaml")
