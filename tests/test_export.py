import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toy

import occstream
from occstream.cli.main import main
from occstream.exporting import _is_ours

onnx = pytest.importorskip("onnx")
EXAMPLE = Path(__file__).parents[1] / "examples" / "onnx_runtime.py"
WITHOUT_PYTORCH = (
    f"import runpy, sys; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__'); assert 'torch' not in sys.modules"
)


@pytest.fixture(scope="module")
def exported(run, recording, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "step.onnx"
    main(["export", str(recording), "--model", str(run), "--out", str(path)])
    return path


def test_an_export_has_standard_operators_only_and_no_paths(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert b"occstream/model" not in exported.read_bytes()


def test_the_example_tracks_as_the_tracker_does_without_pytorch(exported, tracker, tmp_path):
    """The toy grid is not square, and the second scene follows a reset and lacks a camera for a frame."""
    for name in "ab":
        toy.write_recording(tmp_path / "data" / name)
    sorted((tmp_path / "data/b/images/left").iterdir())[2].unlink()
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH, exported, tmp_path / "data", tmp_path / "out"], check=True)
    for scene in occstream.load_scenes(tmp_path / "data"):
        for index, frame in enumerate(scene):
            result = tracker.step(frame)
            with np.load(tmp_path / "out" / scene.name / f"{frame.timestamp_ns}.npz") as found:
                assert result.instances.any()
                for name in ("semantics", "instances"):
                    assert (found[name] != getattr(result, name)).sum() < 0.1 * (result.instances > 0).sum(), index


def test_only_an_earlier_export_is_replaced(exported, run, recording, command, tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(SystemExit, match="was not made by"):
        command("export", recording, "--model", run, "--out", tmp_path / "mine.onnx")
    assert (tmp_path / "mine.onnx").read_text() == "mine" and _is_ours(exported)
