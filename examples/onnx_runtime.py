"""Track scenes with an exported model, on ONNX Runtime and without PyTorch.

python examples/onnx_runtime.py MODEL.onnx DATA PREDICTIONS
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from occstream import load_scenes
from occstream.model.config import ModelConfig
from occstream.model.samples import Sample, input_arrays

TYPES = {"tensor(float)": np.float32, "tensor(bool)": bool} | {f"tensor({n})": n for n in ("uint8", "int32", "int64")}


def main(model: str, data: str, out: str) -> None:
    session = onnxruntime.InferenceSession(model)
    config = ModelConfig(**json.loads(session.get_modelmeta().custom_metadata_map["config"])["model"])
    inputs = {each.name: each for each in session.get_inputs()}
    state = {name: np.zeros(each.shape, TYPES[each.type]) for name, each in inputs.items() if name.startswith("state.")}
    views = inputs["present"].shape[1]
    wanted = ["semantics", "instances", *(f"next_{name}" for name in state)]
    for scene in load_scenes(data):
        (Path(out) / scene.name).mkdir(parents=True)
        previous = None  # Without a previous moment, `reset` is set and the model empties its state.
        for index, frame in enumerate(scene):
            sample = Sample.of(frame, previous, config)
            if len(sample.views) > views:
                sys.exit(
                    f"{scene.path}: gives {len(sample.views)} views but {model} takes {views}; export for this rig"
                )
            arrays = input_arrays([sample], config, views)
            semantics, instances, *carried = session.run(wanted, arrays | state)
            state, previous = dict(zip(state, carried, strict=True)), sample.now
            path = Path(out) / scene.name / scene.frame_name(index)
            np.savez_compressed(path, semantics=semantics[0], instances=instances[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
