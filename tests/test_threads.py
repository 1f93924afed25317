import pytest
import torch
import toy

from occstream import InputError, Tracker
from occstream.model.step import SGE


@pytest.mark.parametrize("threads", [1, 2])
def test_frames_before_a_bad_one_give_their_results_however_far_the_tracker_reads_ahead(scene, threads):
    tracker, before, times = Tracker(SGE(toy.MODEL, scene.grid, scene.classes), "cpu"), torch.get_num_threads(), []
    try:
        torch.set_num_threads(threads)
        with pytest.raises(InputError, match="not later"):
            for result in tracker.track(scene[[0, 1, 2, 1]]):
                times.append(result.timestamp_ns)
    finally:
        torch.set_num_threads(before)
    assert times == scene.timestamps_ns[:3].tolist()
