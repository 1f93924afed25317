"""Writing boards to a picture or a video."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import cv2
import numpy as np

from occstream.data.frame import Image
from occstream.data.peer_predictions import open_predictions
from occstream.data.scene import Scene
from occstream.files import atomic, check_signed, signature
from occstream.progress import Report, silent
from occstream.threads import ahead
from occstream.viewing.board import HEIGHT, WIDTH, Board

_BT_601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M.


def view(scenes: Sequence[Scene], predictions: Path | None, out: Path, report: Report = silent) -> None:
    """An .mp4 or .gif plays the scenes one after another, at their usual rate rounded to 1 to 50 Hz.

    A .png shows the last frame.
    """
    suffix, folder = out.suffix.lower(), open_predictions(predictions) if predictions else None
    check_signed(out, "view")
    starts_ns = [int(scene.timestamps_ns[0]) for scene in scenes]
    if suffix == ".png":
        scenes, starts_ns = [scenes[-1][-1:]], starts_ns[-1:]
    if folder:
        folder.check_covers(scenes)

    def pictures() -> Iterator[Image]:
        done, total = 0, sum(map(len, scenes))
        for scene, start_ns in zip(scenes, starts_ns, strict=True):
            for picture in ahead(Board(scene, folder, start_ns).draw, range(len(scene))):
                done += 1
                report(done / total, scene.name)
                yield picture

    with atomic(out) as partial:
        if suffix == ".png":
            (picture,) = pictures()
            partial.write_bytes(cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes())
        else:
            intervals = np.concatenate([np.diff(scene.timestamps_ns) for scene in scenes])
            rate = int(np.clip(round(1e9 / np.median(intervals)), 1, 50)) if len(intervals) else 1
            _encode(pictures(), partial, rate, gif=suffix == ".gif")
        with partial.open("ab") as file:
            file.write(signature("view"))


def _encode(pictures: Iterable[Image], path: Path, rate: int, *, gif: bool) -> None:
    # An absolute path cannot be taken for one of FFmpeg's URLs.
    with av.open(str(path.absolute()), "w", format="gif" if gif else "mp4") as container:
        stream = container.add_stream(
            "gif" if gif else "h264", rate, {} if gif else {"preset": "superfast", "crf": "20"}
        )
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = WIDTH, HEIGHT, "pal8" if gif else "yuv420p"
        if not gif:  # OpenCV's matrix. Unless told, players take a picture this large for BT.709.
            codec.colorspace = _BT_601
        palette = _palette_filter(rate) if gif else None
        for number, picture in enumerate(pictures):
            # OpenCV converts to YUV six times as fast as FFmpeg.
            pixels: np.ndarray = picture if gif else cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24" if gif else "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, rate)
            if palette:
                palette.vpush(frame)
                frame = palette.vpull()
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _palette_filter(rate: int) -> av.filter.Graph:
    """Gives each frame its own 256 colours."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=WIDTH, height=HEIGHT, format=av.VideoFormat("rgb24"), time_base=Fraction(1, rate))
    split, choose = graph.add("split"), graph.add("palettegen", "stats_mode=single")
    apply = graph.add("paletteuse", "new=1:dither=none")
    graph.link_nodes(source, split, apply, graph.add("buffersink"))
    split.link_to(choose, output_idx=1)
    choose.link_to(apply, input_idx=1)
    graph.configure()
    return graph
