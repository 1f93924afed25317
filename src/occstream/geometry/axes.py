"""Other people's axes. A body's are ours: x forward, y left, z up."""

import numpy as np

from occstream.geometry.poses import rigid

BODY_FROM_OPTICAL = rigid(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]))
# Between y left and z up, and y right and z down. It also takes OpenCV's camera axes to OpenGL's.
FLIP_Y_AND_Z = rigid(np.diag([1, -1, -1]))
