from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.errors import InputError


@dataclass(kw_only=True)
class Check(SceneOptions):
    """Find missing files, gaps, clock mismatches, and wrong axes, units or quaternion order. Errors give status 1."""

    data: Data
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Draw the ground grid, LiDAR and boxes over each camera, for the first scene with errors or else the first."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Check, "check", arguments)
    if options.out and options.out.suffix.lower() != ".png":
        raise InputError(f"{options.out}: the picture is a PNG; give a name that ends in .png")

    import cv2

    from occstream.checking.checks import check_scene, open_scenes
    from occstream.checking.findings import Findings, counted
    from occstream.checking.overlay import draw_overlay
    from occstream.files import check_signed, signature, write_bytes
    from occstream.progress import progress

    def load(names: Sequence[str]) -> list:
        return replace(options, scenes=tuple(names)).load(options.data)

    if options.out:
        check_signed(options.out, "check")
    scenes = list(open_scenes(options.data, options.scenes, load))
    errors: list[str] = []
    warnings, shown, best = 0, None, (False, False, False)
    for done, (name, scene) in enumerate(scenes):
        if isinstance(scene, InputError):
            findings = Findings("cannot be opened", [str(scene)])
        else:
            with progress(f"Checking scene {done + 1} of {len(scenes)}") as report:
                checked = check_scene(scene, lambda share: report(share, ""))
            findings = checked.findings
            worth = bool(checked.sensors.cameras), bool(findings.errors), bool(checked.contents.swept)
            if worth[0] and worth > best:
                shown, best = checked, worth
        lines = [f"  error: {text}" for text in findings.errors] + [f"  warning: {text}" for text in findings.warnings]
        print(f"{name}: {findings.summary}", *lines, sep="\n", flush=True)
        errors, warnings = errors + findings.errors, warnings + len(findings.warnings)
    if options.out and shown:
        picture = draw_overlay(shown.sensors, shown.best_frame)
        encoded = cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1]
        write_bytes(options.out, encoded.tobytes() + signature("check"))
        print(f"Wrote {options.out}")
    tally = f"{counted(len(errors), 'error')} and {counted(warnings, 'warning')} in {counted(len(scenes), 'scene')}"
    if errors:
        raise InputError(f"{tally}. The first: {errors[0]}")
    print(tally if warnings else f"No problems found in {counted(len(scenes), 'scene')}")
