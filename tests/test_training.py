import shutil
import signal
from itertools import islice

import numpy as np
import pytest
import torch
import toy
from msgspec.structs import replace
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from occstream import InputError, load_scenes
from occstream.model.cameras import Cameras
from occstream.model.files import load_model
from occstream.model.space import Space
from occstream.model.tensors import take, take_all, transform
from occstream.training import loop
from occstream.training.clips import Clips
from occstream.training.config import AugmentationConfig, ClipConfig, TrainingConfig
from occstream.training.loop import Budget
from occstream.training.losses import frame_losses
from occstream.training.run import train
from occstream.training.streams import Streams

CONFIG = TrainingConfig(
    model=toy.MODEL,
    clips=ClipConfig(streams=1, steps_per_clip=3),
    augmentation=AugmentationConfig(camera_dropout=0, noisy_poses=0),
    pretrained=False,
    sampled_cells=512,
)


def losses_of(model, inputs, targets):
    torch.manual_seed(0)
    empty = model.empty_state(len(inputs.reset))
    outputs, state = model(inputs, empty)
    return frame_losses(model, outputs, state, targets, empty.tracks.ids, CONFIG)[0]


def turns(scenes, config, count, seed=0, **place):
    streams = Streams(Clips(scenes, config, seed), config.clips, seed, torch.device("cpu"), **place)
    return list(islice(streams.turns(), count))


def first_frame(folder, config=CONFIG):
    return turns(load_scenes(folder), config, 1)[0].frames[-1]


def change_labels(folder, change):
    for path in (folder / "labels").iterdir():
        with np.load(path) as labels:
            arrays = dict(labels)
        np.savez(path, **arrays | change(arrays))


@pytest.mark.parametrize("seed", range(6))
def test_augmented_cameras_labels_boxes_and_poses_agree(scene, seed):
    space = Space(toy.GRID, 2)
    (_, before), (inputs, targets) = (turn.frames[0] for turn in turns([scene], CONFIG, 2, seed))
    points, has_point = targets.pixels.points, targets.pixels.has_point
    across, down, depth = Cameras.of(inputs).project(points)
    pixel = ((down + 1) * 4).floor() * 12 + ((across + 1) * 6).floor()
    assert (pixel == torch.arange(96))[has_point].float().mean() > 0.99 and (depth[has_point] > 0).all()

    # Turning the grid moves a surface by up to a voxel.
    occupied = (targets.voxels.semantics != toy.FREE).reshape(1, 1, *toy.GRID.shape).float()
    nearby = torch.nn.functional.max_pool3d(occupied, (3, 3, 1), 1, (1, 1, 0)).flatten(1)
    under_points = take(nearby, space.voxel_at(points.flatten(1, 2)))
    assert under_points[(has_point & space.contains(points)).flatten(1)].mean() > 0.95

    def centre(frame):
        return frame.objects.codes[frame.objects.ids == 1][None, :, :3]

    torch.testing.assert_close(transform(inputs.current_from_previous, centre(before)), centre(targets))
    assert take(targets.voxels.instances, space.voxel_at(centre(targets))).item() in (
        {1} if space.contains(centre(targets)) else {0, 1}
    )


def test_a_clip_warms_up_then_gives_gradients_and_a_stream_resets_once_a_clip(scene):
    clips = ClipConfig(batch_size=2, streams=1, steps_per_clip=2, warmup_frames=2, gradient_frames=2)
    plan = [
        [(inputs.reset.tolist(), False) for inputs in warmup] + [(inputs.reset.tolist(), True) for inputs, _ in frames]
        for _, warmup, frames in turns([scene], replace(CONFIG, clips=clips), 3)
    ]
    opening, going_on = [True, True], [False, False]
    assert plan[0] == plan[2] == [(opening, False), (going_on, False), (going_on, True), (going_on, True)]
    assert plan[1] == [(going_on, True)] * 2


