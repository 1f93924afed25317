import shutil
from pathlib import Path

import pytest
import torch
import toy
from hypothesis import settings

import occstream
from occstream.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return toy.write_recording(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture
def copy(recording, tmp_path):
    """A recording that the test may change."""
    return shutil.copytree(recording, tmp_path / "toy")


@pytest.fixture(scope="session")
def scene(recording):
    return occstream.load_scenes(recording)[0]


@pytest.fixture(scope="session")
def run(recording, tmp_path_factory):
    """A small model that has really learned the toy street."""
    out = tmp_path_factory.mktemp("run")
    main(["train", str(recording), "--out", str(out), "--steps", "400", "--device", "cpu", *toy.MODEL_OPTIONS])
    return out


@pytest.fixture
def tracker(run):
    return occstream.Tracker.load(run, "cpu", bfloat16=False)


@pytest.fixture(scope="session")
def street():
    folder = Path(__file__).parents[2] / "shared" / "data" / "street"
    if not folder.is_dir():
        pytest.skip("the real drive is not beside this checkout")
    return folder


@pytest.fixture
def command(capsys):
    """Runs a command and returns what it printed."""

    def call(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return call


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file stays on one process, and all that need the trained model share one, so that it is trained once."""
    trained = {item.path for item in items if "run" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("trained" if item.path in trained else item.path.stem))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
