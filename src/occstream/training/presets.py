"""One model in three sizes, each with its recipe. This needs no PyTorch."""

from occstream.model.config import ModelConfig
from occstream.training.config import AugmentationConfig, ClipConfig, LossConfig, OptimiserConfig, TrainingConfig

_FAST = TrainingConfig(
    model=ModelConfig(
        backbone="resnet50.a1_in1k",
        image_height=256,
        image_width=704,
        width=96,
        gaussians=4096,
        coarse_tokens=256,
        detection_queries=192,
        track_slots=256,
        decoded_share=0.175,
        thing_voxels=32768,
    ),
    clips=ClipConfig(batch_size=4, streams=4, steps_per_clip=8),
    optimiser=OptimiserConfig(learning_rate=1e-3, backbone_share=0.1, average_decay=0.999),
    sampled_cells=16384,
    checkpoint_minutes=10,
)

# The first stage. recipes/paper.sh has the second.
_PAPER = TrainingConfig(
    model=ModelConfig(
        backbone="resnet50.a1_in1k",
        image_height=320,
        image_width=800,
        width=256,
        heads=8,
        volume_channels=256,
        volume_stride=1,
        stereo=False,
        gaussians=8192,
        coarse_tokens=512,
        window=512,
        encoder_layers=4,
        min_scale_m=0.1,
        max_scale_m=1.5,
        detection_queries=500,
        track_slots=256,
        decoder_layers=4,
        birth_score=0.4,
        keep_score=0.4,
        occupied_bias=0,
        thing_bias=0,
        unsure_spread_m=1e9,
        decoded_share=0.175,
        thing_voxels=32768,
        fine_memory=False,
    ),
    clips=ClipConfig(streams=1, steps_per_clip=1, warmup_frames=7, colour=0, mirror_images=False),
    augmentation=AugmentationConfig(
        turn_ego=False, turn_degrees=0, shift_m=0, zoom=1.15, pan_degrees=0, noisy_poses=0, camera_dropout=0
    ),
    loss=LossConfig(
        depth_bins=1,
        depth_guess=0,
        depth_splatting=1,
        visibility=0,
        gaussian_semantics=10,
        voxel_classes=10,
        voxel_dice=5,
        query_classes=2,
        masks=5,
        hidden_voxels=0,
        unknown_voxels=0,
    ),
    optimiser=OptimiserConfig(
        muon=False,
        learning_rate=2e-4,
        backbone_share=0.1,
        weight_decay=0.01,
        ramp_share=0.012,
        max_gradient_norm=35,
        average_decay=0.999,
    ),
    frozen_first_stage=True,
    sampled_cells=65536,
    checkpoint_minutes=10,
)

PRESETS = {"tiny": TrainingConfig(), "fast": _FAST, "paper": _PAPER}
