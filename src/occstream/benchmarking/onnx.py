"""The exported step on ONNX Runtime's CPU provider."""

from collections.abc import Iterator

import torch

from occstream.benchmarking.meters import timed, times_ms
from occstream.benchmarking.table import Row, Setting
from occstream.data.frame import Frame
from occstream.data.scenes import load_scenes
from occstream.exporting import export
from occstream.model.files import load_model
from occstream.model.samples import Moment, Sample, input_arrays
from occstream.model.tensors import tensors_in
from occstream.stream_files import Stream


def rows(setting: Setting) -> Iterator[Row]:
    scene, model, path = load_scenes(setting.drive)[0], load_model(setting.model), setting.folder / "step.onnx"
    export(model, scene.frame(0), path)  # This names the extra if it is missing.
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    inputs = {each.name: each for each in session.get_inputs()}
    views, names = inputs["present"].shape[1], [name for name in inputs if name.startswith("state.")]
    state = [each.numpy() for each in tensors_in(Stream.empty(model, views)[:2])]
    previous: Moment | None = None

    def step(frame: Frame) -> None:
        nonlocal state, previous
        sample = Sample.of(frame, previous, model.config)
        given = input_arrays([sample], model.config, views) | dict(zip(names, state, strict=True))
        state, previous = session.run(None, given)[2:], sample.now

    yield timed("A step on ONNX Runtime", times_ms(step, scene, torch.device("cpu")))
