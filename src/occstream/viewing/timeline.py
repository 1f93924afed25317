"""Scenes, labels and predictions as a Rerun recording."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import rerun as rr
from jaxtyping import Float64, UInt8
from numpy.typing import ArrayLike

from occstream.data.classes import ClassSet
from occstream.data.frame import Frame
from occstream.data.images import resize_image
from occstream.data.label_folder import layout_difference
from occstream.data.labels import Labels
from occstream.data.predictions import GaussianArrays, PredictionFolder
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.files import atomic
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import invert
from occstream.progress import Report, silent
from occstream.threads import ahead
from occstream.viewing.board import left_to_right
from occstream.viewing.colours import (
    TEXT,
    THING_WITHOUT_ID,
    VERDICT_COLOURS,
    class_colours,
    confidence_colours,
    track_colours,
)
from occstream.viewing.layers import Judge, Trails, Voxels, read_gaussians, shell, track_tops, unravel
from occstream.viewing.layout import EGO, GAUSSIAN_TABS, LEGEND_ROWS, TIMELINE, Panel, camera_entity, layout

APPLICATION = "occstream-view"
MAX_IMAGE_SIDE, OLD_AGE = 960, 20  # In pixels, and in frames.
_JPEG_QUALITY, _LONE_FRAME_NS, _HEADER_BYTES = 85, 500_000_000, 256

log = logging.getLogger(__name__)

Entities = dict[str, rr.AsComponents]


def write_recording(
    scenes: Sequence[Scene], folders: Sequence[PredictionFolder], out: Path, report: Report = silent
) -> None:
    if out.exists() and not _is_ours(out):
        raise InputError(f"{out}: exists and was not made by `occstream view`; remove it or choose another --out")
    total = sum(map(len, scenes))
    # Rerun's writer can hang on a full disk, and only logs the cause. So it gets a pipe, which never fails.
    reader, writer = os.pipe()
    with atomic(out) as unfinished, os.fdopen(reader, "rb") as pipe, ThreadPoolExecutor(1) as pool:
        copying = pool.submit(_copy, pipe, unfinished)
        pool.submit(_copy, pipe, Path(os.devnull))
        with os.fdopen(writer, "wb"), rr.RecordingStream(APPLICATION) as recording:
            recording.save(f"/dev/fd/{writer}")
            for done, scene in enumerate(_record(recording, scenes, folders), start=1):
                recording.flush()  # Else frames could queue up in memory, ahead of a slow disk.
                report(done / total, scene.name)
                if copying.done():
                    break
        copying.result()


def stream_recording(scene: Scene, folders: Sequence[PredictionFolder]) -> Iterator[bytes]:
    """The same recording, in a piece for each frame."""
    recording = rr.RecordingStream(APPLICATION)
    stream = rr.binary_stream(recording)
    for _ in _record(recording, [scene], folders):
        yield stream.read() or b""


def _copy(pipe: BinaryIO, path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(pipe, file)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return not header or (header.startswith(b"RRF") and APPLICATION.encode() in header)


def _record(
    recording: rr.RecordingStream, scenes: Sequence[Scene], folders: Sequence[PredictionFolder]
) -> Iterator[Scene]:
    """Log the scenes one after another, pausing after each frame."""
    if not rr.is_enabled(recording):
        raise InputError("the environment variable RERUN switches Rerun off; unset it")
    cameras: dict[str, Camera] = {}
    panels: dict[str, Panel] = {}
    for scene in scenes:
        for name, camera in scene.frame(0).cameras.items():
            cameras[name] = max(cameras.get(name, camera), camera, key=lambda option: option.width)
        for key, panel in _Stage(scene, folders).panels().items():
            panels[key] = panel._replace(tabs=panel.tabs | panels.get(key, panel).tabs)
    grid = folders[0].layout(scenes[0])[0] if folders else scenes[0].grid
    recording.set_time(TIMELINE, duration=0)
    recording.log("world", rr.ViewCoordinates.FLU)
    recording.flush()  # The viewer complains of a layout that comes before its timeline.
    recording.send_blueprint(layout(left_to_right(cameras), panels, grid))
    recording.send_recording_name(scenes[0].name if len(scenes) == 1 else f"{len(scenes)} scenes")
    screens = {name: _Screen(camera) for name, camera in cameras.items()}
    start_ns, shown = 0, set[str]()
    for scene in scenes:
        stage, elapsed_ns = _Stage(scene, folders), scene.timestamps_ns - scene.timestamps_ns[0]
        fixed, length_ns = stage.legends(), int(elapsed_ns[-1] + (np.diff(elapsed_ns[-2:]).sum() or _LONE_FRAME_NS))
        for index, moment in enumerate(ahead(partial(stage.read, screens), range(len(scene)))):
            recording.set_time(TIMELINE, duration=np.timedelta64(start_ns + int(elapsed_ns[index]), "ns"))
            entities = stage.draw(index, moment)
            # The viewer keeps showing an entity's last value, which would pass old labels for this frame's.
            for path in shown - entities.keys() - fixed.keys():
                recording.log(path, rr.Clear(recursive=False))
            for path, entity in (entities if index else entities | fixed).items():
                recording.log(path, entity, strict=True)
            shown = entities.keys() | fixed.keys()
            if index == len(scene) - 1:  # Playback loops at the last entry, which would leave this frame no time.
                recording.set_time(TIMELINE, duration=np.timedelta64(start_ns + length_ns - 1, "ns"))
                recording.log("caption", entities["caption"])
            yield scene
        start_ns += length_ns


class _Moment(NamedTuple):
    """What the files hold of a frame."""

    frame: Frame
    images: dict[str, rr.EncodedImage]
    labels: Labels | None
    predictions: list[tuple[Voxels, GaussianArrays | None]]


class _Stage:
    """One scene. Frames may be read on any thread, but are drawn in order."""

    def __init__(self, scene: Scene, folders: Sequence[PredictionFolder]) -> None:
        self._scene, self._folders = scene, folders
        self._truth = _Painter("labels", scene.grid, scene.classes)
        self._painters = [_Painter(f"prediction{n}", *folder.layout(scene)) for n, folder in enumerate(folders, 1)]
        self._first_from_world = invert(scene.world_from_ego(0))

    def panels(self) -> dict[str, Panel]:
        scene, panels = self._scene, {}
        labelled = any(map(scene.has_labels, range(len(scene))))
        for folder, painter in zip(self._folders, self._painters, strict=True):
            tabs = {"tracks", "classes", *(GAUSSIAN_TABS if read_gaussians(folder, scene, 0) else ())}
            if labelled and self._comparable(painter):
                tabs.add("errors")
            elif labelled:
                log.warning("%s: has another grid or classes than %s, so no errors are shown", folder.root, scene.name)
            panels[painter.key] = Panel(str(Path(*folder.root.parts[-2:])), frozenset(tabs))
        return panels | ({self._truth.key: Panel("Labels", frozenset({"tracks", "classes"}))} if labelled else {})

    def legends(self) -> Entities:
        tracks = {"thing without an id": THING_WITHOUT_ID}
        classes: dict[str, np.ndarray] = {}
        for painter in (*self._painters, self._truth):
            for index, name in enumerate(painter.classes.names):
                classes.setdefault(name, painter.class_colours[index])
                if index not in painter.classes.things:
                    tracks.setdefault(name, painter.class_colours[index])
        shares = np.linspace(1, 0, 11)
        ages = [f"{OLD_AGE} frames or more", *(f"{OLD_AGE * share:.0f}" for share in shares[1:])]
        scale = dict(zip((f"{share:.1f}" for share in shares), confidence_colours(shares), strict=True))
        legends: dict[str, Mapping[str, ArrayLike]] = {"tracks": tracks, "classes": classes, "opacity": scale}
        legends |= {"errors": VERDICT_COLOURS}
        legends |= {"confidence": scale, "age": dict(zip(ages, scale.values(), strict=True))}
        entities: Entities = {}
        for tab, entries in legends.items():
            rows = np.arange(len(entries)) * min(1, LEGEND_ROWS / len(entries))
            colours = np.array(list(entries.values()), np.uint8)
            entities[f"legend/{tab}/colours"] = rr.Points2D(np.c_[0 * rows, rows], colors=colours, radii=0.4)
            entities[f"legend/{tab}/names"] = rr.Points2D(
                np.c_[0 * rows + 3.2, rows - 0.5], labels=list(entries), show_labels=True, colors=TEXT, radii=0
            )
        return entities

    def read(self, screens: Mapping[str, "_Screen"], index: int) -> _Moment:
        scene, frame = self._scene, self._scene.frame(index)
        return _Moment(
            frame,
            {name: screen.show(frame, name) for name, screen in screens.items()},
            scene.labels(index, with_lidar_mask=False) if scene.has_labels(index) else None,
            [
                (
                    Voxels(*folder.voxels(scene, index, painter.grid, painter.classes)),
                    read_gaussians(folder, scene, index),
                )
                for folder, painter in zip(self._folders, self._painters, strict=True)
            ],
        )

    def draw(self, index: int, moment: _Moment) -> Entities:
        frame, images, labels, predictions = moment
        # The viewer works in float32, so its world starts where the scene does.
        pose = self._first_from_world @ frame.world_from_ego
        notes = [self._scene.name, f"frame {self._scene.frame_name(index)}", *([] if labels else ["no labels"])]
        entities: Entities = {
            "caption": rr.TextDocument("   ".join(notes), media_type=rr.MediaType.TEXT),
            EGO: rr.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]),
        }
        entities |= {camera_entity(name): image for name, image in images.items()}
        reach = float((self._scene.grid.end - self._scene.grid.origin)[:2].max()) / 50
        outlines = [strip for name in frame.images for strip in field_of_view(frame.cameras[name], reach)]
        entities[f"{EGO}/rig"] = rr.LineStrips3D(outlines, colors=TEXT, radii=rr.Radius.ui_points(0.5))
        if labels:
            entities |= self._truth.voxels(Voxels(*labels[:2]), frame)
        for painter, (voxels, gaussians) in zip(self._painters, predictions, strict=True):
            entities |= painter.voxels(voxels, frame)
            if labels and self._comparable(painter):
                entities |= painter.errors(voxels, labels)
            if gaussians:
                entities |= painter.gaussians(gaussians)
        return entities

    def _comparable(self, painter: "_Painter") -> bool:
        return not layout_difference(painter.grid, painter.classes, self._scene)


class _Painter:
    """Draws one panel: the labels, or a folder of predictions."""

    def __init__(self, key: str, grid: Grid, classes: ClassSet) -> None:
        self.key, self.grid, self.classes = key, grid, classes
        self.class_colours = class_colours(classes, tell_things_apart=True)
        self._path, self._trails, self._judge = f"{EGO}/{key}", Trails(), Judge(classes)

    def voxels(self, voxels: Voxels, frame: Frame) -> Entities:
        """Stuff is most of the voxels and looks the same by class and by track, so it is stored once."""
        semantics, instances = (array.ravel() for array in voxels)
        shown = shell(voxels.semantics != self.classes.free)
        is_thing = self.classes.is_thing[semantics[shown]]
        stuff, things = shown[~is_thing], shown[is_thing]
        by_track = track_colours(instances[things])
        by_track[instances[things] == 0] = THING_WITHOUT_ID
        ids, samples, tops = track_tops(voxels, self.grid, self.classes)
        trails, colours = self._trails.step(frame.timestamp_ns, frame.world_from_ego, ids, tops), track_colours(ids)
        names = [f"{self.classes.names[kind]} {number}" for kind, number in zip(semantics[samples], ids, strict=True)]
        return {
            f"{self._path}/stuff": self._cubes(stuff, self.class_colours[semantics[stuff]]),
            f"{self._path}/classes": self._cubes(things, self.class_colours[semantics[things]]),
            f"{self._path}/tracks": self._cubes(things, by_track),
            f"{self._path}/trails": rr.LineStrips3D(trails, colors=colours, radii=rr.Radius.ui_points(1)),
            f"{self._path}/names": rr.Points3D(
                tops, colors=colours, radii=rr.Radius.ui_points(2.5), labels=names, show_labels=False
            ),
        }

    def errors(self, voxels: Voxels, labels: Labels) -> Entities:
        shown, verdicts = self._judge.step(voxels, labels)
        return {f"{self._path}/errors": self._cubes(shown, np.array([*VERDICT_COLOURS.values()], np.uint8)[verdicts])}

    def gaussians(self, gaussians: GaussianArrays) -> Entities:
        """Each as the surface of one standard deviation."""
        shares = gaussians.opacity, gaussians.confidence, gaussians.age / OLD_AGE
        return {
            f"{self._path}/{tab}": rr.Ellipsoids3D(
                centers=gaussians.centres,
                half_sizes=gaussians.scales,
                quaternions=np.roll(gaussians.rotations, -1, axis=1),  # Rerun has w last.
                colors=confidence_colours(share),
                fill_mode="solid",
            )
            for tab, share in zip(GAUSSIAN_TABS, shares, strict=True)
        }

    def _cubes(self, voxels: np.ndarray, colours: UInt8[np.ndarray, "n 3"]) -> rr.VoxelGridMap:
        size = (self.grid.voxel_size,) * 3
        return rr.VoxelGridMap(unravel(voxels, self.grid), size, colors=colours, translation=self.grid.origin)


class _Screen:
    """Shows a camera's images. Rerun plays them as a video, which must keep its size and cannot be cleared."""

    def __init__(self, camera: Camera) -> None:
        scale = min(MAX_IMAGE_SIDE / max(camera.width, camera.height), 1)  # Small images keep playback smooth.
        self._width, self._height = (max(round(scale * side), 1) for side in (camera.width, camera.height))

    def show(self, frame: Frame, name: str) -> rr.EncodedImage:
        if name not in frame.images:
            return self._blank
        camera = frame.cameras[name]
        scale = min(self._width / camera.width, self._height / camera.height)
        width, height = (max(round(scale * side), 1) for side in (camera.width, camera.height))
        small = cv2.cvtColor(resize_image(frame.images[name], width, height), cv2.COLOR_RGB2BGR)
        if (mask := camera.resized(width, height).mask) is not None:
            small[~mask] //= 4
        return _encoded(
            cv2.copyMakeBorder(small, 0, self._height - height, 0, self._width - width, cv2.BORDER_CONSTANT)
        )

    @cached_property
    def _blank(self) -> rr.EncodedImage:
        black, corner = np.zeros((self._height, self._width, 3), np.uint8), (self._width // 4, self._height // 2)
        return _encoded(cv2.putText(black, "no image", corner, cv2.FONT_HERSHEY_SIMPLEX, self._width / 280, TEXT))


def field_of_view(camera: Camera, reach: float) -> list[Float64[np.ndarray, "points 3"]]:
    """The rim of what a camera sees, and lines to its corners. Rerun's own frustum fits only an ideal pinhole."""
    lattice = replace(camera, mask=None).resized(8, 8).cropped(-0.5, -0.5, 9, 9)  # Its outer pixels lie on the edges.
    rays = lattice.rays().reshape(9, 9, 3)
    rim = np.concatenate([rays[0, :-1], rays[:-1, -1], rays[-1, :0:-1], rays[::-1, 0]])
    rim = camera.position + reach * rim / np.linalg.norm(rim, axis=1, keepdims=True)
    return [rim, *(np.array([camera.position, corner]) for corner in rim[:-1:8])]


def _encoded(bgr: np.ndarray) -> rr.EncodedImage:
    jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return rr.EncodedImage(contents=jpeg.tobytes(), media_type="image/jpeg")
