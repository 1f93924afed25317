"""Kills, full disks, signals and commands that run at once. benchmarks/faults.py tries them at random moments."""

import errno
import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest
import store
import torch
import yard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from occstream import InputError, load_scenes
from occstream.cli import check
from occstream.data.predictions import PredictionFolder
from occstream.folders import atomic_folder, claimed
from occstream.labelling.building import label
from occstream.prediction import predict
from occstream.ranks import Rank
from occstream.training.cluster import lost_peers
from occstream.viewing import board

PREDICT = ["predict", "drive", "--model", "model.safetensors", "--device", "cpu", "--out", "out"]
LABEL = ["label", "drive", "--out", "out"]
TRAIN = [*store.TRAIN, "--out", "out", "--steps", "1"]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(store.STORED, tmp_path / "work"))
    shutil.unpack_archive("model-and-run.zip")


def litter():
    return list(Path().rglob(".*"))


def no_room(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (PREDICT, [".meta.7.partial.json", "drive/.12.7.partial.npz"]),
        (LABEL, [".UNFINISHED.7.partial", "drive/.12.7.partial.npz"]),
        (TRAIN, [".run.7.partial.json"]),
    ],
)
def test_a_folder_has_one_writer_and_a_rerun_clears_what_a_kill_left(command, arguments, left):
    with claimed(Path("out")), pytest.raises(SystemExit, match="out: another occstream command is writing here"):
        command(*arguments)
    assert not Path("out").exists()
    command(*arguments)
    Path("out/drive/tracks.csv").unlink(missing_ok=True)
    for name in (*left, ".mine"):
        Path("out", name).touch()
    command(*arguments)
    assert litter() == [Path("out/.mine")]


def test_a_second_predict_is_refused_until_the_first_has_ended(command):
    def compete(share, note):
        with pytest.raises(SystemExit, match="is writing here"):
            command(*PREDICT, "--model", "run", "--overwrite")

    predict(
        load_scenes("drive"), PredictionFolder(Path("out")), Path("model.safetensors"), device="cpu", report=compete
    )
    assert "Kept 2 frames" in command(*PREDICT)


def test_a_folder_is_built_afresh_and_appears_whole():
    Path(".out.partial/images").mkdir(parents=True)
    with atomic_folder(Path("out")) as partial:
        (partial / "new").touch()
        with pytest.raises(InputError, match="is writing here"), atomic_folder(Path("out")):
            pass
        assert not Path("out").exists()
    assert list(Path("out").iterdir()) == [Path("out/new")] and not litter()


def test_without_locks_a_folder_that_another_emptied_never_appears(monkeypatch):
    monkeypatch.setattr("fcntl.flock", no_room)
    with pytest.raises(FileNotFoundError), atomic_folder(Path("out")) as partial:
        with pytest.raises(TimeoutError), atomic_folder(Path("out")):
            raise TimeoutError
        (partial / "rest").mkdir(parents=True)
    assert not Path("out").exists()


def test_other_frames_do_not_finish_an_interrupted_label(command):
    def interrupt(share, note):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        label(load_scenes("drive"), Path("out"), report=interrupt)
    command(*LABEL, "--frames", ":1")
    with pytest.raises(InputError, match="has not finished"):
        load_scenes("drive", labels="out")
    command(*LABEL, "--frames", "1:")
    assert load_scenes("drive", labels="out")[0].labels(1).instances.max() == 5


def test_a_full_disk_names_the_file_and_keeps_the_checkpoint(command, monkeypatch):
    before, write = Path("run/checkpoint.ckpt").read_bytes(), Path.write_bytes

    def write_little(path, content):
        write(path, content[:10_000])
        if len(content) > 10_000:
            no_room()

    monkeypatch.setattr(Path, "write_bytes", write_little)
    with pytest.raises(SystemExit, match=r"run/checkpoint\.ckpt: No space left on device; make room"):
        command(*store.TRAIN, "--steps", 2)
    assert Path("run/checkpoint.ckpt").read_bytes() == before and not litter()


