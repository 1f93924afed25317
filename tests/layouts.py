"""Simulated drives, written out as nuScenes with Occ3D's labels and as TrackOcc-Waymo."""

import functools
import hashlib
import json
import pickle
from collections import defaultdict

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from occstream.geometry.poses import invert, transform, yaw_pose
from occstream.simulation.scene import EGO_FROM_LIDAR, SimulatedScene

FRAMES = 3
# As on the nuScenes car, the LiDAR is raised and its x axis points to the right.
TURNED_LIDAR = yaw_pose(-np.pi / 2, (0.94, 0, 1.84))
CATEGORIES = {
    1: "movable_object.barrier",
    2: "vehicle.bicycle",
    3: "vehicle.bus.rigid",
    4: "vehicle.car",
    5: "vehicle.construction",
    6: "vehicle.motorcycle",
    7: "human.pedestrian.child",
    8: "movable_object.trafficcone",
    9: "vehicle.trailer",
    10: "vehicle.truck",
}
WAYMO_CAMERAS = {
    "CAM_FRONT": "front",
    "CAM_FRONT_LEFT": "front_left",
    "CAM_FRONT_RIGHT": "front_right",
    "CAM_SIDE_LEFT": "back_left",
    "CAM_SIDE_RIGHT": "back_right",
}
WAYMO_CLASS = np.array([0, 0, 4, 1, 1, 1, 4, 2, 3, 1, 1, 13, 14, 14, 14, 10, 11, 15], np.uint8)  # Cones become signs.
SIDE_HEIGHT = 25


@functools.cache
def drive(seed):
    scene = SimulatedScene("drive", [seed], 0.5 * np.arange(FRAMES), image_width=64)
    scene._draw = functools.cache(scene._draw)  # A scene keeps only its latest frame.
    return scene


def token(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def sweep(scene, index):
    """In the ego frame."""
    return transform(EGO_FROM_LIDAR, scene.sweep(index)[0][::20])


def _new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_image(path, image):
    _new(path).write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())  # Lossless, whatever the suffix.


def write_sweep(path, points, values):
    np.pad(points, ((0, 0), (0, values - 3)), constant_values=7).astype("<f4").tofile(_new(path))


def _placed(pose):
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
    return {"translation": pose[:3, 3].tolist(), "rotation": quaternion.tolist()}


