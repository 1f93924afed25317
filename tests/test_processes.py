"""Work shared among processes, and continued after an interruption."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import toy

from occstream import InputError, load_scenes
from occstream.data.predictions import ModelName, PredictionFolder
from occstream.prediction import predict
from occstream.ranks import Rank

LENGTHS = {"a": 3, "b": 5, "c": 8}


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    root = tmp_path_factory.mktemp("drives")
    for name, length in LENGTHS.items():
        toy.write_recording(root / name, length)
    return root


@pytest.fixture
def shifted(drives, tmp_path):
    """Predictions that are wrong by another distance in each scene."""
    for shift, scene in enumerate(load_scenes(drives)):
        (tmp_path / "shifted" / scene.name).mkdir(parents=True)
        for index in range(len(scene)):
            semantics, ids = (np.roll(array, shift, axis=0) for array in toy.world(index))
            path = tmp_path / "shifted" / scene.name / scene.frame_name(index)
            np.savez(path, semantics=semantics, instances=ids * (1 + index // 4))
    return tmp_path / "shifted"


def srun(index, count):
    return {"SLURM_PROCID": str(index), "SLURM_STEP_NUM_TASKS": str(count), "SLURM_JOB_ID": "7"}


def contents(folder):
    def read(path):
        if path.suffix != ".npz":
            return path.read_bytes()
        with np.load(path) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}

    return {path.relative_to(folder): read(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def as_rank(command, monkeypatch):
    def call(index, count, *arguments):
        with monkeypatch.context() as patch:
            for name, value in srun(index, count).items():
                patch.setenv(name, value)
            return command(*arguments)

    return call


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_every_frame_counts_once_on_any_number_of_processes(drives, shifted, command, as_rank, tmp_path, count):
    shares = [Rank(index, count).share(load_scenes(drives)) for index in range(count)]
    assert sorted(scene.name for share in shares for scene in share) == list(LENGTHS)
    assert max(sum(map(len, share)) for share in shares) == (16 if count == 1 else 8)

    evaluate = ("evaluate", drives, shifted, "--json")
    alone = command(*evaluate, tmp_path / "alone.json")
    printed = [as_rank(index, count, *evaluate, tmp_path / "shared.json") for index in reversed(range(count))]
    assert "16 frames" in alone and printed == [""] * (count - 1) + [alone]
    assert (tmp_path / "shared.json").read_text() == (tmp_path / "alone.json").read_text()
    assert not list(tmp_path.rglob(".*"))


def test_a_failed_jobs_part_is_not_taken_for_changed_predictions(drives, shifted, as_rank):
    assert not as_rank(0, 2, "evaluate", drives, shifted, "--quick")
    shutil.copytree(drives / "c/labels", shifted / "c", dirs_exist_ok=True)
    assert not as_rank(1, 2, "evaluate", drives, shifted, "--quick")
    assert "16 frames" in as_rank(0, 2, "evaluate", drives, shifted, "--quick")


def test_torchruns_nodes_may_each_be_started_by_their_own_srun(drives, shifted, command, monkeypatch):
    printed = []
    for node in "01":
        torchrun = {"RANK": node, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "job"}
        for name, value in (srun(0, 1) | {"SLURM_STEP_ID": node} | torchrun).items():
            monkeypatch.setenv(name, value)
        printed.append(command("evaluate", drives, shifted, "--quick"))
    assert not printed[0] and "16 frames" in printed[1]


def test_the_launchers_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"})  # A batch script, without srun.
    assert Rank.of_this_process().count == 1
    os.environ.update(srun(1, 2) | {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1"})  # srun started torchrun.
    rank = Rank.of_this_process()
    assert (rank.index, rank.count, rank.local) == (5, 8, 1)
    os.environ.update(RANK="8")
    with pytest.raises(InputError, match="RANK=8, WORLD_SIZE=8"):
        Rank.of_this_process()


def test_two_real_processes_give_what_one_gives(run, drives, tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # Sums are rounded alike only with equally many threads.

    def start(launcher, *arguments, variables=None):
        words = [sys.executable, *launcher, "-m", "occstream", *map(str, arguments)]
        done = subprocess.run(words, env=environment | (variables or {}), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    printed = {}
    for name, launcher in (("one", []), ("two", torchrun)):
        printed[name] = start(launcher, "predict", drives, "--model", run, "--device", "cpu", "--out", tmp_path / name)
        start(launcher, "evaluate", drives, tmp_path / name, "--json", tmp_path / f"{name}.json")
    assert printed["two"].count("Tracked 8 frames") == 2
    assert contents(tmp_path / "two") == contents(tmp_path / "one")

    evaluate = ("evaluate", drives, tmp_path / "two", "--json", tmp_path / "srun.json")
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda index: start([], *evaluate, variables=srun(index, 2)), range(2)))
    assert sorted(map(bool, reports)) == [False, True]
    one, two, slurm = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two", "srun"))
    assert one["frames"] == 16 and one["stq"] > 0 and one == two == slurm


def test_an_interrupted_predict_continues(run, drives, command, tmp_path):
    def interrupt(share, scene):
        if share > 5 / 16:
            raise KeyboardInterrupt

    out, again = tmp_path / "out", ("predict", drives, "--model", run, "--out")
    with pytest.raises(KeyboardInterrupt):
        predict(load_scenes(drives), PredictionFolder(out), run, report=interrupt)
    assert list(out.glob("b/*.npz"))
    (out / "b/.tracks.123.partial.csv").touch()  # As a kill leaves it.
    printed = command(*again, out)
    assert "Tracked 13 frames" in printed and "Kept 3 frames" in printed
    command(*again, tmp_path / "straight")
    assert contents(out) == contents(tmp_path / "straight")

    next(out.glob("a/*.npz")).unlink()
    assert "Tracked 3 frames" in command(*again, out)
    assert "Tracked 5 frames" in command(*again, out, "--scenes", "b", "--overwrite")


def test_no_process_starts_before_another_models_output_is_gone(drives, tmp_path):
    scenes, folder = load_scenes(drives), PredictionFolder(tmp_path)

    def open_for(model, **settings):
        folder.open_for(scenes, toy.GRID, toy.CLASSES, ModelName(model, model), **settings)
        return sorted(path.name for path in tmp_path.rglob("*.npz"))

    open_for("old", overwrite=False, leads=True)
    (tmp_path / "a").mkdir()
    for name in ("12.npz", f"{'3e' * 16}.npz", "mine.npz"):
        (tmp_path / "a" / name).touch()
    with pytest.raises(InputError, match="another model"):
        open_for("new", overwrite=False, leads=False)
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(open_for, "new", overwrite=True, leads=False)
        with pytest.raises(TimeoutError):
            follower.result(0.3)
        open_for("new", overwrite=True, leads=True)
        assert follower.result() == ["mine.npz"]
