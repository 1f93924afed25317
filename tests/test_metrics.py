import json
import shutil
import tracemalloc

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from toy import CAR, FREE, PEDESTRIAN, ROAD

from occstream import InputError, evaluate, load_scenes
from occstream.data.classes import OCC3D_WAYMO
from occstream.data.labels import Labels
from occstream.data.recording import Recording
from occstream.metrics.stq import Scorer


def score(*scenes, protocol="lags", classes=toy.CLASSES):
    """Each scene is a list of frames; each frame a list of (true class, true id, class, id, visible) voxels."""
    scorer = Scorer(classes, protocol)
    for frames in scenes:
        for voxels in frames:
            true_class, true_id, found_class, found_id, visible = np.array(voxels).T
            scorer.add(Labels(true_class, true_id, visible > 0, None), found_class, found_id)
        scorer.end_scene()
    return scorer.scores()


@pytest.mark.parametrize(
    ("ids", "aq"), [([1, 1, 2, 2, 2], 52), ([1, 2, 2, 2, 2], 68), ([1, 2, 3, 4, 5], 20), ([0] * 5, 0)]
)
def test_one_tube_on_paper(ids, aq):
    scores = score([[(CAR, 9, CAR, found, 1)] for found in ids])
    assert (scores.aq, scores.miou, scores.stq) == pytest.approx((aq, 100, 10 * aq**0.5))


def test_a_car_in_visible_free_space_is_a_false_positive_and_in_hidden_space_is_not():
    scores = score([[(CAR, 1, CAR, 1, 1), (FREE, 0, CAR, 1, 1), (FREE, 0, CAR, 1, 0), (FREE, 0, FREE, 0, 1)]])
    assert (scores.aq, scores.miou, scores.iou) == (50, 50, 50)


def test_a_class_absent_from_the_labels_is_left_out():
    assert score([[(ROAD, 0, ROAD, 0, 1), (ROAD, 0, CAR, 3, 1)]]).class_iou == {"driveable_surface": 50}


def test_thing_voxels_without_an_id_are_no_instance():
    scores = score([[(CAR, 1, CAR, 1, 1), (CAR, 0, CAR, 1, 1), (CAR, 0, FREE, 0, 1), (ROAD, 5, ROAD, 0, 1)]])
    assert (scores.tubes, scores.aq) == (1, 100)
    assert scores.class_iou["car"] == pytest.approx(200 / 3)


def test_ids_belong_to_their_scene():
    scores = score([[(CAR, 1, CAR, 1, 1)]], [[(CAR, 1, CAR, 2**31 - 1, 1)]])
    assert (scores.tubes, scores.aq) == (2, 100)


def test_asking_for_scores_in_mid_scene_does_not_cut_the_tubes():
    scorer, labels = Scorer(toy.CLASSES), Labels(np.array([CAR]), np.array([1]), np.array([True]), None)
    running = []
    for found_id in (1, 2):
        scorer.add(labels, labels.semantics, np.array([found_id]))
        running.append(scorer.scores().aq)
    scorer.end_scene()
    assert (running, scorer.scores().aq, scorer.scores().tubes) == ([100, 50], 50, 1)


KINDS, IDS = st.sampled_from([CAR, PEDESTRIAN, ROAD, FREE]), st.sampled_from([0, 1, 2, 256, 2**31 - 1])
FRAMES = st.lists(st.lists(st.tuples(KINDS, IDS, KINDS, IDS, st.integers(0, 3)), min_size=1), min_size=1, max_size=6)


@given(FRAMES)
def test_aq_equals_the_formula_written_with_sets(frames):
    true, found = {}, {}
    for place, (kind, true_id, _, found_id, visible) in enumerate(voxel for frame in frames for voxel in frame):
        thing = kind in toy.CLASSES.things
        if visible and (true_id or not thing):
            true.setdefault(true_id * thing, set()).add(place)
            found.setdefault(found_id, set()).add(place)
    true.pop(0, None), found.pop(0, None)
    total = sum(len(p & g) ** 2 / len(p | g) / len(g) for g in true.values() for p in found.values())
    assert score(frames).aq == pytest.approx(100 * total / max(len(true), 1))


