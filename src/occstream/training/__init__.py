"""Clips, targets, losses and the Lightning loop."""
