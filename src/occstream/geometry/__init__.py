"""Poses, cameras, grids and rays, without PyTorch."""
