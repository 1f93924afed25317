import re
import shlex
from pathlib import Path

import av
import toy

README = (Path(__file__).parents[1] / "README.md").read_text()
# Only the time and the data shrink: a few steps, and a drive of four frames in place of sixty.
SHRUNK = {"--minutes 30": "--minutes 0.001", "0:48": "0:2", "48:60": "2:4"}


def test_the_commands_run_as_written(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_recording(Path("drive"), frames=4)
    blocks, printed = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)), {}
    for large, small in SHRUNK.items():
        assert large in blocks
        blocks = blocks.replace(large, small)
    for line in re.findall(r"^occstream (.*)", blocks, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        printed[name] = command(name, *arguments)

    assert "run/model.safetensors" in printed["train"] and "Tracked 2 frames" in printed["predict"]
    assert "2 frames" in printed["evaluate"] and "STQ" in printed["evaluate"]
    with av.open("drive.mp4") as video:
        assert len(list(video.decode(video=0))) == 2
