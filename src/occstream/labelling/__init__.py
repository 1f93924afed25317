"""Voxel labels from LiDAR and boxes."""
