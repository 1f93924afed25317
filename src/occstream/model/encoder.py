"""Refining the Gaussians' features, with the coarse stream beside them."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from occstream.model.backbone import Views
from occstream.model.cameras import Sighting
from occstream.model.config import ModelConfig
from occstream.model.depth import RELATION_CHANNELS
from occstream.model.layers import Attention, FeedForward, PositionCode, mlp
from occstream.model.memory import Memory, draw
from occstream.model.sampling import ImageAttention
from occstream.model.space import Space, to_columns
from occstream.model.tensors import take
from occstream.model.volume import COARSE_STRIDE, Volume


class EncoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.window, sizes = config.window, (config.width, config.heads)
        self.coarse_self, self.coarse_images = Attention(*sizes), Attention(*sizes)
        self.fine_self, self.fine_images = Attention(*sizes), ImageAttention(*sizes)
        self.joint = Attention(*sizes)
        self.fine_out, self.coarse_out = FeedForward(config.width), FeedForward(config.width)

    def forward(
        self,
        fine: Float[Tensor, "b k d"],
        coarse: Float[Tensor, "b m d"],
        joint_order: Int64[Tensor, "b k+m"],
        sighting: Sighting,
        views: Views,
    ) -> tuple[Float[Tensor, "b k d"], Float[Tensor, "b m d"]]:
        absent = torch.where(views.cameras.present, 0.0, -1e4).repeat_interleave(views.tokens.shape[2], dim=1)
        tokens = (views.tokens * views.cameras.present[..., None, None]).flatten(1, 2)
        coarse = self.coarse_images(self.coarse_self(coarse), tokens, absent[:, None, None])
        fine = self.fine_images(self._in_windows(self.fine_self, fine), sighting, views)
        both = self._in_windows(self.joint, take(torch.cat([fine, coarse], dim=1), joint_order))
        fine, coarse = take(both, joint_order.argsort(dim=1)).split([fine.shape[1], coarse.shape[1]], dim=1)
        return self.fine_out(fine), self.coarse_out(coarse)

    def _in_windows(self, attention: Attention, tokens: Float[Tensor, "b n d"]) -> Float[Tensor, "b n d"]:
        return attention(tokens.reshape(-1, self.window, tokens.shape[-1])).reshape(tokens.shape)


class GaussianEncoder(nn.Module):
    def __init__(self, config: ModelConfig, space: Space) -> None:
        super().__init__()
        self.config, self.space, width = config, space, config.width
        self.fine_seed = mlp(2 * config.volume_channels - 1 + RELATION_CHANNELS + width, width, width)
        self.coarse_seed = mlp(2 * width, width, width)
        self.position = PositionCode(width)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.fine_norm, self.coarse_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self, memory: Memory, volume: Volume, views: Views, frame: Int64[Tensor, " b"]
    ) -> tuple[Float[Tensor, "b k d"], Float[Tensor, "b m d"]]:
        """The memory must be in curve order. A newborn has no feature yet, so the volume's becomes its own."""
        space, centres = self.space, memory.centres
        cells = space.cell_at(centres)
        evidence = (
            take(volume.lifted, cells),
            take(to_columns(volume.bird), space.column_of(cells)),
            views.look(centres),
        )
        fine = memory.features + self.fine_seed(torch.cat(evidence, dim=-1)) + self.position(space.normalise(centres))
        coarse, places = self._coarse_tokens(volume, frame)
        # The half-window roll lets news cross the borders of the fine stream's windows.
        joint_order = space.curve_order(torch.cat([centres, places], dim=1)).roll(self.config.window // 2, dims=1)
        sighting = views.cameras.sight(centres, best=2)
        for layer in self.layers:
            fine, coarse = layer(fine, coarse, joint_order, sighting, views)
        return self.fine_norm(fine), self.coarse_norm(coarse)

    def _coarse_tokens(
        self, volume: Volume, frame: Int64[Tensor, " b"]
    ) -> tuple[Float[Tensor, "b m d"], Float[Tensor, "b m 3"]]:
        space = self.space
        columns = volume.response.reshape(-1, 1, *space.shape).sum(dim=-1)
        priority, best = torch.nn.functional.max_pool2d(columns, COARSE_STRIDE, ceil_mode=True, return_indices=True)
        drawn = draw(priority.flatten(1), self.config.coarse_tokens, frame)
        places = space.centres(take(best.flatten(1), drawn) * space.shape[2] + space.shape[2] // 4)
        return self.coarse_seed(take(volume.coarse, drawn)) + self.position(space.normalise(places)), places
