import re
import shutil
from pathlib import Path

import bags
import toy

import occstream

PAGE = (Path(__file__).parents[1] / "docs" / "own-robot.md").read_text()


def test_the_page_leads_from_a_bag_to_a_fine_tuned_model(command, tmp_path, monkeypatch):
    source = toy.write_recording(tmp_path / "source", frames=4)
    next(bags.write_bag(tmp_path / "bag", source).glob("*.mcap")).rename(tmp_path / "drive.mcap")
    monkeypatch.chdir(tmp_path)
    printed = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "yaml":
            with Path("drive/rig.yaml").open("a") as rig:
                rig.write(block)
            shutil.copy(source / "boxes.csv", "drive")
            continue
        for line in block.replace("400", "2").replace("--minutes 30", "--steps 2 --clips.streams 1").splitlines():
            _, name, *arguments = line.split()
            without_display = ["--out", "both.rrd"] if name == "view" and "--out" not in arguments else []
            printed[name] = command(name, *arguments, *without_display)

    assert list(printed) == ["import", "check", "predict", "view", "label", "train", "evaluate"]
    assert float(re.search(r"\bIoU ([\d.]+)", printed["evaluate"])[1]) > 0
    assert all(Path(name).stat().st_size > 5000 for name in ("check.png", "before.mp4", "labels.mp4", "both.rrd"))
    tracker, (scene,) = occstream.Tracker.load("run"), occstream.load_scenes("drive", labels="labels")
    assert (tracker.grid.voxel_size, tracker.classes.names[0]) == (0.1, "ground")
    assert set(scene.labels(3).instances.ravel()) == {0, 1, 2, 3}
    assert tracker.step(scene.frame(3)).birds_eye().occupancy.shape == (200, 200)
