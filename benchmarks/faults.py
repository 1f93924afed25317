"""Break commands while they write, and check what they leave and what a rerun makes of it.

usage: unshare --map-root-user --mount python benchmarks/faults.py [PART ...]

The parts are train, predict, label, simulate, import, ddp and others. `unshare` lets the script mount a small tmpfs to
fill; without it the full disk is left out. Each command runs in a fork of this process, which saves the imports.
"""

import importlib
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy
import torch

from occstream import InputError, load_scenes
from occstream.cli.main import main

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import bags
import toy
import yard

COUNTS = {"kill": 20, "Ctrl-C": 4, "full disk": 6}
CHAIN = 2  # Kills in a row on one folder, so that some strike a rerun.
MODULES = "training.run prediction labelling.building simulation.recordings bags.importing cli.train"
TRAIN = ["train", "drives/a", *toy.MODEL_OPTIONS, "--steps=5", "--checkpoint-minutes=1e-9", "--device=cpu"]
COMMANDS = {
    "train": TRAIN,
    "predict": ["predict", "drives", "--model", "run", "--device", "cpu"],
    "label": ["label", "yards"],
    "simulate": ["simulate", "--count", "2", "--length", "1"],
    "import": ["import", "bag"],
}
FORK = multiprocessing.get_context("fork")
DISK, OUT, BALLAST = Path("disk"), Path("disk/out"), Path("disk/ballast")


class Run:
    """A command in a child, which reports each time that it opens, makes, moves or removes something on the disk."""

    def __init__(self, arguments, *, fill_at=None, variables=None):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._reader, writer = os.pipe()
        self.process = FORK.Process(target=self._child, args=(arguments, writer, fill_at, variables or {}))
        self.process.start()
        os.close(writer)
        self.events = 0

    def _child(self, arguments, pipe, fill_at, variables):
        disk, events = str(DISK.absolute()), 0

        def watch(event, details):
            nonlocal events
            changes = details[2] & (os.O_WRONLY | os.O_RDWR) if event == "open" else event.startswith("os.r")
            if (changes or event == "os.mkdir") and str(Path(str(details[0])).absolute()).startswith(disk):
                events += 1
                os.write(pipe, b".")
                if events == fill_at:
                    with BALLAST.open("wb") as ballast:
                        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(DISK).free)

        os.environ.update(variables)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(self._log.fileno(), 2)
        sys.addaudithook(watch)
        main(list(map(str, arguments)))

    def wait_for(self, event):
        while self.events < event and os.read(self._reader, 1):
            self.events += 1
        return self

    def send(self, number):
        os.kill(self.process.pid, number)  # Until it is joined, the id is still the child's.
        return self

    def end(self):
        self.process.join(600)
        if self.process.exitcode is None:
            self.process.kill()
            raise AssertionError("the command hangs")
        self.wait_for(sys.maxsize)
        os.close(self._reader)
        with self._log:
            self._log.seek(0)
            self.status, self.errors = self.process.exitcode, self._log.read()
        assert "Traceback" not in self.errors, self.errors
        return self

    def succeed(self):
        assert self.end().status == 0, self.errors
        return self


def content(path):
    """Reading fails on a part of an archive, a model or a checkpoint."""
    if path.suffix == ".ckpt":
        arrays = {name: each.numpy() for name, each in torch.load(path)["state_dict"].items()}
    elif path.suffix == ".safetensors":
        arrays = safetensors.numpy.load_file(path)
    elif path.suffix == ".npz":
        with np.load(path) as archive:
            arrays = dict(archive)
    else:
        return path.read_bytes()
    return {name: array.tobytes() for name, array in arrays.items()}


def hidden():
    return [path for path in DISK.rglob("*") if any(part.startswith(".") for part in path.parts)]


def output():
    """The visible files. Logs hold times, and so differ between runs."""
    paths = set(OUT.rglob("*")) - set(hidden())
    return {path.relative_to(OUT): content(path) for path in paths if path.is_file() and "logs" not in path.parts}


def check_nothing_passes_for_whole(name, whole):
    found = output()
    found.pop(Path("UNFINISHED"), None)
    for path, held in found.items():  # A run's checkpoint and model may be whole ones of an earlier step.
        assert held == whole[path] or (name == "train" and held.keys() == whole[path].keys()), path
    for missing in whole.keys() - found.keys():
        if name == "import":
            assert not OUT.exists()
        elif name == "simulate":
            assert not (OUT / missing.parts[0]).exists()
        elif name == "predict":
            assert missing.parent / "tracks.csv" not in found
        elif name == "label":
            with suppress(InputError):
                load_scenes("yards", labels=OUT)
                raise AssertionError(f"labels without {missing} were accepted")


def check_rerun(arguments, whole):
    before, run = output(), Run(arguments).end()
    # An import that was struck after its last write is whole, and is refused like any other that exists.
    assert run.status == 0 or (before == whole and "is there already" in run.errors), run.errors
    check_result(whole)


def check_result(whole):
    assert output() == whole
    litter = [*hidden(), *(path for path in Path("tmp").rglob("*") if path.is_file())]
    assert not litter, litter
    shutil.rmtree(OUT)


