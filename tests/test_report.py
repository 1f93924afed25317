"""The scores beyond the headline, on scenes small enough to work out on paper."""

import gc
import tracemalloc
from itertools import count

import numpy as np
import pytest
import toy
import yaml
from toy import CAR, FREE, PEDESTRIAN, ROAD, WALL

from occstream import evaluate, load_scenes
from occstream.data.writing import write_poses
from occstream.geometry.grid import Grid
from occstream.geometry.poses import yaw_pose
from occstream.metrics.history import History
from occstream.metrics.overlaps import Comparison
from occstream.metrics.ray_iou import DIRECTIONS, choose_origins, ray_figures, ray_tally

# Voxel (x, y, 0) has its centre at (x - 25, y - 25) metres.
GRID = Grid((51, 51, 1), 1.0, (-25.5, -25.5, 0.0))


@pytest.fixture
def report(recording, tmp_path):
    """Scores scenes: lists of frames, each {(x, y) in metres: (true class, true id, class, id, visible)}."""
    rig = yaml.safe_load((recording / "rig.yaml").read_text())
    rig["grid"] = {"shape": list(GRID.shape), "voxel_size": GRID.voxel_size, "origin": list(GRID.origin)}
    runs = count()

    def call(*scenes, poses=None, times_s=None, quick=False):
        root = tmp_path / str(next(runs))
        for number, frames in enumerate(scenes):
            data, found = root / "data" / str(number), root / "found" / str(number)
            times = [toy.START_NS + round(1e9 * time) for time in times_s or range(len(frames))]
            write_poses(data / "poses.csv", zip(times, poses or [np.eye(4)] * len(frames), strict=True))
            (data / "rig.yaml").write_text(yaml.safe_dump(rig))
            (data / "labels").mkdir(), found.mkdir(parents=True)
            for time, voxels in zip(times, frames, strict=True):
                grids = np.tile([FREE, 0, FREE, 0, 0], (*GRID.shape, 1))
                for (x, y), values in voxels.items():
                    grids[x + 25, y + 25, 0] = values
                true_class, true_id, found_class, found_id, visible = np.moveaxis(grids, -1, 0)
                np.savez(data / "labels" / str(time), semantics=true_class, instances=true_id, mask_camera=visible)
                np.savez(found / str(time), semantics=found_class, instances=found_id)
        return evaluate(load_scenes(root / "data"), root / "found", quick=quick)

    return call


def row(*voxels):
    return {(x, 0): values for x, values in enumerate(voxels)}


def car(found_id, visible=1, true_id=1):
    return CAR, true_id, CAR, found_id, visible


def wall(found=WALL, visible=1):
    return WALL, 0, found, 0, visible


def test_single_frame_scores_forgive_a_change_of_id(report):
    scores = report([row(car(1), wall(), wall(FREE)), row(car(2), wall(), wall(FREE))])
    assert (scores.aq, scores.aq1, scores.miou_things, scores.miou_stuff) == (50, 100, 100, 50)
    assert scores.stq1 == pytest.approx((100 * 75) ** 0.5)


def test_each_class_has_the_aq_of_its_own_objects(report):
    scores = report([row(car(1), (PEDESTRIAN, 2, CAR, 1, 1), car(1), (PEDESTRIAN, 1, CAR, 1, 1))])
    assert scores.class_aq == {"car": 75, "pedestrian": 25}


def test_pq_on_paper(report):
    # Car 1 matches at 2/3. Car 2 reaches only 1/2, so it is a miss and a false alarm. A car without an id is neither.
    cars = car(1), car(1), car(0), car(2, true_id=2), car(0, true_id=2), car(9, true_id=0)
    wrong_class = CAR, 3, PEDESTRIAN, 3, 1
    scores = report([row(*cars, wrong_class, wall(), wall(FREE), wall(FREE))])
    car_pq = 100 * (2 / 3) / (1 + 1 / 2 + 2 / 2)
    assert scores.class_pq == pytest.approx({"car": car_pq, "pedestrian": 0, "manmade": 0})
    assert (scores.pq, scores.pq_dagger) == pytest.approx((car_pq / 3, (car_pq + 100 / 3) / 3))


def test_ranges_are_measured_over_the_ground(report):
    scores = report([{(6, -7): wall(), (8, 8): wall(), (0, -19): wall(FREE), (-20, 20): wall(ROAD)}])
    assert {name: region.miou for name, region in scores.by_range.items()} == {
        "0-10 m": 100,
        "10-20 m": 50,
        "20-40 m": 0,
        "over 40 m": None,
    }


