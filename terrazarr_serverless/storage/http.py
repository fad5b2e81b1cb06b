"""Files on a web server that answers range requests. They can be read, not listed."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import requests
from requests.adapters import HTTPAdapter, Retry

from ..errors import Denied, Fault, Missing, Transient, one_line
from .base import REQUEST_THREADS, Bytes, Entry, Meter, R, Storage, byte_range, changed, pauses

_RETRY = Retry(
    total=4, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None
)


def _entry(key: str, headers: Mapping[str, str]) -> Entry:
    total = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    size = int(total) if total.isdigit() else 0
    return Entry(key, size, headers.get("ETag") or f"{size}-{headers.get('Last-Modified')}")


def _body(reply: requests.Response, most: int | None) -> bytes:
    """A server that ignores a range sends the whole object, of which only the start is taken."""
    if most is None or reply.status_code == 206:
        return reply.content
    data = bytearray()
    for piece in reply.iter_content(2**16):
        data += piece
        if len(data) > most:
            break
    return bytes(data[:most])


def _retried(request: Callable[[], R]) -> R:
    """The adapter retries a request, but not a body that breaks off."""
    for _ in pauses():
        try:
            return request()
        except Transient as error:
            if not isinstance(error.__cause__, requests.exceptions.ChunkedEncodingError):
                raise
            fault = error
    raise fault


class HttpStorage(Storage):
    def __init__(self, url: str, meter: Meter) -> None:
        super().__init__(url, meter)
        self._session = requests.Session()
        self._session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            adapter = HTTPAdapter(max_retries=_RETRY, pool_maxsize=4 * REQUEST_THREADS)
            self._session.mount(scheme, adapter)

    @contextlib.contextmanager
    def _request(self, key: str, span: str | None, body: Any = None) -> Iterator[requests.Response]:
        url, headers = self.url_of(key), {"Range": span} if span else {}
        self.meter.add(gets=1)
        try:
            with self._session.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                headers=headers,
                stream=True,
                timeout=(10, 60),
            ) as reply:
                status = reply.status_code
                if status in (404, 410):
                    raise Missing(f"{url} does not exist: check the URL.")
                if status in (401, 403):
                    raise Denied(f"Access to {url} is denied ({status}): give a public URL.")
                if status >= 400 and status != 416:
                    raise Fault(f"The server answered {status} for {url}: check the URL.")
                yield reply
        except requests.RequestException as error:
            raise Transient(
                f"{url} is out of reach ({one_line(error)}): check the URL and the network."
            ) from error

    def read(
        self, key: str, start: int = 0, stop: int | None = None, stamp: str | None = None
    ) -> bytes:
        if stop is not None and stop <= start:
            return b""
        return _retried(lambda: self._read(key, start, stop, stamp))

    def _read(self, key: str, start: int, stop: int | None, stamp: str | None) -> bytes:
        with self._request(key, span := byte_range(start, stop)) as reply:
            is_past_end = reply.status_code == 416
            is_ignored = span and reply.status_code == 200
            data = b"" if is_past_end or (is_ignored and start) else _body(reply, stop)
            # An API ignores ranges, and its JSON is read in part only to tell what it is.
            if is_ignored and not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                raise Fault(
                    f"The server of {self.url_of(key)} does not answer range requests: "
                    "download the file, and convert the copy."
                )
            if stamp:
                # A refusal of the range need not carry the object's validators.
                found = self.stat(key) if is_past_end else _entry(key, reply.headers)
                if found is None or found.stamp != stamp:
                    raise changed(self.url_of(key))
        self.meter.add(bytes_read=len(data))
        return data

    def fetch(self, key: str, most: int, body: Any = None) -> tuple[bytes, str]:
        """Up to `most` bytes of a document or an API's answer, and its URL after any redirect.

        With a `body`, which is sent as JSON, the request is a POST.
        """

        def ask() -> tuple[bytes, str]:
            with self._request(key, None, body) as reply:
                return _body(reply, most), reply.url

        data, url = _retried(ask)
        self.meter.add(bytes_read=len(data))
        return data, url

    def stat(self, key: str) -> Entry | None:
        try:
            with self._request(key, "bytes=0-0") as reply:
                if reply.status_code == 206:
                    # A reply that is not read to its end costs the connection.
                    reply.raw.drain_conn()
                return _entry(key, reply.headers)
        except Missing:
            return None

    def scan(self, prefix: str = "", splits: Sequence[str] = ()) -> NoReturn:
        self.children(prefix)

    def children(self, prefix: str = "") -> NoReturn:
        raise Fault(f"{self.url} cannot be listed over HTTP: give a file, or an s3:// URL.")

    def upload(self, key: str) -> NoReturn:
        raise Fault(f"{self.url} cannot be written over HTTP: give a local path or an s3:// URL.")

    def create(self, key: str, data: Bytes) -> NoReturn:
        self.upload(key)

    def swap(self, key: str, old: bytes, new: bytes) -> NoReturn:
        self.upload(key)

    def delete(self, keys: Iterable[str]) -> NoReturn:
        self.upload("")
