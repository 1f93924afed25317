import math

import numpy as np
import pytest
import torch
import toy
from scipy.spatial.transform import Rotation

from occstream import Frame
from occstream.geometry.grid import Grid
from occstream.geometry.poses import invert, transform, yaw_pose
from occstream.model.backbone import Views
from occstream.model.cameras import Cameras, sample_views
from occstream.model.config import ModelConfig
from occstream.model.gaussians import precision_matrices
from occstream.model.inputs import make_inputs
from occstream.model.lift import lift
from occstream.model.memory import Memory, Motion, draw, prune, refill, updated_confidence
from occstream.model.samples import Moment, Sample
from occstream.model.space import Space, hilbert_codes
from occstream.model.step import SGE

SPACE, FIRST = Space(toy.GRID, 2), torch.zeros(1, dtype=torch.int64)


def memory_at(centres, **fields):
    count = len(centres)
    empty = Memory.empty(1, count, 8)._replace(
        centres=torch.tensor(centres).float()[None], serial=torch.arange(count)[None]
    )
    return empty._replace(**{name: torch.as_tensor(values).float()[None] for name, values in fields.items()})


def test_tiny_has_at_most_seven_million_parameters():
    assert sum(weights.numel() for weights in SGE(ModelConfig(), Grid(), toy.CLASSES).parameters()) <= 7e6


def test_the_hilbert_curve_visits_every_cell_by_single_steps():
    cells = np.indices((8, 8, 8)).reshape(3, -1)
    codes = hilbert_codes(cells, 3)
    assert sorted(codes) == list(range(512))
    assert (np.abs(np.diff(cells[:, codes.argsort()])).sum(0) == 1).all()


def test_cells_and_voxels_agree_with_the_grid():
    cells = torch.arange(SPACE.cells)[None]
    voxels, centres = SPACE.voxels(cells)[0], SPACE.voxel_centres(cells)[0]
    np.testing.assert_allclose(
        centres, toy.GRID.centres(np.stack(np.unravel_index(voxels.numpy(), toy.GRID.shape), -1)), atol=1e-5
    )
    assert SPACE.voxel_at(centres).equal(voxels) and SPACE.cell_at(centres).equal(cells[0].repeat_interleave(4))


def test_precisions_invert_the_covariance():
    rotation, scales = Rotation.from_rotvec([0.3, -1, 0.5]), np.array([0.2, 0.5, 1])
    found = precision_matrices(torch.tensor(scales).float(), torch.tensor(rotation.as_quat(scalar_first=True)).float())
    np.testing.assert_allclose(
        found, np.linalg.inv(rotation.as_matrix() * scales**2 @ rotation.as_matrix().T), atol=1e-4
    )


def test_cameras_firing_apart_at_speed_lift_one_pole_into_one_place():
    """15 m/s and 50 ms put the second camera 0.75 m on, which is two voxels."""
    pole, space = np.array([4.2, 3.0]), Space(toy.GRID, 1)
    cameras = {"a": toy.camera(20), "b": toy.camera(55)}
    images = {name: np.zeros((64, 96, 3), np.uint8) for name in cameras}
    fired = {"b": yaw_pose(0, (1000.75, 0, 0))}
    frame = Frame(
        timestamp_ns=0,
        world_from_ego=yaw_pose(0, (1000, 0, 0)),
        images=images,
        cameras=cameras,
        world_from_ego_at_image=fired,
    )
    depth, logits = torch.zeros(1, 9, 2, 64, 96), torch.zeros(1, 2, 2, 64, 96)
    depth[:, 0], logits[:, 1] = 1, 100  # Nothing anywhere, but for the pole's column in each image.
    for view, (lens, driven) in enumerate(zip(cameras.values(), (0, 0.75), strict=True)):
        pixels, distance = lens.project(np.array([[pole[0] - driven, pole[1], 1]]))
        depth[0, 3:6, view], logits[0, 1, view, 28:40, round(pixels[0, 0])] = math.log(distance[0]), -100
    rig = Cameras.of(make_inputs([Sample.of(frame, None, toy.MODEL)], toy.MODEL))
    views = Views(rig, depth.flatten(2, 3), None, torch.ones(1, 1, 128, 96), logits.flatten(2, 3), None, None)
    columns = lift(views, space)[0, :, -1].reshape(toy.GRID.shape).sum(-1).gt(0).nonzero()
    assert columns.tolist() == [toy.GRID.locate(np.array([*pole, 1]))[0][:2].tolist()]


