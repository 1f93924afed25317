"""Time `occstream view` to each kind of file, and measure its memory.

python benchmarks/viewing.py DATA PREDICTIONS
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(data, predictions):
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".png", ".mp4", ".rrd"):
            for frames in (":2", ":"):
                out, start = Path(folder) / f"view{suffix}", time.perf_counter()
                arguments = ["view", data, predictions, "--frames", frames, "--out", out]
                process = subprocess.Popen([sys.executable, "-m", "occstream", *arguments], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                print(
                    f"{suffix}, --frames {frames:2}  {time.perf_counter() - start:.1f} s, "
                    f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss >> 10} MiB of memory, "
                    f"{out.stat().st_size / 1e6:.1f} MB written"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
