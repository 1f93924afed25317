import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import toy

from occstream import Atlas, InputError, Tracker
from occstream.geometry.poses import yaw_pose
from occstream.metrics.stq import Scorer
from occstream.model.inputs import make_inputs
from occstream.model.samples import Moment, Sample
from occstream.model.tensors import map_tensors


def fingerprint(results):
    return [
        [array.tobytes() for array in (result.semantics, result.instances, *result.gaussians)] for result in results
    ]


def play(tracker, frames):
    tracker.reset()
    return [tracker.step(frame) for frame in frames]


def only(frame, *names):
    return replace(frame, images={name: frame.images[name] for name in names})


def stq(results, scene):
    scorer = Scorer(scene.classes)
    for index, result in enumerate(results):
        scorer.add(scene.labels(index), result.semantics, result.instances)
    return scorer.scores().stq


def test_the_model_learns_from_the_images(tracker, scene):
    blank = [replace(frame, images={name: 0 * image for name, image in frame.images.items()}) for frame in scene]
    seeing = stq(play(tracker, scene), scene)
    assert seeing > 25
    assert stq(play(tracker, blank), scene) < seeing / 2


def test_results_are_consistent(tracker, scene):
    for result in play(tracker, scene):
        assert (result.semantics.dtype, result.instances.dtype, result.observed.dtype) == (np.uint8, np.int32, np.uint8)
        classes = {track.id: scene.classes.names.index(track.class_name) for track in result.tracks}
        painted = result.instances > 0
        assert [classes[number] for number in result.instances[painted]] == result.semantics[painted].tolist()
    parked = result.instances[27:37, 20:24, 3:6]
    track = next(track for track in result.tracks if track.id == np.bincount(parked[parked > 0]).argmax())
    assert track.centre[:2] == pytest.approx((105.2, 52.9), abs=1.2)
    assert set(np.unique(result.observed)) == {0, 1, 2}


def test_reading_ahead_gives_the_results_of_steps_and_leaves_their_memory(tracker, scene):
    frames = [*scene, *(replace(frame, scene="next") for frame in scene[:2])]
    wanted, threads = play(tracker, frames), torch.get_num_threads()
    play(tracker, frames[:2])
    try:
        torch.set_num_threads(2)
        found = list(tracker.track(frames))
        assert torch.get_num_threads() == 2
        with pytest.raises(InputError, match="not later"):
            list(tracker.track(frames[1::-1]))
    finally:
        torch.set_num_threads(threads)
    assert fingerprint(found) == fingerprint(wanted)
    assert fingerprint([tracker.step(frames[2])]) == fingerprint(wanted[2:3])


def test_runs_repeat_whatever_the_global_seed_and_the_camera_order(tracker, scene):
    first = play(tracker, scene)
    torch.manual_seed(123)
    assert fingerprint(play(tracker, [only(frame, *reversed(frame.images)) for frame in scene])) == fingerprint(first)


@pytest.mark.parametrize("change", [{"scene": "b"}, {"source": "elsewhere/toy"}])
def test_a_new_scene_starts_afresh_even_half_a_second_later(tracker, scene, change):
    second = [replace(frame, **change) for frame in scene[3:]]
    alone = fingerprint(play(tracker, second))
    assert fingerprint(play(tracker, [*scene[:3], *second])[3:]) == alone
    assert fingerprint(play(tracker, scene)[3:]) != alone


@torch.no_grad()
def test_a_batch_equals_separate_runs_and_resets_one_slot_alone(tracker, scene):
    def samples(frames, opening):
        before = [None] + [Moment(frame.timestamp_ns, frame.world_from_ego) for frame in frames]
        return [Sample.of(frame, None if i in opening else before[i], toy.MODEL) for i, frame in enumerate(frames)]

    def drive(*slots):
        model = tracker.model
        state, recall = model.empty_state(len(slots)), model.fine.empty(len(slots))
        for batch in zip(*slots, strict=True):
            inputs = make_inputs(batch, toy.MODEL)
            outputs, state = model(inputs, state)
            panoptic, recall = model.panoptic(inputs, outputs, state, recall)
        return state._replace(keyframes=state.frames), panoptic

    steady, restarted = samples(list(scene[:3]), {0}), samples([only(f, "front", "left") for f in scene[3:]], {0, 1})
    together = drive(steady, restarted)
    for slot, alone in enumerate([drive(steady), drive(restarted[1:])]):
        for both, single in zip(together, alone, strict=True):
            torch.testing.assert_close(map_tensors(lambda t, s=slot: t[s : s + 1], both), single, atol=1e-3, rtol=1e-3)


def test_ids_survive_a_lost_camera_which_adds_no_evidence(tracker, scene):
    results = play(tracker, [only(frame, "back", "right") if i in (2, 3) else frame for i, frame in enumerate(scene)])

    def parked_id(index):
        ids = results[index].instances[toy.world(index)[1] == 1]
        return np.bincount(ids[ids > 0]).argmax()

    assert parked_id(1) == parked_id(4)
    centres, in_view = results[2].gaussians.centres, results[2].gaussians.in_view
    ahead_left = (centres[:, 0] > 1) & (centres[:, 1] > 1)
    assert ahead_left.any() and not in_view[ahead_left].any()
    assert not results[2].gaussians.confidence[~in_view & (results[2].gaussians.age == 0)].any()
    assert (results[2].observed[28:, 20:] < 2).all() and (results[2].observed[28:, 20:] == 1).any()