def test_a_warmup_frame_may_have_more_cameras_than_the_frames_with_targets(scene):
    clips = ClipConfig(streams=1, steps_per_clip=1, warmup_frames=2)
    config = replace(CONFIG, clips=clips, augmentation=AugmentationConfig(camera_dropout=0.4))
    frames = [turn.frames[0] for turn in turns([scene], config, 8)]
    assert not all(inputs.present.all() for inputs, _ in frames)
    assert all(targets.pixels.classes.shape[:2] == inputs.present.shape for inputs, targets in frames)


def test_every_weight_gets_a_gradient(run, scene):
    model = load_model(run).train()
    state = model.empty_state(1)
    for turn in turns([scene], CONFIG, 2):
        ((inputs, targets),) = turn.frames
        outputs, state = model(inputs, state)
    sum(frame_losses(model, outputs, state, targets, 0 * state.tracks.ids, CONFIG)[0].values()).backward()
    assert [name for name, weights in model.named_parameters() if weights.grad is None or not weights.grad.any()] == []


@pytest.mark.parametrize("lacking", ["objects", "lidar", "lidar points", "mask", "boxes", "cameras"])
def test_a_frame_that_lacks_something_gives_finite_losses_and_gradients(run, copy, lacking):
    config = replace(CONFIG, augmentation=AugmentationConfig(camera_dropout=float(lacking == "cameras")))
    if lacking == "objects":
        change_labels(
            copy, lambda old: {"instances": 0 * old["instances"], "semantics": old["semantics"].clip(toy.ROAD)}
        )
    elif lacking == "mask":
        change_labels(copy, lambda old: {name: 0 * old[name] for name in ("mask_camera", "mask_lidar")})
    elif lacking == "lidar":
        shutil.rmtree(copy / "lidar")
    elif lacking == "lidar points":
        for path in (copy / "lidar").iterdir():
            np.savez(path, points=np.zeros((0, 3)))
    elif lacking == "boxes":
        (copy / "boxes.csv").unlink()
    model = load_model(run).train()
    total = sum(losses_of(model, *first_frame(copy, config)).values())
    total.backward()
    assert total.isfinite() and total > 0
    assert all(weights.grad.isfinite().all() for weights in model.parameters() if weights.grad is not None)


def test_the_order_of_objects_does_not_change_the_loss(run, recording):
    model, (inputs, targets) = load_model(run), first_frame(recording)
    assert len(targets.objects.things.unique()) == 2
    backwards = take_all(targets.objects, torch.arange(targets.objects.ids.shape[1]).flip(0)[None])
    expected = losses_of(model, inputs, targets)
    assert expected["boxes"] > 0
    torch.testing.assert_close(losses_of(model, inputs, targets._replace(objects=backwards)), expected)


def test_thing_voxels_without_ids_make_no_object(copy):
    change_labels(copy, lambda old: {"instances": old["instances"] * (old["instances"] == 1)})
    assert first_frame(copy)[1].objects.ids.tolist() == [[1]]


def test_objects_without_boxes_get_them_from_their_voxels(recording, copy):
    (copy / "boxes.csv").unlink()
    config = replace(CONFIG, augmentation=AugmentationConfig(turn_degrees=0, shift_m=0))
    drawn, derived = (first_frame(folder, config)[1].objects.codes[0] for folder in (recording, copy))
    torch.testing.assert_close(derived[:, :6], drawn[:, :6], atol=1e-4, rtol=0)
    torch.testing.assert_close(derived[:2, 8:10], drawn[:2, 8:10], atol=1e-4, rtol=0)


def test_a_run_has_logs_that_show_learning(run):
    logs = EventAccumulator(str(run / "logs")).Reload()
    for name in ("total", "depth_bins", "depth_splatting", "visibility", "gaussian_semantics", "boxes"):
        curve = [event.value for event in logs.Scalars(f"loss/{name}")]
        assert np.mean(curve[-3:]) < 0.8 * np.mean(curve[:2]), name


