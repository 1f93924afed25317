import json
import shutil

import msgspec
import numpy as np
import pytest
import torch
import toy
import yard

from occstream import Tracker, load_scenes
from occstream.data.classes import OCC3D_NUSCENES, ClassSet
from occstream.geometry.grid import Grid
from occstream.model.files import load_model, save_model
from occstream.model.step import SGE
from occstream.training.transfer import transfer
from occstream.viewing.board import stuff_titles
from occstream.viewing.colours import class_colours

CLASSES = ClassSet(("road", "car", "wall", "person"), (1, 3), (1, 3))


def network(grid=toy.GRID, classes=CLASSES, **sizes):
    """No layer is left at zero, so that every weight shows in the outputs."""
    model = SGE(msgspec.structs.replace(toy.MODEL, **sizes), grid, classes)
    for weights in model.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    return model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_classes_in_another_order_give_the_same_tracks_and_voxels(scene):
    source = network(birth_score=0.01)
    model = network(classes=ClassSet(("Person", "wall", "road", "car"), (0, 3), (0, 3)), birth_score=0.01)
    assert "dropped those of none; started afresh for none" in transfer(source, model)[0]
    trackers = [Tracker(each, "cpu", bfloat16=False) for each in (source, model)]
    for frame in scene[:2]:
        old, new = (tracker.step(frame) for tracker in trackers)
    assert (
        len(np.unique(old.semantics)) > 1 and (np.array([2, 3, 1, 0, 4])[old.semantics] == new.semantics).mean() > 0.999
    )
    assert old.tracks and [t.class_name for t in old.tracks] == [t.class_name.lower() for t in new.tracks]
    np.testing.assert_allclose([t.score for t in old.tracks], [t.score for t in new.tracks], atol=1e-4)
    assert np.array_equal(np.array([2, 3, 1, 0])[old.gaussians.classes], new.gaussians.classes)


def test_weights_of_the_same_shape_for_another_class_are_dropped():
    source, model = network(), network(classes=ClassSet(("road", "dog", "wall", "person"), (1, 3), (1, 3)))
    fresh = model.voxels.class_queries.weight.clone(), model.decoder.seed.weight.clone()
    (note,) = transfer(source, model)
    assert "road, wall, person; dropped those of car; started afresh for dog" in note
    new, old = model.voxels.class_queries.weight, source.voxels.class_queries.weight
    assert torch.equal(new[1], fresh[0][1]) and torch.equal(new[[0, 2, 3, 4]], old[[0, 2, 3, 4]])
    assert (model.decoder.seed.weight == source.decoder.seed.weight).all(dim=0).tolist() == [True] * 32 + [False, True]


@pytest.mark.parametrize("classes", [OCC3D_NUSCENES, ClassSet(("road",), (), ())])
def test_layers_go_by_height_and_only_other_sizes_drop_whole_weights(classes):
    source, model = network(), network(Grid((16, 16, 5), 0.2, (-1.6, -1.6, -0.2)), classes)
    assert not any("do not fit" in note for note in transfer(source, model))
    assert torch.equal(model.fusion.occupancy.weight, source.fusion.occupancy.weight[[2, 2, 3, 3, 4]])
    assert transfer(source, network()) == []
    (note,) = transfer(source, network(volume_channels=8))
    assert "do not fit" in note and "volume.enter" in note and "backbone" not in note


def test_a_robot_is_labelled_tuned_tracked_scored_and_drawn(tmp_path, command, caplog):
    drive, labels = yard.write_recording(tmp_path / "yard", classes=False), ("--labels", tmp_path / "labels")
    save_model(network(), init := tmp_path / "car.safetensors")
    command("label", drive, "--out", labels[1])
    command("predict", drive, "--out", tmp_path / "before", "--model", init)
    with pytest.raises(SystemExit, match=r"classes differ.*road, car \(thing\).*floor, wall"):
        command("evaluate", drive, tmp_path / "before", *labels)

    train = "train", drive, "--out", tmp_path / "run", "--init", init, "--steps", 2, "--model.max-offset-m", 0.7
    train += "--clips.streams", 1, "--clips.steps-per-clip", 2, "--sampled-cells", 256, "--device", "cpu"
    command(*train, *labels, "--validation", drive, "--validation-frames", "3:")
    assert "classes wall; dropped those of road, car, person" in caplog.text
    model = load_model(tmp_path / "run")
    assert (model.config.max_scale_m, model.config.max_offset_m, model.grid) == (0.25, 0.7, load_scenes(drive)[0].grid)
    command("label", drive, "--out", tmp_path / "others", "--window", 1)
    with pytest.raises(SystemExit, match="differs in data"):
        command(*train, "--labels", tmp_path / "others")

    command("predict", drive, "--out", tmp_path / "after", "--model", tmp_path / "run")
    assert "Labels were built" in command("evaluate", drive, tmp_path / "after", *labels, "--quick")
    command("view", drive, tmp_path / "after", *labels, "--out", tmp_path / "look.png")
    assert (tmp_path / "look.png").stat().st_size > 10_000
    shutil.rmtree(drive / "images")
    command("evaluate", drive, labels[1], *labels, "--quick", "--json", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["miou"] == 100


def test_the_legend_names_the_labels_classes_beside_the_models():
    own = ClassSet(("boden", "wall", "vegetation", "person"), (3,), (3,))
    titles = stuff_titles([toy.CLASSES, own])
    shown = [titles[tuple(colour)] for colour in class_colours(own)[:3].tolist()]
    assert shown == ["others / boden", "manmade / wall", "vegetation"] and len(titles) == 7
