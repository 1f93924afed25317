"""The published ablations, retrained, and the memory under other conditions. Run it again to resume.

python benchmarks/memory SUITE WORK_FOLDER [--model MODEL] [--steps N] [--rows NAME ...] [--processes N]

SUITE is the output of `occstream simulate`. It prints the tables, and draws the plots in WORK_FOLDER.
Results are kept by model, steps and the suite's folder name, so take a new WORK_FOLDER for other code.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import retraining
import torch
from conditions import CONDITIONS
from report import report_conditions, report_variants
from variants import VARIANTS

import occstream
from occstream.files import write_json
from occstream.metrics.protocols import choose_protocol
from occstream.model.files import model_digest
from occstream.process import keep_freed_memory

PER_FRAME_SHARE = 0.3  # Of a variant's steps, for the common start.
WITH_GRAINS = "SGE and grains"


def start_worker():
    torch.set_num_threads(1)
    keep_freed_memory()


def make(path, function, *arguments):
    """`function` writes `path`, its last argument, unless an earlier sitting did."""
    if not path.exists():
        function(*arguments, path)
        print("Wrote", path, flush=True)
    return path


def kept(path, function, *arguments):
    if not path.exists():
        write_json(path, function(*arguments))
    return msgspec.json.decode(path.read_bytes())


def run_variant(options, scenes, folder, clips, start, name, seed):
    variant, stem = VARIANTS[name], folder / f"{options.steps} steps" / f"{name}, seed {seed}"
    weights = make(stem / "weights.safetensors", retraining.train, options.model, variant, seed, clips, start)
    rows = {name: {}} | ({WITH_GRAINS: {"fine_memory": True}} if name == "SGE" else {})
    scoring, stored = (retraining.score, options.model, variant, weights), folder / "scenes"
    return {
        row: kept(stem / options.suite.name / f"{row}.json", *scoring, config, scenes, stored)
        for row, config in rows.items()
    }


def run_variants(pool, options, scenes, folder, names):
    """By row, then seed, then scene."""
    model, paths = options.model, [folder / "clips" / str(n) for n in range(options.steps // retraining.CLIP_FRAMES)]
    clips = [pool.submit(make, path, retraining.store_clip, model, number) for number, path in enumerate(paths)]
    stores = [pool.submit(make, folder / "scenes" / each.name, retraining.store_scene, model, each) for each in scenes]
    first = [job.result() for job in clips[: max(int(PER_FRAME_SHARE * len(clips)), 1)]]
    start = folder / f"{options.steps} steps" / "per-frame.safetensors"
    stores.append(pool.submit(make, start, retraining.train, model, retraining.PER_FRAME, 0, first, None))
    for job in clips + stores:
        job.result()
    runs = sorted(((name, seed) for name in names for seed in range(VARIANTS[name].seeds)), key=lambda run: run[1])
    results = {}
    for job in [pool.submit(run_variant, options, scenes, folder, paths, start, *run) for run in runs]:
        for row, scored in job.result().items():
            results.setdefault(row, []).append(scored)
    return results


def run_conditions(pool, options, scenes, folder, names):
    """By row, then scene."""
    jobs = {
        name: [
            pool.submit(kept, folder / name / f"{scene.name}.json", CONDITIONS[name][1], options.model, scene)
            for scene in scenes[: CONDITIONS[name][0]]
        ]
        for name in dict.fromkeys(["default", *names])
    }
    return {name: [job.result() for job in row] for name, row in jobs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--steps", type=int, default=1000, help="for each retrained variant; a multiple of 10")
    parser.add_argument("--rows", nargs="+", choices=VARIANTS | CONDITIONS, default=[*VARIANTS, *CONDITIONS])
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    scenes, folder = occstream.load_scenes(options.suite), options.work / model_digest(options.model)[:12]
    protocol = choose_protocol("lags", scenes[0].classes)
    parts = (VARIANTS, run_variants, report_variants), (CONDITIONS, run_conditions, report_conditions)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("fork"), start_worker) as pool:
        for table, run, report in parts:
            if names := [name for name in options.rows if name in table]:
                report(run(pool, options, scenes, folder, names), protocol, options.work)


if __name__ == "__main__":
    main()