def test_an_interrupted_run_resumes_and_a_finished_one_stays(scene, tmp_path):
    clips = ClipConfig(batch_size=2, streams=1, steps_per_clip=1, warmup_frames=1, gradient_frames=2)
    config, notes = replace(CONFIG, clips=clips, checkpoint_minutes=1e-9), []

    def start(out, report=lambda share, note: None):
        return train([scene], out, config, Budget(steps=6), device="cpu", report=report).model.state_dict()

    def interrupt(share, note):
        if share > 0.6:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        start(tmp_path / "broken", interrupt)
    resumed = start(tmp_path / "broken", lambda share, note: notes.append(note.split(",")[0]))
    assert notes == ["step 4", "step 5", "step 6"]
    torch.testing.assert_close(resumed, start(tmp_path / "straight"))
    torch.testing.assert_close(start(tmp_path / "broken", interrupt), resumed, atol=0, rtol=0)
    with pytest.raises(InputError, match="differs in config"):
        train([scene], tmp_path / "broken", CONFIG, Budget(steps=6))


def test_minutes_count_over_all_sittings(scene, tmp_path):
    first = train([scene], tmp_path, CONFIG, Budget(seconds=1))
    assert train([scene], tmp_path, CONFIG, Budget(seconds=1)).steps_done == first.steps_done > 0


def test_a_step_that_is_not_finite_is_named_and_skipped(run, scene, tmp_path, monkeypatch, caplog):
    def spoiled(*arguments):
        losses, owners = frame_losses(*arguments)
        return losses | {"boxes": losses["boxes"] * torch.nan}, owners

    monkeypatch.setattr(loop, "frame_losses", spoiled)
    train([scene], tmp_path, CONFIG, Budget(steps=2), init=run)
    assert "not finite: loss/boxes" in caplog.text
    torch.testing.assert_close(load_model(tmp_path).state_dict(), load_model(run).state_dict(), atol=0, rtol=0)


def test_a_checkpoint_cannot_run_code(run, scene, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    train([scene], tmp_path, CONFIG, Budget(steps=1))
    torch.save({"trap": Trap()}, tmp_path / "checkpoint.ckpt")
    with pytest.raises(InputError, match=r"checkpoint\.ckpt: is damaged"):
        train([scene], tmp_path, CONFIG, Budget(steps=2))
    assert not (tmp_path / "sprung").exists()


def test_a_box_with_the_number_of_another_object_is_not_used(recording, copy):
    change_labels(copy, lambda old: {"instances": np.array([0, 2, 1, 3])[old["instances"]]})
    config = replace(CONFIG, augmentation=AugmentationConfig(turn_degrees=0, shift_m=0))
    right, swapped = (first_frame(folder, config)[1].objects.places[0] for folder in (recording, copy))
    torch.testing.assert_close(swapped[[1, 0, 2]], right, atol=1e-4, rtol=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(scene, tmp_path, number):
    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt, match="saved at step 2"):
        train([scene], tmp_path, CONFIG, Budget(steps=9), report=lambda *_: signal.raise_signal(number))
    assert signal.getsignal(number) == before
    assert torch.load(tmp_path / "checkpoint.ckpt")["done"]["steps"] == 2


def test_a_model_without_its_checkpoint_is_kept_and_can_be_trained_on(run, recording, command, tmp_path):
    kept = shutil.copytree(run, tmp_path / "kept", ignore=shutil.ignore_patterns("*.ckpt"))
    with pytest.raises(SystemExit, match="no checkpoint to resume"):
        command("train", recording, "--out", kept, "--steps", 1, *toy.MODEL_OPTIONS)
    command("train", recording, "--out", tmp_path / "more", "--steps", 1, "--init", kept)
    assert load_model(tmp_path / "more").config == toy.MODEL
