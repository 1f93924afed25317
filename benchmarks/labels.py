"""Agreement, speed and memory of `occstream label`.

python benchmarks/labels.py RECORDING [MINUTES [STRIDE]]

The recording needs sweeps with point classes, boxes, and labels to compare with. It is labelled as it is, and again
with its point classes withheld. Then it is laid end to end, to make drives of one minute and of MINUTES, by default 10;
with 0 they are left out. Of these every 60th frame is labelled, which still takes every sweep through the window.
Each run is the real command in a new process, start-up included, with its kernels compiled.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from occstream import load_scenes
from occstream.data.classes import GROUND_NAMES
from occstream.data.writing import write_boxes, write_poses, write_table
from occstream.geometry.poses import rigid

LAP_M = np.array([60.0, 0, 0])


def label(title, data, out, *options):
    start = time.perf_counter()
    command = [sys.executable, "-m", "occstream", "label", data, "--out", out, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    seconds, frames = time.perf_counter() - start, len(list(out.glob("*/*.npz")))
    if title:
        print(
            f"{title}: {frames} frames, {frames / seconds:.1f} frames/s, "
            f"{(usage.ru_utime + usage.ru_stime) / frames:.3f} CPU s a frame, peak {usage.ru_maxrss / 1024:.0f} MiB"
        )


def compare(scene, built, measures):
    """Each measure gives two sets of voxels, whose IoU is printed over all frames and for the worst."""
    counts = {}
    for index in range(len(scene)):
        for name, (both, either) in measures(scene.labels(index), built.labels(index)).items():
            counts.setdefault(name, []).append((both.sum(), either.sum()))
    for name, rows in counts.items():
        both, either = np.array(rows).T
        print(f"  {name:46}{both.sum() / either.sum():.4f}   worst frame {(both / either).min():.4f}")


def overlap(first, second):
    return first & second, first | second


def without_classes(scene, folder):
    shutil.copytree(scene.path, folder, copy_function=os.symlink, ignore=shutil.ignore_patterns("lidar", "labels"))
    folder.chmod(0o700)
    (folder / "lidar").mkdir()
    for path in scene.path.glob("lidar/*.npz"):
        np.savez(folder / "lidar" / path.name, points=np.load(path)["points"])
    return folder


def end_to_end(scene, folder, minutes):
    """Each lap lies farther on, and has tracks of its own."""
    times = scene.timestamps_ns.tolist()
    period = times[-1] - times[0] + int(np.median(np.diff(times)))
    laps = range(round(minutes * 60e9 / period))
    for path in [*scene.path.glob("lidar/*.npz"), *scene.path.glob("images/*/*.*")]:
        (parent := folder / path.parent.relative_to(scene.path)).mkdir(parents=True, exist_ok=True)
        for lap in laps:
            (parent / f"{int(path.stem) + lap * period}{path.suffix}").symlink_to(path)
    shutil.copyfile(scene.path / "rig.yaml", folder / "rig.yaml")
    poses, boxes = [scene.world_from_ego(i) for i in range(len(scene))], [scene.boxes_at(t)[0] for t in times]
    tracks = max(each.ids.max(initial=0) for each in boxes)
    moments = [
        (times[i] + lap * period, i, lap, rigid(np.eye(3), lap * LAP_M)) for lap in laps for i in range(len(times))
    ]
    write_table(folder / "frames.csv", ["timestamp"], ([t] for t, *_ in moments))
    write_poses(folder / "poses.csv", ((t, shift @ poses[i]) for t, i, _, shift in moments))
    moved = ((t, boxes[i].moved(shift)._replace(ids=boxes[i].ids + lap * tracks)) for t, i, lap, shift in moments)
    write_boxes(folder / "boxes.csv", moved, scene.classes)
    return folder


def main(recording, minutes=10, stride=60):
    (scene,) = load_scenes(Path(recording).resolve())
    free, grounds = scene.classes.free, scene.classes.stuff_named(GROUND_NAMES)

    def with_classes(true, built):
        both, either = overlap(true.semantics != free, built.semantics != free)
        same = both & (true.semantics == built.semantics) & (true.instances == built.instances)
        masks = {f"{name} IoU": overlap(getattr(true, name), getattr(built, name)) for name in true._fields[2:]}
        return {"same class and id, of voxels either occupies": (same, either)} | masks

    def guessed(true, built):
        both, either = overlap(true.instances > 0, built.instances > 0)
        stuff = [(each.semantics != free) & (each.instances == 0) for each in (true, built)]
        ground = [np.isin(each.semantics, grounds) for each in (true, built)]
        return {
            "occupied IoU": overlap(true.semantics != free, built.semantics != free),
            "ground IoU": overlap(*ground),
            "other stuff IoU": overlap(stuff[0] & ~ground[0], stuff[1] & ~ground[1]),
            "same id, of voxels with an id in either": (both & (true.instances == built.instances), either),
        }

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        bare = without_classes(scene, work / scene.name)
        label("", bare, work / "warm", "--frames", ":1", "--window", "0.3")
        for title, data, measures in (("With classes", scene.path, with_classes), ("Without", bare, guessed)):
            label(title, data, work / title)
            compare(scene, load_scenes(scene.path, labels=work / title)[0], measures)
        for length in sorted({1, float(minutes)}) if float(minutes) else ():
            drive = end_to_end(scene, work / f"drive-{length}", length)
            label(f"{length:g} min, every {stride}th", drive, work / f"labels-{length}", "--frames", f"::{stride}")
            if length == 1:
                label("Full windows", drive, work / "full", "--frames", f"{2 * len(scene)}:{3 * len(scene)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
