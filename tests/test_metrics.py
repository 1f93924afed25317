import json
import shutil

import numpy as np
import pytest
import toy
from toy import CAR, FREE, ROAD

from occstream import evaluate, load_scenes
from occstream.data.labels import Labels
from occstream.metrics.stq import Scorer


def score(*scenes):
    """Each scene is a list of frames; each frame a list of (true class, true id, class, id, visible) voxels."""
    scorer = Scorer(toy.CLASSES)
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


def test_known_scores_on_the_real_drive(street, tmp_path):
    (scene,) = load_scenes(street)
    (tmp_path / "street").mkdir()
    for index in range(len(scene)):
        semantics, instances = (np.roll(array, 1, axis=0) for array in scene.labels(index)[:2])
        instances[instances > 0] += 1000 * (index >= 30)
        np.savez_compressed(tmp_path / "street" / scene.frame_name(index), semantics=semantics, instances=instances)
    scores = evaluate([scene], tmp_path)
    assert (scores.stq, scores.aq, scores.miou, scores.iou) == pytest.approx(
        (31.8328, 22.8180, 44.4092, 73.9163), abs=1e-4
    )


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
