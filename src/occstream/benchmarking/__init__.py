"""The speed table of `occstream bench`."""
