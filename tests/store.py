"""Writes tests/stored/ with today's code: `python tests/store.py`.

Later versions must open those files, so run this only before a format's first release.
"""

import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import toy
import yaml
import yard

from occstream import Atlas, Tracker, load_scenes
from occstream.cli.main import main
from occstream.data.boxes import BOX_COLUMNS
from occstream.data.predictions import PredictionFolder, Track
from occstream.data.writing import write_image, write_poses, write_rig, write_table
from occstream.files import write_arrays
from occstream.geometry.poses import rigid
from occstream.model.config import ModelConfig
from occstream.model.files import save_model
from occstream.model.step import SGE

STORED = Path(__file__).with_name("stored")
GRID = {"shape": [16, 16, 4], "voxel_size": 0.4, "origin": [-3.2, -3.2, -0.2]}
SIZES = {"image_height": 32, "image_width": 32, "width": 8, "heads": 1, "volume_channels": 8, "gaussians": 16}
SIZES |= {"coarse_tokens": 8, "window": 8, "encoder_layers": 1, "decoder_layers": 1, "thing_voxels": 32}
MODEL = ModelConfig(backbone="test_efficientnet", detection_queries=4, track_slots=4, **SIZES)
# To be run in a copy of the stored folder, with the archive unpacked.
TRAIN = ["train", "drive", "--out", "run", "--init", "model.safetensors", "--device", "cpu", "--sampled-cells", "16"]
TRAIN += ["--clips.streams", "1"]


def write_drive(folder):
    """Two frames. The robot moves a voxel along x, past a floor and person 5, who stands still."""
    write_rig(folder / "rig.yaml", {"front": toy.camera(0, 48, 32)}, rigid(np.eye(3), (0, 0, 1)))
    with (folder / "rig.yaml").open("a") as file:
        yaml.safe_dump({"grid": GRID, "classes": yard.CLASSES}, file)
    times = [yard.time(frame) for frame in range(2)]
    write_table(folder / "frames.csv", ["timestamp"], zip(times))
    write_poses(folder / "poses.csv", ((t, rigid(np.eye(3), (100 + 0.4 * f, 50, 0))) for f, t in enumerate(times)))
    write_table(
        folder / "boxes.csv", BOX_COLUMNS, ([t, 5, "pedestrian", 101.8, 50.2, 0.6, 0.4, 0.4, 0.8, 0] for t in times)
    )
    for frame, time in enumerate(times):
        semantics = np.full(GRID["shape"], yard.FREE, np.uint8)
        semantics[:, :, 0], semantics[12 - frame, 8, 1:3] = yard.FLOOR, yard.PERSON
        seen, filled = np.ones_like(semantics), semantics != yard.FREE
        voxels = {"semantics": semantics, "instances": np.int32(5) * (semantics == yard.PERSON)}
        write_arrays(folder / f"labels/{time}.npz", voxels | {"mask_camera": seen, "mask_lidar": seen})
        points = (np.argwhere(filled) + 0.5) * GRID["voxel_size"] + GRID["origin"] - (0, 0, 1)
        write_arrays(folder / f"lidar/{time}.npz", {"points": points.astype(np.float32), "classes": semantics[filled]})
        write_image(folder / f"images/front/{time}.jpg", np.full((32, 48, 3), (200, 100, 50), np.uint8))


def write_model(scene, path):
    """Its matrices are zero, so that it, its gradients and the optimiser's state compress well."""
    torch.manual_seed(0)
    model = SGE(MODEL, scene.grid, scene.classes)
    for weights in model.parameters():
        if weights.ndim > 1:
            weights.data.zero_()
    model.images.classify.bias.data[:] = torch.arange(6) / 8
    save_model(model, path)


def write_all():
    write_drive(Path("drive"))
    (scene,) = load_scenes("drive")
    write_model(scene, Path("model.safetensors"))
    tracker = Tracker.load("model.safetensors", "cpu", bfloat16=False, atlas=Atlas())
    tracker.step(replace(scene[0], source=""))
    tracker.atlas.replace(np.array([7]), np.array([[0.1, 0.2, 0.3, 1, 2, yard.FLOOR, 1]], np.float32))
    tracker.save_state("stream.safetensors")
    main(["label", "drive", "--out", "labels"])
    main([*TRAIN, "--steps", "1"])
    shutil.rmtree("run/logs")  # TensorBoard's own format, and named after the machine.
    main(["predict", "drive", "--model", "model.safetensors", "--device", "cpu", "--out", "predictions"])
    # That model finds nothing, so the labels' person stands in for what it should have found.
    folder, person = (
        PredictionFolder(Path("predictions")),
        Track(1, "pedestrian", 0.75, (101.8, 50.2, 0.6), (0.4, 0.4, 0.8), 0, (0, 0), 0),
    )
    for index in range(len(scene)):
        labels = scene.labels(index)
        voxels = {
            "semantics": labels.semantics,
            "instances": labels.instances // 5,
            "observed": np.full_like(labels.semantics, 2),
        }
        folder.write_frame(scene, index, voxels, folder.gaussians(scene, index))
    folder.write_tracks(scene, ((time, [person]) for time in scene.timestamps_ns.tolist()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, chdir(work):
        write_all()
        shutil.rmtree(STORED, ignore_errors=True)
        for name in ("drive", "labels", "predictions"):
            shutil.move(name, STORED / name)
        shutil.make_archive(str(STORED / "model-and-run"), "zip")  # Unpacked, they take megabytes.
