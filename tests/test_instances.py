"""LaGS's rule for instance ids, on cases solvable by hand and against polygon clipping."""

import cv2
import numpy as np
import pytest

from occstream.data.boxes import Boxes
from occstream.data.instances import instances_from_boxes
from occstream.geometry.grid import Grid

GRID = Grid((21, 15, 3), 1.0, (-10.5, -7.5, -1.5))  # Voxel centres lie on whole metres.
CAR, TRUCK, FREE = 4, 10, 17


def boxes_of(*rows):
    """Rows of class, centre, size and yaw. Ids count from 1."""
    kinds, centres, sizes, yaws = map(np.array, zip(*rows, strict=True))
    return Boxes(np.arange(len(rows)) + 1, kinds, centres * 1.0, sizes * 1.0, yaws * 1.0, 0.0 * centres)


def id_at_origin(*rows, limit_m=100):
    semantics = np.full(GRID.shape, FREE, np.uint8)
    semantics[10, 7, 1] = CAR
    return instances_from_boxes(semantics, boxes_of(*rows), GRID, limit_m).sum()


def car(x, y, size=(2, 2, 2), yaw=0, z=0):
    return CAR, (x, y, z), size, yaw


def test_a_voxel_sees_only_boxes_of_its_class():
    truck = TRUCK, (0, 0, 0), (4, 4, 4), 0
    assert (id_at_origin(truck), id_at_origin(truck, car(9, 0))) == (0, 2)


def test_touching_the_cube_counts():
    assert [id_at_origin(car(x, 0), limit_m=0) for x in (1.5, 1.51)] == [1, 0]
    assert [id_at_origin(car(0, 0, z=z), limit_m=0) for z in (1.5, 1.51)] == [1, 0]


def test_a_box_that_is_met_beats_a_nearer_one():
    assert id_at_origin(car(1.55, 0), car(-1.45, -1.45)) == 2  # 0.55 m from the centre, against 0.64 m.


def test_the_limit_is_measured_from_the_voxels_centre_to_the_boxs_surface():
    assert [id_at_origin(car(0, 7), car(4, 5), limit_m=limit) for limit in (5, 4.99)] == [2, 0]


def test_between_boxes_that_are_met_distance_is_multiplied_by_size():
    assert id_at_origin(car(4.2, 0, (8, 2, 2)), car(-1.4, 0)) == 2  # 0.2 × 8 against 0.4 × 2.
    assert id_at_origin(car(4.2, 0, (8, 2, 2)), car(-1.4, 0), car(0, 0.85, (0.5, 0.5, 0.5))) == 3  # Not even met.
    assert id_at_origin(car(9, 0), car(0.9, 0), car(0, 0)) == 2  # Inside two, the earlier wins.


@pytest.mark.parametrize("seed", range(20))
def test_meeting_agrees_with_polygon_clipping(seed, monkeypatch):
    monkeypatch.setattr("occstream.data.instances._PAIRS_AT_ONCE", 100)
    (x, y, yaw), (length, width) = np.random.default_rng(seed).uniform(-3, 3, 3), (6.3, 0.3 + seed / 7)
    found = instances_from_boxes(np.full(GRID.shape, CAR), boxes_of(car(x, y, (length, width, 0.5), yaw)), GRID, 0)
    box = (x, y), (length, width), np.degrees(yaw)
    expected = [
        [cv2.rotatedRectangleIntersection(box, ((i, j), (1, 1), 0))[0] != cv2.INTERSECT_NONE for j in range(-7, 8)]
        for i in range(-10, 11)
    ]
    np.testing.assert_array_equal(found[:, :, 1], expected)
    assert not found[:, :, ::2].any()
