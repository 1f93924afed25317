import math

import numpy as np
import pytest
import torch
import toy

from occstream.geometry.poses import transform, yaw_pose
from occstream.model.cameras import Cameras
from occstream.model.depth import starting_depths
from occstream.model.inputs import make_inputs
from occstream.model.keyframes import Keyframes, Snapshot
from occstream.model.samples import Moment, Sample
from occstream.model.stereo import sweep


def test_an_upright_thing_starts_from_the_depth_of_its_foot():
    ground = torch.tensor([5.0, 4, 3, 2.5, 1.5, 1]).reshape(1, 1, 6, 1)
    feet = torch.tensor([-30.0, -30, 30, -30, 0, 30]).reshape(1, 1, 6, 1)
    assert starting_depths(ground, feet)[0, 1].flatten().tolist() == pytest.approx([3, 3, 3, 1.25, 1.25, 1], abs=1e-4)


def test_an_absent_camera_is_not_chosen_even_for_a_point_that_no_camera_sees():
    view = np.zeros((32, 48, 3), np.uint8), toy.camera(0).resized(48, 32)
    cameras = Cameras.of(make_inputs([Sample([view], Moment(0, np.eye(4)), None)], toy.MODEL, views=2))
    sighting = cameras.sight(torch.tensor([[[-20.0, 5, 1]]]))
    assert sighting.view.item() == 0 and not sighting.seen.item()


def test_the_sweep_reads_where_each_candidate_lay_in_the_previous_images():
    """The previous features hold their own pixel's place, and OpenCV-style cameras give the expected one."""
    lenses = [toy.camera(yaw).resized(48, 32) for yaw in (0, 90)]
    moved, image = yaw_pose(0.4, (1.5, 0.3, 0)), np.zeros((32, 48, 3), np.uint8)
    inputs = make_inputs([Sample([(image, c) for c in lenses], Moment(1, moved), Moment(0, np.eye(4)))], toy.MODEL)
    places = torch.stack(torch.meshgrid(torch.arange(16.0), torch.arange(12.0), indexing="ij"))[None]
    cameras, shifts = Cameras.of(inputs), torch.tensor([-0.2, 0, 0.3])[None, :, None].expand(1, 3, 192)
    previous = Snapshot(cameras, places).moved(inputs.current_from_previous)
    found, seen, _ = sweep(cameras, previous, 8, 12, torch.full((1, 1, 192), math.log(9)), shifts)

    small, checked = [lens.resized(12, 8) for lens in lenses], 0
    for candidate, depth in enumerate(9 * shifts[0, :, 0].exp().numpy()):
        points = transform(moved, np.concatenate([lens.position + depth * lens.rays() for lens in small]))
        for view, lens in enumerate(small):
            pixels, distance = lens.project(points)
            inside = (distance > 1) & (np.abs(pixels - (5.5, 3.5)) < (3.5, 3)).all(axis=1)
            expected = pixels[inside, ::-1] + (8 * view, 0)
            np.testing.assert_allclose(found[0, :, candidate].T[inside], expected, atol=1e-3)
            checked += seen[0, 0, inside].sum()
    assert checked > 150 and not seen.all()


@pytest.mark.parametrize(
    ("interval_s", "frames_back"),
    [(0.5, [1] * 9), (0.1, [1, 2, 3, 4, 5, 3, 4, 5, 3]), (0.2, [1, 2, 3, 2, 3, 2, 3, 2, 3])],
)
def test_quick_cameras_match_against_a_frame_far_enough_back(interval_s, frames_back):
    """The features hold their frame's number, the vehicle drives a metre a frame, and cameras come and go."""
    past, forwards, found = Keyframes.empty(1, 1, 2, 2), torch.tensor(yaw_pose(0, (-1, 0, 0))).float()[None], []
    for frame in range(10):
        past = past.aged(torch.tensor([interval_s])).moved(forwards)
        cameras, features = past.reference()
        found.append(frame - features[0, 0, 0, 0].item())
        assert not frame or cameras.position[0, 0, 0] == -found[-1]
        assert not frame or cameras.present.sum() == 1 + (frame - found[-1]) % 4
        cameras, features = Keyframes.empty(1, 1 + frame % 4, 2, 2).newer
        past = past.joined_by(Snapshot(cameras._replace(present=~cameras.present), features + frame))
    assert found[1:] == frames_back
