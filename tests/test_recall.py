"""The fine memory's rules, fed with made-up frames from a camera that looks along x."""

import math

import numpy as np
import pytest
import torch
import toy

from occstream import Atlas, InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import invert, yaw_pose
from occstream.model.backbone import Views
from occstream.model.cameras import Cameras
from occstream.model.inputs import make_inputs
from occstream.model.panoptic import Panoptic
from occstream.model.recall import FineMemory
from occstream.model.samples import Moment, Sample
from occstream.model.space import Space
from occstream.model.tracks import Tracks
from occstream.model.voxels import Voxels

GRID = Grid((64, 32, 8), 0.4, (-6.4, -6.4, -1.0))
SPACE = Space(GRID, 1)
FINE = FineMemory(0.125, SPACE, toy.CLASSES)
VIEW = (np.zeros((32, 48, 3), np.uint8), toy.camera(0).resized(48, 32))
CAMERAS = Cameras.of(make_inputs([Sample([VIEW], Moment(0, np.eye(4)), None)], toy.MODEL))
CLEAR, BLOCKED = 60.0, 2.0


class Drive:
    def __init__(self):
        self.recall = FINE.empty(1)

    def step(self, kind=None, x=None, *, depth_m=CLEAR, speed=None, seen=True, motion=None, odds=4.0, number=7):
        """The frame shows a slab of class `kind` at these x. With a speed, car 7 is tracked."""
        semantics = torch.full((1, *GRID.shape), toy.FREE, dtype=torch.uint8)
        if kind is not None:
            semantics[0, x, 12:20, 3:7] = kind
        tracks = Tracks.empty(1, 2, 1, len(toy.CLASSES.things))
        if speed is not None:
            tracks = tracks._replace(ids=torch.tensor([[0, number]]), seen=torch.tensor([[False, seen]]))
            tracks.classes[0, 1, toy.CLASSES.things.index(toy.CAR)] = 1
            tracks.velocities[0, 1, 0] = speed
            tracks.boxes.sizes[0, 1] = 4
        places = torch.arange(semantics.numel())[None]
        logits = odds * torch.nn.functional.one_hot(semantics.flatten(1).long(), toy.FREE + 1)
        depth = torch.tensor([1 / 3] * 3 + [math.log(depth_m)] * 3 + [0.01] * 3)[None, :, None, None].expand(
            1, 9, 8, 12
        )
        now = Panoptic(semantics, number * (semantics == toy.CAR).int(), (semantics != toy.FREE) & (depth_m > BLOCKED))
        motion = torch.tensor(np.eye(4) if motion is None else motion).float()[None]
        moved = FINE.move(self.recall, motion, torch.tensor([0.5]), tracks)
        voxels, views = Voxels(places, SPACE.centres(places), None, logits, None), Views(CAMERAS, depth, *[None] * 5)
        found, self.recall = FINE.blend(moved, views, tracks, voxels, now)
        return Panoptic(*(volume[0].numpy() for volume in found))


def columns(mask):
    return np.flatnonzero(mask.any(axis=(1, 2))).tolist()


def test_a_hidden_wall_stays_and_one_seen_through_goes():
    drive = Drive()
    for _ in range(3):
        wall = drive.step(toy.WALL, 46, depth_m=12).semantics == toy.WALL
    for _ in range(150):
        hidden = drive.step(depth_m=BLOCKED)
    assert wall.sum() == 32 and ((hidden.semantics == toy.WALL) == wall).all() and (hidden.remembered == wall).all()
    assert [(drive.step().semantics == toy.WALL).any() for _ in range(3)][::2] == [True, False]


def test_a_car_that_left_is_gone_in_the_first_clear_frame():
    drive = Drive()
    for _ in range(20):
        drive.step(toy.CAR, slice(40, 50), depth_m=10, speed=0)
    assert (drive.step(depth_m=BLOCKED, speed=0, seen=False).instances == 7).sum() == 320
    assert not (drive.step(speed=0, seen=False).semantics == toy.CAR).any()


