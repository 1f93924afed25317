"""One model under other conditions, without retraining."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from lasting import departures, walls
from retraining import PUBLISHED
from tallying import tallies

import occstream
from occstream.geometry.poses import invert, yaw_pose
from occstream.metrics.stq import Scorer
from occstream.model.files import load_model
from occstream.model.step import SGE
from occstream.simulation.recordings import IMAGE_WIDTH, INTERVAL_S
from occstream.simulation.scene import SimulatedScene

FEW, FEWER = 6, 3


def simulated(scene, times_s):
    """The stored scene's world, if the last time is the same, drawn at other times."""
    return SimulatedScene(scene.name, [*map(int, scene.name.split("-")[1:])], times_s, image_width=IMAGE_WIDTH)


def in_weather(scene, light=1.0, **changes):
    drawn = simulated(scene, INTERVAL_S * np.arange(len(scene)))
    dimmed = {name: light * getattr(drawn.look, name) for name in ("sunlight", "skylight", "zenith", "horizon")}
    drawn.look = drawn.look._replace(**dimmed, **changes)
    return drawn


def at_10_hz(scene):
    return simulated(scene, 0.1 * np.arange(5 * len(scene) - 4))


def with_odometry(scene, noise=0.0, bias=0.0):
    """A unit is 0.2 m along each axis of the ground, and 0.5°, in each half second."""
    random, drift = np.random.default_rng(list(scene.name.encode())), np.eye(4)
    for frame in scene:
        x, y, yaw = (noise * random.normal(size=3) + bias) * (0.2, 0.2, np.radians(0.5))
        drift = drift @ frame.world_from_ego @ yaw_pose(yaw, (x, y, 0)) @ invert(frame.world_from_ego)
        at_image = {name: drift @ pose for name, pose in frame.world_from_ego_at_image.items()}
        yield replace(frame, world_from_ego=drift @ frame.world_from_ego, world_from_ego_at_image=at_image)


class Row(NamedTuple):
    scenes: int | None = None  # The first ones, or all.
    config: dict = {}  # noqa: RUF012 (never changed)
    frames: object = iter
    forget_every: int = 0  # Gaussians and grains; tracks and stereo go on.
    cold: bool = False  # Every frame opens a scene.


ROWS = {
    "default": Row(),
    "published rule": Row(config=PUBLISHED),
    "emptied on every frame": Row(config=PUBLISHED, forget_every=1),
    "cold on every frame": Row(cold=True),
    "emptied every second frame": Row(FEW, forget_every=2),
    **{f"{count:,} Gaussians": Row(FEW, {"gaussians": count}) for count in (512, 1024, 8192)},
    "night": Row(FEW, frames=partial(in_weather, light=0.08, grain=6.0)),
    "fog": Row(FEW, frames=partial(in_weather, haze=0.06)),
    "pose noise 1, not aligned": Row(FEW, {"align_poses": False}, partial(with_odometry, noise=1)),
    "10 Hz": Row(FEWER, frames=at_10_hz),
    **{
        f"pose {kind} {size:g}{suffix}": Row(FEW, config, partial(with_odometry, **{kind: size}))
        for kind, sizes in (("noise", (1, 2)), ("bias", (1,)))
        for size in sizes
        for suffix, config in (("", {}), (", published rule", PUBLISHED))
    },
}


def make_tracker(model, config, **options):
    trained = load_model(model)
    network = SGE(msgspec.structs.replace(trained.config, **config), trained.grid, trained.classes)
    network.load_state_dict(trained.state_dict())
    return occstream.Tracker(network.eval(), **options)


def score_row(row, model, scene):
    tracker, results = make_tracker(model, row.config), []
    empty = tracker._stream
    for index, frame in enumerate(row.frames(scene)):
        if row.cold:
            tracker.reset()
        elif row.forget_every and index % row.forget_every == 0:
            state = tracker._stream.state._replace(memory=empty.state.memory)
            tracker._stream = tracker._stream._replace(state=state, recall=empty.recall)
        result = tracker.step(frame)
        if frame.timestamp_ns in scene.timestamps_ns:
            results.append((result.semantics, result.instances))
    return tallies(scene, results)


def second_lap(model, scene):
    """First-frame IoU a quarter of the way along, at the middle and at three quarters, between the stored frames."""
    tracker, scorers = make_tracker(model, {}, atlas=occstream.Atlas()), {}
    again = simulated(scene, INTERVAL_S / 2 * np.arange(2 * len(scene) - 1))
    for frame in scene:
        tracker.step(frame)
    filled = tracker.atlas
    for index in (2 * (quarter * len(scene) // 4) + 1 for quarter in (1, 2, 3)):
        for name, atlas in (("atlas", deepcopy(filled)), ("cold", None)):
            tracker.reset()
            tracker.atlas, scorer = atlas, scorers.setdefault(name, Scorer(scene.classes))
            result = tracker.step(again.frame(index))
            scorer.add(again.labels(index), result.semantics, result.instances)
    return {name: scorer.scores().iou for name, scorer in scorers.items()}


def long_drive(model, scene):
    """Mean STQ over the 20-frame stretches of frames 100 to 200: streamed from frame 0, and reset at each stretch."""
    drive, scores = simulated(scene, INTERVAL_S * np.arange(200)), {"streamed": [], "reset": []}
    trackers = {name: make_tracker(model, {}) for name in scores}
    for start in range(0, 200, 20):
        trackers["reset"].reset()
        scorers = {name: Scorer(scene.classes) for name in trackers if start >= 100 or name == "streamed"}
        for index in range(start, start + 20):
            for name, scorer in scorers.items():
                result = trackers[name].step(drive.frame(index))
                if index >= start + 4:  # A cold start would mask a slow decline.
                    scorer.add(drive.labels(index), result.semantics, result.instances)
        for name, scorer in scorers.items():
            scores[name].append(scorer.scores().stq)
    return {name: float(np.mean(values[-5:])) for name, values in scores.items()}


def stay_and_go(model, scene):
    drive, tracker = simulated(scene, INTERVAL_S * np.arange(40)), make_tracker(model, {})
    labels, found = zip(
        *((drive.labels(at), tracker.step(frame).semantics) for at, frame in enumerate(drive)), strict=True
    )
    return walls(drive, labels, found) | departures(drive, labels, found)


CONDITIONS = {"long drive": (1, long_drive), "second lap": (FEW, second_lap), "stay and go": (FEW, stay_and_go)}
CONDITIONS |= {name: (row.scenes, partial(score_row, row)) for name, row in ROWS.items()}