def test_a_full_disk_under_the_logs_prints_no_traceback(command, monkeypatch):
    failures, write = [], RecordWriter.write
    monkeypatch.setattr(threading, "excepthook", failures.append)
    monkeypatch.setattr(RecordWriter, "write", lambda log, data: no_room() if b"loss/" in data else write(log, data))
    with pytest.raises(SystemExit, match="out/logs: No space left on device"):
        command(*TRAIN)
    assert not failures


def test_a_run_that_starts_again_has_no_old_logs(command):
    command(*TRAIN, "--steps", 2)
    for name in ("checkpoint.ckpt", "model.safetensors"):
        Path("out", name).unlink()
    command(*TRAIN, "--seed", 1)
    assert len(list(Path("out/logs").glob("events.*"))) == 1


def test_steps_that_are_taken_again_are_logged_once(command):
    first = Path("run/checkpoint.ckpt").read_bytes()
    for _ in range(2):
        Path("run/checkpoint.ckpt").write_bytes(first)
        command(*store.TRAIN, "--steps", 2)
    assert [event.step for event in EventAccumulator("run/logs").Reload().Scalars("loss/total")] == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run["config"].pop("validations"), None),  # As if that field had been added since.
        (lambda run: run["config"].update(validations=3), "differs in config"),
        (lambda run: run.update(version=2), "format version 2"),
        (lambda run: run.clear(), "was not written by"),
    ],
)
def test_what_a_run_file_may_differ_in(command, change, message):
    change(run := json.loads(Path("run/run.json").read_text()))
    Path("run/run.json").write_text(json.dumps(run))
    if message:
        with pytest.raises(SystemExit, match=message):
            command(*store.TRAIN, "--steps", 1)
    else:
        assert "Trained 1 steps" in command(*store.TRAIN, "--steps", 1)


def test_a_dead_peer_gets_a_message_and_other_errors_pass():
    with pytest.raises(InputError, match=r"process 1 of 2 has lost touch.* resumes"), lost_peers(Rank(0, 2)):
        raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")
    with pytest.raises(torch.OutOfMemoryError), lost_peers(Rank(0, 2)):
        raise torch.OutOfMemoryError


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_failed_evaluate_leaves_no_folder(command, monkeypatch, order):
    Path(f"predictions/drive/{yard.time(1)}.npz").write_bytes(b"")  # The only scene is the first process's.
    monkeypatch.setenv("WORLD_SIZE", "2")
    messages = {}
    for rank in order:
        monkeypatch.setenv("RANK", str(rank))
        try:
            command("evaluate", "drive", "predictions", "--quick")
        except SystemExit as error:
            messages[rank] = str(error)
    assert ".npz" in messages[0] and not litter()
    assert order[-1] == 0 or "process 1 of 2 failed" in messages[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("disguise", [KeyboardInterrupt, SystemError, SystemExit])
def test_a_signal_ends_a_command_cleanly_whatever_a_library_makes_of_it(command, monkeypatch, capsys, number, disguise):
    def run(arguments):
        with atomic_folder(Path("out")):
            try:
                signal.raise_signal(number)
            except KeyboardInterrupt as error:
                raise disguise from error

    before = signal.getsignal(number)
    monkeypatch.setattr(check, "run", run)
    with pytest.raises(SystemExit) as ending:
        command("check")
    assert (ending.value.code, capsys.readouterr().err) == (128 + number, "occstream check: interrupted\n")
    assert signal.getsignal(number) == before and not litter()


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("suffix", ["png", "mp4"])
def test_the_last_caption_has_the_elapsed_time(command, monkeypatch, suffix):
    texts = []
    monkeypatch.setattr(board, "_write", lambda area, text, *place: texts.append(text) or 0)
    command("view", "drive", "--out", f"a.{suffix}")
    assert f"drive   0.5 s   frame {yard.time(1)}" in texts
