"""Serving the viewer and its data to one user's browser.

Rerun's own data server, which its native window starts too, asks for no secret and answers any page on localhost or
rerun.io. So it is never started: this server hands the recording to Rerun's web viewer instead.
"""

import logging
import re
import secrets
import socket
import socketserver
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

import rerun as rr

from occstream.data.predictions import PredictionFolder
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.viewing.page import SCRIPT, page
from occstream.viewing.timeline import stream_recording

LOOPBACK = "127.0.0.1"
PART_FRAMES, _PART_COLUMNS = 200, 200 * 200 * 200
_RERUN_FILES = {"re_viewer.js": "text/javascript", "re_viewer_bg.wasm": "application/wasm"}
_HEADERS = {
    # The browser lets the page reach this server and nothing else, whatever the viewer tries.
    "Content-Security-Policy": "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


def split_into_parts(scenes: Sequence[Scene], folders: Sequence[PredictionFolder]) -> list[tuple[str, Scene]]:
    """Titled runs of frames that a browser can hold. A frame's size follows the grid's ground area."""
    grids = {scene.grid for scene in scenes} | {folder.layout(scenes[0])[0] for folder in folders}
    length = min(max(_PART_COLUMNS // max(grid.shape[0] * grid.shape[1] for grid in grids), 1), PART_FRAMES)
    return [
        (
            scene.name + f", frames {start}:{min(start + length, len(scene))}" * (len(scene) > length),
            scene[start : start + length],
        )
        for scene in scenes
        for start in range(0, len(scene), length)
    ]


class Server(socketserver.ThreadingTCPServer):
    """Not an `HTTPServer`, which looks up its own name in the DNS."""

    daemon_threads = True
    allow_reuse_address = not hasattr(socket, "SO_EXCLUSIVEADDRUSE")  # On Windows it would share a port in use.

    def __init__(self, scenes: Sequence[Scene], folders: Sequence[PredictionFolder], port: int = 0) -> None:
        self.folders, self.parts = folders, split_into_parts(scenes, folders)
        next(stream_recording(scenes[0][:1], folders))  # Fail on plain mistakes before a browser opens.
        self.secret, self.tickets = secrets.token_urlsafe(), set[str]()
        self.rerun_port = _serve_rerun_files()
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: {error}; choose another --port") from error
        self.origin = f"http://{LOOPBACK}:{self.server_address[1]}"
        self.address = f"{self.origin}/{self.secret}/"

    def address_for_one_visit(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self.tickets.add(ticket := secrets.token_urlsafe())
        return f"{self.origin}/{ticket}"


@cache
def _serve_rerun_files() -> int:
    """The viewer's program is compiled into Rerun, which gives it out only over HTTP. That server holds no data."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port: int = probe.getsockname()[1]
    rr.serve_web_viewer(bind_ip=LOOPBACK, web_port=port, open_browser=False)
    return port


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        server = self.server
        key, _, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        part = re.fullmatch(r"parts/([0-9]{1,9})", name)
        # A site that points its own name at this machine is still named in `Host`. An SSH tunnel may change the port.
        local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", self.headers.get("Host", ""))
        with suppress(ConnectionError):  # The page was closed.
            if local and key in server.tickets:
                server.tickets.discard(key)
                self._start(HTTPStatus.SEE_OTHER, {"Location": f"/{server.secret}/"})
            elif not local or not secrets.compare_digest(key.encode(), server.secret.encode()):
                self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that `occstream view` printed")
            elif not name:
                self._send("text/html", page([(title, len(scene)) for title, scene in server.parts]))
            elif name == "page.js":
                self._send("text/javascript", SCRIPT)
            elif name in _RERUN_FILES:
                with closing(HTTPConnection(LOOPBACK, server.rerun_port)) as rerun:
                    rerun.request("GET", f"/{name}")
                    self._send(_RERUN_FILES[name], rerun.getresponse().read(), "private, max-age=86400")
            elif part and int(part[1]) < len(server.parts):
                self._stream(server.parts[int(part[1])][1])
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: object) -> None:
        """Requests hold the secret."""

    def _start(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Cache-Control": "no-store"} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, kind: str, content: bytes, caching: str = "no-store") -> None:
        self._start(
            HTTPStatus.OK, {"Content-Type": kind, "Content-Length": str(len(content)), "Cache-Control": caching}
        )
        self.wfile.write(content)

    def _stream(self, scene: Scene) -> None:
        """Each frame's piece follows its length. A negative length is that of an error message."""
        self._start(HTTPStatus.OK, {"Content-Type": "application/octet-stream"})
        try:
            for piece in stream_recording(scene, self.server.folders):
                self.wfile.write(len(piece).to_bytes(4) + piece)
        except InputError as error:
            log.error("%s", error)
            message = str(error).encode(errors="replace")
            self.wfile.write((-len(message)).to_bytes(4, signed=True) + message)
