import re
from pathlib import Path

import occstream
from occstream.model.files import BUNDLED_MODEL


def test_the_bundled_file_is_small_and_is_the_default():
    assert BUNDLED_MODEL.stat().st_size <= 16e6
    assert occstream.Tracker.load().model.config == occstream.Tracker.load("tiny").model.config


def test_the_demo_tracks_a_drive_and_the_manuals_examples_run(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert float(re.search(r"STQ ([\d.]+)", command("demo"))[1]) > 15
    assert (tmp_path / "occstream-demo/demo.mp4").stat().st_size > 100_000

    examples = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/usage.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
    assert "(200, 200, 16) [1, " in capsys.readouterr().out


def test_the_bundled_model_tracks_the_real_drive(street, command, tmp_path):
    command("predict", street, "--frames", "48:60", "--out", tmp_path)
    assert occstream.evaluate(occstream.load_scenes(street, frames=slice(48, 60)), tmp_path).stq > 24
