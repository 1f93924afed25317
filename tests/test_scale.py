"""Presets, several processes, and exact resumption."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
import toy
from msgspec.structs import replace
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import CONFIG, first_frame, losses_of, turns

from occstream import Tracker
from occstream.model.files import load_model
from occstream.model.step import SGE
from occstream.training import loop
from occstream.training.config import ClipConfig
from occstream.training.loop import Budget
from occstream.training.presets import PRESETS
from occstream.training.run import train

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
# No draw but the clips' own, so that runs on different numbers of processes can be compared.
PLAIN = ["--clips.streams=1", "--clips.steps-per-clip=1", "--clips.colour=0", "--clips.no-mirror-images"]
PLAIN += ["--sampled-cells=100000", "--steps=3", "--validations=1", "--device=cpu"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(launcher, *arguments, **environment):
    command = [*launcher, "-m", "occstream", "train", *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors


def logged(run):
    logs = EventAccumulator(str(run / "logs")).Reload()
    return {name: logs.Scalars(name)[0].value for name in logs.Tags()["scalars"]}


def assert_same_weights(first, second, **tolerance):
    torch.testing.assert_close(load_model(first).state_dict(), load_model(second).state_dict(), **tolerance)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("tiny", {}),
        ("fast", {}),
        ("paper", {}),
        ("paper", {"survivor_share": 0}),
        ("paper", {"backbone": "ese_vovnet19b_slim"}),
    ],
)
def test_each_preset_trains_and_tracks_at_reduced_size(scene, tmp_path, preset, changes):
    config = PRESETS[preset]
    model = replace(config.model, **toy.SIZES, volume_channels=16, **changes)
    config = replace(config, model=model, clips=replace(config.clips, batch_size=1), pretrained=False)
    done = train([scene], tmp_path, config, Budget(steps=1), device="cpu")
    torch.manual_seed(0)
    fresh = SGE(model, toy.GRID, toy.CLASSES)
    moved = [
        not a.equal(b)
        for a, b in zip(done.model.images.backbone.parameters(), fresh.images.backbone.parameters(), strict=True)
    ]
    assert moved[-1] and moved[0] != config.frozen_first_stage
    tracker = Tracker.load(tmp_path, "cpu")
    ages = [tracker.step(frame) for frame in scene[:2]][-1].gaussians.age
    assert ages.any() == (model.survivor_share > 0)


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_two_processes_learn_what_one_does_from_both_their_batches(run, recording, command, tmp_path, launcher):
    options = [recording, "--init", run, "--validation", recording, *PLAIN]
    if launcher == "torchrun":
        finish(start([*TORCHRUN, f"--master-port={free_port()}"], *options, "--out", tmp_path / "two"))
    else:
        job = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NODEID": "0", "MASTER_PORT": str(free_port())}
        job["SLURM_NTASKS_PER_NODE"] = "2"
        places = [job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "MASTER_ADDR": "127.0.0.1"} for rank in "01"]
        finish(*[start([sys.executable], *options, "--out", tmp_path / "two", **place) for place in places])
    command("train", *options, "--out", tmp_path / "one", "--optimiser.accumulate", 2)
    command("train", *options, "--out", tmp_path / "half")
    two, one, half = (logged(tmp_path / name) for name in ("two", "one", "half"))
    # One batch may match two in a single figure by chance, but not in all.
    two_batches = {name: one[name] for name in one if name.startswith(("loss/", "gradient_norm"))}
    for name in ("loss/total", "gradient_norm"):
        assert two[name] == pytest.approx(one[name], rel=5e-3)
    assert sum(abs(two[name] - value) for name, value in two_batches.items()) < 0.5 * sum(
        abs(half[name] - value) for name, value in two_batches.items()
    )
    assert two["validation/miou"] == pytest.approx(one["validation/miou"], abs=3) and two["validation/miou"] > 20


@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(recording, tmp_path, processes):
    options = [recording, *toy.MODEL_OPTIONS, "--steps=14", "--device=cpu", "--optimiser.average-decay=0.9"]
    options += ["--optimiser.accumulate=2", "--checkpoint-minutes=1e-9"]

    def launch(name):
        place = {"WORLD_SIZE": str(processes), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        ranks = [place | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
        return [start([sys.executable], *options, "--out", tmp_path / name, **rank) for rank in ranks]

    doomed = launch("broken")
    while not (tmp_path / "broken" / "model.safetensors").exists():
        assert doomed[0].poll() is None, doomed[0].communicate()[1]
        time.sleep(0.02)
    time.sleep(0.3)
    for process in doomed:
        process.kill()
    assert [process.wait() for process in doomed] == [-signal.SIGKILL] * processes
    assert torch.load(tmp_path / "broken" / "checkpoint.ckpt")["done"]["steps"] < 14
    finish(*launch("broken"), *launch("straight"))
    assert_same_weights(tmp_path / "broken", tmp_path / "straight", atol=0, rtol=0)
    checkpoints = (torch.load(tmp_path / name / "checkpoint.ckpt")["state_dict"] for name in ("broken", "straight"))
    torch.testing.assert_close(*checkpoints, atol=0, rtol=0)


def test_the_saved_model_is_the_moving_average(scene, tmp_path):
    config = replace(CONFIG, optimiser=replace(CONFIG.optimiser, average_decay=0.05))
    first = train([scene], tmp_path / "first", config, Budget(steps=1)).model.voxels.mix.bias
    second = train([scene], tmp_path / "second", config, Budget(steps=2)).model.voxels.mix.bias
    assert not first.equal(second)
    torch.testing.assert_close(load_model(tmp_path / "second").voxels.mix.bias, 0.05 * first + 0.95 * second)


def test_processes_get_different_clips_and_reuse_repeats_them_with_new_colours(scene):
    def distinct(config, **place):
        dealt = [turn.frames[0][0] for turn in turns([scene], config, 8, **place)]
        return [{getattr(inputs, name).numpy().tobytes() for inputs in dealt} for name in ("intrinsics", "images")]

    config = replace(CONFIG, clips=ClipConfig(streams=1, steps_per_clip=1, mirror_images=False))
    first, second = (distinct(config, rank=rank, processes=2)[0] for rank in (0, 1))
    assert len(first | second) == 16
    assert list(map(len, distinct(replace(config, clips=replace(config.clips, reuse=4))))) == [2, 8]


def test_an_epoch_has_a_clip_for_each_frame(recording, command, tmp_path):
    options = ["--out", tmp_path, "--epochs", 2, "--clips.batch-size", 2, "--optimiser.accumulate", 2]
    assert "Trained 3 steps" in command("train", recording, *options, *toy.MODEL_OPTIONS)


@pytest.mark.parametrize("opacity_logit", [-40, 40])
def test_bfloat16_with_tiny_scales_and_saturated_opacities_stays_finite(run, recording, opacity_logit):
    model = load_model(run).train()
    model.uses_bfloat16, model.gaussians.config = True, replace(model.config, min_scale_m=0.01)
    model.gaussians.geometry[-1].bias.data[3:6], model.gaussians.opacity[-1].bias.data[:] = -100, opacity_logit
    total = sum(losses_of(model, *first_frame(recording)).values())
    total.backward()
    assert total.isfinite() and all(w.grad.isfinite().all() for w in model.parameters() if w.grad is not None)


def test_one_input_that_is_not_a_number_spoils_neither_weights_nor_memory(scene, tmp_path, monkeypatch, caplog):
    step = loop.Training.training_step

    def spoiled(training, dealt):
        if training.steps_done == 1:
            dealt[0].frames[0][0].ego_from_camera[0, 0, 0, 3] = torch.nan
        return step(training, dealt)

    monkeypatch.setattr(loop.Training, "training_step", spoiled)
    train([scene], tmp_path, CONFIG, Budget(steps=3), device="cpu")
    assert [record.getMessage()[:14] for record in caplog.records if "Skipped" in record.msg] == ["Skipped step 1"]
    checkpoint = torch.load(tmp_path / "checkpoint.ckpt")
    assert all(t.isfinite().all() for t in (*checkpoint["state_dict"].values(), *checkpoint["streams"][0][0].values()))
