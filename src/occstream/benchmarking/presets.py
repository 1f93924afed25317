"""The larger presets' steps. Their weights are random; no shape depends on weights."""

from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from occstream.benchmarking.meters import peak_memory, timed, times_ms, to_and_fro
from occstream.benchmarking.table import Row, Setting
from occstream.data.frame import Frame
from occstream.data.scenes import load_scenes
from occstream.model.convolutions import frozen_copy
from occstream.model.devices import choose_device, has_fast_bfloat16, reduced_precision
from occstream.model.graphs import Graphed
from occstream.model.inputs import make_inputs
from occstream.model.samples import Sample
from occstream.model.step import SGE
from occstream.tracker import Tracker
from occstream.training.presets import PRESETS


def rows(setting: Setting) -> Iterator[Row]:
    scene, device = load_scenes(setting.drive)[0], choose_device(setting.device)
    frames, steps = list(to_and_fro(list(scene[:8]), 5 if device.type == "cpu" else 60)), {}
    for name in ("fast", "paper"):
        model = SGE(PRESETS[name].model, scene.grid, scene.classes)
        with peak_memory("  peak memory", device) as peak:
            times = times_ms(Tracker(model, device, cuda_graphs=True).step, frames, device)
        steps[name] = timed(f"{name}: Tracker.step", times)
        yield from (steps[name], peak)
        if name == "fast" and device.type == "cuda":
            yield Row("  frames a second; the target is an H100's", 1000 / steps[name].value, "", at_least=100)
        if name == "fast":
            yield (backbone := _backbone(model, frames, device))
            yield Row("  the step against its backbone", steps[name].value / backbone.value, "×", at_most=2)
            yield Row("  arithmetic", _gigaflops(model, frames[0]), "GFLOP", at_most=400)
    yield Row("fast is quicker than paper by", steps["paper"].value / steps["fast"].value, "×", at_least=10)


@torch.inference_mode()
def _backbone(model: SGE, frames: list[Frame], device: torch.device) -> Row:
    """With the same precision and tuning as within the step."""
    bfloat16, config = has_fast_bfloat16(device), model.config
    network = frozen_copy(model.images.backbone, device, bfloat16)
    images = torch.randn(len(frames[0].images), config.image_height, config.image_width, 3, device=device)

    def run(images: torch.Tensor) -> torch.Tensor:
        with reduced_precision(device, bfloat16):
            return network(images.permute(0, 3, 1, 2))[-1]

    function = Graphed(run, device) if device.type == "cuda" else run
    return timed("  its backbone alone", times_ms(function, [images] * len(frames), device))


@torch.no_grad()
def _gigaflops(model: SGE, frame: Frame) -> float:
    """Of matrix products, attention and convolutions, the last counted as if done directly."""
    inputs = make_inputs([Sample.of(frame, None, model.config)], model.config)
    direct = {torch.ops.occstream.winograd: lambda maps, weight, *rest, out_shape: 18 * weight[1] * out_shape.numel()}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=direct) as counter:
        outputs, state = model.requires_grad_(False).eval()(inputs, model.empty_state(1))
        model.panoptic(inputs, outputs, state, model.fine.empty(1))
    return counter.get_total_flops() / 1e9