def strike(fault, arguments, event, delay_s):
    """Whether the fault came before the command's end."""
    if fault == "full disk":
        run = Run(arguments, fill_at=event).end()
        BALLAST.unlink(missing_ok=True)
        told = run.errors.count("\n") == 1 and f"{OUT}" in run.errors and "No space left on device; make" in run.errors
        assert run.status == 0 or (run.status == 1 and told and ".partial" not in run.errors), run.errors
    else:
        run = Run(arguments).wait_for(event)
        time.sleep(delay_s)
        run.send(signal.SIGKILL if fault == "kill" else signal.SIGINT).end()
        if run.status == (-signal.SIGINT if fault == "Ctrl-C" else 1):  # It was exiting, or was a finished import.
            return False
        assert run.status in (0, -signal.SIGKILL) or (run.status == 130 and "interrupted" in run.errors), run.errors
    assert fault == "kill" or not hidden(), hidden()
    return run.status != 0


def break_command(name, faults):
    arguments, draw = [*COMMANDS[name], "--out", OUT], random.Random(name)
    Run(arguments).succeed()  # Fills Numba's cache.
    whole = output()
    shutil.rmtree(OUT)
    run, start = Run(arguments).wait_for(1), time.monotonic()
    events = run.succeed().events
    gap_s = (time.monotonic() - start) / events
    check_result(whole)
    tally = Counter()
    for fault in faults:
        while tally[fault] < COUNTS[fault]:
            left = events
            for _ in range(min(CHAIN if fault == "kill" else 1, COUNTS[fault] - tally[fault])):
                event = draw.randint(1, max(left, 1))
                left -= event
                # Most delays are short, to fall inside the write that has just begun.
                tally[fault] += strike(fault, arguments, event, gap_s * draw.random() ** 4)
                tally["of the kills left a partial file"] += bool(hidden())
                check_nothing_passes_for_whole(name, whole)
            check_rerun(arguments, whole)
    print(f"{name}: passed", *(f"{count} {what}" for what, count in tally.items()), sep="; ", flush=True)


def kill_one_of_two_processes():
    def launch():
        with socket.create_server(("127.0.0.1", 0)) as server:
            job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
        return [Run([*TRAIN, "--out", OUT], variables=job | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]

    for run in launch():
        run.succeed()
    whole = output()
    check_result(whole)
    for victim in (0, 1):
        runs = launch()
        while not (OUT / "model.safetensors").exists():
            assert runs[0].process.is_alive(), runs[0].end().errors
            time.sleep(0.01)
        runs.pop(victim).send(signal.SIGKILL).end()
        start, survivor = time.monotonic(), runs[0].end()
        seconds = time.monotonic() - start
        assert survivor.status == 1 and "the same command resumes" in survivor.errors, survivor.errors
        for run in launch():
            run.succeed()
        check_result(whole)
        print(f"ddp: passed; rank {victim} was killed, and the other ended {seconds:.1f} s later", flush=True)


def wait_until_busy_for(process, seconds):
    """Processor time gives the same moments on a machine that has other work."""
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if sum(sum(each.cpu_times()[:2]) for each in (process, *process.children())) > seconds:
                return
            time.sleep(0.05)


def interrupt_the_other_commands():
    """Ctrl-C goes to a fresh interpreter's whole process group, as from a terminal."""
    many = Path("long")
    Run(["predict", many, "--model", "run", "--out", "pred"]).succeed()
    for arguments in (
        ["evaluate", many, "pred"],
        ["check", many, "--out", DISK / "a.png"],
        ["view", many, "pred", "--out", DISK / "a.mp4"],
        ["view", many, "pred", "--out", DISK / "a.rrd"],
        ["export", many, "--model", "run", "--out", DISK / "a.onnx"],
        ["demo", "--out", OUT],
        ["bench", "--data", many, "--model", "run"],
    ):
        statuses = []
        for busy_s in (0.2, 0.5, 0.9, 4.5):
            words = [sys.executable, "-m", "occstream", *map(str, arguments)]
            with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, process_group=0) as process:
                wait_until_busy_for(psutil.Process(process.pid), busy_s)
                os.killpg(process.pid, signal.SIGINT)
                errors = process.communicate(timeout=120)[1].decode()
            assert not hidden(), hidden()
            statuses.append(f"{process.returncode}{' with a traceback' * ('Traceback' in errors)}")
        print(f"{arguments[0]}: Ctrl-C gave the statuses {', '.join(statuses)}", flush=True)


def write_inputs():
    for name in "ab":
        toy.write_recording(Path("drives", name), 3)
        yard.write_recording(Path("yards", name), 3)
    toy.write_recording(Path("long"), 12)
    bags.write_bag("bag", Path("drives/a"))


if __name__ == "__main__":
    for module in MODULES.split():
        importlib.import_module(f"occstream.{module}")
    importlib.import_module("torch.utils.tensorboard")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts deaf to it.
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        DISK.mkdir()
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=work)
        Path("tmp").symlink_to(tempfile.tempdir)
        writer = FORK.Process(target=write_inputs)  # Once this process has run a kernel, it may not fork.
        writer.start()
        writer.join()
        Run([*TRAIN, "--out", "run"]).succeed()
        mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", DISK]).returncode == 0
        try:
            for part in sys.argv[1:] or [*COMMANDS, "ddp", "others"]:
                if part in COMMANDS:
                    break_command(part, [fault for fault in COUNTS if mounted or fault != "full disk"])
                else:
                    {"ddp": kill_one_of_two_processes, "others": interrupt_the_other_commands}[part]()
        finally:
            if mounted:
                subprocess.run(["umount", "--lazy", DISK], check=True)
