"""The web page around Rerun's viewer. Rerun's own page fetches fonts from the internet."""

import html
from collections.abc import Sequence

_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>occstream</title>
<link rel="icon" href="data:,">
<style>
body { margin: 0; overflow: hidden; background: #16181d; color: #e8e8e8; font: 14px sans-serif; color-scheme: dark }
header { display: flex; gap: 12px; align-items: center; height: 32px; padding: 0 8px }
canvas { display: block; width: 100vw; height: calc(100vh - 32px); outline: none }
</style>
<header><select aria-label="Scene" autocomplete="off">OPTIONS</select><output>Starting the viewer</output></header>
<canvas></canvas>
<script src="re_viewer.js"></script>
<script src="page.js"></script>
"""

SCRIPT = b"""
const [menu, note, canvas] = ["select", "output", "canvas"].map((tag) => document.querySelector(tag));
menu.value = new URLSearchParams(location.search).get("part") ?? 0;
// A new page frees all the memory of the last part.
menu.onchange = () => (location.search = `?part=${menu.value}`);

function exactReader(reader) {
  let spare = new Uint8Array();
  return async (size) => {
    const bytes = new Uint8Array(size);
    for (let filled = 0; filled < size; ) {
      if (!spare.length) spare = (await reader.read()).value;
      if (!spare) throw "`occstream view` sent no more; see its terminal";
      const taken = spare.subarray(0, size - filled);
      bytes.set(taken, filled);
      filled += taken.length;
      spare = spare.subarray(taken.length);
    }
    return bytes;
  };
}

async function show() {
  await wasm_bindgen({ module_or_path: "re_viewer_bg.wasm" });
  const viewer = new wasm_bindgen.WebHandle({
    analytics: "off", persist: false, hideWelcomeScreen: true, theme: "dark",
  });
  await viewer.start(canvas);
  viewer.override_panel_state("top", "hidden");
  viewer.open_channel("part", "occstream");
  const frames = Number(menu.selectedOptions[0].dataset.frames);
  const read = exactReader((await fetch(`parts/${menu.value}`)).body.getReader());
  for (let frame = 0; frame < frames; frame++) {
    note.textContent = `Loading frame ${frame + 1} of ${frames}`;
    const size = new DataView((await read(4)).buffer).getInt32(0);
    if (size < 0) throw new TextDecoder().decode(await read(-size));
    viewer.send_rrd_to_channel("part", await read(size));
  }
  note.textContent = "";
}

show().catch((error) => (note.textContent = `Stopped: ${error}`));
"""


def page(parts: Sequence[tuple[str, int]]) -> bytes:
    """`parts` holds the title and the number of frames of each choice in the menu."""
    options = (
        f'<option value="{number}" data-frames="{frames}">{html.escape(title)}</option>'
        for number, (title, frames) in enumerate(parts)
    )
    return _PAGE.replace("OPTIONS", "".join(options)).encode(errors="replace")
