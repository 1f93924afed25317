"""Finding problems in calibration, poses and files."""