def test_hidden_places_are_followed_by_pose_and_dated_by_their_last_sight(report):
    # In the world, walls stand at (5, 0) and (5, 2) and (5, 4), which is never seen. (3, 0) is seen to be free.
    first = {(5, 0): wall(), (5, 2): wall(), (5, 4): wall(visible=0), (3, 0): (FREE, 0, FREE, 0, 1)}
    moved = {(3, 0): wall(visible=0), (3, 2): wall(), (3, 4): wall(visible=0), (1, 0): (FREE, 0, WALL, 0, 0)}
    turned = {(0, -3): wall(FREE, visible=0), (2, -3): wall(visible=0), (4, -3): wall(visible=0)}
    far = np.array([4e6, -3e6, 0])
    poses = [yaw_pose(yaw, far + np.array([x, 0, 0])) for x, yaw in ((0, 0), (2, 0), (2, np.pi / 2))]
    scores = report([first, moved, turned], poses=poses, times_s=[0, 1.02, 3])
    assert {name: (region.voxels, region.miou) for name, region in scores.hidden_by_time.items()} == {
        "0-1 s": (1, 50),
        "1-2 s": (1, 100),
        "2-5 s": (1, 0),
        "5-30 s": (0, None),
    }
    assert (scores.miou, scores.hidden.voxels, scores.hidden.miou) == (100, 3, 50)


def test_creeping_less_than_half_a_voxel_a_frame_does_not_drift(report):
    frames = [{(round(10 - 0.3 * step), 0): wall(visible=step == 0)} for step in (0, 1, 2, 3, 4, 6, 7, 8)]
    poses = [yaw_pose(0, (0.3 * step, 0, 0)) for step in (0, 1, 2, 3, 4, 6, 7, 8)]
    assert report(frames, poses=poses).hidden.voxels == 7


def test_hidden_objects_are_followed_by_id_wherever_they_go(report):
    # Car 1 hides and moves. Car 2 stays partly in sight. Car 3, never seen, drives onto a place that was.
    first = {(1, 0): car(1), (1, 5): car(2, true_id=2)}
    second = {(9, 9): car(1, 0), (10, 9): (CAR, 1, FREE, 0, 0), (1, 0): car(3, 0, true_id=3)}
    second |= {(1, 5): car(2, true_id=2), (2, 5): car(2, 0, true_id=2)}
    hidden = report([first, second]).hidden
    assert (hidden.tubes, hidden.voxels, hidden.aq, hidden.miou) == (1, 2, 25, 50)


def test_nothing_is_remembered_across_scenes_or_past_the_horizon(report):
    seen, unseen = row(car(1), wall()), row(car(1, 0), wall(visible=0))
    assert report([seen], [unseen]).hidden.voxels == 0
    assert report([seen, unseen, unseen], times_s=[0, 30, 31]).hidden.voxels == 2


def test_the_history_stays_flat_over_thousands_of_frames(scene):
    history, labels, used = History(toy.GRID, toy.CLASSES), scene.labels(0), []
    tracemalloc.start()
    for step in range(2000):
        frame = Comparison(labels._replace(instances=labels.instances + 3 * step), *labels[:2], FREE)
        history.step(frame, frame.counted(frame.visible), step * 5 * 10**9, yaw_pose(0, (step, 0, 0)))
        if step in (100, 1999):
            gc.collect()  # This also empties Python's free lists.
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 100_000


def test_flicker_is_a_change_of_class_at_a_place_whose_label_stays(report):
    first = {(5, 0): wall(), (5, 1): wall(), (5, 2): wall(ROAD), (5, 3): wall(), (5, 4): car(1), (5, 5): wall()}
    second = {(4, 0): wall(), (4, 1): wall(FREE), (4, 2): wall(ROAD), (4, 3): (ROAD, 0, ROAD, 0, 1)}
    second |= {(4, 4): (CAR, 1, FREE, 0, 1), (4, 5): wall(FREE, visible=0)}
    scores = report([first, second], poses=[np.eye(4), yaw_pose(0, (1, 0, 0))])
    assert (scores.flicker, scores.hidden_flicker) == pytest.approx((100 / 3, 100))


def test_id_switches_are_counted_across_gaps_and_the_worst_come_first(report):
    one = [5, 5, 0, 5, 6, 6]  # A miss is no switch.
    two = [7, 8, 7, 0, 9, 9]
    scores = report([row(car(a), car(b, true_id=2)) for a, b in zip(one, two, strict=True)], [row(car(3))], quick=True)
    assert (scores.id_switches, scores.id_matches) == (4, 11)
    assert [(record.true_id, record.switches) for record in scores.worst_switches] == [(2, 3), (1, 1)]
    assert scores.worst_switches[1].frames == [str(toy.START_NS + 4 * 10**9)]


