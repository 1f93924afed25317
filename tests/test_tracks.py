import pytest
import torch
import toy

from occstream.geometry.poses import yaw_pose
from occstream.model.association import Association, Peaks, pair_up
from occstream.model.tracks import LOOK_CHANNELS, Boxes, Findings, Tracks, move_tracks, update_tracks

SLOTS, PEAKS = toy.MODEL.track_slots, 4


def claim_peaks(tracks, centres, heat):
    """Untrained, the association is the Kalman filter's likelihood alone."""
    return Association()(tracks, Peaks(centres, heat, torch.zeros(*heat.shape[:2], LOOK_CHANNELS))).claims()


class Drive:
    """The track logic alone, with a decoder that reports each peak as a car just where it is."""

    def __init__(self):
        self.tracks, self.ids_used = Tracks.empty(1, SLOTS, 1, 1), torch.zeros(1, dtype=torch.int64)

    def step(self, places, elapsed_s, motion=None):
        motion = torch.eye(4) if motion is None else torch.tensor(motion).float()
        tracks = move_tracks(self.tracks, motion[None], torch.tensor([elapsed_s]))
        centres = torch.tensor([[[*place, 0] for place in places] + [[99, 99, 0]] * (PEAKS - len(places))]).float()
        heat = torch.tensor([[0.9, 0.8, 0.7, 0.6]]) * (torch.arange(PEAKS) < len(places))
        claims = claim_peaks(tracks, centres, heat[..., None]).float()
        centres, heat = (
            torch.cat([claims @ centres, centres], 1),
            torch.cat([claims @ heat[..., None], heat[..., None]], 1),
        )
        boxes = Boxes(
            centres, torch.tensor([4.0, 2, 1.5]).expand_as(centres), torch.tensor([1.0, 0]).expand(1, SLOTS + PEAKS, 2)
        )
        valid = torch.cat([tracks.ids > 0, claims.sum(1) == 0], 1)
        findings = Findings(
            heat, heat.expand(-1, -1, LOOK_CHANNELS), heat.logit(1e-6), boxes, 0 * centres[..., :2], None, None, valid
        )
        self.tracks, _, self.ids_used = update_tracks(tracks, findings, self.ids_used, toy.MODEL)
        return self.tracks.ids[self.tracks.seen].tolist()


@pytest.mark.parametrize("elapsed_s", [0.1, 0.5])
def test_a_moving_car_keeps_its_id_and_its_speed_is_found(elapsed_s):
    drive = Drive()
    for frame in range(12):
        assert drive.step([(10 * elapsed_s * frame - 20, 0), (5, 6)], elapsed_s) == [1, 2]
    assert drive.tracks.velocities[0, :2].flatten().tolist() == pytest.approx([10, 0, 0, 0], abs=0.3)


@pytest.mark.parametrize(("missed", "elapsed_s", "ids"), [(6, 0.5, [1]), (7, 0.5, [2]), (30, 0.1, [1]), (31, 0.1, [2])])
def test_an_unseen_track_lasts_three_seconds_at_any_rate(missed, elapsed_s, ids):
    drive = Drive()
    drive.step([(5, 0)], 0)
    for _ in range(missed):
        assert drive.step([], elapsed_s) == []
    assert drive.step([(5, 0)], elapsed_s) == ids


def test_tracks_follow_the_ego_motion():
    drive = Drive()
    drive.step([(20, 0), (0, 20)], 0)
    assert drive.step([(-20, 0), (0, 20)], 0.5, yaw_pose(torch.pi / 2)) == [2, 1]


def test_two_peaks_on_one_car_give_one_track():
    assert Drive().step([(5, 0), (6.5, 0.2), (10, 0)], 0) == [1, 2]


def test_a_lost_car_does_not_claim_a_pedestrian():
    tracks = Tracks.empty(1, 1, 1, 2)._replace(ids=torch.ones(1, 1).long(), classes=torch.tensor([[[2.0, 0.05]]]))
    for heat, claimed in (([0.6, 0.02], True), ([0.02, 0.6], False)):
        assert claim_peaks(tracks, torch.zeros(1, 1, 3), torch.tensor([[heat]])).item() == claimed


def test_pairing_is_one_to_one_cheapest_first_and_only_where_allowed():
    cost = torch.tensor([[[1.0, 2, 9], [0.5, 7, 9], [3, 4, 9]]])
    assert pair_up(cost, cost < 8)[0].nonzero().tolist() == [[0, 1], [1, 0]]
