"""What a CUDA graph needs: a step that never waits for the device and never copies from the host."""

import pytest
import torch
import toy
from msgspec.structs import replace
from test_training import CONFIG, turns
from torch.utils._python_dispatch import TorchDispatchMode

from occstream.model.graphs import Graphed
from occstream.model.step import SGE
from occstream.training.loop import Budget
from occstream.training.losses import frame_losses
from occstream.training.run import train

WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "equal", "lift_fresh", "repeat_interleave")


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        masked = function.__name__.startswith("index") and isinstance(args[1], list)
        masked = masked and any(index is not None and index.dtype == torch.bool for index in args[1])
        if masked or any(name in function.__name__ for name in WAITING):
            self.found.add(function.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "waiting", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.tensor([1.0, 2.0])]
)
def test_waits_are_noticed(waiting):
    values = torch.ones(2)
    with Waits() as waits:
        waiting(values)
    assert waits.found


def test_a_step_and_its_gradients_never_wait(scene):
    model = SGE(toy.MODEL, toy.GRID, toy.CLASSES)
    state, recall = model.empty_state(1), model.fine.empty(1)
    for turn in turns([scene], CONFIG, 2):  # The first call may make its constants.
        ((inputs, targets),) = turn.frames
        with Waits() as waits:
            outputs, state = model(inputs, state)
            model.panoptic(inputs, outputs, state, recall)
            sum(frame_losses(model, outputs, state, targets, state.tracks.ids, CONFIG)[0].values()).backward()
    assert waits.found == set()


@pytest.mark.cuda
def test_a_graphed_function_runs_once_a_call_for_any_shape():
    total = torch.zeros((), device="cuda")
    double = Graphed(lambda values: (2 * values, total.add_(1)), total.device)
    given = [torch.randn(2 + call % 2, device="cuda") for call in range(12)]
    torch.testing.assert_close([double(values)[0] for values in given], [2 * values for values in given])
    assert total.item() == 12


@pytest.mark.cuda
def test_training_with_graphs_learns_as_without(scene, tmp_path):
    losses = []
    for graphs in (False, True):
        notes, config = [], replace(CONFIG, cuda_graphs=graphs)
        report = lambda share, note, notes=notes: notes.append(float(note.split("loss ")[1]))  # noqa: E731
        train([scene], tmp_path / str(graphs), config, Budget(steps=61), device="cuda", report=report)
        assert notes[-1] < 0.8 * notes[0]
        losses.append(notes[-1])
    assert losses[1] == pytest.approx(losses[0], rel=0.1)


def test_torch_compile_takes_a_step_whole(scene):
    model = SGE(toy.MODEL, toy.GRID, toy.CLASSES).eval()

    def step(inputs, state):
        outputs, state = model(inputs, state)
        return model.panoptic(inputs, outputs, state, model.fine.empty(1)), state

    ((inputs, _),) = next(iter(turns([scene], CONFIG, 1))).frames
    state = model.empty_state(1, inputs.present.shape[1])
    with torch.no_grad():
        wanted = step(inputs, state)
        torch.testing.assert_close(torch.compile(step, fullgraph=True, backend="eager")(inputs, state), wanted)
