"""A Bokeh server that gives one pyramid's page to this machine, and nothing else."""

from __future__ import annotations

import asyncio
import contextlib
import re
import secrets
import signal
from collections.abc import Callable
from socket import socket
from typing import Any

import zarr
from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import ErrorHandler, OutputTransform

from ..errors import Refused
from ..inspect.opening import open_pyramids
from ..storage import Location
from ..storage.base import REQUEST_THREADS
from .choice import first_channel, first_variable
from .chunks import ChunkCache, IndexCachingStore
from .page import Page

_NAMES = ("127.0.0.1", "localhost")
_PATHS = re.compile(r"/|/ws|/static/js/bokeh(-widgets)?(\.min)?\.js")
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
    "img-src data: blob:; frame-ancestors 'none'"
)


class _Guarded(BokehTornado):
    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        # Another site can point its own name at 127.0.0.1 (Host), or open a socket to us (Origin).
        # Any port is let through, for an SSH tunnel.
        ours = f"http://{request.host}"
        if request.host_name not in _NAMES or request.headers.get("Origin", ours) != ours:
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        if not _PATHS.fullmatch(request.path):
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 404})
        return super().find_handler(request, **kwargs)

    def resources(self, absolute_url: Any = None) -> Resources:
        """The installed package's own scripts, whatever BOKEH_RESOURCES says."""
        return Resources("server", root_url="/", components=["bokeh", "bokeh-widgets"])


class _Policy(OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers["Content-Security-Policy"] = _POLICY
        return status_code, headers, chunk


def serve(location: Location, port: int, ready: Callable[[str], None]) -> None:
    """Call `ready` with the page's URL, and serve until interrupted."""
    # zarr's default pool is sized by the cores, and these threads only wait for the network.
    zarr.config.set({"threading.max_workers": 2 * REQUEST_THREADS})
    pyramids = open_pyramids(location, IndexCachingStore)
    variables = [variable for pyramid in pyramids for variable in pyramid.variables.values()]
    # Damaged statistics are an error of the command, not a blank page.
    first_channel(first_variable(variables))
    cache = ChunkCache(pyramids[0].storage)
    try:
        sockets = bind_sockets(port, _NAMES[0])
    except OSError as error:
        raise Refused(
            f"Port {port} cannot be used ({error.strerror}): give another --port, or none."
        ) from None
    application = Application(FunctionHandler(lambda doc: Page(variables, cache, doc).attach()))
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_run(application, sockets, ready))


async def _run(page: Application, sockets: list[socket], ready: Callable[[str], None]) -> None:
    guarded = _Guarded(
        page,
        extra_websocket_origins=[f"{name}:*" for name in _NAMES],
        sign_sessions=True,
        secret_key=secrets.token_bytes(32),
        include_headers=[],
        include_cookies=[],
        transforms=[_Policy],
        log_function=lambda handler: None,
    )
    http = HTTPServer(guarded)
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), guarded, http)
    server.start()
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop.set))
    try:
        ready(f"http://{_NAMES[0]}:{sockets[0].getsockname()[1]}/")
        await stop.wait()
    finally:
        server.stop()
