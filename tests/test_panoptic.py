import math

import numpy as np
import pytest
import torch
import toy

from occstream.model.backbone import Views
from occstream.model.cameras import Cameras
from occstream.model.inputs import make_inputs
from occstream.model.panoptic import assemble
from occstream.model.samples import Moment, Sample
from occstream.model.space import Space
from occstream.model.surfaces import add_unsure_surfaces
from occstream.model.tracks import Boxes, Findings, Tracks
from occstream.model.voxels import Voxels

SPACE = Space(toy.GRID, 2)


def test_a_thing_voxel_goes_to_the_seen_box_on_it_among_many():
    """Twelve tracks stand in a row, 1.2 m apart. The fourth is unseen, and the last voxel lies far from all."""
    centres = torch.tensor([[[-7 + 1.2 * place, 2.2, 0.8] for place in range(12)]])
    boxes = Boxes(centres, torch.full((1, 12, 3), 0.4), torch.tensor([1.0, 0]).expand(1, 12, 2))
    ids = torch.arange(101, 113)[None]
    tracks = Tracks.empty(1, 12, 1, 1)._replace(ids=ids, scores=torch.ones(1, 12), seen=ids != 104)
    points = torch.cat([centres, torch.tensor([[[0.2, -5.0, 0.8]]])], dim=1)
    logits = torch.nn.functional.one_hot(torch.full((1, 13), toy.CAR), toy.FREE + 1).float()
    voxels = Voxels(SPACE.voxel_at(points), points, torch.zeros(1, 13, 1), logits, torch.ones(1, 13, dtype=torch.bool))
    findings = Findings(None, None, None, boxes, None, None, torch.zeros(1, 12, 1), None)
    semantics, instances, _ = assemble(voxels, tracks, findings, torch.tensor([toy.CAR]), 20, toy.GRID)
    found = instances.flatten()[voxels.places[0]].tolist()
    assert found[3] in (103, 105) and found[:3] + found[4:] == [101, 102, 103, *range(105, 113), 0]
    assert (semantics == toy.CAR).sum() == 13


@pytest.mark.parametrize(
    ("kind", "spread", "already", "added"),
    [
        (toy.WALL, 0.2, False, True),
        (toy.WALL, 0.1, False, False),
        (toy.WALL, 0.2, True, False),
        (toy.CAR, 0.2, False, False),
    ],
)
def test_stuff_at_an_unsure_depth_is_kept_unless_a_voxel_explains_it(kind, spread, already, added):
    """One pixel looks straight ahead at something 6.5 m from a camera at (0.3, 0.1, 1.5)."""
    lens = toy.camera(0).resized(48, 32)
    sample = Sample([(np.zeros((32, 48, 3), np.uint8), lens)], Moment(0, np.eye(4)), None)
    cameras = Cameras.of(make_inputs([sample], toy.MODEL))
    cameras.position[..., 1] = 0.1
    depth = torch.tensor([1, 0, 0, math.log(6.5), 0, 0, spread, 1, 1]).reshape(1, 9, 1, 1)
    logits = 20.0 * (torch.arange(toy.FREE + 1) == kind).reshape(1, -1, 1, 1)
    before = torch.full((1, *toy.GRID.shape), toy.FREE, dtype=torch.uint8)
    before[0, 38, 16, 6] = toy.ROAD if already else toy.FREE
    is_stuff = torch.arange(toy.FREE + 1) == toy.WALL
    after = add_unsure_surfaces(before, Views(cameras, depth, None, None, logits, None, None), SPACE, is_stuff, 1.0)
    expected = before.clone()
    expected[0, 40:42, 16:18, 6] = toy.WALL if added else toy.FREE
    assert after.equal(expected)