@given(FRAMES, st.sampled_from(["lags", "trackocc"]))
def test_scores_stay_in_range_and_ignore_order_the_names_of_ids_and_hidden_voxels(frames, protocol):
    renamed = {0: 0, 1: 2**31 - 1, 2: 1, 256: 2, 2**31 - 1: 256}
    changed = [
        [(*voxel[:3], renamed[voxel[3]], voxel[4]) for voxel in frame[::-1]] + [(ROAD, 0, CAR, 1, 0)]
        for frame in frames[::-1]
    ]
    first, second = ((s.stq, s.aq, s.miou, s.iou) for s in (score(f, protocol=protocol) for f in (frames, changed)))
    assert first == pytest.approx(second) and all(0 <= value <= 100 for value in first)


def test_trackocc_ignores_free_space_and_counts_absent_classes_as_zero():
    scores = score([[(CAR, 5, CAR, 5, 1)] * 3 + [(FREE, 0, CAR, 5, 1)]], protocol="trackocc")
    assert (scores.aq, scores.miou, scores.iou) == pytest.approx((100, 100 / 17, 75))


@pytest.mark.parametrize(
    ("voxels", "tubes", "aq"),
    [
        pytest.param([(CAR, 1, CAR, 1, 1)] * 3, 1, 100, id="id 1 is ordinary"),
        pytest.param([(CAR, 2, CAR, 2, 1)] + [(CAR, 2, FREE, 2, 1)] * 3, 1, 100, id="AQ stays within 100"),
        pytest.param([(CAR, 2, CAR, 2, 1)] * 3 + [(CAR, 3, CAR, 2, 1)] * 2, 1, 60, id="a dropped tube enlarges p"),
        pytest.param([(CAR, 2, CAR, 2, 1)] * 3 + [(CAR, 0, CAR, 2, 1)], 1, 75, id="a thing without an id enlarges p"),
        pytest.param([(CAR, 2, CAR, 2, 1), (PEDESTRIAN, 2, CAR, 2, 1)] * 3, 2, 50, id="a tube for each class"),
        pytest.param([(ROAD, 0, ROAD, 0, 1)], 0, 0, id="no tubes"),
    ],
)
def test_trackocc_tubes_on_paper(voxels, tubes, aq):
    scores = score([[voxel] for voxel in voxels], protocol="trackocc")
    assert (scores.tubes, scores.aq) == pytest.approx((tubes, aq))


def test_trackocc_drops_waymos_motorcycles_and_the_ids_of_its_signs():
    vehicle, sign, motorcycle = 1, 3, 9
    voxels = [(vehicle, 2, vehicle, 2, 1), (motorcycle, 0, vehicle, 2, 1), (sign, 7, sign, 0, 1)] * 3
    scores = score([voxels], protocol="trackocc", classes=OCC3D_WAYMO)
    assert (scores.tubes, scores.aq, scores.miou) == pytest.approx((1, 100, 200 / 14))


def test_the_scorer_refuses_arrays_that_do_not_fit():
    semantics, instances = toy.world(0)
    labels, scorer = Labels(semantics, instances, semantics >= 0, None), Scorer(toy.CLASSES)
    with pytest.raises(InputError, match="one shape"):
        scorer.add(labels, semantics[1:], instances[1:])
    with pytest.raises(InputError, match="from 0 to 17"):
        scorer.add(labels, semantics + 1, instances)


def test_memory_stays_flat_over_thousands_of_frames(scene):
    labels, scorer, used = scene.labels(0), Scorer(toy.CLASSES), []
    scorer.add(labels, *labels[:2])
    tracemalloc.start()
    for count in (100, 3000):
        for _ in range(count):
            scorer.add(labels, *labels[:2])
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 20_000


