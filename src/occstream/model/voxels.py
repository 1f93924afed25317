"""Decoding chosen cells into voxels. Few cells are occupied, so the others are never decoded."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from occstream.model.backbone import Views
from occstream.model.config import ModelConfig
from occstream.model.depth import RELATION_CHANNELS, lies_before
from occstream.model.devices import reduced_precision
from occstream.model.space import Space, to_columns
from occstream.model.tensors import take
from occstream.model.volume import Fused


class Voxels(NamedTuple):
    places: Int64[Tensor, "b p"]  # Flat indices in the grid.
    centres: Float[Tensor, "b p 3"]
    embeddings: Float[Tensor, "b p mask"]  # May be bfloat16.
    class_logits: Float[Tensor, "b p classes_and_free"]
    exposed: Bool[Tensor, "b p"]  # In an image, and at most two voxels behind its surface.


class VoxelHead(nn.Module):
    def __init__(self, config: ModelConfig, space: Space, classes_and_free: int) -> None:
        super().__init__()
        self.space, hidden = space, config.width // 2
        parts = space.stride**2
        self.from_cell = nn.Linear(2 * config.volume_channels + config.width + 1 + space.shape[2], parts * hidden)
        self.from_image = nn.Linear(config.volume_channels - 1 + RELATION_CHANNELS, hidden, bias=False)
        self.mix = nn.Linear(hidden, hidden)
        # One fixed query per class: its dot product with a voxel's embedding is that class's mask logit.
        self.class_queries = nn.Linear(hidden, classes_and_free)

    def forward(self, cells: Int64[Tensor, "b n"], fused: Fused, views: Views, bfloat16: bool) -> Voxels:
        space, precision = self.space, torch.bfloat16 if bfloat16 else torch.float32
        centres, layers = space.voxel_centres(cells), torch.arange(space.shape[2], device=cells.device)
        parts = [take(values, cells) for values in (fused.lifted, fused.splatted, fused.mixed)]
        parts += [
            take(to_columns(fused.bird).to(precision), space.column_of(cells)),
            take(fused.occupancy_logits.detach(), cells)[..., None] / 2,
            2 * ((cells % len(layers))[..., None] == layers).to(precision),
        ]
        shown = views.look(centres)
        exposed = lies_before(shown[..., -RELATION_CHANNELS:], 2 * space.grid.voxel_size)
        shown = shown.to(precision, memory_format=torch.contiguous_format)
        with reduced_precision(cells.device, bfloat16):
            hidden = self.from_cell(torch.cat([part.to(precision) for part in parts], dim=-1))
            hidden = self.from_image(shown).add_(hidden.reshape(*centres.shape[:2], -1)).relu_()
            embeddings = self.mix(hidden).relu_()
            return Voxels(space.voxels(cells), centres, embeddings, self.class_queries(embeddings).float(), exposed)
