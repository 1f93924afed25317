"""benchmarks/memory reaches into the network, so a change there could make a row a silent copy of another."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import toy
from msgspec.structs import replace

from occstream.model.inputs import make_inputs
from occstream.model.samples import Sample

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "memory"


@pytest.fixture
def variants(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK)
    return import_module("variants")


def memory_after(network, scene):
    torch.manual_seed(0)
    model = network(replace(toy.MODEL, survivor_share=0.3), toy.GRID, toy.CLASSES)
    state, previous = model.empty_state(1), None
    for frame in scene[:3]:
        sample = Sample.of(frame, previous, model.config)
        inputs, before, previous = make_inputs([sample], model.config), state, sample.now
        outputs, state = model(inputs, before, model.see(inputs, before.keyframes))
    return model, inputs, before, outputs, state


@torch.no_grad()
def test_each_variant_remembers_something_else(variants, scene):
    networks = {variant.network for variant in variants.VARIANTS.values()} - {variants.Consistent}
    memories = [memory_after(network, scene)[-1].memory for network in networks]
    assert len({(each.features.numpy().tobytes(), each.confidence.numpy().tobytes()) for each in memories}) == len(
        networks
    )


def test_the_consistency_loss_reaches_the_survivors_and_their_motion(variants, scene):
    model, *step = memory_after(variants.Consistent, scene)
    model.extra_loss(*step, None).backward()
    assert model.gaussians.classify[2].weight.grad.any() and model.move.film.weight.grad.any()


def test_the_command_trains_and_scores_a_row(command, tmp_path):
    command("simulate", "--out", tmp_path / "suite", "--count", 1, "--length", 2, "--seed", 77)
    options = [tmp_path / "suite", tmp_path, "--steps", "10", "--processes", "1", "--rows", "learned pruning"]
    done = subprocess.run([sys.executable, BENCHMARK, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    name, scenes, stq, *_ = done.stdout.splitlines()[-1].split(" | ")
    assert (name, scenes) == ("learned pruning", "1") and float(stq) > 10
