"""Frames, scenes and the files that hold them."""

# LaGS trains and validates with this limit. It lives here so that `--help` can show it without loading a reader.
DEFAULT_BOX_DISTANCE_M = 100.0
DEFAULT_WINDOW_S = 6.0  # How long before and after a frame its labels gather sweeps.