def write_nuscenes(root, scenes, version="v1.0-trainval"):
    """`scenes` maps names to drives. Rows lie out of time order, among sweeps, radar and a dropped category."""
    tables = defaultdict(dict)

    def add(table, *key, **row):
        tables[table][key] = {"token": token(table, *key)} | row
        return token(table, *key)

    def reading(name, sample, channel, time, mount, intrinsics=(), size=(0, 0), key=True):
        file = f"{'samples' if key else 'sweeps'}/{channel}/{name}__{time // 1000}.{'jpg' if size[0] else 'pcd.bin'}"
        lens = {"sensor_token": add("sensor", channel, channel=channel), "camera_intrinsic": intrinsics}
        row = {"sample_token": sample, "is_key_frame": key, "filename": file, "width": size[0], "height": size[1]}
        row["calibrated_sensor_token"] = add("calibrated_sensor", name, channel, **lens, **_placed(mount))
        row["ego_pose_token"] = add("ego_pose", file, **_placed(scenes[name].pose_at(time)))
        add("sample_data", file, timestamp=time // 1000, **row)
        return root / file

    def annotate(sample, track, category, centre, size, yaw):
        instance = add("instance", *track, category_token=add("category", category, name=category))
        box = _placed(yaw_pose(yaw, centre)) | {"size": [size[1], size[0], size[2]]}
        add("sample_annotation", sample, *track, sample_token=sample, instance_token=instance, **box)

    for name, scene in scenes.items():
        for index in reversed(range(len(scene))):
            time, frame, labels = int(scene.timestamps_ns[index]), scene.frame(index), scene.labels(index)
            sample = add("sample", name, index, timestamp=time // 1000, scene_token=add("scene", name, name=name))
            for camera, lens in frame.cameras.items():
                fired, channel = time + scene.rig.delays_ns[camera], f"CAM_{camera.upper()}"
                optics = lens.ego_from_camera, lens.matrix.tolist(), (lens.width, lens.height)
                _write_image(reading(name, sample, channel, fired, *optics), frame.images[camera])
                reading(name, sample, channel, fired - 80_000_000, *optics, key=False)
            points = transform(invert(TURNED_LIDAR), sweep(scene, index))
            write_sweep(reading(name, sample, "LIDAR_TOP", time, TURNED_LIDAR), points, 5)
            reading(name, sample, "RADAR_FRONT", time + 10_000_000, np.eye(4))
            annotate(sample, (name, "police"), "vehicle.emergency.police", frame.world_from_ego[:3, 3], (4, 2, 2), 0)
            for track, kind, centre, size, yaw, _ in zip(*scene.world_boxes(index), strict=True):
                annotate(sample, (name, int(track)), CATEGORIES[kind], centre, size.tolist(), yaw)
            masks = {key: getattr(labels, key).astype(np.uint8) for key in ("mask_camera", "mask_lidar")}
            np.savez_compressed(_new(root / "gts" / name / sample / "labels.npz"), semantics=labels.semantics, **masks)
    for table, rows in tables.items():
        _new(root / version / f"{table}.json").write_text(json.dumps(list(rows.values()), indent=0))
    return root


def nuscenes_ids(root, name, tracks):
    """The ids that a drive's tracks must get."""
    rows = [row["token"] for row in json.loads((root / "v1.0-trainval/instance.json").read_text())]
    return [rows.index(token("instance", name, int(track))) + 1 for track in tracks]


def write_waymo(root, splits):
    """`splits` maps train and val to drives by sequence number. Only every fifth listed frame has files."""
    for split, scenes in splits.items():
        entries = []
        for sequence, scene in scenes.items():
            for index in range(len(scene)):
                number, time = (
                    (split == "val") * 10**6 + sequence * 1000 + 5 * index,
                    scene.timestamps_ns[index] // 1000,
                )
                entry = _waymo_sensors(root / "kitti_format/training", f"{number:07}", scene, index)
                entry |= {"context_name": f"{sequence}_{split}_000", "cam_sync_instances": [{"depth": np.float32(3)}]}
                entries += [entry | {"sample_idx": number + k, "timestamp": time + k * 100_000} for k in range(5)]
                labels, infov = scene.labels(index), np.ones(scene.grid.shape, bool)
                infov[:100] = False
                folder = root / "pano_voxel04" / {"train": "training", "val": "validation"}[split] / f"{sequence:03}"
                labels = labels._replace(semantics=WAYMO_CLASS[labels.semantics])
                np.savez_compressed(_new(folder / f"{5 * index:03}_04.npz"), infov=infov, **labels._asdict())
        infos = {"metainfo": {"version": "1.4"}, "data_list": entries}
        (root / f"kitti_format/waymo_infos_{split}_jpg.pkl").write_bytes(pickle.dumps(infos, protocol=2))
    return root


def _waymo_sensors(folder, stem, scene, index):
    views, images = scene.frame(index).views(), {}
    for number, (name, own_name) in enumerate(WAYMO_CAMERAS.items()):
        image, camera = views[own_name]
        image = image[:SIDE_HEIGHT] if "SIDE" in name else image
        _write_image(folder / f"image_{number}" / f"{stem}.{'png' if number % 2 else 'jpg'}", image)
        images[name] = {"img_path": f"{stem}.jpg", "height": np.int32(len(image)), "width": camera.width}
        images[name]["cam2img"] = np.pad(camera.matrix, ((0, 0), (0, 1))).tolist()
        images[name]["lidar2cam"] = invert(camera.ego_from_camera).tolist()
    write_sweep(folder / "velodyne" / f"{stem}.bin", sweep(scene, index), 6)
    lidar = {"lidar_path": f"{stem}.bin", "num_pts_feats": 6}
    return {"ego2global": scene.world_from_ego(index).tolist(), "images": images, "lidar_points": lidar}
