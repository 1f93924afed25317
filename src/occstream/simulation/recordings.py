"""Storing simulated drives as ordinary recordings."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from occstream.data.writing import write_boxes, write_image, write_poses, write_rig, write_table
from occstream.errors import InputError
from occstream.files import write_arrays
from occstream.folders import atomic_folder
from occstream.progress import Report, silent
from occstream.simulation.rigs import LensKind
from occstream.simulation.scene import EGO_FROM_LIDAR, SimulatedScene
from occstream.threads import ahead

MAX_LENGTH = 1000
INTERVAL_S = 0.5
IMAGE_WIDTH = 512
_STAMP_FILE = "simulation.json"


def simulate(
    out: Path,
    count: int,
    length: int,
    seed: int,
    *,
    varied: bool = False,
    lens: LensKind = "pinhole",
    report: Report = silent,
) -> list[Path]:
    """Scene i depends on the seed, i and the length alone. Scenes that are there already are left as they are."""
    if count < 1 or not 1 <= length <= MAX_LENGTH or not 0 <= seed < 2**32:
        raise InputError(f"--count must be positive, --length from 1 to {MAX_LENGTH}, and --seed from 0 to 2³² - 1")
    if varied and lens == "fisheye":
        raise InputError("--lens fisheye has a rig of its own; leave out --varied-rigs")
    folders = [out / recording_name(seed, index) for index in range(count)]
    options = {"seed": seed, "length": length, "varied_rig": varied}
    stamp = msgspec.json.encode(options if lens == "pinhole" else options | {"lens": lens}) + b"\n"
    for folder in folders:
        if folder.exists() and not ((folder / _STAMP_FILE).is_file() and (folder / _STAMP_FILE).read_bytes() == stamp):
            raise InputError(f"{folder}: holds something other than this simulation; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    for index, folder in enumerate(folders):
        if folder.exists():
            continue
        scene = SimulatedScene(
            folder.name,
            [seed, index],
            INTERVAL_S * np.arange(length),
            image_width=IMAGE_WIDTH,
            varied=varied,
            lens=lens,
        )
        with atomic_folder(folder) as partial:
            for done in _write_frames(scene, partial):
                report((index + done / length) / count, folder.name)
            _write_tables(scene, partial)
            (partial / _STAMP_FILE).write_bytes(stamp)
    return folders


def recording_name(seed: int, index: int) -> str:
    return f"sim-{seed}-{index:04}"


def _write_frames(scene: SimulatedScene, folder: Path) -> Iterator[int]:
    def write(index: int) -> int:
        (frame, labels, _), (points, classes) = scene.drawn(index), scene.sweep(index)
        time = frame.timestamp_ns
        for name, image in frame.images.items():
            write_image(folder / "images" / name / f"{time + scene.rig.delays_ns[name]}.jpg", image)
        masks = {name: np.asarray(getattr(labels, name), np.uint8) for name in ("mask_camera", "mask_lidar")}
        write_arrays(folder / "labels" / f"{time}.npz", labels._asdict() | masks)
        write_arrays(folder / "lidar" / f"{time}.npz", {"points": points.astype(np.float32), "classes": classes})
        return index + 1

    return ahead(write, range(len(scene)))


def _write_tables(scene: SimulatedScene, folder: Path) -> None:
    times = scene.timestamps_ns.tolist()
    posed = sorted({time + delay for time in times for delay in (0, *scene.rig.delays_ns.values())})
    write_rig(folder / "rig.yaml", scene.rig.cameras, EGO_FROM_LIDAR)
    write_table(folder / "frames.csv", ["timestamp"], zip(times))
    write_poses(folder / "poses.csv", ((time, scene.pose_at(time)) for time in posed))
    write_boxes(folder / "boxes.csv", ((time, scene.world_boxes(i)) for i, time in enumerate(times)), scene.classes)
