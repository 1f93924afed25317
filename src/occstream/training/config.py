"""The training recipe. The defaults are the `tiny` preset. This needs no PyTorch."""

from typing import Annotated

import msgspec
from msgspec import Meta

from occstream.errors import InputError
from occstream.model.config import Count, ModelConfig, NonNegative, Positive, Share

Whole = Annotated[int, Meta(ge=0, le=1024)]
Several = Annotated[int, Meta(ge=1, le=1024)]


class _Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ClipConfig(_Section, frozen=True):
    """How frames are drawn. Streams take turns, and each carries its memory from one turn to its next."""

    batch_size: Several = 1
    """Clips in a step."""
    streams: Several = 8
    """Batches that take turns."""
    steps_per_clip: Several = 5
    """Turns before a stream starts a new clip. With 1, every step has a clip of its own, as published."""
    warmup_frames: Whole = 0
    """Frames at a clip's start that only fill the memory, without gradients."""
    gradient_frames: Several = 1
    """Frames that give gradients in each step."""
    max_interval_s: Positive = 0.55
    """A clip takes every nth frame, with n drawn so that its frames lie at most this far apart."""
    colour: Share = 0.3
    """The strength of changes in tone, colour, sharpness and noise."""
    mirror_images: bool = True
    """Mirror the images of every second batch, on average."""
    reuse: Several = 1
    """While no new clip is ready, use old ones, recoloured and mirrored: on average up to this often each."""
    pool: Count = 64
    """With reuse, this many of the latest clips stay on the device. A frame of `tiny` takes 5 MB."""


class AugmentationConfig(_Section, frozen=True):
    """A clip keeps one change of its ego frame; each image gets its own change of lens."""

    turn_ego: bool = True
    """Mirror the ego frame, and turn it by quarters."""
    turn_degrees: NonNegative = 15.0
    """The ego frame is turned by up to this much more."""
    shift_m: NonNegative = 4.0
    """The largest shift of the ego frame in x and in y."""
    zoom: Annotated[float, Meta(ge=1, le=4)] = 1.3
    """Images are zoomed in or out by up to this factor."""
    pan_degrees: Annotated[float, Meta(ge=0, le=30)] = 10.0
    """Cameras pan by up to this much, and tilt and roll by a third of it."""
    noisy_poses: Share = 0.15
    """The share of clips whose poses err, by up to 0.2 m and 0.5° a frame."""
    camera_dropout: Share = 0.03
    """The chance that a frame goes without a given camera."""


class SimulationConfig(_Section, frozen=True):
    """Fresh simulated scenes, drawn while training and never stored."""

    share: Share = 0.0
    """The share of clips that are simulated. With 1, no data is needed."""
    varied_rigs: Share = 0.35
    """The share of scenes with a random rig of 1 to 8 cameras, in place of the usual six."""
    distorted_rigs: Share = 0.0
    """The share of scenes whose cameras have barrel distortion."""
    fisheye_rigs: Share = 0.0
    """The share of scenes seen through four fisheyes."""
    wild_scenes: Share = 0.45
    """The share of scenes with added clutter and bold textures, some cut from the training images."""
    augmentation: AugmentationConfig = AugmentationConfig(turn_degrees=0, shift_m=2, zoom=1.08, pan_degrees=2)

    def __post_init__(self) -> None:
        if self.distorted_rigs + self.fisheye_rigs > 1:
            raise InputError("distorted_rigs and fisheye_rigs must add up to at most 1")


class LossConfig(_Section, frozen=True):
    """The weight of each loss, and of voxels that the cameras do not see."""

    depth_bins: NonNegative = 1.5
    depth_guess: NonNegative = 0.75
    """The same loss on the depth before stereo."""
    stereo_matching: NonNegative = 2.0
    pixel_classes: NonNegative = 1.0
    depth_splatting: NonNegative = 0.1
    field_of_view: NonNegative = 0.1
    visibility: NonNegative = 1.0
    """Teaches opacity `mask_camera` directly. The published method has only depth splatting."""
    gaussian_semantics: NonNegative = 1.0
    occupancy: NonNegative = 5.0
    voxel_classes: NonNegative = 2.0
    voxel_dice: NonNegative = 4.0
    centres: NonNegative = 1.0
    query_classes: NonNegative = 0.5
    boxes: NonNegative = 0.25
    masks: NonNegative = 1.0
    association: NonNegative = 0.5
    hidden_voxels: Share = 0.15
    """The weight of voxels in `mask_lidar` alone, which is what rewards memory."""
    unknown_voxels: Share = 0.02
    """The weight of voxels in neither mask. A little keeps the space behind walls free."""


class OptimiserConfig(_Section, frozen=True):
    """The rate has a linear ramp and a cosine decay over the run's minutes or steps."""

    muon: bool = True
    """Update hidden matrices by Muon. Otherwise AdamW does all, as published."""
    learning_rate: Positive = 3e-3
    backbone_share: Share = 0.25
    """The backbone's share of the learning rate."""
    weight_decay: NonNegative = 0.05
    ramp_share: Share = 0.03
    """The share of the run spent on the ramp."""
    max_gradient_norm: Positive = 10.0
    accumulate: Several = 1
    """Batches whose gradients make up one step."""
    average_decay: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """Above 0, the saved model is a moving average of the weights, with this decay a step."""


class TrainingConfig(_Section, frozen=True):
    model: ModelConfig = ModelConfig()
    clips: ClipConfig = ClipConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    simulation: SimulationConfig = SimulationConfig()
    loss: LossConfig = LossConfig()
    optimiser: OptimiserConfig = OptimiserConfig()
    pretrained: bool = True
    """Start the backbone from ImageNet weights, which timm downloads once."""
    frozen_first_stage: bool = False
    """Keep the backbone's stem and first stage as they are."""
    sampled_cells: Count = 5120
    """Cells decoded to voxels for the losses of each frame."""
    checkpoint_minutes: Positive = 2.0
    """The time between checkpoints."""
    validations: Several = 4
    """How often the validation scenes are scored, evenly over the run."""
    cuda_graphs: bool = False
    """On a single GPU, replay each step as a CUDA graph."""
