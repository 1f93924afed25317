"""The network. `step.py` is the place to start."""
