"""Time and memory to open nuScenes' tables, against nuscenes-devkit.

python benchmarks/opening.py NUSCENES_ROOT DEVKIT_PYTHON [ROUNDS]

The root needs v1.0-trainval/, real or from nuscenes_tables.py. The devkit needs NumPy 1, and so an environment of
its own. Each reader runs in a new process, with the tables in the page cache, and fetches the boxes of each scene's
first sample. Figures are medians over rounds in which the readers take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEVKIT = """
from nuscenes.nuscenes import NuScenes
start = time.perf_counter()
tables = NuScenes("v1.0-trainval", sys.argv[1], verbose=False)
opened = time.perf_counter()
firsts = [tables.get("sample", scene["first_sample_token"]) for scene in tables.scene]
counts = len(tables.scene), len(tables.sample), len([tables.get_box(box) for first in firsts for box in first["anns"]])
"""
OCCSTREAM = """
from occstream import load_scenes
start = time.perf_counter()
scenes = load_scenes(sys.argv[1])
opened = time.perf_counter()
counts = len(scenes), sum(map(len, scenes)), sum(len(scene.boxes(0).ids) for scene in scenes)
"""
# Leaving at once spares the devkit the seconds that it takes to free its rows.
FRAME = "import os, sys, time\n{}\nprint(opened - start, *counts, flush=True)\nos._exit(0)"


def measure(python, program, root, cache):
    """Seconds to open, the process's seconds on the clock and on the CPU, its peak MiB, and what it counted."""
    start, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
    with subprocess.Popen(
        [python, "-c", FRAME.format(program), root], stdout=subprocess.PIPE, env=environment
    ) as child:
        opening, *counts = child.stdout.read().split()
        usage = os.wait4(child.pid, 0)[2]
    figures = float(opening), time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return figures, list(map(int, counts))


def main(root, devkit_python, rounds=3):
    for path in Path(root, "v1.0-trainval").glob("*.json"):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
    readers = {"nuscenes-devkit": (devkit_python, DEVKIT)}
    readers |= dict.fromkeys(("occstream, first", "occstream, cached"), (sys.executable, OCCSTREAM))
    runs = {name: [] for name in readers}
    for _ in range(int(rounds)):
        with tempfile.TemporaryDirectory() as cache:
            for name, reader in readers.items():
                runs[name].append(measure(*reader, root, cache))
    print(f"{'':18}{'open, s':>16}{'process, s':>16}{'CPU, s':>16}{'peak, MiB':>16}   scenes, samples, boxes")
    medians = {
        name: list(map(statistics.median, zip(*(figures for figures, _ in results), strict=True)))
        for name, results in runs.items()
    }
    for name, figures in medians.items():
        pairs = zip(figures, medians["nuscenes-devkit"], strict=True)
        cells = "".join(f"{f'{own:.2f} ({theirs / own:.1f}×)':>16}" for own, theirs in pairs)
        print(f"{name:18}{cells}   {runs[name][0][1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
