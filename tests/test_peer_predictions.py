"""LaGS's and TrackOcc's files, written here from their descriptions."""

import shutil

import numpy as np
import pytest
import toy

from occstream import InputError, evaluate, load_scenes
from occstream.data.peer_predictions import LagsFolder, TrackOccFolder


def as_ours(semantics, instances):
    return {"semantics": semantics, "instances": instances}


def as_lags(semantics, instances):
    return {"pano_sem": semantics.T.astype(np.int64), "pano_inst": instances.T.astype(np.int64) - 1}


def as_trackocc(semantics, instances):
    return {"pano_sem": semantics, "pano_inst": instances.astype(np.int16)}


def write(folder, scene, convert):
    folder.mkdir(parents=True)
    for index in range(len(scene)):
        np.savez(folder / scene.frame_name(index), **convert(*(np.roll(a, 1, axis=0) for a in toy.world(index))))


@pytest.mark.parametrize(
    ("folder", "given", "convert"),
    [("toy", "", as_lags), ("occupancy_pred", "", as_trackocc), ("renamed", "renamed", as_trackocc)],
)
def test_a_peers_files_score_as_ours_do(scene, tmp_path, folder, given, convert):
    write(tmp_path / "ours/toy", scene, as_ours)
    write(tmp_path / "theirs" / folder, scene, convert)
    ours = evaluate([scene], tmp_path / "ours", quick=True)
    assert 0 < ours.aq < 100 and evaluate([scene], tmp_path / "theirs" / given, quick=True) == ours


def test_waymos_frames_are_named_as_each_program_names_them(scene, tmp_path):
    waymo = scene[:]
    waymo.token, waymo.frame_name = "123_456_000", lambda index: "0012005"
    assert LagsFolder(tmp_path).frame_path(waymo, 0) == tmp_path / "123_456_000/0012005.npz"
    assert TrackOccFolder(tmp_path).frame_path(waymo, 0) == tmp_path / "12005.npz"


@pytest.mark.parametrize(
    ("folder", "convert", "message"),
    [
        ("toy", as_trackocc, r"LaGS's \[Z, Y, X\] is \(8, 32, 48\)"),
        ("occupancy_pred", as_lags, r"TrackOcc's \[X, Y, Z\] is \(48, 32, 8\)"),
        ("occupancy_pred", lambda semantics, ids: as_trackocc(semantics, ids - 1), "pano_inst runs from -1"),
        ("toy", lambda semantics, ids: as_lags(semantics + 6, ids), "pano_sem runs from 10 to 23"),
        ("other", as_lags, "this prediction is missing"),
    ],
)
def test_malformed_files_are_named(scene, tmp_path, folder, convert, message):
    write(tmp_path / folder, scene, convert)
    with pytest.raises(InputError, match=rf"\d\.npz: .*{message}"):
        evaluate([scene], tmp_path)


def test_one_of_trackoccs_files_never_serves_two_scenes(copy, scene, tmp_path):
    twin = shutil.copytree(copy, tmp_path / "twin")
    write(tmp_path / "found/occupancy_pred", scene, as_trackocc)
    with pytest.raises(InputError, match="fits both toy and twin"):
        evaluate(load_scenes([copy, twin]), tmp_path / "found")


def test_two_scenes_of_one_name_never_share_predictions(copy, tmp_path):
    twin = shutil.copytree(copy, tmp_path / "elsewhere" / copy.name)
    with pytest.raises(InputError, match="fits both toy and toy"):
        evaluate(load_scenes([copy, twin]), tmp_path)


def test_predict_writes_lags_files(run, recording, scene, command, tmp_path):
    predict = ("predict", recording, "--model", run, "--out")
    command(*predict, tmp_path / "ours")
    command(*predict, tmp_path / "lags", "--format", "lags")
    name = scene.frame_name(5)
    with np.load(tmp_path / f"ours/toy/{name}.npz") as ours, np.load(tmp_path / f"lags/toy/{name}.npz") as lags:
        assert ours["instances"].any() and (lags["sequence_id"], lags["sample_id"]) == ("toy", name)
        for key, expected in as_lags(ours["semantics"], ours["instances"]).items():
            np.testing.assert_array_equal(lags[key], expected, strict=True)
    assert command("evaluate", recording, tmp_path / "lags") == command("evaluate", recording, tmp_path / "ours")
    with pytest.raises(SystemExit, match="in the format lags"):
        command(*predict, tmp_path / "lags")
