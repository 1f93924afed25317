"""One streaming step as an ONNX model, with the state as explicit inputs and outputs."""

import logging
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from occstream.data.frame import Frame
from occstream.data.rectifying import view_count
from occstream.errors import InputError
from occstream.files import write_bytes
from occstream.model.files import Description
from occstream.model.inputs import Inputs, make_inputs
from occstream.model.samples import Sample
from occstream.model.step import SGE
from occstream.model.tensors import filled, named, tensors_in
from occstream.stream_files import Stream

OPSET = 20
PRODUCER = "occstream"


class _FlatStep(nn.Module):
    def __init__(self, model: SGE, views: int) -> None:
        super().__init__()
        self.model, self.empty = model, Stream.empty(model, views)[:2]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        count = len(Inputs._fields)
        inputs, (state, recall) = Inputs(*tensors[:count]), filled(self.empty, tensors[count:])
        outputs, state = self.model(inputs, state)
        panoptic, recall = self.model.panoptic(inputs, outputs, state, recall)
        return panoptic.semantics, panoptic.instances, *tensors_in((state, recall))


def export(model: SGE, frame: Frame, out: Path) -> None:
    """The rig fixes only the number of pinhole views: calibration and poses are inputs."""
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError(f"exporting needs {error.name}; install occstream with its `onnx` extra") from error
    if out.exists() and not _is_ours(out):
        raise InputError(f"{out}: exists and was not made by `occstream export`; remove it or choose another --out")
    views = view_count(frame, model.config.image_width, model.config.image_height)
    inputs = make_inputs([Sample.of(frame, None, model.config)], model.config, views)
    step = _FlatStep(model, views).eval()
    names = [*named(step.empty[0], "state."), *named(step.empty[1], "state.recall.")]
    for name in ("torch.onnx", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # The exporter's own deprecations.
        program = torch.onnx.export(
            step,
            (*inputs, *(values.clone() for values in tensors_in(step.empty))),
            input_names=[*Inputs._fields, *names],
            output_names=["semantics", "instances", *(f"next_{name}" for name in names)],
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    proto.producer_name = PRODUCER
    for node in proto.graph.node:  # Stack traces, which would give away the paths of this machine.
        del node.metadata_props[:]
    description = msgspec.json.encode(Description(model.config, model.grid, model.classes)).decode()
    onnx.helper.set_model_props(proto, {"config": description})
    write_bytes(out, proto.SerializeToString())


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """The exporter has no rule for this. ONNX's TopK is stable by its specification."""
    from onnxscript import opset20

    count: Any = opset20.Constant(value_ints=[values.shape[dim]])
    return opset20.TopK(values, count, axis=dim, largest=descending, sorted=True)


def _is_ours(path: Path) -> bool:
    """The producer's name is the file's second field."""
    with path.open("rb") as file:
        return file.read(4 + len(PRODUCER))[2:] == b"\x12" + bytes([len(PRODUCER)]) + PRODUCER.encode()
