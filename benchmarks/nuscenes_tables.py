"""Write made-up nuScenes tables with the row counts, fields and JSON layout of v1.0-trainval: about 2.5 GB.

python benchmarks/nuscenes_tables.py ROOT [SCENES]
"""

import json
import math
import random
import sys
from contextlib import ExitStack
from pathlib import Path

from occstream.data.nuscenes import LISTED_SPLITS

TABLES = ["attribute", "calibrated_sensor", "category", "ego_pose", "instance", "log", "map", "sample"]
TABLES += ["sample_annotation", "sample_data", "scene", "sensor", "visibility"]
SIDES = ("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "BACK_LEFT", "BACK_RIGHT")
# Readings from one key frame to the next: 77 in all, as in trainval.
CHANNELS = {f"CAM_{side}": 6 for side in (*SIDES, "BACK")} | {"LIDAR_TOP": 10}
CHANNELS |= {f"RADAR_{side}": 6 + (side == "FRONT") for side in SIDES}
CATEGORIES = ("vehicle.car", "human.pedestrian.adult", "movable_object.barrier", "vehicle.truck", "vehicle.bicycle")
SAMPLES, INSTANCES, TRACK_LENGTH = 40, 76, 19
LOG = "n008-2018-08-01-15-16-36-0400"


def token():
    return f"{random.getrandbits(128):032x}"


def chain(count):
    """Tokens of linked rows, with their neighbours."""
    tokens = ["", *(token() for _ in range(count)), ""]
    return [{"token": tokens[at], "prev": tokens[at - 1], "next": tokens[at + 1]} for at in range(1, count + 1)]


def rotation(tilt):
    half = random.uniform(-1.5, 1.5)
    return [math.cos(half), tilt * random.random(), tilt * random.random(), math.sin(half)]


def scene_rows(name, start, log, sensors, categories, attribute):
    scene, samples = token(), chain(SAMPLES)
    ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
    yield "scene", {"token": scene, "log_token": log, "nbr_samples": SAMPLES, "name": name, "description": ""} | ends
    for at, sample in enumerate(samples):
        yield "sample", sample | {"timestamp": start + at * 500_000, "scene_token": scene}
    for channel, rate in CHANNELS.items():
        mount, camera = token(), channel.startswith("CAM")
        lens = [[1266.4172, 0.0, 816.267], [0.0, 1266.4172, 491.507], [0.0, 0.0, 1.0]] if camera else []
        place = {"translation": [1.7, 0.0, 1.5], "rotation": rotation(0.01), "camera_intrinsic": lens}
        yield "calibrated_sensor", {"token": mount, "sensor_token": sensors[channel]} | place
        for at, link in enumerate(chain(SAMPLES * rate)):
            time, key, kind = start + at * 500_000 // rate, at % rate == 0, "jpg" if camera else "pcd"
            place = {"rotation": rotation(0.01), "translation": [2000 * random.random(), 2000 * random.random(), 0.0]}
            yield "ego_pose", {"token": link["token"], "timestamp": time} | place
            reading = {"sample_token": samples[at // rate]["token"], "ego_pose_token": link["token"]}
            reading |= {"calibrated_sensor_token": mount, "timestamp": time, "fileformat": kind, "is_key_frame": key}
            file = f"{'samples' if key else 'sweeps'}/{channel}/{LOG}__{channel}__{time}.{kind}"
            yield "sample_data", link | reading | {"height": 900 * camera, "width": 1600 * camera, "filename": file}
    for _ in range(INSTANCES):
        instance, links, first = token(), chain(TRACK_LENGTH), random.randrange(SAMPLES - TRACK_LENGTH + 1)
        ends = {"first_annotation_token": links[0]["token"], "last_annotation_token": links[-1]["token"]}
        ends |= {"nbr_annotations": TRACK_LENGTH}
        yield "instance", {"token": instance, "category_token": random.choice(categories)} | ends
        for sample, link in zip(samples[first:], links, strict=False):
            box = {"sample_token": sample["token"], "instance_token": instance, "visibility_token": "4"}
            box |= {"attribute_tokens": [attribute], "rotation": rotation(0.0), "num_lidar_pts": 25, "num_radar_pts": 1}
            box |= {"translation": [round(random.uniform(0, high), 3) for high in (2000, 2000, 2)]}
            yield "sample_annotation", link | box | {"size": [round(random.uniform(0.5, 5), 3) for _ in range(3)]}


def rows(scenes):
    log, attribute = token(), token()
    sensors, categories = {channel: token() for channel in CHANNELS}, {token(): name for name in CATEGORIES}
    yield "log", {"token": log, "logfile": LOG, "vehicle": "n008", "date_captured": "", "location": "boston-seaport"}
    yield "map", {"token": token(), "category": "semantic_prior", "filename": "map.png", "log_tokens": [log]}
    yield "attribute", {"token": attribute, "name": "vehicle.moving", "description": ""}
    yield "visibility", {"token": "4", "level": "v80-100", "description": ""}
    for channel, sensor in sensors.items():
        modality = channel.split("_")[0].lower().replace("cam", "camera")
        yield "sensor", {"token": sensor, "channel": channel, "modality": modality}
    for category, name in categories.items():
        yield "category", {"token": category, "name": name, "description": ""}
    val = sorted(LISTED_SPLITS["val"])
    names = val + [name for number in range(1, 10_000) if (name := f"scene-{number:04}") not in val]
    for at, name in enumerate(names[:scenes]):
        yield from scene_rows(name, 1_533_151_603_547_590 + at * 10**8, log, sensors, list(categories), attribute)


def write_tables(root, scenes=850):
    random.seed(0)
    folder = Path(root) / "v1.0-trainval"
    folder.mkdir(parents=True)
    (folder.parent / "map.png").touch()  # The devkit checks that it exists.
    encode = json.JSONEncoder(separators=(",\n", ": ")).encode
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.json").open("w")) for name in TABLES}
        started = set()
        for table, row in rows(int(scenes)):
            # The published layout, `indent=0`, without Python's slow indenting encoder.
            text = encode(row)[1:-1].replace("[", "[\n").replace("]", "\n]").replace("[\n\n]", "[]")
            files[table].write((",\n{\n" if table in started else "[\n{\n") + text + "\n}")
            started.add(table)
        for file in files.values():
            file.write("\n]")


if __name__ == "__main__":
    write_tables(*sys.argv[1:])
