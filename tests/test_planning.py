import numpy as np
import pytest
import toy

from occstream import InputError, Result, Tracker
from occstream.data.classes import ClassSet
from occstream.geometry.grid import Grid
from occstream.geometry.poses import transform, yaw_pose
from occstream.model.step import SGE
from occstream.planning import FREE, OCCUPIED, UNKNOWN

GRID, CLASSES = Grid((12, 8, 20), 0.2, (-1.0, -0.8, -0.5)), ClassSet(("floor", "wall", "person"), (2,), (2,))
FLOOR, WALL, PERSON, EMPTY = range(4)
POSE = yaw_pose(np.pi / 2, (4e6, -5e6, 30))


@pytest.fixture
def ramp():
    """The floor lies in layer 2 + x // 2, and all is observed."""
    semantics = np.full(GRID.shape, EMPTY, np.uint8)
    for x in range(12):
        semantics[x, :, 2 + x // 2] = FLOOR
    result = Result(semantics, np.zeros(GRID.shape, np.int32), [], None, 0, GRID, CLASSES, POSE, [], None)
    vars(result)["observed"] = np.full(GRID.shape, 2, np.uint8)
    return result


def cells(birds_eye, value):
    return np.argwhere(birds_eye.occupancy == value).tolist()


def test_the_band_follows_the_slope(ramp):
    ramp.semantics[10, 1, 7:12] = EMPTY, PERSON, PERSON, EMPTY, EMPTY  # It hides the floor, and is 0.2 to 0.4 m up.
    ramp.semantics[0, 2, 8] = ramp.semantics[10, 2, 13] = WALL  # Both 1.2 m up.
    ramp.semantics[4, 5, 18] = FLOOR  # A bridge.
    assert cells(ramp.birds_eye(), OCCUPIED) == [[0, 2], [10, 1], [10, 2]] and not cells(ramp.birds_eye(), UNKNOWN)
    assert cells(ramp.birds_eye(0.1, 1.1), OCCUPIED) == [[10, 1]]
    assert cells(ramp.birds_eye(0.5, 1.15), OCCUPIED) == [[0, 2], [10, 2]]
    np.testing.assert_allclose(ramp.birds_eye().ground_m[:, 5], 0.2 * (np.arange(12) // 2), atol=1e-6)
    assert (ramp.birds_eye(5, 6).occupancy == UNKNOWN).all()


def test_false_ground_on_top_of_an_obstacle_does_not_hide_it(ramp):
    ramp.semantics[0, 3, 2:9] = EMPTY, WALL, WALL, WALL, WALL, WALL, FLOOR
    assert cells(ramp.birds_eye(), OCCUPIED) == [[0, 3]]


def test_a_stray_voxel_under_the_ground_does_not_hide_what_hangs_above(ramp):
    ramp.semantics[10, 1, 2] = ramp.semantics[10, 1, 15] = WALL  # 1 m under the floor, and 1.6 m over it.
    assert cells(ramp.birds_eye(), OCCUPIED) == [[10, 1]]
    assert not cells(ramp.birds_eye(0.1, 1.2), OCCUPIED)


def test_only_what_is_observed_low_down_is_free(ramp):
    ramp.observed[0, 0, :4] = ramp.observed[0, 1] = ramp.observed[0, 2] = ramp.observed[0, 3] = 0
    ramp.observed[0, 1, 2], ramp.semantics[0, 2, 5] = 1, WALL
    assert ramp.birds_eye().occupancy[0, :5].tolist() == [UNKNOWN, FREE, OCCUPIED, UNKNOWN, FREE]


def test_ground_classes_can_be_chosen_and_without_ground_the_vehicle_stands_on_it(ramp):
    assert cells(ramp.birds_eye(ground="wall"), FREE) == [[x, y] for x in (0, 1) for y in range(8)]
    with pytest.raises(InputError, match="no stuff class 'person'"):
        ramp.birds_eye(ground=["person"])
    with pytest.raises(InputError, match="low_m below high_m"):
        ramp.birds_eye(2, 1)


def test_points_are_found_in_the_millions_and_the_map_lies_where_they_do(ramp):
    ramp.semantics[10, 1, 9], ramp.instances[10, 1, 9], ramp.observed[10, 1, 9] = PERSON, 7, 1
    person = np.array([4e6 + 0.5, -5e6 + 1.1, 31.4])  # Ahead is the world's y, and left its -x.
    found = ramp.at([person + 0.09, person + 0.11, person + 9, [np.nan, 0, 0], [1e300, -np.inf, 0]])
    assert found.classes.tolist() == [PERSON, EMPTY, -1, -1, -1] and found.instances.tolist() == [7, 0, 0, 0, 0]
    assert found.observed.tolist() == [1, 2, 0, 0, 0] and found.occupied.tolist() == [True] + [False] * 4
    assert found.inside.tolist() == [True, True, False, False, False]
    assert ramp.at(person).instances == 7 and ramp.at(np.zeros((2, 5, 3))).classes.shape == (2, 5)
    assert ramp.at([]).classes.shape == (0,)
    corner = transform(ramp.birds_eye().world_from_map, np.array([10.5 * 0.2, 1.5 * 0.2, 1.4]))
    np.testing.assert_allclose(corner, person, rtol=0, atol=1e-6)
    for points, message in ((person.astype(np.float32), "too coarse"), (person[:2], r"shape \[\.\.\., 3\]")):
        with pytest.raises(InputError, match=message):
            ramp.at(points)


def test_ragged_points_are_refused(ramp):
    with pytest.raises(InputError, match="the points: "):
        ramp.at([[1, 2, 3], [1, 2]])


def test_a_trackers_result_answers_in_the_frames_world(scene):
    result = Tracker(SGE(toy.MODEL, scene.grid, scene.classes), "cpu", bfloat16=False).step(scene[3])
    centres = transform(scene.world_from_ego(3), scene.grid.centres(np.moveaxis(np.indices(scene.grid.shape), 0, -1)))
    found = result.at(centres)
    assert np.array_equal(found.classes, result.semantics) and np.array_equal(found.observed, result.observed)
    assert result.birds_eye().occupancy.shape == (48, 32)
