"""A LiDAR whose ground is not at z = 0, or whose sweeps do not line up."""

import numpy as np

from occstream.checking.cameras import in_metres, too_far
from occstream.checking.findings import Findings
from occstream.checking.mistakes import LIDAR_MISTAKES, UNITS, Undo, Verdict, Votes, explain
from occstream.checking.sensors import Sensors
from occstream.checking.witnesses import NO_VOTES, Witnesses, thinned
from occstream.geometry.ground_plane import Ground, find_ground
from occstream.geometry.poses import Pose

_SWEEPS, _POINTS = 3, 15_000
_MAX_TILT = np.radians(5)
_MAX_MEDIAN_RANGE_M = 100


class Lidar:
    def __init__(self, sensors: Sensors, swept: list[int], findings: Findings) -> None:
        self._findings, self._subject = findings, f"{sensors.rig_source}: the LiDAR"
        chosen = {swept[(2 * part + 1) * len(swept) // (2 * _SWEEPS)] for part in range(_SWEEPS)} if swept else ()
        read = [sweep.data for index in chosen if (sweep := sensors.sweep(index))]
        if not (readings := [points for points in read if len(points)]) and read:
            findings.add(f"{sensors.scene.path}: the sampled LiDAR sweeps hold no finite point; export them again")
        # A scan in one plane shows no ground to judge by.
        self._sweeps = [thinned(points, _POINTS) for points in readings if np.abs(points[:, 2]).max() > 0.01]
        self._tolerance_m = max(0.1, 0.625 * sensors.scene.grid.voxel_size)
        self._grounds: dict[bytes, Ground | None] = {}
        self._verdicts: dict[Witnesses | None, Verdict] = {}
        self.mount = in_metres(sensors.scene.ego_from_lidar, self._subject, findings, self.is_usual)
        self.usable = bool(self._sweeps) and self._check_points(sensors) and not too_far(self.mount)

    def is_usual(self, mount: Pose) -> bool:
        ground = self._ground(mount) if mount[2, 3] > -self._tolerance_m else None
        return bool(ground and abs(ground.height) < self._tolerance_m and ground.tilt < _MAX_TILT)

    def fits_better_turned(self, witnesses: Witnesses) -> bool:
        return self._explain(witnesses).confirmed

    def check(self, witnesses: Witnesses | None) -> None:
        if not self.usable:
            return
        mount, ground, verdict = self.mount, self._ground(self.mount), self._explain(witnesses)
        if self.is_usual(mount):
            if verdict.confirmed:
                self._findings.add(f"{self._subject}'s sweeps do not line up as the vehicle moves. {verdict.advice}")
            return
        if not ground:
            seen, remedy = "shows no level ground", "If it can see the ground, correct its orientation"
        elif ground.tilt >= _MAX_TILT:
            seen, remedy = f"shows the ground tilted by {np.degrees(ground.tilt):.0f}°", "Correct its orientation"
        else:
            seen = f"shows the ground at z = {ground.height:.2f} m, and is itself at {mount[2, 3]:.2f} m"
            remedy = (
                f"Add {-ground.height:.2f} m to its z, and to the cameras' too if the ego origin is not on the ground"
            )
        advice = verdict.advice if verdict.likely else remedy
        self._findings.add(f"{self._subject} {seen}. {advice}", error=bool(ground or verdict.likely))

    def _explain(self, witnesses: Witnesses | None) -> Verdict:
        def votes(undo: Undo) -> Votes:
            """Sweeps that line up do not excuse a ground in the wrong place."""
            mount = undo(self.mount)
            return witnesses.lidar(mount) & self.is_usual(mount) if witnesses else NO_VOTES

        if witnesses not in self._verdicts:
            self._verdicts[witnesses] = explain(LIDAR_MISTAKES, lambda undo: self.is_usual(undo(self.mount)), votes)
        return self._verdicts[witnesses]

    def _ground(self, mount: Pose) -> Ground | None:
        if (key := mount.tobytes()) not in self._grounds:
            self._grounds[key] = find_ground(self._sweeps, mount)
        return self._grounds[key]

    def _check_points(self, sensors: Sensors) -> bool:
        points = np.concatenate(self._sweeps)
        distance, spread = (np.median(np.linalg.norm(points - at, axis=1)) for at in (0, np.median(points, axis=0)))
        if distance < _MAX_MEDIAN_RANGE_M:
            return True
        cause = "they are in the world frame; give them in the LiDAR's own"
        if spread > distance / 4:
            units = [f"{unit} (divide by {by})" for by, unit in UNITS.items() if 0.5 < distance / by < 30]
            cause = f"the unit is {' or '.join(units) or 'not metres'}; give metres"
        self._findings.add(
            f"{sensors.scene.path}: half of the LiDAR's points lie over {distance:,.0f} m away. Likely cause: {cause}"
        )
        return False