@pytest.mark.parametrize("names", [(), ("front",)])
def test_one_camera_or_none_runs(tracker, scene, names):
    result = play(tracker, [only(frame, *names) for frame in scene[:2]])[-1]
    assert all(np.isfinite(array).all() for array in result.gaussians)
    assert result.gaussians.in_view.any() == bool(names)


def test_world_position_does_not_matter(tracker, scene):
    far = yaw_pose(2, (4e6, -5e6, 300))
    moved = [replace(frame, world_from_ego=far @ frame.world_from_ego, world_from_ego_at_image={}) for frame in scene]
    assert (play(tracker, scene)[-1].semantics != play(tracker, moved)[-1].semantics).mean() < 0.002


def test_a_long_gap_empties_the_memory_but_ids_are_not_used_again(tracker, scene):
    def after(seconds):
        return play(tracker, [scene[0], replace(scene[1], timestamp_ns=toy.START_NS + int(seconds * 1e9))])

    assert after(0.5)[1].gaussians.age.any()
    assert after(0.1)[1].gaussians.confidence.sum() > after(4)[1].gaussians.confidence.sum()
    before, later = after(7)
    assert not later.gaussians.age.any()
    assert min(track.id for track in later.tracks) > max(track.id for track in before.tracks)


def test_backward_time_is_refused_and_edited_results_change_nothing(tracker, scene):
    expected = fingerprint(play(tracker, scene[:3]))[-1:]
    play(tracker, scene[:2])[-1].gaussians.centres[:] = 0
    for frame in scene[:2]:
        with pytest.raises(InputError, match="not later than"):
            tracker.step(frame)
    assert fingerprint([tracker.step(scene[2])]) == expected


@pytest.mark.parametrize("with_atlas", [False, True])
def test_a_resumed_stream_equals_an_unbroken_one(run, scene, tmp_path, with_atlas):
    unbroken, resumed = (Tracker.load(run, "cpu", atlas=Atlas() if with_atlas else None) for _ in range(2))
    play(unbroken, scene[:3])
    unbroken.save_state(tmp_path / "s.safetensors")
    resumed.load_state(tmp_path / "s.safetensors")
    with pytest.raises(InputError, match="not later than"):
        resumed.step(scene[2])
    frames = [*scene[3:], replace(scene[0], scene="again")]
    assert fingerprint(map(resumed.step, frames)) == fingerprint(map(unbroken.step, frames))


def test_a_wrong_state_file_is_refused_and_changes_nothing(tracker, run, scene, tmp_path):
    expected, path = fingerprint(play(tracker, scene[:3]))[-1:], tmp_path / "s.safetensors"
    Tracker.load().save_state(path)
    play(tracker, scene[:2])
    with pytest.raises(InputError, match=r"s\.safetensors: was saved with another model"):
        tracker.load_state(path)
    tracker.save_state(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"s\.safetensors: "):
        tracker.load_state(path)
    with pytest.raises(InputError, match="is not a saved stream"):
        tracker.save_state(run / "model.safetensors")
    assert fingerprint([tracker.step(scene[2])]) == expected


def test_an_atlas_gives_a_wall_back_on_return_but_no_car(run, scene):
    tracker, blind = Tracker.load(run, "cpu", atlas=Atlas()), only(scene[2])
    cold = play(tracker, [blind])[0]
    tracker = Tracker.load(run, "cpu", atlas=Atlas())
    play(tracker, scene)
    back, truth = play(tracker, [blind])[0], toy.world(2)[0]
    assert back.remembered.sum() > 200 and not cold.remembered.any()
    assert (back.semantics == truth)[back.remembered].mean() > 0.7
    assert toy.CAR not in back.semantics[back.remembered]


def test_a_callers_autocast_changes_nothing(tracker, scene):
    expected = fingerprint(play(tracker, scene[:2]))
    with torch.autocast("cpu"):
        assert fingerprint(play(tracker, scene[:2])) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("^1$", "2", "format version 2"),
        ("test_resnet", "hf-hub:someone/model", "backbone"),
        ('"width":32', '"width":64', "do not fit"),
        ('"gaussians":128', '"gaussians":1280000000', "gaussians"),
    ],
)
def test_bad_model_files_are_refused(run, tmp_path, old, new, message):
    with safetensors.safe_open(run / "model.safetensors", "pt") as file:
        metadata = {key: re.sub(old, new, value) for key, value in file.metadata().items()}
    safetensors.torch.save_file(
        safetensors.torch.load_file(run / "model.safetensors"), tmp_path / "m.safetensors", metadata
    )
    with pytest.raises(InputError, match=f"m.safetensors: .*{message}"):
        Tracker.load(tmp_path / "m.safetensors")


@pytest.mark.cuda
@pytest.mark.parametrize("graphs", [False, True])
def test_a_gpu_scores_as_the_cpu_does(tracker, run, scene, graphs):
    on_gpu = Tracker.load(run, "cuda", bfloat16=False, cuda_graphs=graphs)
    assert stq(play(on_gpu, scene), scene) == pytest.approx(stq(play(tracker, scene), scene), abs=2)