def test_a_match_holds_while_it_is_good_enough(report):
    assert report([row(*[car(1)] * 5), row(*[car(1)] * 2, *[car(2)] * 3)], quick=True).id_switches == 0
    assert report([row(*[car(1)] * 5), row(car(1), *[car(2)] * 4)], quick=True).id_switches == 1


def test_the_bootstrap_draws_scenes_not_frames(report):
    right, wrong = [row(wall())] * 3, [row(wall(FREE))] * 3
    assert report(right, quick=True).intervals == {}
    # Of eight fair draws, at most one is right 3.5% of the time, and none 0.4%.
    scores = report(*[right, wrong] * 4, quick=True)
    assert (scores.miou, scores.intervals["miou"]) == (50, (12.5, 87.5))
    assert [scene.tallies["visible"]["agreed_voxels"][WALL] for scene in scores.scenes] == [3, 0] * 4


def test_no_predicted_instance_gives_an_aq_of_zero(report):
    scores = report([row(car(0), wall())] * 2)
    assert (scores.stq, scores.aq, scores.aq1, scores.id_matches, scores.miou) == (0, 0, 0, 0, 100)


def test_an_empty_mask_scores_zero(report):
    scores = report([row(car(1, 0))], [{}])
    assert (scores.stq, scores.aq, scores.miou, scores.iou, scores.pq) == (0, 0, 0, 0, None)


def test_the_rays_are_sparseoccs():
    pitches = np.unique(np.arcsin(DIRECTIONS[:, 2]).round(9))
    assert (len(DIRECTIONS), len(pitches)) == (360 * 39, 39)
    assert pitches[0] == pytest.approx(-np.pi / 4) and pitches[-2] < 0.21 < pitches[-1]
    path = np.column_stack([np.arange(-45.0, 46), np.zeros(91), np.full(91, 2)])
    assert choose_origins(path, Grid())[:, 0].tolist() == [-38, -27, -16, -5, 5, 16, 27, 38]


def test_ray_iou_of_a_floor_that_lies_too_low():
    # Rays leave a thin slab at its underside, so lowering it by 0.3 m lengthens each by about 0.3 / sin(pitch).
    grid = Grid((600, 600, 21), 0.02, (-6, -6, -0.42))
    true, found = np.full((2, *grid.shape), FREE, np.uint8)
    true[..., 15] = found[..., 0] = ROAD
    tally = ray_tally(true, found, np.array([[0.003, 0.004, -0.01]]), grid, FREE)
    down = DIRECTIONS[DIRECTIONS[:, 2] < 0]
    reach, error = np.abs(down[:, :2]).max(axis=1) / -down[:, 2], 0.3 / -down[:, 2]
    true_rays, found_rays = (0.09 * reach < 6).sum(), (0.39 * reach < 6).sum()
    agreed = np.array([(error < limit).sum() for limit in (1, 2, 4)])
    assert (tally["true_rays"][ROAD], tally["found_rays"][ROAD]) == pytest.approx((true_rays, found_rays), rel=0.002)
    assert [tally[f"agreed_within_{limit}m"][ROAD] for limit in (1, 2, 4)] == pytest.approx(agreed, rel=0.002)
    expected = 100 * np.mean(agreed / (true_rays + found_rays - agreed))
    assert ray_figures(tally)["ray_iou"] == pytest.approx(expected, rel=0.005)


def test_ray_iou_measures_where_a_ray_leaves_its_voxel():
    # From just before their border, two voxels of 5 m are entered almost at once, but left over 2.4 m apart.
    grid = Grid((2, 1, 1), 5.0, (-5.001, -2.5, -2.5))
    start, beyond = (np.array(kinds, np.uint8).reshape(grid.shape) for kinds in ([FREE, WALL], [WALL, FREE]))
    tally = ray_tally(beyond, start, np.zeros((1, 3)), grid, FREE)
    assert tally["found_rays"][WALL] == tally["true_rays"][WALL] > 6000
    assert tally["agreed_within_2m"][WALL] == 0 < tally["agreed_within_4m"][WALL] < tally["true_rays"][WALL]


def test_ray_iou_sees_only_the_first_surface_and_its_class(scene):
    true = scene.labels(0).semantics
    thick, recoloured = true.copy(), np.where(true == WALL, ROAD + 1, true)
    thick[..., :2] = ROAD
    origins = np.array([[0.1, 0.1, 1.8]])
    scores = [ray_figures(ray_tally(true, found, origins, toy.GRID, FREE))["ray_iou"] for found in (thick, recoloured)]
    assert scores == pytest.approx([100, 100 * 3 / 5])
