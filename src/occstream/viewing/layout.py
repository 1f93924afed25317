"""The viewer's layout: cameras above, and below them a tab for each way to colour the panels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import rerun as rr
import rerun.blueprint as rrb

from occstream.geometry.grid import Grid
from occstream.viewing.colours import BACKGROUND

TIMELINE, EGO = "time", "world/ego"
GAUSSIAN_TABS = ("opacity", "confidence", "age")
LEGEND_ROWS = 20
# What each tab shows of a panel's entities.
TABS = {
    "tracks": ("tracks", "stuff", "trails", "names"),
    "classes": ("classes", "stuff", "names"),
    "errors": ("errors",),
    **{name: (name,) for name in GAUSSIAN_TABS},
}
_CAMERAS_IN_A_ROW = 8


class Panel(NamedTuple):
    title: str
    tabs: frozenset[str]


def camera_entity(name: str) -> str:
    return rr.new_entity_path(["cameras", name])


def layout(cameras: Sequence[str], panels: Mapping[str, Panel], grid: Grid) -> rrb.Blueprint:
    """`panels` are keyed by their entities' names."""
    tabs = []
    for tab, entities in TABS.items():
        if titles := {key: panel.title for key, panel in panels.items() if tab in panel.tabs}:
            distance = 1.25 if len(titles) > 2 else 1
            views = [_view(title, key, entities, grid, distance) for key, title in titles.items()]
            shares = [*[7 / len(views)] * len(views), 1]
            tabs.append(rrb.Horizontal(*views, _legend(tab), column_shares=shares, name=tab.capitalize()))
    images = [rrb.Spatial2DView(name=name, origin=camera_entity(name), background=BACKGROUND) for name in cameras]
    rows = -(-len(images) // _CAMERAS_IN_A_ROW)
    strip = rrb.Grid(*images, grid_columns=-(-len(images) // rows) if tabs else None)
    caption = rrb.TextDocumentView(origin="caption", titlebar=False)
    below = [rrb.Tabs(*tabs, active_tab=0)] if tabs else []
    return rrb.Blueprint(
        rrb.Vertical(strip, *below, caption, row_shares=[4 * rows, 13, 0.7] if tabs else [17, 0.7]),
        rrb.TimePanel(state="collapsed", timeline=TIMELINE, loop_mode="all"),
        collapse_panels=True,
    )


def _view(title: str, panel: str, entities: Sequence[str], grid: Grid, distance: float) -> rrb.Spatial3DView:
    """From behind and above the vehicle, and moving with it."""
    extent, middle = (grid.end - grid.origin)[:2].max(), (grid.end + grid.origin) / 2 * (1, 1, 0)
    target = middle - (0.1 * extent, 0, 0)
    eye = target + distance * extent * np.array([-0.55, 0, 0.75])
    return rrb.Spatial3DView(
        name=title,
        origin=EGO,
        contents=[f"/{EGO}/rig/**", *(f"/{EGO}/{panel}/{entity}" for entity in entities)],
        background=BACKGROUND,
        line_grid=False,
        eye_controls=rrb.EyeControls3D(position=eye, look_target=target, eye_up=(0, 0, 1)),
    )


def _legend(tab: str) -> rrb.Spatial2DView:
    bounds = rrb.VisualBounds2D(x_range=(-1, 6), y_range=(-1, LEGEND_ROWS))
    return rrb.Spatial2DView(name="Legend", origin=f"legend/{tab}", background=BACKGROUND, visual_bounds=bounds)