def test_sampling_stays_inside_one_camera():
    stacked = torch.arange(3.0).repeat_interleave(4)[None, None, :, None].expand(1, 1, 12, 5)
    down = torch.tensor([[[-3, -1, 0, 1, 3.0]]])
    assert sample_views(stacked, 3, torch.ones(1, 1, 5).long(), down, down).flatten().tolist() == pytest.approx([1] * 5)


@torch.no_grad()
def test_a_wall_stays_put_while_circling_far_from_the_origin():
    poses = [yaw_pose(turn, (4e6 + 8 * np.sin(turn), 5e6 - 8 * np.cos(turn), 0)) for turn in np.linspace(0, 7, 60)]
    wall = np.array([[4e6 + along, 5e6 + 12, 1] for along in range(-3, 4)])
    memory, move = memory_at(transform(invert(poses[0]), wall)), Motion(8)
    for step in range(1, len(poses)):
        inputs = make_inputs([Sample([], Moment(step, poses[step]), Moment(step - 1, poses[step - 1]))], toy.MODEL)
        memory = move(memory, inputs.current_from_previous)
        np.testing.assert_allclose(transform(poses[step], memory.centres[0].numpy()), wall, atol=1e-3, rtol=0)
    assert memory.age.unique().tolist() == [59]


@pytest.mark.parametrize(("elapsed_s", "decay"), [(0.5, 0.9), (0.1, 0.9**0.2), (1, 0.81)])
def test_confidence_on_paper(elapsed_s, decay):
    memory = memory_at([[20, 0, 0]] * 4, opacity=[0.5] * 4, confidence=[0.5] * 4)
    in_view, movable = torch.tensor([[[1, 0, 1, 0]], [[0, 0, 1, 1]]]).bool()
    confidence = updated_confidence(memory, in_view, movable, torch.tensor([elapsed_s]))
    assert confidence[0].tolist() == pytest.approx([0.6, 0.5, 0.6 * decay, 0.5 * decay])


def test_pruning_drops_the_distant_and_the_unsupported_and_keeps_the_hidden():
    centres = [[0, 0, 0], [10.5, 0, 0], [10.7, 0, 0], [0, 0, 0], [0, 0, 0]]
    memory = memory_at(centres, opacity=[0.5, 0.5, 0.5, 0.005, 0], confidence=[0, 0, 1, 0.005, 0.8])
    assert prune(memory, SPACE, 4, FIRST)[0].tolist() == [True, True, False, False, True]


def test_pruning_draws_by_the_better_rank():
    memory = memory_at([[0, 0, 0]] * 5, opacity=[0.1, 0.2, 0.3, 0.4, 0.5], confidence=[0.9, 0.1, 0.2, 0.3, 0.4])
    batch = Memory(*(field.expand(6000, *field.shape[1:]) for field in memory))
    shares = prune(batch, SPACE, 1, torch.arange(6000)).float().mean(0)
    assert shares.tolist() == pytest.approx([rank / 14 for rank in (4, 1, 2, 3, 4)], abs=0.02)


def test_one_changed_priority_changes_at_most_one_draw():
    priority = torch.rand(1, 500, generator=torch.Generator().manual_seed(0))
    before = draw(priority, 50, FIRST)[0].tolist()
    priority[0, before[3]] = 0
    assert set(before) - set(draw(priority, 50, FIRST)[0].tolist()) == {before[3]}


def test_newborns_fill_free_slots_where_the_volume_responds():
    places, response = torch.tensor([[[4.4, 2.0, 0.8], [-6.0, -3.6, 0.0]]]), torch.zeros(1, SPACE.cells)
    response[0, SPACE.cell_at(places)] = 1
    memory = memory_at([[1, 1, 1], [2, 2, 2], [3, 3, 1]], confidence=[0.7, 0.8, 0.9])
    refilled = refill(memory, torch.tensor([[False, True, False]]), response, SPACE, FIRST)
    rows = sorted(torch.cat([refilled.centres[0], refilled.confidence.T], dim=1).tolist())
    np.testing.assert_allclose(rows, [[-6, -3.6, 0, 0], [2, 2, 2, 0.8], [4.4, 2, 0.8, 0]], atol=1e-5)