def test_a_hidden_car_coasts_with_its_id_and_leaves_nothing_when_its_track_ends():
    drive = Drive()
    drive.step(toy.CAR, slice(30, 34), speed=3.2, depth_m=6)
    for frame in range(1, 5):
        found = drive.step(depth_m=BLOCKED, speed=3.2, seen=False)
        assert columns(found.instances == 7) == [*range(30 + 4 * frame, 34 + 4 * frame)]
    assert (drive.step(depth_m=BLOCKED).semantics == toy.FREE).all()


def test_a_mover_in_sight_leaves_no_trail_though_its_speed_is_wrong():
    drive = Drive()
    for start in (30, 36, 42):
        found = drive.step(toy.CAR, slice(start, start + 4), speed=2.4, depth_m=BLOCKED)
    assert columns(found.semantics == toy.CAR) == [42, 43, 44, 45]


def test_a_far_view_does_not_overrule_a_near_one_but_a_near_one_does():
    drive, backwards = Drive(), yaw_pose(0, (8.0, 0, 0))
    drive.step(toy.WALL, 36, depth_m=8)
    assert columns(drive.step(toy.WALL, 58, depth_m=16.8, motion=backwards).semantics == toy.WALL) == [56]
    assert columns(drive.step(toy.WALL, 37, depth_m=8.4, motion=invert(backwards)).semantics == toy.WALL) == [37]


def test_a_new_obstacle_shows_at_once_where_the_way_was_long_clear():
    drive = Drive()
    for _ in range(30):
        drive.step()
    assert (drive.step(toy.WALL, 40, depth_m=10).semantics == toy.WALL).sum() == 32


def test_a_faint_obstacle_grows_until_it_shows():
    drive = Drive()
    for _ in range(30):
        drive.step()
    shown = [(drive.step(toy.WALL, 40, depth_m=10, odds=0.3).semantics == toy.WALL).any() for _ in range(12)]
    assert not shown[0] and shown[-1]


def test_a_guess_is_not_remembered_as_seen():
    found = Drive().step(toy.WALL, 40, depth_m=BLOCKED)
    assert (found.semantics == toy.WALL).sum() == 32 and not found.remembered.any()


@pytest.mark.parametrize("number", [1 << 14, 1 << 20, (1 << 30) + 5])
def test_large_ids_keep_their_voxels(number):
    assert (Drive().step(toy.CAR, 40, speed=0, number=number).instances == number).sum() == 32


def test_many_small_moves_do_not_blur_a_wall():
    drive = Drive()
    drive.step(toy.WALL, 46, depth_m=12)
    for _ in range(8):
        found = drive.step(depth_m=BLOCKED, motion=yaw_pose(0, (0.15, 0, 0)))
    assert columns(found.semantics == toy.WALL) == [49] and (found.semantics == toy.WALL).sum() == 32


def test_an_atlas_restores_grains_in_place_far_from_the_origin_and_stays_bounded():
    drive, atlas = Drive(), Atlas(50).serve(GRID, toy.CLASSES)
    drive.step(toy.WALL, 46, depth_m=12)
    here = yaw_pose(0, (-4e6, 5e6, 30))
    atlas.store(drive.recall.grains, here)
    restored = atlas.restore(FINE.empty(1), here @ yaw_pose(0, (2, 0, 0)), None).grains
    assert len(atlas) == 32
    assert restored.centres[restored.evidence > 0][:, 0].tolist() == pytest.approx([10.2] * 32, abs=1e-4)
    assert not atlas.restore(FINE.empty(1), here, here).grains.evidence.any()

    for lap in range(1, 4):
        atlas.store(drive.recall.grains, here @ yaw_pose(0, (100 * lap, 0, 0)))
    assert 32 <= len(atlas) <= 50 and not atlas.restore(FINE.empty(1), here, None).grains.evidence.any()
    with pytest.raises(InputError, match="another grid"):
        atlas.serve(toy.GRID, toy.CLASSES)
