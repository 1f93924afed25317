"""Frames, scenes and the files that hold them."""
