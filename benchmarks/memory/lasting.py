"""Whether hidden walls stay, and cars that left go, on simulated drives."""

import numpy as np
from scipy.ndimage import maximum_filter

from occstream.geometry.poses import invert, transform

HIDDEN_FRAMES, CLEAR_FRAMES, STANDING_M_PER_S = 20, 2, 0.2


def follow(scene, voxels, first, later):
    """Where voxels of frame `first` lie in a later frame, and whether that is in the grid."""
    motion = invert(scene.world_from_ego(later)) @ scene.world_from_ego(first)
    places, inside = scene.grid.locate(transform(motion, scene.grid.flat_centres(voxels)))
    return np.ravel_multi_index(places.T, scene.grid.shape, mode="clip"), inside


def walls(scene, labels, found):
    """Of the wall voxels that were seen and found, then hidden for 10 s: how many have a wall within a voxel."""
    wall, hidden, kept = scene.classes.names.index("manmade"), 0, 0
    for first in range(len(scene) - HIDDEN_FRAMES):
        voxels = np.flatnonzero((labels[first].semantics == wall) & (found[first] == wall) & labels[first].mask_camera)
        for later in range(first + 1, first + HIDDEN_FRAMES + 1):
            places, inside = follow(scene, voxels, first, later)
            stays = inside & ~labels[later].mask_camera.flat[places]
            voxels, places = voxels[stays], places[stays]
        hidden, kept = hidden + len(places), kept + maximum_filter(found[later] == wall, 3).flat[places].sum()
    return {"wall voxels hidden": hidden, "wall voxels kept": int(kept)}


def departures(scene, labels, found):
    """Of the voxels found of a standing car that then left: how many are gone in their second clear frame."""
    classes, boxes, last_stood = scene.classes, [scene.boxes(index) for index in range(len(scene))], {}
    for index, each in enumerate(boxes):
        standing = (np.linalg.norm(each.velocities, axis=1) < STANDING_M_PER_S) & (
            each.classes == classes.names.index("car")
        )
        last_stood |= dict.fromkeys(each.ids[standing].tolist(), index)
    cars = vacated = gone = 0
    for number, first in last_stood.items():
        voxels = np.flatnonzero((labels[first].instances == number) & classes.is_movable[found[first]])
        clear_frames = np.zeros(len(voxels), int)
        for later in range(first + 1, len(scene)):
            places, inside = follow(scene, voxels, first, later)
            if (labels[later].instances.flat[places[inside]] == number).any():
                continue
            clear = (
                inside & labels[later].mask_camera.flat[places] & (labels[later].semantics.flat[places] == classes.free)
            )
            clear_frames += clear
            judged = places[clear & (clear_frames == CLEAR_FRAMES)]
            vacated, gone = vacated + len(judged), gone + (~classes.is_movable[found[later].flat[judged]]).sum()
        cars += (clear_frames >= CLEAR_FRAMES).any()
    return {"cars that left": int(cars), "their voxels": vacated, "their voxels gone": int(gone)}
