"""Time and peak memory of `occstream import`, for a short bag and a long one.

PYTHONPATH=tests python benchmarks/importing.py RECORDING [REPEATS]

The bags repeat the recording, with poses at 100 Hz. Each import runs in a new process, with the bag in the page cache,
and is timed once its modules are loaded. The floor reads each message once with rosbags, encodes raw images as JPEG,
and writes each image and cloud to a file, on one thread.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import bags
import numpy as np

from occstream import load_scenes

FRAME = """
import sys, time, cv2
from pathlib import Path
from occstream.bags import Choices, reading
from occstream.bags.importing import import_bag
from occstream.process import keep_freed_memory
keep_freed_memory()
bag, out = map(Path, sys.argv[1:])
reading.typestore(ros1=bag.is_file())
clock, cpu = time.perf_counter(), time.process_time()
{}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(time.perf_counter() - clock, time.process_time() - cpu, int(peak) / 1024)
"""
IMPORT = "import_bag([bag], out, Choices())"
FLOOR = """
with reading.open_bag([bag]) as opened:
    for number, (topic, message) in enumerate(opened.messages(opened.types)):
        if (data := getattr(message, "data", None)) is not None:
            if hasattr(message, "encoding"):
                data = cv2.imencode(".jpg", data.reshape(message.height, -1, 3), [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
            (out / str(number)).write_bytes(data)
"""


def repeated(recording, compressed, repeats):
    scene = load_scenes(recording)[0]
    start, end = scene.timestamps_ns[[0, -1]].tolist()
    span = (end - start) * len(scene) // (len(scene) - 1)
    entries = [entry for entry in bags.drive(recording, compressed=compressed) if entry.topic != "/tf"]
    entries += [bags.link(time, "odom", "base_footprint", np.eye(4)) for time in range(start, start + span, 10**7)]
    entries.sort(key=lambda entry: entry.time_ns)
    for shift in range(0, repeats * span, span):
        for entry in entries:
            time = entry.time_ns + shift
            if entry.topic == "/tf":
                yield bags.link(time, "odom", "base_footprint", bags.rigid(np.eye(3), ((time - start) / 1e9, 0, 0)))
            elif "header" in entry.fields:
                stamp = bags.header(time, entry.fields["header"]["frame_id"])
                yield entry._replace(time_ns=time, fields=entry.fields | stamp)
            elif not shift:
                yield entry


def measure(program, bag):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", FRAME.format(program), bag, out]
        return list(map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()))


recording, longest = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10
print("| Bag | Repeats | MB | Seconds | CPU seconds | Floor, CPU seconds | Peak MiB |\n" + "|---" * 7 + "|")
for storage, compressed in (("mcap", True), ("sqlite3", True), ("ros1", True), ("mcap", False)):
    for repeats in (1, longest):
        with tempfile.TemporaryDirectory() as folder:
            entries = repeated(recording, compressed, repeats)
            bag = bags.write_entries(Path(folder) / "bag", entries, storage, in_order=True)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1e6
            (clock, cpu, peak), (_, floor, _) = measure(IMPORT, bag), measure(FLOOR, bag)
        kind = f"{storage}, {'JPEG' if compressed else 'raw'}"
        print(f"| {kind} | {repeats} | {size:.0f} | {clock:.2f} | {cpu:.2f} | {floor:.2f} | {peak:.0f} |", flush=True)
