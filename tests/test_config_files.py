import json

import pytest
from msgspec import to_builtins

from occstream import InputError
from occstream.cli.train import _parse
from occstream.training.presets import PRESETS

CLEAN = "model:\n  gaussians: 1024\noptimiser:\n  learning_rate: 0.001\n  accumulate: 3\npretrained: false\n"


def config_of(tmp_path, content, *options):
    (tmp_path / "my config.yaml").write_bytes(content)
    return _parse(["--out", "run", "--config", str(tmp_path / "my config.yaml"), *options]).config


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.upper().replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        f"# Title\n---\nclips:\n{CLEAN}".replace("_", "-").replace("0.001", "1e-3").encode("utf-16"),
        b'{"optimiser": {"accumulate": 3, "learning_rate": 1e-3}, "pretrained": false, "model": {"gaussians": 1024}}',
    ],
)
def test_a_file_changes_the_preset_and_options_change_the_file(tmp_path, content):
    config = config_of(tmp_path, content, "--preset", "fast", "--optimiser.accumulate", "2")
    assert (config.model.gaussians, config.optimiser.learning_rate, config.pretrained) == (1024, 0.001, False)
    assert config.optimiser.accumulate == 2 and config.model.width == PRESETS["fast"].model.width


def test_a_whole_config_gives_itself(tmp_path):
    assert config_of(tmp_path, json.dumps(to_builtins(PRESETS["paper"])).encode()) == PRESETS["paper"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("model: {gausians: 64}", "unknown field `model.gausians`; expected .*gaussians"),
        ("model: {gaussians: many}", "model.gaussians"),
        ("model: {gaussians: 100}", "multiples of window"),
        ("model: 3", "model"),
        ("optimiser:\n  learning_rate: 0,001", "line 2 .* decimals with a point"),
        ("sampled_cells: 1\nsampled-cells: 2", "repeats"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"my config.yaml: .*{cause}"):
        config_of(tmp_path, content.encode())