def test_known_scores_on_the_real_drive(street, tmp_path):
    (scene,) = load_scenes(street)
    (tmp_path / "street").mkdir()
    for index in range(len(scene)):
        semantics, instances = (np.roll(array, 1, axis=0) for array in scene.labels(index)[:2])
        instances[instances > 0] += 1000 * (index >= 30)
        np.savez_compressed(tmp_path / "street" / scene.frame_name(index), semantics=semantics, instances=instances)
    lags, trackocc = (evaluate([scene], tmp_path, protocol=name, quick=True) for name in ("lags", "trackocc"))
    assert (lags.stq, lags.aq, lags.miou, lags.iou) == pytest.approx((31.8328, 22.8180, 44.4092, 73.9163), abs=1e-4)
    assert (trackocc.stq, trackocc.aq, trackocc.miou) == pytest.approx((31.5234, 28.4565, 34.9209), abs=1e-4)


@pytest.fixture
def truth(recording, tmp_path):
    return shutil.copytree(recording / "labels", tmp_path / "truth" / "toy").parent


def test_labels_alone_are_enough_and_the_rules_are_printed(copy, truth, command, tmp_path):
    shutil.rmtree(copy / "images")
    (copy / "poses.csv").unlink()
    printed = command("evaluate", copy, truth, "--json", tmp_path / "scores.json")
    assert "STQ 100.00" in printed and "mask_camera" in printed and "absent from the labels" in printed
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [scores[name] for name in ("stq", "aq", "miou", "iou", "frames")] == [100, 100, 100, 100, 6]
    assert scores["hidden"] is None and "poses.csv" in scores["left_out"] and scores["left_out"] in printed


def test_the_protocol_and_the_label_rule_go_with_the_scores(recording, truth, command, tmp_path, monkeypatch):
    monkeypatch.setattr(Recording, "label_rule", "Ids come from boxes within 2 m.")
    printed = command("evaluate", recording, truth, "--protocol", "trackocc", "--json", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["protocol"], scores["label_rule"]) == ("trackocc", "Ids come from boxes within 2 m.")
    assert scores["miou"] == pytest.approx(400 / 17)
    assert "within 2 m." in printed and "count as 0" in printed


def test_a_missing_prediction_is_named(recording, truth, command):
    lost = sorted((truth / "toy").iterdir())[3]
    lost.unlink()
    with pytest.raises(SystemExit, match=f"{lost.name}: this prediction is missing"):
        command("evaluate", recording, truth)


def test_unlabelled_frames_are_counted_aloud(copy, truth, command):
    next((copy / "labels").iterdir()).unlink()
    assert "5 frames (1 more have no labels)" in command("evaluate", copy, truth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda semantics, instances: (semantics.T, instances.T), "has shape"),
        (lambda semantics, instances: (semantics + 1, instances), "outside 0 to 17"),
        (lambda semantics, instances: (semantics, instances - 1), "0 means no instance"),
    ],
)
def test_malformed_predictions_are_refused(recording, truth, command, change, message):
    semantics, instances = change(*toy.world(0))
    np.savez(truth / "toy" / f"{toy.START_NS}.npz", semantics=semantics, instances=instances)
    with pytest.raises(SystemExit, match=message):
        command("evaluate", recording, truth)


def test_ids_that_are_not_integers_are_refused():
    labels = Labels(np.array([CAR]), np.array([1]), np.array([True]), None)
    with pytest.raises(InputError, match="must be integers, not float64"):
        Scorer(toy.CLASSES).add(labels, labels.semantics, np.array([0.5]))


def test_one_scene_is_scored_and_none_is_refused(recording, scene, tmp_path):
    shutil.copytree(recording / "labels", tmp_path / "toy")
    assert evaluate(scene[:1], tmp_path, quick=True).stq == 100
    with pytest.raises(InputError, match="no scenes to score"):
        evaluate([], tmp_path)
