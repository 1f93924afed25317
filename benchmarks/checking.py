"""False alarms of `occstream check` on sound data, and how many planted mistakes it names.

PYTHONPATH=tests python benchmarks/checking.py DATA...

Mistakes are planted in the recordings among DATA. One is named if an error about the right part gives it as a likely
cause; alone, if no line gives any other cause.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from planting import MISTAKES, SUBJECTS, plant

from occstream import load_scenes
from occstream.checking.checks import check_scene
from occstream.data.recording import Recording

tally = Counter()
for scene in load_scenes(sys.argv[1:]):
    start, findings = time.process_time(), check_scene(scene).findings
    print(f"{scene.name}: {findings.summary}; {time.process_time() - start:.2f} s of CPU", flush=True)
    for text in findings.errors + findings.warnings:
        print("  FALSE ALARM", text)
    tally.update({"scenes": 1, "false alarms": len(findings.errors + findings.warnings)})
    for (part, words), mistake in MISTAKES.items() if isinstance(scene, Recording) else ():
        with tempfile.TemporaryDirectory() as folder:
            planted = load_scenes(plant(scene.path, Path(folder) / "planted", **{part: mistake}))[0]
            findings = check_scene(planted[:: len(planted) // 20 + 1]).findings
        lines = findings.errors + findings.warnings
        named = any(SUBJECTS[part] in text and words in text for text in findings.errors)
        alone = named and all(SUBJECTS[part] in text and words in text and "Or:" not in text for text in lines)
        tally.update({"planted": 1, "reported": bool(lines), "named": named, "named alone": alone})
        if not alone:
            shown = [text.partition("planted")[2] for text in lines]
            print(f"  {part}, {words}: {'named' if named else 'NOT NAMED'}", *shown, sep="\n    ")
print(", ".join(f"{count} {name}" for name, count in tally.items()))
