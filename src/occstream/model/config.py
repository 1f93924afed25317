"""The model's sizes and rules. This is stored in every model file, and needs no PyTorch."""

from typing import Annotated

import msgspec
from msgspec import Meta

from occstream.errors import InputError

Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Bias = Annotated[float, Meta(ge=-20, le=20)]
Layers = Annotated[int, Meta(ge=1, le=24)]
Channels = Annotated[int, Meta(ge=8, le=1024, multiple_of=8)]
Count = Annotated[int, Meta(ge=1, le=1 << 17)]
Slots = Annotated[int, Meta(ge=1, le=2048)]
Pixels = Annotated[int, Meta(ge=32, le=4096, multiple_of=16)]


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The network. The defaults are the `tiny` preset."""

    # A plain name only: timm would fetch a name with a prefix such as `hf-hub:` from elsewhere.
    backbone: Annotated[str, Meta(pattern=r"^[\w.]+\Z")] = "resnet18.tv_in1k"
    """A timm model with feature maps at strides 4, 8 and 16. Later stages are dropped."""
    image_height: Pixels = 144
    """Every image is stretched to this height."""
    image_width: Pixels = 256
    """Every image is stretched to this width."""
    width: Channels = 64
    """Channels of Gaussians, queries and the bird's-eye maps."""
    heads: Layers = 4
    """Attention heads."""
    volume_channels: Channels = 16
    """Channels of each cell of the lifted volume."""
    volume_stride: Annotated[int, Meta(ge=1, le=4)] = 2
    """A cell of the volume spans this many voxels in x and in y."""
    stereo: bool = True
    """Sharpen depth by matching against an earlier frame's images. The published method does not."""
    align_poses: bool = True
    """With stereo, correct the ego motion where the images keep disagreeing with it."""

    gaussians: Count = 2048
    """The size of the memory."""
    survivor_share: Share = 0.75
    """At most this share of the memory passes to the next frame; the rest is born."""
    coarse_tokens: Count = 128
    """The size of the coarse stream."""
    window: Count = 64
    """Tokens attend within runs of this length along the Hilbert curve."""
    encoder_layers: Layers = 2
    """Layers that refine the Gaussians."""
    min_scale_m: Positive = 0.15
    """The smallest standard deviation of a Gaussian."""
    max_scale_m: Positive = 1.0
    """The largest standard deviation of a Gaussian."""
    max_offset_m: Positive = 1.0
    """How far the encoder may move a Gaussian along each axis in a frame."""
    max_gap_s: Positive = 5.0
    """A longer time between frames empties the memory."""

    detection_queries: Slots = 96
    """Queries started at peaks of the centre heat map."""
    track_slots: Slots = 128
    """The most objects tracked at once."""
    decoder_layers: Layers = 2
    """Layers that refine the queries."""
    birth_score: Share = 0.3
    """A detection with this score becomes a track."""
    keep_score: Share = 0.2
    """A track with this score counts as seen, and paints voxels."""
    max_unseen_s: NonNegative = 3.0
    """A track ends when it has not been seen for longer."""
    decoded_share: Annotated[float, Meta(gt=0, le=1)] = 0.125
    """The share of cells, likeliest first, that is decoded to voxels. The rest is free."""
    occupied_bias: Bias = 0.5
    """Added to every class's logit but free's. Where depth is unsure, the best IoU lies below even odds."""
    thing_bias: Bias = 0.7
    """Added to the logits of thing classes too. It trades a little IoU for whole objects."""
    unsure_spread_m: Positive = 1.0
    """Stuff whose depth has a wider spread, and that left no voxel, is put at its likeliest depth."""
    thing_voxels: Annotated[int, Meta(ge=1, le=1 << 20)] = 24576
    """Instance masks are computed on this many voxels, likeliest things first."""
    fine_memory: bool = True
    """Blend each frame's voxels into a memory of earlier ones. The published method does not."""

    @property
    def survivors(self) -> int:
        return int(self.survivor_share * self.gaussians)

    def __post_init__(self) -> None:
        if self.window < 1 or self.gaussians % self.window or self.coarse_tokens % self.window:
            raise InputError("gaussians and coarse_tokens must be multiples of window")
        if self.heads < 1 or self.width % self.heads:
            raise InputError("width must be a multiple of heads")
        if self.min_scale_m > self.max_scale_m:
            raise InputError("min_scale_m must not exceed max_scale_m")
